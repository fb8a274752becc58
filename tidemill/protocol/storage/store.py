"""A folder of blobs that can serve them to peers and pull them from peers."""

import asyncio
import contextlib
import logging
import os
import shutil
import socket
from collections.abc import Container, Iterable, Sequence
from typing import BinaryIO, assert_never

from tidemill.protocol.connections.store import (
    AFTER_PARTS,
    STORE_REQUESTS,
    Chunk,
    End,
    GetBlob,
    GetParts,
    PartName,
    PartsSent,
    PutBlob,
    RelayBlob,
    StoreRequest,
    TransferFailed,
)
from tidemill.protocol.messages import Source
from tidemill.protocol.storage.blobs import (
    DELETED,
    WRITE_ATTEMPTS,
    blob_path,
    bounds_of_part,
    creating,
    write_out,
)
from tidemill.protocol.storage.connection_pool import ConnectionPool
from tidemill.protocol.storage.spares import Spares
from tidemill.protocol.storage.transfer import CHUNK_BYTES, Conversation, Unavailable
from tidemill.protocol.wire.channel import Channel
from tidemill.protocol.wire.handshake import Credentials
from tidemill.runtime.background import Background
from tidemill.runtime.forks import keep_from_children
from tidemill.runtime.scratch import Scratch

logger = logging.getLogger("tidemill.protocol")

_PULLS_AT_ONCE = 8
_MOST_HELD_OPEN = 64


def visible_path(source: Source, name: str) -> str | None:
    """Where this process can open the source's blob, if they are on one machine."""
    if source.host == socket.gethostname() and os.access(source.folder, os.R_OK | os.W_OK):
        return blob_path(source.folder, name)
    return None


