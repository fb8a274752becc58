"""One run of ssh: the node at its far end, the tunnel through it, and what they print."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import subprocess
from collections.abc import Callable

from tidemill.cluster.ssh.faults import Fault, diagnose, other_release
from tidemill.cluster.ssh.logins import Login
from tidemill.protocol.connections.ssh_node import GREETING, RunNode
from tidemill.protocol.connections.tunnel import StillHere
from tidemill.protocol.tunnel import Tunnel
from tidemill.protocol.wire import detours, liveness
from tidemill.protocol.wire.handshake import VERSION
from tidemill.runtime.background import Background
from tidemill.runtime.forks import keep_from_children

logger = logging.getLogger("tidemill.cluster")

_EXIT_SECONDS = 5.0
_POLL_SECONDS = 0.01
_LONGEST_HEARTBEAT_SECONDS = 5.0
_READ_BYTES = 2**16
_MOST_SAID = 4000


class Session:
    def __init__(self, login: Login, order: RunNode, log: Callable[[bytes], None]) -> None:
        """Starts ssh. Whoever makes one must close it."""
        self._login, self._order, self._log = login, order, log
        self._background = Background(logger)
        self._said = b""
        self._refusal: Fault | None = None
        self._tunnel: Tunnel | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._stores: dict[str, str] = {}
        self._was_killed = False
        # Sockets rather than pipes, so that they can be kept from the program's forked children.
        (self._line, line), (self._errors, errors) = socket.socketpair(), socket.socketpair()
        try:
            with line, errors:
                self._process = subprocess.Popen(
                    login.command(order.silence),
                    stdin=line.fileno(),
                    stdout=line.fileno(),
                    stderr=errors.fileno(),
                    # BatchMode does not reach the ssh of a ProxyJump. It gets no way to ask.
                    env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
                    start_new_session=True,
                )
        except BaseException:
            self._line.close()
            self._errors.close()
            raise
        keep_from_children(self._line.fileno())
        self._errors.setblocking(False)
        asyncio.get_running_loop().add_reader(self._errors, self._read_errors)
        detours.guides.append(self._guide)
        self.ended = self._background.spawn(self._talk())

    def lead_to(self, store: str) -> None:
        """From now on this process reaches the node's store through the tunnel."""
        if self._tunnel is not None and not self.ended.done():
            self._stores[store] = self._tunnel.entrance(store)

    def kill(self) -> None:
        """With any ProxyCommand. The node then finds its input closed, or else falls silent."""
        if self._process.poll() is None:
            self._was_killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self.ended.cancel()

    async def close(self) -> None:
        """Give the node a moment to clear up, so that it has gone when this returns."""
        if self._guide not in detours.guides:
            return
        detours.guides.remove(self._guide)
        loop = asyncio.get_running_loop()
        try:
            if self._tunnel is None and not self.ended.done():  # Nothing runs there yet.
                self.kill()
            with contextlib.suppress(OSError):
                self._line.shutdown(socket.SHUT_WR)
            deadline = loop.time() + _EXIT_SECONDS
            while self._process.poll() is None and loop.time() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self.kill()
            self._process.wait()
            while self._read_errors():
                pass
            loop.remove_reader(self._errors)
            self._errors.close()
            await self._background.close()
            if self._writer is not None:
                self._writer.transport.abort()
                await asyncio.sleep(0)  # It lets go of the socket in the next turn.
            self._line.close()

    @property
    def status(self) -> int | None:
        """That of ssh, once closed. None if it had to be killed."""
        return None if self._was_killed else self._process.returncode

    @property
    def last_words(self) -> str:
        return self._said.decode(errors="replace").strip().rpartition("\n")[2]

    @property
    def fault(self) -> Fault:
        """Why its workers did not come, once closed."""
        said, has_greeted = self._said.decode(errors="replace"), self._tunnel is not None
        return self._refusal or diagnose(self._login, self.status, said, has_greeted=has_greeted)

    async def _talk(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._line, limit=2**20)
        version = await self._greeting(reader)
        if version == str(VERSION):
            self._tunnel = tunnel = Tunnel(reader, self._writer.transport, is_first=True)
            tunnel.send(self._order)
            self._background.repeat(self._show_life)
            await tunnel.carry()
        elif version:
            self._refusal = other_release(self._login, version, VERSION)

    async def _greeting(self, reader: asyncio.StreamReader) -> str:
        """The node's version, or nothing if ssh ends first."""
        with contextlib.suppress(ConnectionError, ValueError):
            while line := await reader.readline():
                printed, found, version = line.partition(GREETING)
                self._note(printed)
                if found:
                    return version.decode(errors="replace").strip()
        return ""

    async def _show_life(self) -> None:
        assert self._tunnel is not None
        seconds = self._order.silence / (2 * liveness.CHECKS) or _LONGEST_HEARTBEAT_SECONDS
        await asyncio.sleep(min(seconds, _LONGEST_HEARTBEAT_SECONDS))
        self._tunnel.send(StillHere())

    async def _guide(self, address: str) -> str:
        return self._stores.get(address, "")

    def _read_errors(self) -> bool:
        try:
            data = self._errors.recv(_READ_BYTES)
        except OSError:
            return False
        if not data:
            asyncio.get_running_loop().remove_reader(self._errors)
        self._note(data)
        return bool(data)

    def _note(self, data: bytes) -> None:
        self._said = (self._said + data)[-_MOST_SAID:]
        self._log(data)
