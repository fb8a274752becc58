"""Asking a campaign one question at a time, with no event loop."""

import builtins
import contextlib
import time
from collections.abc import Iterator
from typing import Any, Protocol, TypeVar, cast

from tidemill.campaign.folder import Folder, NotRunning
from tidemill.model.errors import Refused
from tidemill.protocol.connections.campaign import Inquiry
from tidemill.protocol.connections.client import TO_CLIENT, Answer, Ask, Nested, Refusal
from tidemill.protocol.connections.hello import ClientHello
from tidemill.protocol.connections.questions import Question
from tidemill.protocol.wire.blocking import BlockingChannel
from tidemill.protocol.wire.connection_file import read_connection_file

T = TypeVar("T")

_ANSWER_SECONDS = 10.0
_RETRY_SECONDS = 0.05


class Line(Protocol):
    def ask(self, question: Question[T]) -> T: ...


class _ToScheduler:
    def __init__(self, folder: Folder, channel: BlockingChannel) -> None:
        self._folder, self._channel = folder, channel
        channel.send(ClientHello(), Nested())  # Like a task's client, it is shown no output.

    def ask(self, question: Question[T]) -> T:
        with contextlib.suppress(ConnectionError):
            self._channel.send(Ask(0, question))
        while messages := self._channel.receive():
            for message in map(TO_CLIENT.parse, messages):
                if isinstance(message, Answer):
                    return cast(T, message.value)
                if isinstance(message, Refusal):
                    raise getattr(builtins, message.error)(message.message)
        raise NotRunning(
            f"The scheduler of {self._folder} went away before it answered, so it may or may not "
            f"have done that. {self._folder.how_to_start}"
        )


class _ToJournal:
    def __init__(self, folder: Folder, stack: contextlib.ExitStack) -> None:
        from tidemill.scheduler.keeping.journal import Journal
        from tidemill.scheduler.keeping.listing import Listing

        journal = stack.enter_context(contextlib.closing(Journal(folder.path)))
        journal.open(wait=_RETRY_SECONDS)
        self._listing = Listing(journal)

    def ask(self, question: Question[T]) -> T:
        try:
            return cast(T, self._listing.answer_to(cast(Inquiry, question)))
        except Refused as refusal:
            raise refusal.error(str(refusal)) from None


@contextlib.contextmanager
def line_to(folder: Folder, timeout: float, or_journal: bool = False) -> Iterator[Line]:
    """To its scheduler. ``or_journal`` is for an ``Inquiry``, which needs none."""
    from tidemill.scheduler.keeping.journal import JournalBusy

    folder.check()
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as stack:
        line: Any = None
        while line is None:
            if folder.is_in_use() and (channel := _connect(folder, timeout)):
                stack.callback(channel.close)
                line = _ToScheduler(folder, channel)
            elif or_journal:
                with contextlib.suppress(JournalBusy):
                    line = _ToJournal(folder, stack) if _may_read(folder, deadline) else None
            if line is None:
                if time.monotonic() > deadline or not (or_journal or folder.is_in_use()):
                    raise folder.absence()
                time.sleep(_RETRY_SECONDS)
        yield line


def _may_read(folder: Folder, deadline: float) -> bool:
    """Not while a scheduler is starting, which would have to wait for us."""
    return not folder.is_in_use() or time.monotonic() > deadline


def _connect(folder: Folder, timeout: float) -> BlockingChannel | None:
    with contextlib.suppress(OSError, ValueError):
        addresses, credentials = read_connection_file(folder.connection_file)
        for address in addresses:
            with contextlib.suppress(OSError):
                return BlockingChannel.connect(address, credentials, min(timeout, _ANSWER_SECONDS))
    return None
