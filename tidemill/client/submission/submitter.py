"""Turning calls and values into keys, messages and futures."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import marshal
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from tidemill.client.fingerprint.fingerprint import ATOMS, CANONICAL
from tidemill.client.future import Future, pickling
from tidemill.client.interface import ClientInterface
from tidemill.client.provenance.provenance import packages
from tidemill.client.session.bulk import Upload
from tidemill.client.session.outbox import CALLS_PER_TURN, Header
from tidemill.client.session.session import Session
from tidemill.client.session.states import IS_CANCELLED, IS_PENDING, LOCK, FutureState
from tidemill.client.submission.arguments import pack_call
from tidemill.client.submission.callees import Callee, Callees, of_its_first_argument
from tidemill.client.submission.calls import Calls, fingerprint_of
from tidemill.client.submission.commands import NewCommand
from tidemill.client.submission.deadlines import deadline_in_force, with_deadline
from tidemill.client.submission.hidden_futures import HiddenFutures
from tidemill.client.submission.options import is_program
from tidemill.client.submission.packing import ClientPickler, Intact, Packed, pack, plain_pickler
from tidemill.model.commands import shown
from tidemill.model.files import file_tracker
from tidemill.model.keys import Key, check_key, kind_of
from tidemill.model.wording import counted
from tidemill.protocol.connections.client import (
    BringForward,
    DescribeCommand,
    ExpectOutputs,
    FireAndForget,
    Provide,
    Want,
)
from tidemill.protocol.connections.questions import Barrier
from tidemill.protocol.failures import restore, serialization_failure
from tidemill.protocol.messages import (
    CANCELLED,
    FAILED,
    INLINE_LIMIT,
    ORDINARY,
    PRIVATE,
    SHARED,
    UNKNOWN,
    Call,
    Failure,
    Lineage,
    Outcome,
)
from tidemill.protocol.pickling import PROTOCOL, Pieces, pickled_type
from tidemill.runtime import stand_in

logger = logging.getLogger("tidemill.client")

# Keywords of a ``map`` that take more than this are sent once, not with every call.
_SHARE_KEYWORDS_FROM = 2048
_PLAIN = ATOMS | {Future}
_PART_OF_A_CALL = Lineage(packages=())  # The call's own lineage covers it.


class _NotStored(Exception):
    """Carries an error of the store's past the handler for those of pickling."""


class _UntilDone(list[Future]):
    """A call's stored arguments, which the next call can use without sending them again."""

    def notify(self, state: FutureState) -> None:
        self.clear()


