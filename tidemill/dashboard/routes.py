"""``/health`` for anyone who can reach the port, and the rest for holders of the token."""

import asyncio
import contextlib
import json
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.web import Application, RequestHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from tidemill.dashboard.access import Access
from tidemill.dashboard.document import document
from tidemill.dashboard.feed import Feed, Frames, to_json
from tidemill.dashboard.metrics import exposition

_LARGEST_REQUEST = 64 * 1024
_PING_SECONDS = 20  # Proxies hang up on silence.
_CLUSTER_CLOSED = 4000  # Tells the page not to try again.
_FAREWELL_SECONDS = 2.0
_FIND = "find "
_TEXT = "text/plain; charset=utf-8"


class _Health(RequestHandler):
    def get(self) -> None:
        self.set_header("Content-Type", _TEXT)
        self.write("ok")


class _Guarded(RequestHandler):
    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "no-referrer")

    def prepare(self) -> None:
        offered = self.request.query_arguments.get("token")
        token = offered[-1].decode(errors="replace") if offered else None
        if refusal := self.settings["access"].refusal(self.request.headers, token):
            self.refuse(403, refusal)

    def refuse(self, status: int, reason: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", _TEXT)
        self.finish(reason)

    def _request_summary(self) -> str:
        return f"{self.request.method} {self.request.path}"  # For logs, so without the token.

    def log_exception(self, typ: Any, value: Any, tb: Any) -> None:
        self.request.uri = self.request.path
        super().log_exception(typ, value, tb)


class _Page(_Guarded):
    def get(self) -> None:
        self.write(document())


class _Status(_Guarded):
    def get(self) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(self.settings["feed"].status(), default=str))

    def refuse(self, status: int, reason: str) -> None:
        self.set_status(status)
        self.finish({"error": reason})


class _Metrics(_Guarded):
    def get(self) -> None:
        feed, accept = self.settings["feed"], self.request.headers.get("Accept", "")
        try:
            body, content_type = exposition(feed.page(""), feed.status(), accept)
        except ImportError as error:
            self.refuse(501, str(error))
        else:
            self.set_header("Content-Type", content_type)
            self.write(body)


class _Live(_Guarded, WebSocketHandler):
    """The browser names a page and gets it once. So a slow one gets fewer, and nothing piles up."""

    def check_origin(self, origin: str) -> bool:
        return True  # ``prepare`` has checked it, and knows about proxies.

    def open(self, *args: str, **kwargs: str) -> None:
        self.settings["viewers"].add(self)
        self._is_closed = asyncio.Event()

    async def on_message(self, message: str | bytes) -> None:
        feed = self.settings["feed"]
        if self.ws_connection is None:  # It has been told that the cluster has closed.
            return
        if isinstance(message, str) and message.startswith(_FIND):
            text = message.removeprefix(_FIND)
            frame = to_json({"page": "found", "text": text, **feed.find(text)}).encode()
        elif message in feed.page_names:
            frame = self.settings["frames"].of(message)
        else:
            self.close(1008, "There is no such page.")
            return
        try:
            # Tornado reads no further message until this one's answer has left.
            await self.write_message(frame)
        except WebSocketClosedError:
            self.on_close()

    def on_close(self) -> None:
        self.settings["viewers"].discard(self)
        self._is_closed.set()

    async def hang_up(self, last_frame: bytes) -> None:
        """A browser that has stopped reading is not waited for, and any other only briefly."""
        connection: Any = self.ws_connection
        if connection is None:
            return
        with contextlib.suppress(WebSocketClosedError, TimeoutError):
            if not connection.stream.writing():
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    sending = self.write_message(last_frame)
                    self.close(_CLUSTER_CLOSED, "The cluster has closed.")
                    await sending
                    await self._is_closed.wait()
        connection._abort()


class Site:
    def __init__(self, feed: Feed, access: Access) -> None:
        self._feed = feed
        self._viewers: set[_Live] = set()
        routes = {
            "health": _Health,
            "api/status": _Status,
            "metrics": _Metrics,
            "live": _Live,
            "(?:status)?": _Page,
        }
        application = Application(
            # Some proxies strip their prefix, and some do not.
            [(f".*/{path}", handler) for path, handler in routes.items()],
            access=access,
            feed=feed,
            frames=Frames(feed),
            viewers=self._viewers,
            websocket_ping_interval=_PING_SECONDS,
            websocket_max_message_size=_LARGEST_REQUEST,
            log_function=lambda _: None,  # An access log would hold the token.
        )
        self.server = HTTPServer(application, max_body_size=_LARGEST_REQUEST)

    async def close(self) -> None:
        self.server.stop()
        if self._viewers:
            frame = to_json({"page": "everything", **(self._feed.everything() or {})}).encode()
            await asyncio.gather(*(viewer.hang_up(frame) for viewer in self._viewers))
        await self.server.close_all_connections()
        for viewer in list(self._viewers):  # Any that came meanwhile.
            await viewer.hang_up(b'{"page":"everything"}')
        await asyncio.sleep(0)
