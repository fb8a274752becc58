"""Finding a scheduler, and its secret, from an address or a connection file."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from tidemill.model.errors import AuthenticationError
from tidemill.protocol.wire.address import LOOPBACK, join_address, split_address
from tidemill.protocol.wire.channel import SocketChannel
from tidemill.protocol.wire.connection_file import (
    find_credentials,
    find_tls_credentials,
    read_connection_file,
)
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.network import connect, connect_once

DEFAULT_PORT = 8786
_POLL_SECONDS = 0.05
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_ANSWER_SECONDS = 5.0


@dataclass
class Rendezvous:
    """What is known of a scheduler. ``connect`` fills in the rest."""

    address: str = ""
    scheduler_file: str | os.PathLike[str] | None = None
    credentials: Credentials | None = None

    def __post_init__(self) -> None:
        if self.address:
            host, port = split_address(self.address, DEFAULT_PORT)
            self.address = join_address(host or LOOPBACK, port, self.address.startswith("tls://"))
        elif self.scheduler_file is None:
            raise ValueError("Give the scheduler's address, or its scheduler_file.")

    async def connect(self, timeout: float) -> SocketChannel:
        addresses = [self.address]
        if self.credentials is None and self.scheduler_file is not None:
            listed, self.credentials = await _read_when_written(self.scheduler_file, timeout)
            addresses = addresses if self.address else listed
        if self.credentials is None:
            self.credentials = find_tls_credentials(*split_address(self.address))
        if self.credentials is None and self.address.startswith("tls://"):
            raise AuthenticationError(
                f"No secret is known for a scheduler at {self.address}. Check that it is running, "
                "and connect as the user who started it or pass its scheduler_file."
            )
        self.address, channel = await connect(addresses, self.credentials or self._look_up, timeout)
        return channel

    async def keep_trying(self, may_wait: Callable[[], bool]) -> SocketChannel | None:
        """For a campaign, whose next scheduler will write another address into the same file."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            addresses: list[str] = []
            with contextlib.suppress(OSError, ValueError):
                addresses, credentials = await asyncio.to_thread(self._read_file)
                if credentials != (self.credentials or credentials):
                    return None  # Another campaign has taken the folder.
                self.credentials = credentials
            host = split_address(self.address)[0] if self.address else ""
            for address in sorted(addresses, key=lambda each: split_address(each)[0] != host):
                with contextlib.suppress(OSError):
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        channel = await connect_once(address, credentials)
                    self.address = address
                    return channel
            if not may_wait():
                return None
            await asyncio.sleep(pause)
            pause = min(1.1 * pause, _LONGEST_PAUSE_SECONDS)

    def has_moved(self) -> bool:
        """Whether the file names another scheduler than the one that was reached. It blocks."""
        with contextlib.suppress(OSError, ValueError):
            return self.address not in self._read_file()[0]
        return False

    def _read_file(self) -> tuple[list[str], Credentials]:
        assert self.scheduler_file is not None
        return read_connection_file(self.scheduler_file)

    def _look_up(self, cluster_id: bytes) -> Credentials:
        self.credentials = find_credentials(cluster_id)
        return self.credentials


async def _read_when_written(
    path: str | os.PathLike[str], timeout: float
) -> tuple[list[str], Credentials]:
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        try:
            return read_connection_file(path)
        except FileNotFoundError:
            if asyncio.get_running_loop().time() >= deadline:
                raise TimeoutError(
                    f"The scheduler file {os.fspath(path)} did not appear within {timeout:g} s. "
                    "Start the scheduler with --scheduler-file and the same path."
                ) from None
        await asyncio.sleep(_POLL_SECONDS)
