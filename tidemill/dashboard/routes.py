"""``/health`` for anyone who can reach the port, and ``/api/status`` for holders of the token."""

import hmac
import json
from collections.abc import Callable
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.web import Application, RequestHandler

_LARGEST_REQUEST = 64 * 1024


class _Health(RequestHandler):
    def get(self) -> None:
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.write("ok")


class _Status(RequestHandler):
    def get(self) -> None:
        self.set_header("Content-Type", "application/json")
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        from_header = self.request.headers.get("Authorization", "").partition(" ")[2]
        offered = self.get_query_argument("token", from_header)
        if hmac.compare_digest(offered.encode(), self.settings["token"].encode()):
            self.write(json.dumps(self.settings["snapshot"](), default=str))
        else:
            self.set_status(403)
            self.write(json.dumps({"error": "Add the token that dashboard_link carries."}))


def http_server(snapshot: Callable[[], dict[str, Any]], token: str) -> HTTPServer:
    application = Application(
        [("/health", _Health), ("/api/status", _Status)],
        token=token,
        snapshot=snapshot,
        log_function=lambda _: None,  # An access log would hold the token.
    )
    return HTTPServer(application, max_body_size=_LARGEST_REQUEST)
