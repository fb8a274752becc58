"""Turning calls and values into keys, messages and futures."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import marshal
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from tidemill.client.bulk import Upload
from tidemill.client.callees import Callee, Callees
from tidemill.client.deadlines import deadline_in_force, with_deadline
from tidemill.client.fingerprint import ATOMS, CANONICAL, fingerprint
from tidemill.client.future import Future, pickling
from tidemill.client.ledger import IS_CANCELLED, LOCK, Entry
from tidemill.client.options import ranks_in_options
from tidemill.client.outbox import CALLS_PER_TURN, Header
from tidemill.client.session import Session
from tidemill.model.files import travel
from tidemill.model.keys import Key, check_key, kind_of
from tidemill.protocol.failures import restore, serialization_failure
from tidemill.protocol.messages import CANCELLED, FAILED, INLINE_LIMIT, Failure, Message
from tidemill.protocol.pickling import PROTOCOL, Pickler, Pieces, pickled_type, serialize

if TYPE_CHECKING:
    from tidemill.client.client import Client

# Keywords of a ``map`` that take more than this are sent once, not with every call.
_SHARE_KEYWORDS_FROM = 2048


class _Keywords:
    """The keyword arguments of one or many calls."""

    __slots__ = ("are_atoms", "digest", "value")

    def __init__(
        self, kwargs: dict[str, Any], callee: Callee, pure: bool, options: tuple[Any, ...] = ()
    ) -> None:
        self.value: Any = kwargs or None
        self.are_atoms = ATOMS.issuperset(map(type, kwargs.values()))
        self.digest = callee.digest
        if options and (ranks := ranks_in_options(options)):  # Its result is a list of that length.
            self.digest += b"ranks%d" % ranks
        if kwargs and pure:
            names = list(kwargs) if callee.sees_keyword_order else sorted(kwargs)
            self.digest += _token((*names, *map(kwargs.get, names)), self.are_atoms)


def _token(values: tuple[Any, ...], are_atoms: bool) -> bytes:
    if are_atoms:
        return marshal.dumps(values, CANONICAL)
    try:
        return b"#" + fingerprint(values)
    except Exception:  # Then this call is like no other; pickling will say more.
        return os.urandom(16)


def _note_origin(future: Future, digest: bytes, args: tuple[Any, ...], pure: bool) -> None:
    if not future._entry.origin:
        future._entry.origin = _origin(digest, args, pure)


def _origin(digest: bytes, args: tuple[Any, ...], pure: bool) -> bytes:
    token = _token(args, ATOMS.issuperset(map(type, args))) if pure else os.urandom(16)
    return xxh3_128_digest(digest + token)


class Submitter:
    def __init__(self, client: Client, session: Session) -> None:
        self._client = client
        self._session = session
        self.callees = Callees(self.provide)
        self._serials = itertools.count(int.from_bytes(os.urandom(8)) << 64)

    def submit(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: Any,
        pure: bool,
        options: tuple[Any, ...],
    ) -> Future:
        callee = self.callees.get(function)
        header, keywords = callee.header, _Keywords(kwargs, callee, pure, options)
        if key is not None:
            key = check_key(key)
            header = header._replace(kind=kind_of(key))
        if options:
            header = header._replace(options=options)
        if pure and self._session.is_recorded:
            origin = b"" if key is None else _origin(keywords.digest, args, pure)
            header = header._replace(origin=origin)
        held: list[Future] = []
        call = self._encode(callee, args, keywords, key, callee.name, pure, held)
        future = call if isinstance(call, Future) else self._register(header, [call])[0]
        if key is not None:
            _note_origin(future, keywords.digest, args, pure)
        return future

    def submit_program(
        self,
        function: Any,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: tuple[Any, ...],
    ) -> Future:
        """An impure call whose durations are learned under the program's name."""
        callee, held = self.callees.get(function), list[Future]()
        header = Header(callee.digest, name, options, callee.header.definition)
        call = self._encode(callee, args, _Keywords(kwargs, callee, False), None, name, False, held)
        return call if isinstance(call, Future) else self._register(header, [call])[0]

    def submit_as(
        self,
        key: Key,
        kind: str,
        callee: Callee,
        args: tuple[Any, ...],
        options: tuple[Any, ...],
        pickler: Callable[..., Any],
    ) -> Future:
        """A call that a library has named. It is neither fingerprinted nor recorded."""
        held: list[Future] = []
        call = self._encode_with_care(key, (args, None), held, pickler)
        if isinstance(call, Future):
            return call
        return self._register(
            Header(callee.digest, kind, options, callee.header.definition), [call]
        )[0]

    def map(
        self,
        function: Any,
        calls: Iterable[tuple[Any, ...]],
        kwargs: dict[str, Any],
        key: Any,
        pure: bool,
        options: tuple[Any, ...],
    ) -> list[Future]:
        callee = self.callees.get(function)
        keys: Iterable[Key | None] = itertools.repeat(None)
        prefix = kind = callee.name
        if isinstance(key, str):
            prefix, kind = key, kind_of(key)
        elif key is not None:
            keys, calls = [check_key(each) for each in key], list(calls)
            if len(keys) != len(calls):
                raise ValueError(f"map got {len(keys)} keys for {len(calls)} calls.")
            kind = kind_of(keys[0]) if keys else kind
        is_recorded = pure and self._session.is_recorded
        if is_recorded and isinstance(keys, list):  # Each call then has an origin of its own.
            pairs = zip(calls, keys, strict=True)
            return [
                self.submit(function, args, kwargs, each, pure, options) for args, each in pairs
            ]
        header = callee.header._replace(
            kind=kind, options=options, origin=b"" if is_recorded else None
        )
        keywords = _Keywords(kwargs, callee, pure, options)
        self._share(keywords)
        futures: list[Future] = []
        pairs = zip(calls, keys, strict=False)
        while True:
            held: list[Future] = []
            encoded = [
                self._encode(callee, args, keywords, each, prefix, pure, held)
                for args, each in itertools.islice(pairs, CALLS_PER_TURN)
            ]
            if not encoded:
                break
            fresh = iter(self._register(header, [e for e in encoded if not isinstance(e, Future)]))
            futures += [each if isinstance(each, Future) else next(fresh) for each in encoded]
        for future, args in zip(futures, calls, strict=True) if isinstance(keys, list) else ():
            _note_origin(future, keywords.digest, args, pure)
        return futures

    def scatter(self, value: Any, name: Any, hashed: bool, workers: Any) -> Future:
        token = xxh3_128_hexdigest(_token((value,), False)) if hashed else self._unique()
        if name is None:
            key: Key = f"{type(value).__name__}-{token}"
        else:  # A name that is in use keeps its value, for the sake of tasks that were given it.
            key = check_key(name)
            with LOCK:
                key = f"{key!s}-{token}" if self._session.holds(key) else key
        if workers is None and (known := self.reuse(key)):
            return known
        try:
            serialized = serialize(value)
        except Exception as error:
            problem = f"The {type(value).__name__} to scatter could not be pickled"
            raise restore(serialization_failure(problem, error)) from error
        future = self.provide(key, serialized, pickled_type(value), workers)
        if name is not None:
            future._entry.origin = token.encode()
        return future

    def want(self, key: Any) -> Entry:
        """Hold a key that someone else has submitted."""
        key = check_key(key)
        with LOCK:
            self._session.check_not_ended()
            if not self._session.holds(key):
                self._session.outbox.send(("want", [key]))
            return self._session.hold(key)

    def _encode(
        self,
        callee: Callee,
        args: tuple[Any, ...],
        keywords: _Keywords,
        key: Key | None,
        prefix: str,
        pure: bool,
        held: list[Future],
    ) -> Message | Future:
        """One call as the scheduler takes it, or its future if there is nothing to send."""
        are_atoms = ATOMS.issuperset(map(type, args))
        if key is None and pure:
            key = f"{prefix}-{xxh3_128_hexdigest(keywords.digest + _token(args, are_atoms))}"
        elif key is None:
            key = f"{prefix}-{next(self._serials):032x}"
        if callee.failure is not None:
            return self._failed(key, callee.failure)
        if callee.stored is not None:
            args = (callee.stored, *args)
        elif are_atoms and keywords.are_atoms:
            payload = pickle.dumps((args, keywords.value), PROTOCOL)
            if len(payload) <= INLINE_LIMIT:
                return (key, payload, ())
            del payload
        if known := self.reuse(key):
            return known
        travel.outputs = outputs = list[str]()
        try:
            call = self._encode_with_care(key, (args, keywords.value), held)
        finally:
            travel.outputs = None
        if outputs and self._session.is_recorded:
            self._session.outbox.send(("publishes", key, [*map(os.fsencode, outputs)]))
        return call

    def _encode_with_care(
        self, key: Key, arguments: Any, held: list[Future], pickler: Callable[..., Any] = Pickler
    ) -> Message | Future:
        """``held`` collects the futures that must outlive the sending of the call."""
        try:
            payload, inputs = pickle_arguments(arguments, pickler)
        except Exception as error:
            problem = f"The arguments of {key!r} could not be pickled"
            return self._failed(key, serialization_failure(problem, error))
        for future in inputs:
            if future._entry.status is IS_CANCELLED:
                return self._cancelled(key, f"its input {future.key!r} was cancelled or released")
            held.append(future if future.client is self._client else self._borrow(future))
        keys = [future.key for future in inputs]
        if isinstance(payload, bytes):
            return (key, payload, keys)
        held.append(self.provide(f"arguments-{self._unique()}", payload))
        return (key, None, [*keys, held[-1].key])

    def _share(self, keywords: _Keywords) -> None:
        if keywords.value is None:
            return
        with contextlib.suppress(Exception):  # Each call will then report the problem.
            payload, inputs = pickle_arguments(keywords.value)
            if not inputs and (isinstance(payload, Pieces) or len(payload) > _SHARE_KEYWORDS_FROM):
                keywords.value = self.provide(f"keywords-{self._unique()}", payload)
                keywords.are_atoms = False

    def _register(self, header: Header, calls: Sequence[Message]) -> list[Future]:
        session, client = self._session, self._client
        with LOCK:
            if session.ended:
                session.check_not_ended()
            entries = session.entries
            if session.dropped and any(call[0] in entries for call in calls):
                session.release_dropped()
            if session.has_deadlines and (deadline := deadline_in_force(session)):
                header = with_deadline(header, deadline)
                self._bring_forward([call[0] for call in calls if call[0] in entries])
            # Send first: an interrupt must not leave an entry for a task that nobody will run.
            if fresh := [call for call in calls if call[0] not in entries]:
                session.outbox.submit(header, fresh)
            futures = [Future(call[0], client, session.hold(call[0])) for call in calls]
        session.relief.note(len(entries), len(calls))
        return futures

    def provide(
        self, key: Key, value: bytes | Pieces, value_type: bytes = b"", workers: Any = None
    ) -> Future:
        session = self._session
        session.check_not_ended()
        upload = Upload(session, value, value_type) if isinstance(value, Pieces) else None
        with LOCK:
            session.check_not_ended()
            if upload is not None:
                upload.provide_as(key, workers)
            else:
                session.outbox.send(("provide", key, value, workers))
            return Future(key, self._client, session.hold(key))

    def reuse(self, key: Key) -> Future | None:
        """Another future for a key, if this client has one."""
        with LOCK:
            if self._session.holds(key):
                self._bring_forward([key])
                return Future(key, self._client, self._session.hold(key))
        return None

    def _bring_forward(self, keys: list[Key]) -> None:
        """For tasks that were submitted before, perhaps with a later deadline than now."""
        if keys and self._session.has_deadlines and (deadline := deadline_in_force(self._session)):
            self._session.outbox.send(("bring_forward", deadline, keys))

    def _failed(self, key: Key, failure: Failure) -> Future:
        """The scheduler is told too, so that dependants fail in the same way."""
        with LOCK:
            self._session.check_not_ended()
            self._session.outbox.send(("provide", key, (FAILED, failure), None))
            return Future(key, self._client, self._session.hold(key))

    def _cancelled(self, key: Key, reason: str) -> Future:
        entry = Entry(key, 0)
        entry.settle((CANCELLED, reason))
        return Future(key, self._client, entry)

    def _borrow(self, future: Future) -> Future:
        """Our own future for another client's, asked for once the scheduler has heard of it."""
        theirs, ours = future.client._session, self._session
        if ours.identity and theirs.identity.get("id") != ours.identity["id"]:
            raise ValueError(
                f"The future {future.key!r} belongs to another cluster. Pass its result instead."
            )

        async def want() -> Message:
            with contextlib.suppress(RuntimeError, ConnectionError):  # That client has closed.
                await asyncio.wrap_future(theirs.ask("barrier"))
            ours.ask("barrier").add_done_callback(lambda _: future)  # Keeps it alive until then.
            return ("want", [future.key])

        with LOCK:
            if not ours.holds(future.key):
                ours.outbox.hold_for(want)
            return Future(future.key, self._client, ours.hold(future.key))

    def _unique(self) -> str:
        return f"{next(self._serials):032x}"


def pickle_arguments(
    arguments: Any, pickler: Callable[..., Any] = Pickler
) -> tuple[bytes | Pieces, list[Future]]:
    outer, pickling.found = pickling.found, {}
    try:
        payload = serialize(arguments, INLINE_LIMIT, pickler)
        return payload, [future for _, future in pickling.found.values()]
    finally:
        pickling.found = outer
