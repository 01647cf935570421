"""What the server answers, and whom."""

import asyncio
import json
import logging
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tornado.web import HTTPError, RequestHandler

from dasksr.core.errors import InputError, in_words
from dasksr.core.window import Window
from dasksr.viewer.overview import NotYet
from dasksr.viewer.scene import Scene
from dasksr.viewer.selection import Selection
from dasksr.viewer.stretch import fitted

_PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".txt": "text/plain"}
#: With any port, since a tunnel may lead here from another. No web site can have these names.
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TILE = re.compile(r"tiles/(\d{1,3})/(\d{1,2})/(\d{1,12})_(\d{1,12})\.png", re.ASCII)

log = logging.getLogger(__name__)


class Handler(RequestHandler):
    SUPPORTED_METHODS = ("GET",)  # type: ignore[assignment]

    def initialize(self, scene: Scene, token: str) -> None:
        self._scene, self._token = scene, token
        self._work: asyncio.Task[None] | None = None

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        """Nothing is stored, so nothing needs hashing."""

    def log_exception(self, *_: Any) -> None:
        """The answer names the cause."""

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        if isinstance(error, HTTPError):
            words = getattr(error, "words", str(error))
        else:
            log.debug("A request failed", exc_info=error)
            words = in_words(error)
        self._send(words.encode(errors="replace"), "text/plain")

    def on_connection_close(self) -> None:
        """The page hangs up on a tile that has left the screen."""
        if self._work:
            self._work.cancel()

    async def get(self) -> None:
        token, slash, path = self.request.path[1:].partition("/")
        is_local = self.request.host_name in _HOSTS and "Host" in self.request.headers
        if not is_local or not secrets.compare_digest(token.encode(), self._token.encode()):
            raise _Refusal(403, "use the whole address that dasksr printed")
        if not slash:
            return self.redirect(f"{token}/")
        self._work = asyncio.create_task(self._answer(path or "index.html"))
        with suppress(asyncio.CancelledError):
            await self._work

    def _send(self, body: bytes, kind: str) -> None:
        self.set_header("Content-Type", kind + "; charset=utf-8" * kind.startswith("text"))
        self.finish(body)

    async def _answer(self, path: str) -> None:
        scene = self._scene
        if tile := _TILE.fullmatch(path):
            return await self._tile(*map(int, tile.groups()))
        if path in (file.name for file in _PAGE.iterdir()):
            return self._send((_PAGE / path).read_bytes(), _TYPES[Path(path).suffix])
        if path not in ("facts", "look", "point", "ruler", "command"):
            raise _Refusal(404, "there is no such thing here")
        selection = self._selection()
        if path == "facts":
            answer = scene.facts()
        elif path == "look":
            view = self._view(selection) if self._numbers("view") else None
            answer = await scene.tiles.in_pool(fitted, scene.tiles.overview, selection, view)
        elif path == "point":
            side = self._side(len(scene.sides.images)) if self._numbers("side") else None
            answer = await scene.point(selection, side, *self._point(selection))
        elif path == "ruler":
            answer = await scene.tiles.in_pool(scene.ruler, selection, *self._point(selection))
        else:
            side = self._side(len(scene.sides.models))
            answer = scene.command(selection, side, self._view(selection))
        self._send(json.dumps(answer).encode(), "application/json")

    async def _tile(self, side: int, level: int, column: int, row: int) -> None:
        scene, selection = self._scene, self._selection()
        geometry, size = selection.geometry, scene.tiles.overview.side
        is_level = level <= geometry.level_holding(geometry.bounds, size)
        if not (
            side < len(scene.sides.images) and is_level and geometry.tile(level, row, column, size)
        ):
            raise _Refusal(404, "there is no such tile")
        try:
            patch = await scene.tile(selection, side, level, row, column)
        except NotYet as waiting:
            self.set_status(202)
            self.set_header("Progress", str(waiting.progress))
            return self._send(b"", "text/plain")
        self.set_header("Progress", str(patch.progress))
        self.set_header("Fault", quote(patch.fault, errors="replace"))
        self._send(await asyncio.to_thread(selection.png, patch), "image/png")

    def _numbers(self, name: str, kind: Callable[[str], Any] = int) -> list[Any]:
        text = self.get_query_argument(name, "")
        try:
            return [*map(kind, text.split(","))] if text else []
        except ValueError:
            raise _Refusal(400, f"{name} must be numbers") from None

    def _selection(self) -> Selection:
        image = self._scene.image
        plane = self._numbers("plane") or [0] * len(image.layout.frames)
        try:
            selection = Selection(image, tuple(plane), self._numbers("bands"))
            if self.get_query_argument("stretch", "") == "classes":
                selection.color_classes()
            elif ends := self._numbers("stretch", float):
                selection.set_stretch(ends)
        except InputError as error:
            raise _Refusal(400, str(error)) from None
        return selection

    def _side(self, count: int) -> int:
        if len(given := self._numbers("side")) != 1 or given[0] not in range(count):
            raise _Refusal(400, "there is no such side")
        return given[0]

    def _point(self, selection: Selection) -> list[int]:
        at, (height, width) = self._numbers("at"), selection.geometry.bounds.shape
        if len(at) != 2 or at[0] not in range(width) or at[1] not in range(height):
            raise _Refusal(400, "at must be X,Y inside the image")
        return at

    def _view(self, selection: Selection) -> Window:
        if len(given := self._numbers("view")) == 4:
            x, y, width, height = given
            view = Window(y, x, y + height, x + width).clipped(selection.geometry.bounds)
            if min(view.shape) > 0:
                return view
        raise _Refusal(400, "none of the image is in view")


class _Refusal(HTTPError):
    def __init__(self, status: int, words: str) -> None:
        super().__init__(status)
        self.words = words
