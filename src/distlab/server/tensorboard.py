"""TensorBoard inside the viewer's own process, so that it has no unguarded port of its own."""

import asyncio
import io
import logging
import re
import sys
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from distlab.profiling import files
from distlab.server import catalogue
from distlab.server.guard import Guarded

RELOAD_SECONDS = 2


class Board:
    """TensorBoard's WSGI application, made on first use: it is slow to import."""

    def __init__(self, runs: Path) -> None:
        self._runs, self._lock = runs, threading.Lock()
        self._application: Any = None
        self._events: Any = None
        self._folders: set[Path] = set()
        self._read_at = 0.0

    def respond(self, environ: dict[str, Any]) -> Any:
        from werkzeug.wrappers import Response

        with self._lock:
            if time.monotonic() - self._read_at > RELOAD_SECONDS:
                self._read()
        return Response.from_app(self._application, environ, buffered=True)

    def _read(self) -> None:
        # TensorBoard's own search for runs would follow links out of the folder.
        folders = set(catalogue.scalar_folders(self._runs))
        if not self._application or self._folders - folders:
            self._application = self._build()
        for folder in folders:
            self._events.AddRun(str(folder), files.shown_name(folder.relative_to(self._runs)))
        self._events.Reload()
        self._folders, self._read_at = folders, time.monotonic()

    def _build(self) -> Any:
        from tensorboard import assets, program
        from tensorboard.backend import application
        from tensorboard.backend.event_processing import data_ingester
        from tensorboard.plugins.core import core_plugin
        from tensorboard.plugins.metrics import metrics_plugin
        from tensorboard.plugins.scalar import scalars_plugin

        logging.getLogger("tensorboard").setLevel(logging.ERROR)
        plugins = [
            core_plugin.CorePluginLoader(),
            metrics_plugin.MetricsPlugin,
            scalars_plugin.ScalarsPlugin,
        ]
        board = program.TensorBoard(plugins, assets.get_default_assets_zip_provider())
        board.configure(["tensorboard", f"--logdir={self._runs}"])
        ingester = data_ingester.LocalDataIngester(board.flags)
        self._events = ingester.deprecated_multiplexer
        return application.TensorBoardWSGIApp(
            board.flags,
            board.plugin_loaders,
            ingester.data_provider,
            board.assets_zip_provider,
            ingester.deprecated_multiplexer,
        )


class TensorBoard(Guarded):
    async def get(self, path: str) -> None:
        if not path:
            return self.redirect("tensorboard/")
        request = self.request
        environ = {
            **{
                f"HTTP_{name.upper().replace('-', '_')}": value
                for name, value in request.headers.items()
            },
            "REQUEST_METHOD": request.method,
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote(request.path.removeprefix("/tensorboard"), "latin1"),
            "QUERY_STRING": request.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(request.body)),
            "SERVER_NAME": "localhost",
            "SERVER_PORT": "80",
            "wsgi.url_scheme": "http",
            "wsgi.input": io.BytesIO(request.body),
            "wsgi.errors": sys.stderr,
        }
        response = await asyncio.to_thread(self.settings["board"].respond, environ)
        self.set_status(response.status_code)
        for name, value in response.headers.items():
            # TensorBoard's own policy has the hashes of its scripts, but also allows some sites.
            is_policy = name.lower() == "content-security-policy"
            self.set_header(name, re.sub(r" https?:[^ ;]*", "", value) if is_policy else value)
        self.finish(response.get_data() or None)

    post = get
