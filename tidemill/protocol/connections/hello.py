"""The first message on a connection with the scheduler, which says who is calling; and the last."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tidemill.protocol.connections.store import StoreRequest
from tidemill.protocol.messages import Grant, Source, WorkerInfo
from tidemill.protocol.vocabulary import Message, Vocabulary


class Comeback(NamedTuple):
    """What a node brings from a campaign's earlier scheduler."""

    workers: Sequence[str]
    runs: Sequence[int]  # Those that may yet add to its blobs.
    blobs: Sequence[str]


class Claim(NamedTuple):
    """The run that a slot is still at, when it comes back."""

    run: int
    task: int  # Its number in the journal. Zero if it is not kept, or its outcome is void.
    attempt: int
    age: float
    grant: Grant | None


class ClientHello(Message):
    pass


class NodeHello(Message):
    source: Source  # Its store.
    is_persistent: bool  # It stays when its last worker has gone.
    job: str  # The token of its batch job, if it has one.
    grace: float
    age: float  # In a campaign, for how many seconds it has served or awaited a scheduler.
    comeback: Comeback | None


class SlotHello(Message):
    worker: WorkerInfo
    slot: int
    claim: Claim | None


class FilesHello(Message):
    """From a worker that does not share the scheduler's files."""


Hello: TypeAlias = ClientHello | NodeHello | SlotHello | FilesHello | StoreRequest
HELLOS: Vocabulary[Hello] = Vocabulary("A new connection", Hello)


class Goodbye(Message):
    """To a client or a node: the connection is about to end, and that is no failure."""
