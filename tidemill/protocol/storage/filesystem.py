"""What staging needs of a file system, on this machine or on the scheduler's."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from tidemill.model.errors import ProtocolError
from tidemill.protocol.connections.files import (
    FILE_ANSWERS,
    CommitDraft,
    DraftMade,
    FileListing,
    FileRequest,
    ListFiles,
    MakeDraft,
    MakeFolder,
    ReadFile,
    WriteFile,
)
from tidemill.protocol.connections.hello import FilesHello
from tidemill.protocol.connections.store import Chunk, End, TransferFailed
from tidemill.protocol.vocabulary import Message
from tidemill.protocol.wire.blocking import BlockingChannel

CHUNK_BYTES = 2**20
_MOST_FILES = 1_000_000

A = TypeVar("A", bound=Message)


class SchedulerGone(ConnectionError):
    pass


class FileEntry(NamedTuple):
    name: str  # Below the path that was listed; empty for that path itself.
    mode: int
    size: int
    changed: int  # Nanoseconds.

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def below(self, root: str) -> str:
        return os.path.join(root, self.name) if self.name else root


class FileSystem(Protocol):
    def listing(self, path: str) -> list[FileEntry]:
        """The file, or the folder and everything in it, parents first."""

    def read(self, path: str) -> Iterator[bytes]: ...

    def write(
        self, path: str, chunks: Iterable[bytes], mode: int, append: bool = False
    ) -> None: ...

    def make_folder(self, path: str) -> None: ...

    def draft_for(self, destination: str, is_folder: bool | None) -> str:
        """A path to write, which ``commit`` then puts in the destination's place in one step.

        ``is_folder`` is None if that is not known yet.
        """

    def commit(self, draft: str) -> None: ...

    def close(self) -> None:
        """Discard the drafts that were not committed."""


class LocalFiles:
    def __init__(self) -> None:
        self._drafts: dict[str, str] = {}

    def listing(self, path: str) -> list[FileEntry]:
        entries = [_entry(path, "")]
        for folder in entries:  # It grows as folders are found.
            for name in sorted(os.listdir(folder.below(path))) if folder.is_folder else ():
                entries.append(_entry(path, os.path.join(folder.name, name)))
            if len(entries) > _MOST_FILES:
                raise OSError(f"{path} holds more than {_MOST_FILES:,} files. Pack it in one.")
        return entries

    def read(self, path: str) -> Iterator[bytes]:
        with open(path, "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def write(self, path: str, chunks: Iterable[bytes], mode: int, append: bool = False) -> None:
        def opener(name: str, flags: int) -> int:
            return os.open(name, flags, stat.S_IMODE(mode) | stat.S_IRUSR | stat.S_IWUSR)

        self.make_folder(os.path.dirname(path))
        with open(path, "ab" if append else "wb", opener=opener) as file:
            file.writelines(chunks)

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def draft_for(self, destination: str, is_folder: bool | None) -> str:
        real = os.path.realpath(destination)
        is_folder = os.path.isdir(real) if is_folder is None else is_folder
        if os.path.exists(real) and not (os.path.isfile(real) or os.path.isdir(real)):
            return real  # A device or a pipe is written to, never replaced.
        if os.path.exists(real) and (
            os.path.isdir(real) != is_folder or (is_folder and os.listdir(real))
        ):
            what = "a folder that holds files" if is_folder else "a folder"
            what = what if os.path.isdir(real) else "a file"
            raise FileExistsError(f"{real} is {what} already. Remove it, or choose another place.")
        self.make_folder(os.path.dirname(real))
        draft = os.path.join(os.path.dirname(real), f".tidemill-{os.urandom(8).hex()}")
        self._drafts[draft] = real
        return draft

    def commit(self, draft: str) -> None:
        if draft in self._drafts:
            try:
                os.replace(draft, self._drafts[draft])
            except OSError as error:
                raise OSError(error.errno, error.strerror, self._drafts[draft]) from None
            del self._drafts[draft]

    def close(self) -> None:
        while self._drafts:
            remove(self._drafts.popitem()[0])


class RemoteFiles:
    """The scheduler's files. A failure may leave the connection in any state, so close it then."""

    def __init__(self, channel: BlockingChannel) -> None:
        self._channel = channel
        self._unread: list[object] = []
        self._send(FilesHello())

    def listing(self, path: str) -> list[FileEntry]:
        listing = self._ask(ListFiles(os.fsencode(path)), FileListing)
        return [FileEntry(os.fsdecode(each[0]), *each[1:]) for each in listing.entries]

    def read(self, path: str) -> Iterator[bytes]:
        self._send(ReadFile(os.fsencode(path)))
        while isinstance(answer := self._answer(Chunk, End), Chunk):
            yield answer.data

    def write(self, path: str, chunks: Iterable[bytes], mode: int, append: bool = False) -> None:
        self._ask(WriteFile(os.fsencode(path), mode, append), End)
        for chunk in chunks:
            self._send(Chunk(chunk))
        self._ask(End(), End)

    def make_folder(self, path: str) -> None:
        self._ask(MakeFolder(os.fsencode(path)), End)

    def draft_for(self, destination: str, is_folder: bool | None) -> str:
        draft = self._ask(MakeDraft(os.fsencode(destination), is_folder), DraftMade)
        return os.fsdecode(draft.path)

    def commit(self, draft: str) -> None:
        self._ask(CommitDraft(os.fsencode(draft)), End)

    def close(self) -> None:
        self._channel.close()

    def _ask(self, request: FileRequest | End, expected: type[A]) -> A:
        self._send(request)
        return self._answer(expected)

    def _send(self, message: Message) -> None:
        try:
            self._channel.send(message)
        except OSError as error:
            raise SchedulerGone(f"The scheduler closed the connection: {error}") from None

    def _answer(self, *expected: type[A]) -> A:
        self._unread = self._unread or self._channel.receive()
        if not self._unread:
            raise SchedulerGone("The scheduler closed the connection.")
        answer = FILE_ANSWERS.parse(self._unread.pop(0))
        if isinstance(answer, TransferFailed):
            raise OSError(f"{answer.reason} (on the scheduler's machine)")
        if not isinstance(answer, expected):
            raise ProtocolError(f"The scheduler's file service sent {answer!r} out of turn.")
        return answer


def copy_tree(
    source: FileSystem, path: str, entries: list[FileEntry], to: FileSystem, root: str
) -> None:
    for entry in entries:
        if entry.is_folder:
            to.make_folder(entry.below(root))
        else:
            to.write(entry.below(root), source.read(entry.below(path)), entry.mode)


def remove(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except NotADirectoryError:
        with contextlib.suppress(OSError):
            os.unlink(path)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


def _entry(root: str, name: str) -> FileEntry:
    status = os.stat(os.path.join(root, name) if name else root)
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise OSError(f"{os.path.join(root, name).rstrip(os.sep)} is neither a file nor a folder.")
    return FileEntry(name, status.st_mode, status.st_size, status.st_mtime_ns)