class Store:
    def __init__(self, role: str | None, parent: str | None, credentials: Credentials) -> None:
        """It makes a scratch folder for its role. Without one, it lasts, in ``parent`` itself."""
        self._scratch = None if role is None else Scratch(role, parent)
        self.folder = self._scratch.path if self._scratch else str(parent)
        self.kept: Container[str] = ()  # Blobs that are never deleted.
        self._connections = ConnectionPool(credentials)
        self.aliases: dict[str, str] = {}  # Addresses that we know to reach under another name.
        self._background = Background(logger)
        self._pulls: dict[str, asyncio.Task[Exception | None]] = {}
        self._turns = asyncio.Semaphore(_PULLS_AT_ONCE)
        self._held_open: dict[str, BinaryIO] = {}
        self._disk = asyncio.Lock()
        self.spares = Spares(self.folder)

    def source(self, address: str) -> Source:
        return Source(address, socket.gethostname(), self.folder)

    def hold_open(self, name: str) -> None:
        """For a blob that cannot be computed again. The latest ones then outlast a cleaner."""
        with contextlib.suppress(OSError):
            self._held_open[name] = file = open(blob_path(self.folder, name), "rb")  # noqa: SIM115
            keep_from_children(file.fileno())
        if len(self._held_open) > _MOST_HELD_OPEN:
            self._held_open.pop(next(iter(self._held_open))).close()

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            if held := self._held_open.pop(name, None):
                held.close()
            if name in self.kept:
                continue
            path = blob_path(self.folder, name)
            if self.spares.most_bytes and self.spares.take_over(path):
                continue
            for file in (path, f"{path}.part"):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(file)
                    break

    async def spill(self, names: Iterable[str]) -> None:
        for name in names:
            async with self._disk:
                await asyncio.to_thread(write_out, blob_path(self.folder, name))

    def link(self, name: str, sources: Sequence[Source]) -> bool:
        """Share a blob's very file with a store on the same file system."""
        for source in sources:
            if original := visible_path(source, name):
                with contextlib.suppress(OSError):
                    os.link(original, blob_path(self.folder, name))
                    return True
        return False

    async def pull_parts(
        self, parcel: str, source: Source, parts: Sequence[PartName]
    ) -> Sequence[int | str]:
        """Get parts of a peer's blobs into one file. Returns what ``PartsSent`` says."""
        address = self.aliases.get(source.address, source.address)
        try:
            async with self._turns, self._connections.converse(address, GetParts(parts)) as peer:
                with creating(blob_path(self.folder, parcel)) as file:
                    await peer.receive_file(file)
                    return (await peer.next(AFTER_PARTS)).offsets
        except FileNotFoundError:
            raise Unavailable(f"{DELETED} as it arrived") from None
        except OSError as error:
            raise self._cannot_write(error) from None

    async def pull(self, name: str, sources: Sequence[Source]) -> Exception | None:
        """Get a blob from the first source that has it, once however many ask; or say why not."""
        if name not in self._pulls:
            self._pulls[name] = pull = self._background.spawn(self._pull(name, sources))
            pull.add_done_callback(lambda _: self._pulls.pop(name))
        return await asyncio.shield(self._pulls[name])

    def serve(self, channel: Channel, opening: object) -> Conversation:
        request, conversation = STORE_REQUESTS.parse(opening), Conversation(channel)
        self._background.spawn(self._answer_all(conversation, request))
        return conversation

    async def close(self) -> None:
        await self._background.close()
        await self._connections.close()
        self.delete(list(self._held_open))
        if self._scratch is not None:
            self._scratch.remove()

    async def _pull(self, name: str, sources: Sequence[Source]) -> Exception | None:
        path = blob_path(self.folder, name)
        problems = []
        async with self._turns:
            for source in sources:
                try:
                    await self._pull_from(source, name, path)
                    return None
                except Unavailable as error:
                    problems.append(f"{source.address}: {error}")
                except OSError as error:
                    return self._cannot_write(error)
        return Unavailable("; ".join(problems))

    def _cannot_write(self, error: OSError) -> OSError:
        return OSError(error.errno, f"Cannot write in {self.folder}: {error.strerror}")

    async def _pull_from(self, source: Source, name: str, path: str) -> None:
        for attempts_left in reversed(range(WRITE_ATTEMPTS)):
            if os.path.exists(path) or self.link(name, [source]):
                return
            address = self.aliases.get(source.address, source.address)
            try:
                async with self._connections.converse(address, GetBlob(name)) as peer:
                    with creating(path) as file:
                        await peer.receive_file(file)
                return
            except FileNotFoundError:
                if not attempts_left:
                    raise

    async def _answer_all(self, peer: Conversation, request: StoreRequest) -> None:
        try:
            while True:
                await self._answer(peer, request)
                request = await peer.next(STORE_REQUESTS)
        except (OSError, Unavailable) as error:
            peer.channel.send(TransferFailed(str(error)))
        finally:
            peer.channel.close()

    async def _answer(self, peer: Conversation, request: StoreRequest) -> None:
        match request:
            case GetBlob(name):
                with self._open(name) as outgoing:
                    await peer.send_file(outgoing)
            case GetParts(parts):
                await self._send_parts(peer, parts)
            case PutBlob(name):
                with creating(blob_path(self.folder, name)) as incoming:
                    await peer.receive_file(incoming)
                await peer.say(End())
            case RelayBlob(name, address):
                async with self._connections.converse(address, GetBlob(name)) as holder:
                    async for chunk in holder.chunks():
                        await peer.say(Chunk(chunk))
                await peer.say(End())
            case _:
                assert_never(request)

    async def _send_parts(self, peer: Conversation, parts: Sequence[PartName]) -> None:
        offsets, chunk, sent = list[int | str](), bytearray(), 0
        for name, part in parts:
            try:
                file = self._open(name)
            except Unavailable as error:
                offsets.append(str(error))
                continue
            with file:
                start, end = bounds_of_part(file, part)
                offsets.append(sent + len(chunk))
                for at in range(start, end, CHUNK_BYTES):
                    chunk += os.pread(file.fileno(), min(CHUNK_BYTES, end - at), at)
                    if len(chunk) >= CHUNK_BYTES:
                        await peer.say(Chunk(bytes(chunk)))
                        chunk, sent = bytearray(), sent + len(chunk)
        for message in (Chunk(bytes(chunk)), End(), PartsSent(offsets)):
            await peer.say(message)

    def _open(self, name: str) -> BinaryIO:
        path = blob_path(self.folder, name)
        if (held := self._held_open.get(name)) and not os.path.exists(path):
            held.seek(0)
            with creating(path) as copy:
                shutil.copyfileobj(held, copy)
        try:
            return open(path, "rb")
        except FileNotFoundError:
            raise Unavailable(
                f"{DELETED} from {self.folder}, perhaps by a cleaner of temporary files"
            ) from None
