"""Between anyone and a store, on a connection that is kept for a moment for the next request.

A blob travels as any number of ``Chunk`` and then ``End``. ``TransferFailed`` may cut it short.
"""

from collections.abc import Sequence
from typing import TypeAlias

from tidemill.protocol.vocabulary import Message, Vocabulary

PartName: TypeAlias = tuple[str, int]  # A blob's name, and the number of one of its parts.


class GetBlob(Message):
    name: str


class GetParts(Message):
    """They come one after another, as if they were one blob, and then ``PartsSent``."""

    parts: Sequence[PartName]


class PutBlob(Message):
    """The blob follows, and the store answers with ``End``."""

    name: str


class RelayBlob(Message):
    """Get it from another store, for a client that can reach the scheduler but not the nodes."""

    name: str
    holder: str


StoreRequest: TypeAlias = GetBlob | GetParts | PutBlob | RelayBlob
STORE_REQUESTS: Vocabulary[StoreRequest] = Vocabulary("A store's peer", StoreRequest)


class Chunk(Message):
    data: bytes


class End(Message):
    pass


class TransferFailed(Message):
    reason: str


Stream: TypeAlias = Chunk | End | TransferFailed
STREAM: Vocabulary[Stream] = Vocabulary("The other end of a transfer", Stream)


class PartsSent(Message):
    offsets: Sequence[int | str]  # Where each begins, or why it is not there.


AFTER_PARTS: Vocabulary[PartsSent] = Vocabulary("The other end of a transfer", PartsSent)
