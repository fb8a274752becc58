"""Both ends prove that they know the cluster's secret. No I/O.

Every field has a fixed size, so nothing that a stranger sends is ever decoded. Each side is a
generator that yields (bytes to send, number of bytes to read) and is sent what was read.
"""

import hmac
import os
import struct
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeAlias

from tidemill.model.errors import AuthenticationError, ProtocolError

VERSION = 12

_MAGIC = b"TIDEMILL"
_NONCE_BYTES = _PROOF_BYTES = 32
_GREETING = struct.Struct(f"!8sH16s{_NONCE_BYTES}s")
_ANSWER = struct.Struct(f"!H{_NONCE_BYTES}s{_PROOF_BYTES}s")

Handshake: TypeAlias = Generator[tuple[bytes, int], bytes, None]


class Credentials(NamedTuple):
    cluster_id: bytes
    secret: bytes
    tls: bytes = b""  # The cluster's key and certificate, if its connections are encrypted.

    @classmethod
    def generate(cls, tls: bytes = b"") -> "Credentials":
        return cls(os.urandom(16), os.urandom(32), tls)

    def __repr__(self) -> str:
        return f"<Credentials of cluster {self.cluster_id.hex()}>"


# Given the cluster's id, which the listener announces, this finds the credentials or raises.
Keyring: TypeAlias = Callable[[bytes], Credentials]


def as_listener(credentials: Credentials) -> Handshake:
    ours = os.urandom(_NONCE_BYTES)
    magic = yield _GREETING.pack(_MAGIC, VERSION, credentials.cluster_id, ours), len(_MAGIC)
    if magic != _MAGIC:
        raise AuthenticationError("it does not speak Tidemill's protocol")
    version, theirs, proof = _ANSWER.unpack((yield b"", _ANSWER.size))
    if version != VERSION:
        raise ProtocolError(f"it speaks version {version} of the protocol, not {VERSION}")
    if not hmac.compare_digest(proof, _prove(credentials, b"caller", ours, theirs)):
        yield bytes(_PROOF_BYTES), 0
        raise AuthenticationError("it does not know the cluster's secret")
    yield _prove(credentials, b"listener", ours, theirs), 0


def as_caller(keyring: Credentials | Keyring, address: str) -> Handshake:
    magic, version, cluster_id, theirs = _GREETING.unpack((yield _MAGIC, _GREETING.size))
    if magic != _MAGIC:
        raise ProtocolError(f"What listens at {address} is not Tidemill. Check the address.")
    if version != VERSION:
        raise ProtocolError(
            f"{address} speaks version {version} of the protocol and this process speaks "
            f"version {VERSION}. Install the same release of Tidemill on both."
        )
    credentials = keyring(cluster_id) if callable(keyring) else keyring
    ours = os.urandom(_NONCE_BYTES)
    answer = _ANSWER.pack(VERSION, ours, _prove(credentials, b"caller", theirs, ours))
    proof = yield answer, _PROOF_BYTES
    if not hmac.compare_digest(proof, _prove(credentials, b"listener", theirs, ours)):
        raise AuthenticationError(
            f"Authentication with {address} failed: the two ends do not share the cluster's "
            "secret. Pass the scheduler_file that this scheduler wrote."
        )


def _prove(credentials: Credentials, role: bytes, listener: bytes, caller: bytes) -> bytes:
    return hmac.digest(credentials.secret, role + listener + caller, "sha256")
