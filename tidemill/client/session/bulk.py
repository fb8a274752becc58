"""Large values between a client and the cluster: by file on one machine, else via the scheduler."""

import asyncio
import contextlib
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from typing import BinaryIO

from tidemill.client.session.session import Session
from tidemill.client.session.states import FutureState
from tidemill.client.session.waiting import Waiter
from tidemill.protocol.connections.client import Provide
from tidemill.protocol.connections.questions import Locate
from tidemill.protocol.connections.store import GetBlob, PutBlob, RelayBlob
from tidemill.protocol.messages import FAILED, STORED, Failure, Outcome, Source
from tidemill.protocol.pickling import Pieces
from tidemill.protocol.storage.blobs import blob_path, lay_out, storing, write_blob
from tidemill.protocol.storage.store import visible_path
from tidemill.protocol.storage.transfer import Unavailable

_ATTEMPTS = 4


class Upload:
    """A copy of a value, taken at once so that later changes to the value do not reach it."""

    def __init__(self, session: Session, pieces: Pieces, pickled_type: bytes) -> None:
        self._session = session
        self._name = f"c{os.urandom(12).hex()}"
        path = session.spill and visible_path(session.spill, self._name)
        self._file: BinaryIO | None = None
        segments = lay_out(pieces)
        nbytes = sum(map(len, segments))
        if path:
            write_blob(path, segments)
        else:  # It has no name, so no cleaner can take it while it waits to be sent.
            self._file = _nameless_file(session)
            weakref.finalize(self, self._file.close)
            with storing(nbytes, session.temporary_directory or tempfile.gettempdir()):
                self._file.writelines(segments)
                self._file.flush()
        self._outcome: Outcome = (STORED, self._name, nbytes, pickled_type)

    def provide(self, message_for: Callable[[Outcome], Provide]) -> None:
        """Tell the scheduler of the value, once that is in its store."""

        async def send() -> Provide:
            return message_for(await self._send())

        if self._file is None:
            self._session.outbox.send(message_for(self._outcome))
        else:
            self._session.outbox.hold_for(send)

    async def _send(self) -> Outcome:
        assert self._file is not None
        session = self._session
        try:
            async with session.connections.converse(session.address, PutBlob(self._name)) as peer:
                self._file.seek(0)
                await peer.send_file(self._file)
                await peer.confirmation()
        except (OSError, Unavailable) as error:
            return (FAILED, Failure("OSError", f"Could not send a value to the scheduler: {error}"))
        finally:
            self._file.close()
        return self._outcome


def _nameless_file(session: Session) -> BinaryIO:
    folder = os.path.expanduser(os.path.expandvars(session.temporary_directory or ""))
    os.makedirs(folder := folder or tempfile.gettempdir(), exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


async def open_result(
    session: Session, state: FutureState, name: str, waiter: Waiter
) -> BinaryIO | None:
    """The file of a stored result, or None if it was lost and the future is pending again."""
    if session.last_folder and not session.ended:  # Asking where it is costs more than a look.
        with contextlib.suppress(FileNotFoundError):
            return open(blob_path(session.last_folder, name), "rb")
    what = f"the result of {state.key!r}"
    unreadable: list[str] = []
    problem: object = None
    for _ in range(_ATTEMPTS):
        if session.ended:
            raise ConnectionError(
                f"Cannot fetch {what}: {session.ended}. Large results must be read before that."
            )
        located = await waiter.answer(session.ask(Locate(state.key, name, unreadable)), what)
        if state.outcome[:2] != (STORED, name):
            return None
        if located is None:
            break
        sources = [Source(*fields) for fields in located]
        for source in sources:
            with contextlib.suppress(FileNotFoundError):
                if path := visible_path(source, name):
                    session.last_folder = source.folder
                    return open(path, "rb")
        try:
            download = asyncio.run_coroutine_threadsafe(
                _download(session, name, sources), session.loop
            )
            return await waiter.answer(download, what)
        except Unavailable as error:
            problem, unreadable = error, [source.address for source in sources]
    raise OSError(f"Could not fetch {what}: {problem or 'the scheduler no longer has it'}")


async def _download(session: Session, name: str, sources: Sequence[Source]) -> BinaryIO:
    problems = []
    for source in sources:
        opening = GetBlob(name) if source == session.spill else RelayBlob(name, source.address)
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(_nameless_file(session))
            try:
                async with session.connections.converse(session.address, opening) as peer:
                    await peer.receive_file(file)
            except Unavailable as error:
                problems.append(f"{source.address}: {error}")
                continue
            file.seek(0)
            stack.pop_all()
            return file
    raise Unavailable("; ".join(problems))
