"""A node that ssh starts: it prints its greeting, reads its orders, and then is a tunnel's end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tidemill.protocol.connections.launch import WorkerSettings
from tidemill.protocol.vocabulary import Message, Vocabulary
from tidemill.protocol.wire.handshake import Credentials

# The protocol's version and a newline follow. Whatever comes before is the login shell's.
GREETING = b"Tidemill is ready for orders in protocol "


class NodeOptions(NamedTuple):
    """What the user chose for every machine. The machine fills in what is empty."""

    nthreads: int
    memory_limit: Any
    resources: dict[str, float]
    local_directory: str
    host: str
    interface: str
    ports: Sequence[int]
    variables: dict[str, str]
    path: Sequence[str]  # Of the user's modules, in case the machine has them too.
    timeout: float
    worker_settings: WorkerSettings


class RunNode(Message):
    scheduler: str  # As the other end of the tunnel reaches it.
    credentials: Credentials
    names: Sequence[Any]
    sharers: int  # The workers that divide the machine among them, these included.
    silence: float  # For how long it may hear nothing before it leaves; 0 means for ever.
    options: NodeOptions


TO_SSH_NODE: Vocabulary[RunNode] = Vocabulary("The cluster", RunNode)
