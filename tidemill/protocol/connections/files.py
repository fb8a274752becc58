"""Between a worker and the scheduler's files. Paths are bytes, since they need not be text."""

from collections.abc import Sequence
from typing import TypeAlias

from tidemill.protocol.connections.store import Chunk, End, TransferFailed
from tidemill.protocol.vocabulary import Message, Vocabulary


class ListFiles(Message):
    """Answered with ``FileListing``."""

    path: bytes


class ReadFile(Message):
    """Answered with chunks, and then ``End``."""

    path: bytes


class WriteFile(Message):
    """Answered with ``End``. Then the worker sends chunks and ``End``, and gets another ``End``."""

    path: bytes
    mode: int
    append: bool


class MakeFolder(Message):
    """Answered with ``End``."""

    path: bytes


class MakeDraft(Message):
    """Answered with ``DraftMade``."""

    destination: bytes
    is_folder: bool | None


class CommitDraft(Message):
    """Answered with ``End``."""

    draft: bytes


FileRequest: TypeAlias = ListFiles | ReadFile | WriteFile | MakeFolder | MakeDraft | CommitDraft
FILE_REQUESTS: Vocabulary[FileRequest] = Vocabulary("A worker that stages files", FileRequest)


class FileListing(Message):
    entries: Sequence[tuple[bytes, int, int, int]]  # Name, mode, size and time of change.


class DraftMade(Message):
    path: bytes


FileAnswer: TypeAlias = FileListing | DraftMade | Chunk | End | TransferFailed
FILE_ANSWERS: Vocabulary[FileAnswer] = Vocabulary("The scheduler's file service", FileAnswer)
