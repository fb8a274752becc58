"""The functions that a client has submitted, each pickled once."""

import inspect
import operator
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tidemill.client.fingerprint import fingerprint_callable
from tidemill.client.future import Future
from tidemill.client.outbox import Header
from tidemill.model.keys import name_of
from tidemill.protocol.failures import serialization_failure
from tidemill.protocol.messages import Failure
from tidemill.protocol.pickling import Pieces, dumps, serialize

_LARGEST_INLINE = 256 * 1024
_MOST_REMEMBERED = 256


class Callee:
    __slots__ = ("digest", "failure", "header", "name", "sees_keyword_order", "stored")

    def __init__(self, function: object, digest: bytes) -> None:
        self.name = name_of(function)
        self.digest = digest
        self.header = Header(digest, self.name, (), (b"", False))
        self.sees_keyword_order = not isinstance(function, FunctionType) or bool(
            function.__code__.co_flags & inspect.CO_VARKEYWORDS
        )
        self.failure: Failure | None = None
        # A function that carries much data is stored like a value, and passed as an argument.
        self.stored: Future | None = None


class Callees:
    def __init__(self, store: Callable[[str, Pieces], Future]) -> None:
        self._store = store
        self._known: dict[bytes, Callee] = {}
        self._large: Callee | None = None  # Only the latest, since it holds on to its data.

    def get(self, function: Any) -> Callee:
        try:
            digest, is_stateless = fingerprint_callable(function)
        except Exception:  # Then no two submissions count as the same; pickling will say more.
            digest, is_stateless = os.urandom(16), False
        if callee := self._known.get(digest):
            return callee
        if not callable(function):
            raise TypeError(f"The first argument must be a callable function, not {function!r}.")
        if (large := self._large) and large.digest == digest:
            return large
        return self._prepare(function, Callee(function, digest), is_stateless)

    def clear(self) -> None:
        self._known, self._large = {}, None

    def _prepare(self, function: Any, callee: Callee, is_stateless: bool) -> Callee:
        try:
            pickled = serialize(function, _LARGEST_INLINE)
        except Exception as error:
            problem = f"The function {callee.name} could not be pickled"
            callee.failure = serialization_failure(problem, error)
            return callee
        if isinstance(pickled, Pieces):
            callee.stored = self._store(f"function-{callee.digest.hex()}", pickled)
            pickled, self._large = dumps(operator.call), callee
        else:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known = {}
            self._known[callee.digest] = callee
        callee.header = callee.header._replace(definition=(pickled, is_stateless))
        return callee
