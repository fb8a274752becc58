"""The scheduler's side of its connection with a client."""

import asyncio
import functools
import itertools
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, assert_never

from tidemill.protocol.actors import ACTOR_DIGEST
from tidemill.protocol.connections.client import (
    FROM_CLIENT,
    AddSetup,
    Ask,
    Attach,
    BringForward,
    ClientWelcome,
    DefineFunction,
    DescribeCommand,
    DropFunction,
    ExpectOutputs,
    FireAndForget,
    FromClient,
    InWorker,
    Mark,
    Nested,
    Provide,
    Release,
    Retract,
    SetDeadline,
    StandIn,
    StartBatch,
    Submit,
    Want,
    WatchSources,
)
from tidemill.protocol.messages import FAILED, STORED, Failure, Lineage, Outcome, Package
from tidemill.protocol.pickling import Pieces
from tidemill.protocol.storage.blobs import blob_path, lay_out, write_blob
from tidemill.protocol.wire.channel import Channel
from tidemill.scheduler.core.deadlines import Deadline
from tidemill.scheduler.core.entities import ClientState, Function, Options
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.driver.options import options_from
from tidemill.scheduler.sessions.questions import Owner, QuestionHandler

if TYPE_CHECKING:
    from tidemill.scheduler.sessions.attachment import AttachedClient

_RELEASES_PER_TURN = 5000
_STAND_IN = "the stand-in for distributed"


