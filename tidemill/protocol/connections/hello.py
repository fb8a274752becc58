"""The first message on a connection with the scheduler, which says who is calling; and the last."""

from typing import TypeAlias

from tidemill.protocol.connections.store import StoreRequest
from tidemill.protocol.messages import Source, WorkerInfo
from tidemill.protocol.vocabulary import Message, Vocabulary


class ClientHello(Message):
    pass


class NodeHello(Message):
    source: Source  # Its store.
    is_persistent: bool  # It stays when its last worker has gone.
    job: str  # The token of its batch job, if it has one.


class SlotHello(Message):
    worker: WorkerInfo
    slot: int


class FilesHello(Message):
    """From a worker that does not share the scheduler's files."""


Hello: TypeAlias = ClientHello | NodeHello | SlotHello | FilesHello | StoreRequest
HELLOS: Vocabulary[Hello] = Vocabulary("A new connection", Hello)


class Goodbye(Message):
    """To a client or a node: the connection is about to end, and that is no failure."""
