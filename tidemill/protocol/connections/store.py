"""Between anyone and a store, on a connection that is kept for a moment for the next request.

A blob travels as any number of ``Chunk`` and then ``End``. ``TransferFailed`` may cut it short.
"""

from typing import TypeAlias

from tidemill.protocol.vocabulary import Message, Vocabulary


class GetBlob(Message):
    name: str


class PutBlob(Message):
    """The blob follows, and the store answers with ``End``."""

    name: str


class RelayBlob(Message):
    """Get it from another store, for a client that can reach the scheduler but not the nodes."""

    name: str
    holder: str


StoreRequest: TypeAlias = GetBlob | PutBlob | RelayBlob
STORE_REQUESTS: Vocabulary[StoreRequest] = Vocabulary("A store's peer", StoreRequest)


class Chunk(Message):
    data: bytes


class End(Message):
    pass


class TransferFailed(Message):
    reason: str


Stream: TypeAlias = Chunk | End | TransferFailed
STREAM: Vocabulary[Stream] = Vocabulary("The other end of a transfer", Stream)
