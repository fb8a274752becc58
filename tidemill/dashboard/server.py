"""``/health`` for anyone who can reach the port, and ``/api/status`` for holders of the token."""

import errno
import hmac
import json
import logging
import os
import secrets
from collections.abc import Callable
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.web import Application, RequestHandler

from tidemill.protocol.address import LOOPBACK, listening_socket, reachable_host, url_host

logger = logging.getLogger("tidemill.dashboard")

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


class Dashboard:
    def __init__(self, snapshot: Callable[[], dict[str, Any]], host: str, port: int) -> None:
        self._host = host or LOOPBACK
        self._token = secrets.token_urlsafe(24)
        try:
            sock = listening_socket(self._host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                message = f"Cannot serve the dashboard on {self._host}:{port}: {error.strerror}"
                raise OSError(error.errno, f"{message}. Change dashboard_address.") from None
            sock = listening_socket(self._host, 0)
            logger.info("Port %d is taken; the dashboard uses %d.", port, sock.getsockname()[1])
        self.port: int = sock.getsockname()[1]
        application = Application(
            [("/health", _Health), ("/api/status", _Status)],
            token=self._token,
            snapshot=snapshot,
            log_function=lambda _: None,  # An access log would hold the token.
        )
        self._server = HTTPServer(application, max_body_size=_LARGEST_REQUEST)
        self._server.add_socket(sock)

    def link(self, template: str) -> str:
        host = url_host(reachable_host(self._host))
        try:
            link = template.format_map(
                {**os.environ, "scheme": "http", "host": host, "port": self.port}
            )
        except (KeyError, IndexError, ValueError) as error:
            raise ValueError(
                f"The setting dashboard.link, {template!r}, cannot be filled in ({error!r}). "
                "It may use {scheme}, {host}, {port} and environment variables that are set."
            ) from None
        return f"{link}{'&' if '?' in link else '?'}token={self._token}"

    async def close(self) -> None:
        self._server.stop()
        await self._server.close_all_connections()
