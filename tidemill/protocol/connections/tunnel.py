"""What the two ends of a tunnel say to each other. Each carried connection has a number."""

from typing import TypeAlias

from tidemill.protocol.vocabulary import Message, Vocabulary


class OpenStream(Message):
    stream: int
    address: str  # Where the other end is to connect.


class StreamData(Message):
    stream: int
    data: bytes


class StreamRoom(Message):
    """This many bytes have been passed on, so that as many more may be sent."""

    stream: int
    nbytes: int


class CloseStream(Message):
    stream: int


class StillHere(Message):
    pass


ThroughTunnel: TypeAlias = OpenStream | StreamData | StreamRoom | CloseStream | StillHere

THROUGH_TUNNEL: Vocabulary[ThroughTunnel] = Vocabulary("The other end of a tunnel", ThroughTunnel)
