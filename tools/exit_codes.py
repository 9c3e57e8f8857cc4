"""IPython's start-up file for testing solutions: a `!` command that fails raises an error.

A command that is meant to fail is listed in its notebook's metadata, under distlab.exit_codes, as a
part of its text and a pattern for the codes of its pipeline: {"lint bad.yaml": "1"}.
"""


def _system(command: str) -> None:
    import json
    import os
    import re
    import shlex
    import tempfile

    from IPython import get_ipython
    from IPython.utils.process import system

    command = get_ipython().var_expand(command, depth=1)
    listed = json.loads(os.environ["EXPECTED_EXIT_CODES"])
    expected = next((codes for part, codes in listed.items() if part in command), "0( 0)*")
    with tempfile.NamedTemporaryFile("r") as file:
        script = f'{command}\necho "${{PIPESTATUS[*]}}" > {shlex.quote(file.name)}'
        system(shlex.join(["bash", "-c", script]))
        if not re.fullmatch(expected, codes := file.read().strip()):
            raise RuntimeError(f"`{command}` ended with {codes!r}, and not with {expected!r}")


__import__("IPython").get_ipython().system = _system
