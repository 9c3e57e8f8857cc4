"""Have the browser save its open documents, when a command of this user's asks.

Only the browser knows what was typed since the last save. Each JupyterLab page holds a WebSocket to
this server (labextension/), and commands reach the server at a Unix socket (course/saving.py).
"""

import asyncio
import atexit
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from jupyter_server.auth.decorator import ws_authenticated
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from jupyter_server.utils import url_path_join
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from distlab.core.storage import private_folder
from distlab.course.saving import PAGE_SECONDS, SOCKETS


class Page(WebSocketMixin, WebSocketHandler, JupyterHandler):
    """One open JupyterLab page."""

    everyone: ClassVar[list["Page"]] = []

    @ws_authenticated
    async def get(self) -> None:
        await WebSocketHandler.get(self)

    def open(self, *_: str, **__: str) -> None:
        super().open()
        self._waiting: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self.everyone.append(self)

    def on_message(self, message: str | bytes) -> None:
        answer = json.loads(message)
        if (future := self._waiting.pop(answer["id"], None)) and not future.done():
            future.set_result(answer)

    def on_close(self) -> None:
        with suppress(ValueError):
            self.everyone.remove(self)

    async def ask(self, save: list[str]) -> dict[str, Any]:
        number = uuid.uuid4().hex
        self._waiting[number] = future = asyncio.get_running_loop().create_future()
        self.write_message(json.dumps({"id": number, "save": save}))
        return await asyncio.wait_for(future, PAGE_SECONDS)


def start(server: Any) -> None:
    route = url_path_join(server.base_url, "distlab/documents")
    server.web_app.add_handlers(".*$", [(route, Page)])

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        wanted = Path(json.loads(await reader.readline()))
        writer.write(json.dumps(await _save(Path(server.root_dir), wanted)).encode())
        writer.close()

    async def listen() -> None:
        try:
            path = private_folder() / SOCKETS.replace("*", uuid.uuid4().hex[:12])
            server.web_app.settings["distlab_socket"] = await asyncio.start_unix_server(serve, path)
        except OSError as error:
            return server.log.warning("distlab can't ask for notebooks to be saved: %s", error)
        path.chmod(0o600)
        atexit.register(path.unlink, missing_ok=True)

    server.io_loop.add_callback(listen)


async def _save(root: Path, wanted: Path) -> dict[str, Any]:
    """Save what is open at or under `wanted`, and say how that went."""

    def is_wanted(path: str) -> bool:
        return Path(os.path.realpath(root / path)).is_relative_to(wanted)

    answered, unsaved, silent = 0, [], False
    # In turn: of two pages with one notebook, the second must find the file changed, and ask.
    for page in list(Page.everyone):
        paths = []
        try:
            paths = list(filter(is_wanted, (await page.ask([]))["unsaved"]))
            unsaved += (await page.ask(paths))["failed"]
            answered += 1
        except WebSocketClosedError:
            continue
        except TimeoutError:
            unsaved += paths
            related = root.resolve().is_relative_to(wanted) or wanted.is_relative_to(root.resolve())
            silent |= not paths and related and page in Page.everyone
    return {
        "pages": answered if wanted.is_relative_to(root.resolve()) else 0,
        "unsaved": unsaved,
        "silent": silent,
    }
