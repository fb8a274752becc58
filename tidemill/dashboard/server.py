"""The dashboard's port and link."""

import asyncio
import errno
import logging
import os
import socket
from typing import TYPE_CHECKING

from tidemill.dashboard.feed import Feed
from tidemill.protocol.wire.address import LOOPBACK, listening_socket, reachable_host, url_host

if TYPE_CHECKING:
    from tidemill.dashboard.routes import Site

logger = logging.getLogger("tidemill.dashboard")


class Dashboard:
    def __init__(self, feed: Feed, host: str, port: int) -> None:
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
        self._feed = feed
        self._link = ""
        self._site: Site | None = None
        asyncio.get_running_loop().add_reader(sock.fileno(), self._serve)

    def publish(self, template: str) -> str:
        """Settle the address under which it is known, and return that with the token."""
        host = url_host(reachable_host(self._host))
        try:
            self._link = link = template.format_map(
                {**os.environ, "scheme": "http", "host": host, "port": self.port}
            )
        except (KeyError, IndexError, ValueError) as error:
            # A site's link for JupyterHub is in effect in a plain login too.
            logger.warning(
                "The setting dashboard.link, %r, cannot be filled in (%s), so the link is a direct "
                "one. It may use {scheme}, {host}, {port} and environment variables that are set.",
                template,
                f"${error.args[0]} is not set" if isinstance(error, KeyError) else error,
            )
            self._link = link = f"http://{host}:{self.port}/status"
        return f"{link}{'&' if '?' in link else '?'}token={self._token}"

    async def close(self) -> None:
        if self._site is None:
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()
        else:
            await self._site.close()

    def _serve(self) -> None:
        """Called for the first visitor, since tornado.web is slow to import."""
        from tidemill.dashboard.access import Access
        from tidemill.dashboard.routes import Site

        asyncio.get_running_loop().remove_reader(self._socket.fileno())
        machine = socket.gethostname()
        names = (self._host, machine, machine.partition(".")[0])
        self._site = Site(self._feed, Access(self._token, self._link, names, os.environ))
        self._site.server.add_socket(self._socket)
