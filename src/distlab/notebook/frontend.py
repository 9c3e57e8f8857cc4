"""Show things in a notebook, if this is one."""

import base64
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from distlab.core.ipython import kernel_shell

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#8C7B00", "#666666")


def rank_colour(rank: int) -> str:
    return PALETTE[rank % len(PALETTE)]


def _server() -> dict[str, Any]:
    """Return the runtime file of the Jupyter server that started this kernel, if any."""
    if pid := os.environ.get("JPY_PARENT_PID"):
        from jupyter_core.paths import jupyter_runtime_dir

        with suppress(OSError, ValueError):
            return json.loads(Path(jupyter_runtime_dir(), f"jpserver-{pid}.json").read_bytes())
    return {}


def lab_link(page: str) -> str:
    """Return a link through JupyterLab's own port, which holds however that port is published."""
    base_url = _server().get("base_url") or os.environ.get("JUPYTERHUB_SERVICE_PREFIX", "/")
    return f"{base_url}{page}"


def download_link(file: Path) -> str | None:
    """Return a link that downloads a file, or None if it is outside Jupyter's folder."""
    root = Path(_server().get("root_dir") or file.parent)
    # Jupyter follows a link that leads out of its folder, so the paths as named come first.
    for path, folder in ((file, root), (file.resolve(), root.resolve())):
        if path.is_relative_to(folder):
            return lab_link(f"files/{quote(str(path.relative_to(folder)))}?download=1")
    return None


def viewer_link(page: str = "") -> str:
    return lab_link(f"viewer/{page}")


@cache
def _templates(package: str) -> Any:
    import jinja2

    loader = jinja2.PackageLoader(package)
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def render(template: str, package: str = "distlab.notebook", **values: Any) -> str:
    """Fill in a template. Its styles are inline, since Jupyter strips <style> when it saves."""
    return _templates(package).get_template(template).render({"rank_colour": rank_colour, **values})


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def show(text: str, html: str) -> None:
    if kernel_shell():
        from IPython.display import display

        display({"text/plain": text, "text/html": html}, raw=True)
    else:
        print(text)
