"""A client's conversation with its scheduler. Any thread may start one; the loop hears back."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, assert_never

from tidemill.client.provenance.provenance import sources
from tidemill.client.session.log_levels import chosen_levels
from tidemill.client.session.outbox import Outbox
from tidemill.client.session.states import IS_PENDING, LOCK, FutureState
from tidemill.client.session.subscriptions import Subscriptions
from tidemill.model.errors import ClosedClientError
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.client import (
    TO_CLIENT,
    AddSetup,
    Answer,
    Ask,
    Attached,
    ClientWelcome,
    Notice,
    Outcomes,
    Refusal,
    Release,
    Retract,
    Saved,
    StartBatch,
    TasksPrinted,
    TopicEvent,
    Want,
    WatchSources,
)
from tidemill.protocol.connections.hello import Goodbye
from tidemill.protocol.connections.questions import Barrier, Cancel, Question
from tidemill.protocol.messages import CANCELLED, FAILED, Failure, Origin, Outcome, Source
from tidemill.protocol.pickling import dumps
from tidemill.protocol.storage.connection_pool import ConnectionPool
from tidemill.protocol.wire.channel import Channel
from tidemill.protocol.wire.handshake import Credentials
from tidemill.runtime.background import Background
from tidemill.runtime.collector import GcFreezer
from tidemill.runtime.forks import INHERITED
from tidemill.runtime.printing import show

logger = logging.getLogger("tidemill.client")

_RELEASES_PER_TURN = 2000
_LEVELS_SECONDS = 0.1
_RELEASED = (CANCELLED, "it was released")
INHERITED_FUTURE = f"This future cannot be waited for: {INHERITED}."
_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
_last_shown: dict[str, int] = {}  # For each scheduler, since this process may have several clients.

T = TypeVar("T")

_REFUSALS = {each.__name__: each for each in (KeyError, OSError, RuntimeError, ValueError)}
_CLOSED = "the client was closed"
SCHEDULER_CLOSED = "its scheduler has closed"


class Session:
    keeps = False  # What the user submits is kept by a campaign.
    _outbox_class: type[Outbox] = Outbox

    def __init__(self, temporary_directory: str | None) -> None:
        self.temporary_directory = temporary_directory
        self.states: dict[Key, FutureState] = {}
        self.background = Background(logger)
        self.dropped: deque[FutureState] = deque()  # One item for each future that has gone.
        self.outbox = self._outbox_class(self.background, self._catch_up, self.dropped)
        self.subscriptions = Subscriptions(self.background)
        self.freezer = GcFreezer()
        self.is_open = False
        self.is_recorded = True  # Its scheduler has a run directory, or may have.
        self.ended = ""  # Why, once it has.
        self.was_lost = False  # Its connection ended, and not by its own doing.
        self.identity: dict[str, Any] = {}
        self.spill: Source | None = None
        self.last_folder = ""  # The store on this machine in which a result was last found.
        self._sources_told = len(sources.read)
        self.has_deadlines = False
        self.is_nested = False  # It belongs to a task.
        self.snapshot: Callable[[], str] | None = None  # Of the modules that its tasks run with.
        self._levels: dict[str, int] = {}
        self._levels_due, self._root_level = 0.0, logging.WARNING
        self._batch = self._wants_sent = self._wants_heard = 0
        self._requests: dict[int, concurrent.futures.Future[Any]] = {}
        self._request_ids = itertools.count()
        self._channel: Channel | None = None
        self._welcomed = asyncio.Event()
        self._disconnect_reason = "the connection with the scheduler was lost"
        self.is_inherited = False
        _sessions.add(self)

    async def open(self, channel: Channel, address: str, credentials: Credentials) -> None:
        self._channel, self.address, self.credentials = channel, address, credentials
        self.connections = ConnectionPool(credentials)
        self.loop = asyncio.get_running_loop()
        channel.attach(self)
        await self._welcomed.wait()
        self.check_not_ended()
        self.is_open = True
        self.outbox.open(channel)

    async def close(self) -> None:
        self.end(_CLOSED)
        await self.background.close()
        if self._channel is not None:
            await self.connections.close()
            self._channel.abort()
            await self._channel.ended

    def check_not_ended(self) -> None:
        if self.is_inherited:
            raise RuntimeError(f"This client cannot be used: {INHERITED}.")
        if self.ended:
            why = "" if self.ended == _CLOSED else f": {self.ended}"
            raise ClosedClientError(f"This client is closed{why}. Start a new one.")

    def end(self, reason: str) -> None:
        with LOCK:
            if self.ended:
                return
            self.ended, self.is_open = reason, False
            self.outbox.close()
            for state in self.states.values():
                if state.status is IS_PENDING:
                    state.settle((CANCELLED, reason))
            self.states.clear()
            requests, self._requests = self._requests, {}
        for request in requests.values():
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                request.set_exception(ConnectionError(f"The scheduler did not answer: {reason}."))
        self.freezer.update(0)
        self._welcomed.set()

    def holds(self, key: Key) -> bool:
        """Whether a future of this key is alive. The caller holds the lock."""
        if key in self.states:
            self.release_dropped()
        return key in self.states

    def release_dropped(self) -> None:
        """Catch up with dropped futures now, so that their keys are free for new work."""
        while self.dropped:
            self._release_some()

    def hold(self, key: Key) -> FutureState:
        """Count one more future of a key. The caller holds the lock, and tells the scheduler."""
        state = self.states.get(key)
        if state is None:
            state = self.states[key] = FutureState(key, self._batch)
        state.references += 1
        return state

    def hold_as(self, key: Key, origin: bytes) -> FutureState:
        """Like ``hold``. A key keeps the meaning that it had first."""
        state = self.hold(key)
        if state.references == 1:
            state.origin = origin
        return state

    def want(self, key: Key, origin: bytes | None = None) -> FutureState:
        """Hold a key that someone else has submitted."""
        key = check_key(key)
        with LOCK:
            self.check_not_ended()
            if self.holds(key):
                return self.hold(key)
            self.outbox.send(Want([key]))
            self._wants_sent += 1
            # A name alone does not tell which work it stands for this time.
            return self.hold_as(key, os.urandom(16) if origin is None else origin)

    def confirm_wants(self) -> None:
        """Block until the scheduler knows of every ``want``, so that others may let the keys go."""
        if self._wants_heard < (sent := self._wants_sent):
            with contextlib.suppress(RuntimeError, OSError):  # Then it holds nothing anyway.
                self.ask(Barrier()).result()
            self._wants_heard = sent

    def ask(self, question: Question[T]) -> concurrent.futures.Future[T]:
        """Send a request now. Cancelling the answer retracts it."""
        answer: concurrent.futures.Future[T] = concurrent.futures.Future()
        with LOCK:
            self.check_not_ended()
            request = next(self._request_ids)
            self._requests[request] = answer
            self._note_question(request, question, answer)
            self.outbox.send(Ask(request, question))
        answer.add_done_callback(lambda _: self._retract(request))
        return answer

    def cancel(
        self, states: Iterable[FutureState], force: bool, reason: str
    ) -> concurrent.futures.Future[Any]:
        with LOCK:
            keys = [state.key for state in states if self._forget(state, (CANCELLED, reason))]
            answer = self.ask(Cancel(keys, force, reason))
            self._start_batch()
        return answer

    def received(self, messages: Sequence[object]) -> None:
        for message in map(TO_CLIENT.parse, messages):
            match message:
                case Outcomes():
                    self._learn(message.batch, message.news)
                case Answer(request, value):
                    if answer := self._requests.pop(request, None):
                        with contextlib.suppress(concurrent.futures.InvalidStateError):
                            answer.set_result(value)
                case Refusal(request, error, text):
                    if answer := self._requests.pop(request, None):
                        with contextlib.suppress(concurrent.futures.InvalidStateError):
                            answer.set_exception(_REFUSALS[error](text))
                case TopicEvent(topic, when, packed):
                    self.subscriptions.deliver(topic, when, packed)
                case TasksPrinted(serial, origin, data):
                    self._show(serial, origin, data)
                case Notice(text):
                    show((logger.name, logging.WARNING), text.encode(errors="replace"))
                case ClientWelcome(identity, spill):
                    self.identity, self.spill = identity, spill
                    self.is_recorded = bool(identity["run_directory"])
                    self._welcomed.set()
                case Goodbye():
                    self._disconnect_reason = SCHEDULER_CLOSED
                case Attached() | Saved():
                    self._hear_of_journal(message)
                case _:
                    assert_never(message)

    def disconnected(self) -> None:
        assert self._channel is not None
        self.was_lost = not self.ended
        silent = (
            f"the scheduler at {self.address} stopped answering, so its link or machine is down"
        )
        self.end(silent if self._channel.was_cut else self._disconnect_reason)

    def disown(self) -> None:
        """End it in a forked child. Watchers are not told: they are the parent's to run."""
        self.ended, self.is_open, self.is_inherited = self.ended or INHERITED, False, True
        self.outbox.close()
        failure = (FAILED, Failure("RuntimeError", INHERITED_FUTURE))
        for state in self.states.values():
            if state.status is IS_PENDING:
                state.watchers = ()
                state.settle(failure)

    def check_not_inherited(self) -> None:
        if self.is_inherited:
            raise RuntimeError(INHERITED_FUTURE)

    def _note_question(
        self, request: int, question: Question[Any], answer: concurrent.futures.Future[Any]
    ) -> None:
        """A campaign's client may have to ask it again."""

    def _hear_of_journal(self, message: Attached | Saved) -> None:
        """Only a campaign's client does."""

    def _learn(self, batch: int, news: Iterable[tuple[Key, Outcome]]) -> None:
        states = self.states
        with LOCK:
            for key, outcome in news:
                state = states.get(key)
                if state is None or state.batch > batch:
                    continue
                if type(outcome) is not bytes and outcome[0] == CANCELLED:
                    del states[key]
                state.settle(outcome)

    def _show(self, serial: int, origin: Origin, data: bytes) -> None:
        if not self.is_nested and _last_shown.get(self.identity["id"], 0) < serial:
            _last_shown[self.identity["id"]] = serial
            show(origin, data)

    def _retract(self, request: int) -> None:
        if self._requests.pop(request, None):
            self.outbox.send(Retract(request))

    def _catch_up(self) -> None:
        self._share_log_levels()
        if self.is_recorded and (fresh := sources.read[self._sources_told :]):
            self._sources_told += len(fresh)
            assert self._channel is not None
            self._channel.send(WatchSources(fresh))
        self._release_some()

    def _share_log_levels(self) -> None:
        now = time.monotonic()
        if now < self._levels_due and logging.root.level == self._root_level:
            return
        self._levels_due, self._root_level = now + _LEVELS_SECONDS, logging.root.level
        if not self.is_nested and (levels := chosen_levels()) != self._levels:
            from tidemill.worker.task.logs import forward

            self._levels = levels
            assert self._channel is not None
            self._channel.send(AddSetup("logging", dumps((forward, (levels,), {}, True))))

    def _release_some(self) -> None:
        if not self.dropped:
            return
        keys = []
        with LOCK:
            for _ in range(min(len(self.dropped), _RELEASES_PER_TURN)):
                state = self.dropped.popleft()
                state.references -= 1
                if not state.references and self._forget(state, _RELEASED):
                    keys.append(state.key)
            if keys:
                self.outbox.send(Release(keys))
                self._start_batch()
        self.freezer.update(len(self.states))

    def _forget(self, state: FutureState, outcome: Outcome) -> bool:
        if self.states.get(state.key) is not state:
            return False
        del self.states[state.key]
        state.settle(outcome)
        return True

    def _start_batch(self) -> None:
        self._batch += 1
        self.outbox.send(StartBatch(self._batch))


def _disown_all() -> None:
    LOCK._at_fork_reinit()  # type: ignore[attr-defined]  # Its holder did not come along.
    for session in list(_sessions):
        session.disown()


os.register_at_fork(after_in_child=_disown_all)
