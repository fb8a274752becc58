"""The functions that a client has submitted, each pickled once."""

import inspect
import operator
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tidemill.client.fingerprint.fingerprint import Fingerprint, fingerprint_callable
from tidemill.client.future import Future
from tidemill.client.session.outbox import Header
from tidemill.client.session.states import IS_CANCELLED
from tidemill.client.submission.held_futures import futures_used_as_values
from tidemill.client.submission.packing import Packed, pack
from tidemill.model.keys import name_of
from tidemill.protocol.failures import serialization_failure
from tidemill.protocol.messages import INLINE_LIMIT, Failure
from tidemill.protocol.pickling import Pieces, dumps

_LARGEST_INLINE = 256 * 1024
_MOST_REMEMBERED = 256


def of_its_first_argument(header: Header) -> Header:
    """For calls whose function travels among their arguments."""
    return header._replace(digest=b"call", definition=(dumps(operator.call), True))


class Callee:
    __slots__ = (
        "carried",
        "failure",
        "header",
        "is_bulky",
        "is_plain",
        "is_sent_with_each_call",
        "name",
        "sees_keyword_order",
        "stored",
    )

    def __init__(self, function: object, digest: bytes) -> None:
        self.name = name_of(function)
        self.header = Header(digest, self.name, (), (b"", False))
        self.sees_keyword_order = not isinstance(function, FunctionType) or bool(
            function.__code__.co_flags & inspect.CO_VARKEYWORDS
        )
        self.is_bulky = False
        self.is_plain = False  # None of the following applies.
        self.failure: Failure | None = None
        # A function that carries much data is stored like a value, and passed as an argument.
        self.stored: Future | None = None
        self.carried: list[Future] = []
        self.is_sent_with_each_call = False  # So that its other futures become their values.


class Callees:
    def __init__(self, store: Callable[[str, Packed], Future]) -> None:
        self._store = store
        self._known: dict[bytes, Callee] = {}
        self._large: Callee | None = None  # Only the latest, since it holds on to its data.
        self._last_bulky = ("", b"")  # Its name and digest.

    def get(self, function: Any, *, for_one_call: bool = False) -> tuple[Callee, Fingerprint]:
        try:
            fingerprint = fingerprint_callable(function)
        except Exception:  # Then no two submissions count as the same; pickling will say more.
            fingerprint = Fingerprint(os.urandom(16), takes_futures=True)
        if callee := self._known.get(fingerprint.digest):
            return callee, fingerprint
        if not callable(function):
            raise TypeError(f"The first argument must be a callable function, not {function!r}.")
        large = self._large
        if large and large.header.digest == fingerprint.digest and _is_usable(large.stored):
            return large, fingerprint
        return self._prepare(function, fingerprint, for_one_call), fingerprint

    def clear(self) -> None:
        self._known, self._large = {}, None

    def _prepare(self, function: Any, fingerprint: Fingerprint, for_one_call: bool) -> Callee:
        callee = Callee(function, fingerprint.digest)
        try:
            packed = pack(function, _LARGEST_INLINE)
        except Exception as error:
            problem = f"The function {callee.name} could not be pickled"
            callee.failure = serialization_failure(problem, error)
            return callee
        pickled, _, callee.carried, _ = packed
        if callee.carried and (values := futures_used_as_values(function, fingerprint)):
            callee.carried = [each for each in callee.carried if each not in values]
            callee.is_sent_with_each_call = True
            return callee
        callee.is_bulky = isinstance(pickled, Pieces) or len(pickled) > INLINE_LIMIT
        if callee.is_bulky:
            (name, digest), self._last_bulky = self._last_bulky, (callee.name, fingerprint.digest)
            is_a_variation = name == callee.name and digest != fingerprint.digest
            if for_one_call and is_a_variation and not callee.carried:
                # A partial or closure in a loop. Among the arguments, its data is stored once.
                callee.is_sent_with_each_call = True
                return callee
        if isinstance(pickled, Pieces):
            callee.stored = self._store(f"function-{fingerprint.digest.hex()}", packed)
            pickled, self._large = dumps(operator.call), None if callee.carried else callee
        elif not callee.carried:  # Remembering it would keep their results alive.
            if len(self._known) >= _MOST_REMEMBERED:
                self._known = {}
            self._known[fingerprint.digest], callee.is_plain = callee, True
        callee.header = callee.header._replace(definition=(pickled, fingerprint.is_stateless))
        return callee


def _is_usable(stored: Future | None) -> bool:
    """A restart cancels it."""
    return stored is not None and stored._state.status is not IS_CANCELLED
