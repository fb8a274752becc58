"""The dashboard's port and link."""

import asyncio
import errno
import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tidemill.protocol.address import LOOPBACK, listening_socket, reachable_host, url_host

if TYPE_CHECKING:
    from tornado.httpserver import HTTPServer

logger = logging.getLogger("tidemill.dashboard")


class Dashboard:
    def __init__(self, snapshot: Callable[[], dict[str, Any]], host: str, port: int) -> None:
        self._host = host or LOOPBACK
        self._token = os.urandom(24).hex()
        try:
            sock = listening_socket(self._host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                message = f"Cannot serve the dashboard on {self._host}:{port}: {error.strerror}"
                raise OSError(error.errno, f"{message}. Change dashboard_address.") from None
            sock = listening_socket(self._host, 0)
            logger.info("Port %d is taken; the dashboard uses %d.", port, sock.getsockname()[1])
        self.port: int = sock.getsockname()[1]
        self._socket = sock
        self._snapshot = snapshot
        self._server: HTTPServer | None = None
        asyncio.get_running_loop().add_reader(sock.fileno(), self._serve)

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
        if self._server is None:
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()
        else:
            self._server.stop()
            await self._server.close_all_connections()

    def _serve(self) -> None:
        """Called for the first visitor, since tornado.web is slow to import."""
        from tidemill.dashboard.routes import http_server

        asyncio.get_running_loop().remove_reader(self._socket.fileno())
        self._server = http_server(self._snapshot, self._token)
        self._server.add_socket(self._socket)
