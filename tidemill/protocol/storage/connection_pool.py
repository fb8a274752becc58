"""Connections to stores, kept for a moment: a TLS handshake costs as much as moving megabytes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from tidemill.protocol.connections.store import StoreRequest
from tidemill.protocol.storage.transfer import Conversation, dial
from tidemill.protocol.wire.handshake import Credentials

_KEPT_SECONDS = 2.0
_MOST_KEPT = 32


class ConnectionPool:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._idle: dict[Conversation, tuple[str, asyncio.TimerHandle]] = {}  # Oldest first.
        self._is_closed = False

    @contextlib.asynccontextmanager
    async def converse(self, address: str, request: StoreRequest) -> AsyncIterator[Conversation]:
        """The block must read the whole answer, or raise."""
        connection = self._take(address) or await dial(address, self._credentials)
        try:
            connection.channel.send(request)
            yield connection
        except BaseException:
            connection.channel.abort()
            raise
        expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._hang_up, connection)
        self._idle[connection] = (address, expiry)
        if self._is_closed or len(self._idle) > _MOST_KEPT:
            self._hang_up(next(iter(self._idle)))

    async def close(self) -> None:
        self._is_closed, connections = True, list(self._idle)
        for connection in connections:
            self._hang_up(connection)
        if connections:
            await asyncio.wait([connection.channel.ended for connection in connections])

    def _take(self, address: str) -> Conversation | None:
        now = asyncio.get_running_loop().time()
        for connection, (leads_to, expiry) in reversed(self._idle.items()):
            # After a stall of this loop, the other end may have hung up on an overdue one.
            if leads_to == address and connection.channel.is_open and now < expiry.when():
                expiry.cancel()
                del self._idle[connection]
                return connection
        return None

    def _hang_up(self, connection: Conversation) -> None:
        self._idle.pop(connection)[1].cancel()
        connection.channel.abort()
