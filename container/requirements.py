"""Print what `distlab[image]` requires, so that an image can install that before it has the source.

python requirements.py pyproject.toml
"""

import re
import sys
import tomllib
from pathlib import Path


def requirements(project: dict, extra: str) -> list[str]:
    """Return an extra's requirements, with those of the other extras that it names."""
    found = []
    for requirement in project["optional-dependencies"][extra]:
        if own := re.fullmatch(r"distlab\[(.+)\]", requirement):
            for name in own[1].split(","):
                found += requirements(project, name.strip())
        else:
            found.append(requirement)
    return found


if __name__ == "__main__":
    project = tomllib.loads(Path(sys.argv[1]).read_text())["project"]
    print(*project["dependencies"], *requirements(project, "image"), sep="\n")