class ClientSession:
    def __init__(self, driver: SchedulerDriver, channel: Channel, owner: Owner) -> None:
        self._driver = driver
        self._state = driver.state
        self._channel = channel
        self._recorder = owner._recorder
        self._client = ClientState()
        self._functions: dict[bytes, Function] = {}
        self._attached: AttachedClient | None = None
        if owner._keeping is not None:
            from tidemill.scheduler.sessions import attachment

            self._attached = attachment.AttachedClient(
                driver.state, owner._keeping, self._client, channel
            )
        self._questions = QuestionHandler(driver, channel, self._client, owner)
        driver.channels[self._client] = channel
        driver.clients[channel] = driver.broadcast.audience[channel] = None
        channel.hold_back_while_unread()
        channel.send(ClientWelcome(owner._identity(), driver.state.replicas.spill.source))

    def received(self, messages: Sequence[object]) -> None:
        for message in map(FROM_CLIENT.parse, messages):
            self._handle(message)
        self._driver.settle()

    def disconnected(self) -> None:
        del self._driver.channels[self._client], self._driver.clients[self._channel]
        self._questions.close()
        self._driver.broadcast.audience.pop(self._channel, None)
        if not self._driver.closing:
            self._driver.settle()
            self._driver.background.spawn(self._release_all())

    async def _release_all(self) -> None:
        tasks = reversed(list(self._state.graph.tasks.values()) if self._client.wants else [])
        while self._client.wants and (some := list(itertools.islice(tasks, _RELEASES_PER_TURN))):
            self._state.graph.unwant(some, self._client)
            self._driver.settle()
            await asyncio.sleep(0)
        self._driver.freezer.update(len(self._state.graph.tasks))

    def _handle(self, message: FromClient) -> None:
        """The most frequent come first."""
        driver, state, client = self._driver, self._state, self._client
        match message:
            case Submit():
                self._on_submit(message)
            case Release():
                state.release(client, message.keys)
                driver.freezer.update(len(state.graph.tasks))
            case StartBatch():
                if client in state.graph.news:  # It must go out under the old number.
                    driver.settle()
                client.batch = message.number
            case Ask(request, question):
                self._questions.ask(request, question)
            case Retract(request):
                self._questions.retract(request)
            case DefineFunction(digest, pickled, is_stateless):
                self._functions[digest] = state.define_function(pickled, is_stateless)
            case DropFunction(digest):
                del self._functions[digest]
            case Provide():
                self._on_provide(message)
            case Want(keys):
                if self._attached is not None:
                    self._attached.load(keys)
                state.want(client, keys)
            case FireAndForget(keys):
                (self._attached or state).fire_and_forget(keys)
            case Attach() | Mark() | DescribeCommand():
                if self._attached is not None:
                    self._attached.handle(message)
            case ExpectOutputs(key, paths):
                if self._attached is not None:
                    self._attached.expect_outputs(key, map(os.fsdecode, paths))
                if self._recorder is not None:
                    self._recorder.outputs.expect(key, map(os.fsdecode, paths))
            case WatchSources(versions):
                if self._recorder is not None:
                    self._recorder.edits.watch(versions)
            case AddSetup(name, pickled):
                # Each of a campaign's clients says the same, and busy workers would be held up.
                if self._attached is None or driver.setups.calls.get(name) != pickled:
                    driver.setups.add(name, pickled)
            case SetDeadline(deadline, seconds):
                self._on_deadline(deadline, seconds)
            case BringForward(deadline, keys):
                state.bring_forward(deadline, keys)
            case InWorker(address):
                self._on_in_worker(address)
            case Nested():
                self._on_nested()
            case StandIn(setup, shares_inputs):
                self._on_stand_in(setup, shares_inputs)
            case _:
                assert_never(message)

    def _on_submit(self, message: Submit) -> None:
        function = self._functions[message.digest]
        options = options_from(message.options, self._lineage(message.lineage))
        needs, provider = options.constraint.needs, self._driver.provider
        if needs and provider is not None and "disk" in dict(needs):
            self._state.supply.free_disk = provider.free_disk()
        if self._attached is None:
            self._submit(message, function, options)
        else:
            with self._attached.submitting(message):
                self._submit(message, function, options)
        self._driver.freezer.update(len(self._state.graph.tasks), len(message.calls))

    def _submit(self, message: Submit, function: Function, options: Options) -> None:
        state, client, recorder = self._state, self._client, self._recorder
        kind, calls, carried, parts = message.kind, message.calls, message.carried, message.parts
        state.durations.kind(kind).version = message.digest
        if message.digest == ACTOR_DIGEST:
            state.submit_actors(client, function, kind, options, calls, carried, parts)
        elif recorder is None:
            state.submit(client, function, kind, options, calls, carried, parts)
        else:
            for chosen, some in recorder.sift(client, options, calls):
                if message.is_kept and self._attached is not None:
                    some = self._attached.sift(chosen.lineage, some)
                state.submit(client, function, kind, chosen, some, carried, parts)

    def _lineage(self, sent: Lineage) -> Lineage:
        if sent.packages is None:
            return sent
        return Lineage(sent.origin, None if self._recorder is None else _packages(sent.packages))

    def _on_deadline(self, number: float, seconds: float) -> None:
        now = time.monotonic()
        self._driver.open_deadline(number, Deadline(now, now + seconds))

    def _on_nested(self) -> None:
        self._client.is_nested = True
        del self._driver.broadcast.audience[self._channel]  # It would print it all over again.

    def _on_stand_in(self, setup: bytes, shares_inputs: bool) -> None:
        self._client.stands_in = True
        if _STAND_IN not in self._driver.setups.calls:
            self._driver.setups.add(_STAND_IN, setup)
            if shares_inputs:
                self._state.share_inputs()

    def _on_in_worker(self, address: str) -> None:
        self._client.worker = address
        if worker := self._state.roster.workers.get(address):
            self._driver.clients[self._channel] = worker.node

    def _on_provide(self, message: Provide) -> None:
        outcome, lineage = message.outcome, self._lineage(message.lineage)
        if isinstance(outcome, bytes) and len(outcome) > self._state.inline_limit:
            outcome = self._spill(outcome)
        if not isinstance(outcome, bytes) and outcome[0] == STORED:
            self._driver.store.hold_open(outcome[1])
        self._state.provide(
            self._client,
            message.key,
            outcome,
            message.workers,
            lineage,
            message.carried,
            message.sharing,
        )

    def _spill(self, pickled: bytes) -> Outcome:
        name = f"s{os.urandom(12).hex()}"
        try:
            nbytes = write_blob(
                blob_path(self._driver.store.folder, name), lay_out(Pieces([pickled], []))
            )
        except OSError as error:
            return (FAILED, Failure("OSError", str(error)))
        return (STORED, name, nbytes, b"")


@functools.lru_cache(maxsize=1024)
def _packages(fields: tuple[Any, ...]) -> frozenset[Package]:
    return frozenset(map(Package._make, fields))