class Submitter:
    def __init__(self, client: ClientInterface, session: Session) -> None:
        self.client = client
        self._session = session
        self.callees = Callees(lambda key, packed: self.provide(key, packed, _PART_OF_A_CALL))
        self._serials = itertools.count(int.from_bytes(os.urandom(8)) << 64)
        self._has_warned_of_a_name = False

    def submit(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key: Any,
        pure: bool,
        options: tuple[Any, ...],
        kind: str = "",
        keep: bool = False,
    ) -> Future:
        """``kind`` takes the place of the function's name, in keys and for learning durations."""
        calls = Calls(
            function, self.callees.get(function, for_one_call=True), kwargs, pure, options
        )
        if self._session.is_nested:
            self._tell_versions_apart(calls)
        header, prefix = calls.callee.header, kind or calls.callee.name
        if key is not None:
            key = check_key(key)
            kind = kind_of(key)
        if kind or options or keep or (pure and self._session.is_recorded):
            header = self._header(calls, kind or prefix, options, keep)
        call = self._encode(header, calls, args, key, prefix)
        return call if isinstance(call, Future) else self._register(header, [call])[0]

    def submit_as(
        self,
        key: Key,
        kind: str,
        callee: Callee,
        args: tuple[Any, ...],
        options: tuple[Any, ...],
        pickler: Callable[..., Any],
        lineage: Lineage = UNKNOWN,
        kwargs: dict[str, Any] | None = None,
    ) -> Future:
        """A call that a library has named. It is neither fingerprinted nor recorded."""
        header = Header(callee.header.digest, kind, options, callee.header.definition, lineage)
        return self._submit_with_futures(header, key, (args, kwargs), (), pickler)

    def submit_command(
        self, command: NewCommand, key: Key | None, options: tuple[Any, ...]
    ) -> Future:
        """Its key is made from what it runs, and so is the same in every release."""
        from tidemill.worker.programs.programs import run_command

        session, kind, origin = self._session, command.name, b""
        if key is not None:
            key = check_key(key)
            kind, origin = kind_of(key), command.digest or os.urandom(16)
        else:
            key = f"{kind}-{command.digest.hex() or self._unique()}"
        if key in session.states and (future := self.reuse(key)):
            if command.digest and origin and future._state.origin != origin:
                self._warn_of_a_name(key)
            return future
        callee, _ = self.callees.get(run_command)
        lineage = Lineage(origin, () if command.digest and session.is_recorded else None)
        header = Header(callee.header.digest, kind, options, callee.header.definition, lineage)
        if session.keeps:
            header = header._replace(is_kept=True)
            session.outbox.send(DescribeCommand(key, shown(command.fields[0])))
        if command.writes and session.is_recorded:
            session.outbox.send(ExpectOutputs(key, [*map(os.fsencode, command.writes)]))
        if (
            command.is_plain
            and len(payload := pickle.dumps((command.fields, None), PROTOCOL)) <= INLINE_LIMIT
        ):
            return self._register(header, [(key, payload, ())])[0]
        return self._submit_with_futures(
            header, key, (command.fields, command.keywords), (), ClientPickler
        )

    def map(
        self,
        function: Any,
        arguments: Iterable[tuple[Any, ...]],
        kwargs: dict[str, Any],
        key: Any,
        pure: bool,
        options: tuple[Any, ...],
    ) -> list[Future]:
        calls = Calls(function, self.callees.get(function), kwargs, pure, options)
        if self._session.is_nested:
            self._tell_versions_apart(calls)
        keys: Iterable[Key | None] = itertools.repeat(None)
        prefix = kind = calls.callee.name
        if isinstance(key, str):
            prefix, kind = key, kind_of(key)
        elif key is not None:
            keys, arguments = [check_key(each) for each in key], list(arguments)
            if len(keys) != len(arguments):
                raise ValueError(
                    f"map got {counted(len(keys), 'key')} for {counted(len(arguments), 'call')}."
                )
            kind = kind_of(keys[0]) if keys else kind
        header = self._header(calls, kind, options, self._session.keeps)
        self._share_keywords(calls)
        futures: list[Future] = []
        pairs = zip(arguments, keys, strict=False)
        while encoded := [
            self._encode(header, calls, args, each, prefix)
            for args, each in itertools.islice(pairs, CALLS_PER_TURN)
        ]:
            fresh = iter(self._register(header, [e for e in encoded if not isinstance(e, Future)]))
            futures += [each if isinstance(each, Future) else next(fresh) for each in encoded]
        return futures

    def scatter(self, value: Any, name: Any, hashed: bool, workers: Any, shared: bool) -> Future:
        known = fingerprint_of((value,)) if hashed else None
        token = xxh3_128_hexdigest(known.digest + b"shared" * shared) if known else self._unique()
        if name is None:
            key: Key = f"{type(value).__name__}-{token}"
        else:  # A name that is in use keeps its value, for the sake of tasks that were given it.
            key = check_key(name)
            with LOCK:
                key = f"{key!s}-{token}" if self._session.holds(key) else key
        if workers is None and (future := self.reuse(key)):
            return future
        try:
            packed = pack(value)
        except Exception as error:
            problem = f"The {type(value).__name__} to scatter could not be pickled"
            raise restore(serialization_failure(problem, error)) from error
        origin = b"" if name is None else token.encode()
        lineage = self._lineage(origin, known.modules) if known else Lineage(origin)
        sharing = SHARED if shared else ORDINARY
        return self._kept(self.provide(key, packed, lineage, pickled_type(value), workers, sharing))

    def _tell_versions_apart(self, calls: Calls) -> None:
        """Fingerprints go by the files on disk, and a campaign's task may have other versions."""
        if self._session.snapshot is not None:
            calls.digest += os.fsencode(self._session.snapshot())

    def _kept(self, future: Future, keep: bool = True) -> Future:
        if keep and self._session.keeps:
            self._session.outbox.send(FireAndForget([future.key]))
        return future

    def _header(self, calls: Calls, kind: str, options: tuple[Any, ...], keep: bool) -> Header:
        digest, _, _, definition, *_ = calls.callee.header
        lineage = self._lineage(b"", calls.modules) if calls.is_pure else UNKNOWN
        return Header(digest, kind, options, definition, lineage, is_kept=keep)

    def _lineage(self, origin: bytes, modules: frozenset[str]) -> Lineage:
        return Lineage(origin, packages.behind(modules) if self._session.is_recorded else None)

    def _encode(
        self, header: Header, calls: Calls, args: tuple[Any, ...], key: Key | None, prefix: str
    ) -> Call | Future:
        """A plain call as the scheduler takes it. Any other is submitted here."""
        are_atoms = ATOMS.issuperset(map(type, args))
        if key is None and are_atoms and calls.are_atoms and calls.callee.is_plain:
            payload = pickle.dumps((args, calls.keywords), PROTOCOL)
            if len(payload) <= INLINE_LIMIT:
                if not calls.is_pure:
                    return (f"{prefix}-{next(self._serials):032x}", payload, ())
                token = xxh3_128_hexdigest(calls.digest + marshal.dumps(args, CANONICAL))
                return (f"{prefix}-{token}", payload, ())
            del payload
        digest, modules, joins_function, joins_keywords = calls.identify(args, are_atoms)
        origin, callee = b"", calls.callee
        if key is not None:
            origin = xxh3_128_digest(digest) if calls.is_pure else os.urandom(16)
        else:
            token = xxh3_128_hexdigest(digest) if calls.is_pure else self._unique()
            key = f"{prefix}-{token}"
        if callee.failure is not None:
            return self._kept(self._failed(key, callee.failure), header.is_kept)
        if key in self._session.states and (future := self.reuse(key)):
            if calls.is_pure and origin and future._state.origin != origin:
                self._warn_of_a_name(key)
            return future
        if calls.is_pure and self._session.is_recorded and (modules or origin):
            header = header._replace(lineage=self._lineage(origin, modules | calls.modules))
        elif origin:
            header = header._replace(lineage=Lineage(origin))
        if callee.stored is not None:
            args = (callee.stored, *args)
        elif callee.is_sent_with_each_call and callee.carried:
            header, args = (
                of_its_first_argument(header),
                (Intact(calls.function, callee.carried), *args),
            )
        elif callee.is_sent_with_each_call or (joins_function and not callee.carried):
            header, args = of_its_first_argument(header), (calls.function, *args)
        keywords = calls.keywords if joins_keywords else calls.stored_keywords or calls.keywords
        is_plain = calls.are_atoms and _PLAIN.issuperset(map(type, args))
        pickler = plain_pickler if is_plain else ClientPickler
        if is_plain or not stand_in.is_installed or is_program(header.options):
            return self._submit_with_futures(header, key, (args, keywords), callee.carried, pickler)
        outer, pickling.intact = pickling.intact, HiddenFutures((args, keywords))
        try:
            return self._submit_with_futures(header, key, (args, keywords), callee.carried, pickler)
        finally:
            pickling.intact = outer

    def _submit_with_futures(
        self,
        header: Header,
        key: Key,
        arguments: Any,
        carried: Sequence[Future],
        pickler: Callable[..., Any],
    ) -> Future:
        file_tracker.outputs = outputs = list[str]()
        try:
            (payload, inputs, more, parts), stored = pack_call(
                arguments, pickler, self._store_argument
            )
        except _NotStored as wrapped:
            raise wrapped.args[0] from None
        except Exception as error:
            problem = f"The arguments of {key!r} could not be pickled"
            failed = self._failed(key, serialization_failure(problem, error))
            return self._kept(failed, header.is_kept)
        finally:
            file_tracker.outputs = None
        for future in inputs:
            if future._state.status is IS_CANCELLED:
                return self._cancelled(key, f"its input {future.key!r} was cancelled or released")
        inputs = [each if each.client is self.client else self._borrow(each) for each in inputs]
        if outputs and self._session.is_recorded:
            self._session.outbox.send(
                ExpectOutputs(key, [*map(os.fsencode, dict.fromkeys(outputs))])
            )
        if (carried or more) and (carried := self.at_hand([*carried, *more])):
            header = header._replace(carried=tuple(future.key for future in carried))
        if parts is not None:
            header = header._replace(parts=parts)
        assert isinstance(payload, bytes)
        [future] = self._register(header, [(key, payload, [each.key for each in inputs])])
        if stored:
            with LOCK:
                future._state.watch(_UntilDone(stored))
        return future

    def _store_argument(self, key: Key, packed: Packed) -> Future:
        try:
            return self.reuse(key) or self.provide(key, packed, _PART_OF_A_CALL, sharing=PRIVATE)
        except Exception as error:
            raise _NotStored(error) from None

    def _share_keywords(self, calls: Calls) -> None:
        if calls.keywords is None:
            return
        with contextlib.suppress(Exception):  # Each call will then report the problem.
            packed = pack(calls.keywords, resolving=True)
            is_bulky = isinstance(packed.payload, Pieces)
            if not packed.inputs and (is_bulky or len(packed.payload) > _SHARE_KEYWORDS_FROM):
                stored = self.provide(f"keywords-{self._unique()}", packed, _PART_OF_A_CALL)
                calls.share_keywords(stored, is_bulky)

    def _warn_of_a_name(self, key: Key) -> None:
        if not self._has_warned_of_a_name:
            self._has_warned_of_a_name = True
            logger.warning(
                "The key %r already stands for another call, so its future has that call's "
                "result. Drop the earlier future first, or choose another key.",
                key,
            )

    def _register(self, header: Header, calls: Sequence[Call]) -> list[Future]:
        session, client = self._session, self.client
        if session.snapshot is not None and not is_program(header.options):
            header = _with_snapshot(header, session.snapshot())
        with LOCK:
            if session.ended:
                session.check_not_ended()
            states = session.states
            if session.dropped and any(call[0] in states for call in calls):
                session.release_dropped()
            if session.has_deadlines and (deadline := deadline_in_force(session)):
                header = with_deadline(header, deadline)
                self._bring_forward([call[0] for call in calls if call[0] in states])
            # Send first: an interrupt must not leave a state for a task that nobody will run.
            if fresh := [call for call in calls if call[0] not in states]:
                session.outbox.submit(header, fresh)
            if origin := header.lineage.origin:
                futures = [
                    Future(call[0], client, session.hold_as(call[0], origin)) for call in calls
                ]
            else:
                futures = [Future(call[0], client, session.hold(call[0])) for call in calls]
        session.freezer.update(len(states), len(calls))
        return futures

    def provide(
        self,
        key: Key,
        packed: Packed,
        lineage: Lineage = UNKNOWN,
        value_type: bytes = b"",
        workers: Any = None,
        sharing: int = ORDINARY,
    ) -> Future:
        session, value = self._session, packed.payload
        session.check_not_ended()
        carried = self.at_hand(packed.carried)
        keys = [future.key for future in carried]

        def message_for(outcome: Outcome) -> Provide:
            return Provide(key, outcome, workers, lineage, keys, sharing)

        upload = Upload(session, value, value_type) if isinstance(value, Pieces) else None
        with LOCK:
            session.check_not_ended()
            session.holds(key)  # A future of this key may have just been dropped.
            if upload is not None:
                upload.provide(message_for)
            else:
                assert isinstance(value, bytes)
                session.outbox.send(message_for(value))
            return Future(key, self.client, session.hold_as(key, lineage.origin))

    def reuse(self, key: Key) -> Future | None:
        """Another future for a key, if this client has one."""
        with LOCK:
            if self._session.holds(key):
                self._bring_forward([key])
                return Future(key, self.client, self._session.hold(key))
        return None

    def _bring_forward(self, keys: list[Key]) -> None:
        """For tasks that were submitted before, perhaps with a later deadline than now."""
        if keys and self._session.has_deadlines and (deadline := deadline_in_force(self._session)):
            self._session.outbox.send(BringForward(deadline, keys))

    def _failed(self, key: Key, failure: Failure) -> Future:
        """The scheduler is told too, so that dependants fail in the same way."""
        if stand_in.is_installed:
            raise restore(failure)
        with LOCK:
            self._session.check_not_ended()
            self._session.outbox.send(Provide(key, (FAILED, failure), None, UNKNOWN, (), ORDINARY))
            return Future(key, self.client, self._session.hold(key))

    def _cancelled(self, key: Key, reason: str) -> Future:
        state = FutureState(key, 0)
        state.settle((CANCELLED, reason))
        return Future(key, self.client, state)

    def at_hand(self, futures: Iterable[Future]) -> list[Future]:
        """Futures of ours for those that this cluster can keep alive."""
        return [
            each if each.client is self.client else self._borrow(each)
            for each in futures
            if self._shares_a_cluster_with(each) and each._state.status is not IS_CANCELLED
        ]

    def _shares_a_cluster_with(self, future: Future) -> bool:
        theirs, ours = future.client._session.identity, self._session.identity
        return not (ours and theirs) or ours["id"] == theirs["id"]

    def _borrow(self, future: Future) -> Future:
        """Our own future for another client's, asked for once the scheduler has heard of it."""
        if not self._shares_a_cluster_with(future):
            raise ValueError(
                f"The future {future.key!r} belongs to another cluster. Pass its result instead."
            )
        theirs, ours = future.client._session, self._session

        async def want() -> Want:
            if heard is not None:
                with contextlib.suppress(ConnectionError):  # That client has closed.
                    await asyncio.wrap_future(heard)
            ours.ask(Barrier()).add_done_callback(lambda _: future)  # Keeps it alive until then.
            return Want([future.key])

        with LOCK:
            if not ours.holds(future.key):
                # Asked now, so that it precedes any wait of that client for us.
                is_news = future._state.status is IS_PENDING and not theirs.ended
                heard = theirs.ask(Barrier()) if is_news else None
                ours.outbox.hold_for(want)
            return Future(future.key, self.client, ours.hold_as(future.key, future._state.origin))

    def _unique(self) -> str:
        return f"{next(self._serials):032x}"


def _with_snapshot(header: Header, snapshot: str) -> Header:
    if not snapshot:
        return header
    from tidemill.worker.task.setup.snapshots import pinned

    pickled, is_stateless = header.definition
    definition = (pinned(snapshot, pickled), is_stateless)
    return header._replace(digest=header.digest + os.fsencode(snapshot), definition=definition)
