"""Large objects that many of a library's calls refer to, each sent to the cluster once."""

import functools
import os
import sys
from collections import OrderedDict
from types import FunctionType
from typing import Any

from tidemill.client.fingerprint.fingerprint import ATOMS
from tidemill.client.future import Future
from tidemill.client.provenance import provenance
from tidemill.client.submission.arguments import digest_of
from tidemill.client.submission.packing import ClientPickler, Packed, pack
from tidemill.client.submission.submitter import Submitter
from tidemill.model.keys import Key
from tidemill.protocol.messages import INLINE_LIMIT, Lineage
from tidemill.protocol.pickling import Pieces, pickled_type

# Each is kept alive while it is remembered, and a stream of them may not fit in memory.
_MOST_OBJECTS = 256
_MOST_BYTES = 2**30
_ALWAYS_KEPT = 8


class Sharing:
    """Objects are known by identity, so they must not change while one of these is in use."""

    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter
        self._sent: OrderedDict[int, tuple[object, Future, int]] = OrderedDict()
        self._held_bytes = 0
        self.sent_bytes = 0
        # Definitions that were seen before, with whether workers import them.
        self.small_definitions: dict[int, tuple[object, bool]] = {}

    @property
    def pickler(self) -> Any:
        """Makes picklers that share arrays and functions wherever they sit in a value."""
        return functools.partial(_Pickler, self)

    def share(self, value: Any) -> Any:
        """A future for the value if it is large without the arrays in it, and else the value."""
        if type(value) in ATOMS and sys.getsizeof(value) <= INLINE_LIMIT:
            return value
        if id(value) not in self._sent:
            packed = _packed(value, self.pickler, may_have_inputs=True)
            if packed is None or not isinstance(packed.payload, Pieces):
                return value
        return self.send(value)

    def send(self, value: Any) -> Any:
        """A future for the whole value if that is large, and else the value."""
        if known := self._sent.get(id(value)):
            self._sent.move_to_end(id(value))
            return known[1]
        packed = _packed(value)
        if packed is None or not isinstance(pieces := packed.payload, Pieces):
            return value
        # A bound method or a wrapper is a new object each time, so it is known by its content.
        # Data is not: two equal arrays would then be one in a task that writes to either.
        token = digest_of(pieces) if callable(value) else os.urandom(16).hex()
        key = f"{type(value).__name__}-pickle-{token}"
        future = self._submitter.reuse(key)
        if future is None:
            future = self._submitter.provide(key, packed, value_type=pickled_type(value))
            self.sent_bytes += pieces.nbytes
        self._sent[id(value)] = (value, future, pieces.nbytes)
        self._held_bytes += pieces.nbytes
        while len(self._sent) > (_ALWAYS_KEPT if self._held_bytes > _MOST_BYTES else _MOST_OBJECTS):
            self._held_bytes -= self._sent.popitem(last=False)[1][2]
        return future

    def store(self, key: Key, value: Any, lineage: Lineage) -> Future | None:
        """Put a value of any size under a key. None if only a task could make it."""
        if known := self._submitter.reuse(key):
            return known
        packed = _packed(value)
        return packed and self._submitter.provide(key, packed, lineage, pickled_type(value))

    def clear(self) -> None:
        self._sent.clear()
        self.small_definitions.clear()


def _packed(
    value: Any, pickler: Any = ClientPickler, may_have_inputs: bool = False
) -> Packed | None:
    try:
        packed = pack(value, INLINE_LIMIT, pickler, resolving=True)
    except Exception:  # The task that takes it instead will say why it cannot be pickled.
        return None
    return None if packed.inputs and not may_have_inputs else packed


class _Pickler(ClientPickler):
    def __init__(self, sharing: Sharing, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._sharing = sharing
        self._array = getattr(sys.modules.get("numpy"), "ndarray", ())

    def reducer_override(self, obj: Any) -> Any:
        sharing = self._sharing
        if type(obj).__module__ == "dask._task_spec":  # Most of a graph, and nothing special.
            return NotImplemented
        if known := sharing.small_definitions.get(id(obj)):
            return NotImplemented if known[1] else super().reducer_override(obj)
        if isinstance(obj, (FunctionType, type)):
            is_imported = provenance.home_of(obj) is not None
            shared = obj if is_imported or isinstance(obj, type) else sharing.send(obj)
            if shared is not obj:
                return shared.__reduce__()
            if len(sharing.small_definitions) >= _MOST_OBJECTS * 4:
                sharing.small_definitions.clear()
            reduced = super().reducer_override(obj)
            sharing.small_definitions[id(obj)] = (obj, reduced is NotImplemented)
            return reduced
        if isinstance(obj, self._array) and obj.nbytes > INLINE_LIMIT:
            shared = sharing.send(obj)
            return NotImplemented if shared is obj else shared.__reduce__()
        return super().reducer_override(obj)
