"""``/health`` for anyone who can reach the port, and the rest for holders of the token."""

import asyncio
import json
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.web import Application, RequestHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from tidemill.dashboard.access import Access
from tidemill.dashboard.document import document
from tidemill.dashboard.feed import Feed, Frames
from tidemill.dashboard.metrics import exposition

_LARGEST_REQUEST = 64 * 1024
_PING_SECONDS = 20  # Proxies hang up on silence.
_CLUSTER_CLOSED = 4000  # Tells the page not to try again.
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

    async def on_message(self, message: str | bytes) -> None:
        if message not in self.settings["feed"].page_names:
            self.close(1008, "There is no such page.")
            return
        try:
            # Tornado reads no further message until this one's answer has left.
            await self.write_message(self.settings["frames"].of(message))
        except WebSocketClosedError:
            self.on_close()

    def on_close(self) -> None:
        self.settings["viewers"].discard(self)

    def hang_up(self) -> None:
        """Without waiting for a browser that may never answer."""
        connection: Any = self.ws_connection
        self.close(_CLUSTER_CLOSED, "The cluster has closed.")
        if connection is not None:
            connection._abort()


class Site:
    def __init__(self, feed: Feed, access: Access) -> None:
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
        await self.server.close_all_connections()
        for viewer in list(self._viewers):
            viewer.hang_up()
        await asyncio.sleep(0)
