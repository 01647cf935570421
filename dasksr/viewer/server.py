"""Serving a scene on loopback, from a thread of its own."""

import asyncio
import atexit
import html
import secrets
import threading
from contextlib import ExitStack, suppress
from typing import Any, Self

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application

from dasksr.core.errors import InputError, blaming, check_range
from dasksr.viewer.handlers import Handler
from dasksr.viewer.scene import Scene


class Viewer:
    """What :func:`dasksr.view` returns. It serves until it is closed, or until Python ends."""

    def __init__(self, scene: Scene, port: int | None, closing: ExitStack) -> None:
        """It takes over what is on ``closing``."""
        check_range("port", port or 0, 0, 65_535)
        with blaming(f"port {port}", "cannot be listened on", InputError):
            self._sockets = bind_sockets(port or 0, "127.0.0.1")
        token = secrets.token_urlsafe(18)
        #: The page's address. Whoever has it, on this machine, can see the image.
        self.url = f"http://127.0.0.1:{self._sockets[0].getsockname()[1]}/{token}/"
        self._scene, self._closing = scene, closing.pop_all()
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[token], daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def _run(self, token: str) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(token))

    async def _serve(self, token: str) -> None:
        routes: Any = [(".*", Handler, {"scene": self._scene, "token": token})]
        server = HTTPServer(Application(routes, log_function=lambda _: None), max_body_size=1024)
        server.add_sockets(self._sockets)
        await self._stop.wait()
        server.stop()
        await server.close_all_connections()

    def wait(self) -> None:
        """Keep a script running until Ctrl-C, and then close."""
        with self, suppress(KeyboardInterrupt):
            while not self._closed.wait(1):  # Without a limit, Windows would not pass on Ctrl-C.
                pass

    def close(self) -> None:
        """Stop serving, and free the cache and the temporary files."""
        if not self._closed.is_set():
            self._closed.set()
            atexit.unregister(self.close)
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()
            self._closing.close()
            del self._scene

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"

    def _repr_html_(self) -> str:
        looks = 'style="width: 100%; height: 600px; border: 0" allow="clipboard-write"'
        return f'<iframe src="{html.escape(self.url)}" {looks}></iframe>'
