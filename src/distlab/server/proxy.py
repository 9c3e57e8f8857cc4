"""Puts the viewer at /viewer/ on JupyterLab's own port, through jupyter-server-proxy."""

import os
import sys
from pathlib import Path
from typing import Any

from distlab.core.storage import STATE_FOLDER

SOCKET_VARIABLE = "DISTLAB_VIEWER_SOCKET"


def viewer() -> dict[str, Any]:
    """Describe the viewer to jupyter-server-proxy, which checks the token and uses our socket."""
    entry = {"title": "Viewer", "icon_path": str(Path(__file__).parent / "static/icon.svg")}
    if running := os.environ.get(SOCKET_VARIABLE):
        return {"unix_socket": running, "launcher_entry": entry}
    # Jupyter was started without `distlab serve`, so the proxy starts a viewer on first use.
    command = [sys.executable, "-P", "-m", "distlab.server.viewer", "{unix_socket}"]
    return {
        "command": command,
        "unix_socket": True,
        "timeout": 30,
        "environment": _settings,
        "launcher_entry": entry,
    }


def _settings() -> dict[str, str]:
    from jupyter_server.serverapp import ServerApp

    from distlab.server import workspace

    if named := os.environ.get("DISTLAB_WORKSPACE"):
        return {"DISTLAB_WORKSPACE": named}
    # A portal such as Open OnDemand serves the whole home folder, with the course somewhere in it.
    root = Path(ServerApp.instance().root_dir)
    courses = (folder for folder in (root, workspace.default()) if (folder / STATE_FOLDER).is_dir())
    return {
        "DISTLAB_WORKSPACE": str(
            next((course for course in courses if course.is_relative_to(root)), root)
        )
    }
