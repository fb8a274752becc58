"""The scheduler's side of its connection with a client."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from tidemill.model.keys import Key
from tidemill.protocol.messages import FAILED, STORED, Failure, Lineage, Message, Outcome, Package
from tidemill.protocol.pickling import Pieces
from tidemill.protocol.storage.blobs import blob_path, write_blob
from tidemill.protocol.wire.channel import Channel
from tidemill.scheduler.core.deadlines import Deadline
from tidemill.scheduler.core.entities import (
    ANYWHERE,
    Blob,
    ClientState,
    Constraint,
    Function,
    Options,
    WorkerState,
)
from tidemill.scheduler.core.locks import Claim
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.driver.restart import restart
from tidemill.scheduler.reporting import reports
from tidemill.scheduler.reporting.explanations import explain_cluster, explain_task

if TYPE_CHECKING:
    from tidemill.scheduler.recording.recorder import Recorder

_RELEASES_PER_TURN = 5000


class ClientSession:
    def __init__(
        self,
        driver: SchedulerDriver,
        channel: Channel,
        identity: dict[str, Any],
        shut_down: Callable[[], object],
        recorder: "Recorder | None",
    ) -> None:
        self._driver = driver
        self._state = driver.state
        self._channel = channel
        self._identity = identity
        self._shut_down = shut_down
        self._recorder = recorder
        self._client = ClientState()
        self._functions: dict[bytes, Function] = {}
        self._answering: dict[int, asyncio.Task[None]] = {}
        driver.channels[self._client] = channel
        driver.clients[channel] = driver.broadcast.audience[channel] = None
        channel.hold_back_while_unread()
        channel.send(("welcome", identity, driver.state.replicas.spill.source))

    def received(self, messages: Sequence[Message]) -> None:
        for verb, *arguments in messages:
            getattr(self, f"_on_{verb}")(*arguments)
        self._driver.settle()

    def disconnected(self) -> None:
        del self._driver.channels[self._client], self._driver.clients[self._channel]
        for task in self._answering.values():
            task.cancel()
        self._driver.broadcast.audience.pop(self._channel, None)
        self._driver.locks.drop_client(self)
        if not self._driver.closing:
            self._driver.background.spawn(self._release_all())

    async def _release_all(self) -> None:
        tasks = reversed(list(self._state.graph.tasks.values()) if self._client.wants else [])
        while self._client.wants and (some := list(itertools.islice(tasks, _RELEASES_PER_TURN))):
            self._state.graph.unwant(some, self._client)
            self._driver.settle()
            await asyncio.sleep(0)
        self._driver.relief.note(len(self._state.graph.tasks))

    def _on_batch(self, number: int) -> None:
        self._driver.settle()
        self._client.batch = number

    def _on_function(self, digest: bytes, definition: Any) -> None:
        if definition is None:
            del self._functions[digest]
        else:
            self._functions[digest] = self._state.define_function(*definition)

    def _on_submit(
        self,
        digest: bytes,
        kind: str,
        fields: tuple[Any, ...],
        lineage: tuple[Any, ...],
        carried: Sequence[Key],
        calls: Sequence[Message],
    ) -> None:
        recorder, function = self._recorder, self._functions[digest]
        options = _options(fields, self._lineage(lineage))
        needs, provider = options.constraint.needs, self._driver.provider
        if needs and provider is not None and "disk" in dict(needs):
            self._state.supply.free_disk = provider.free_disk()
        if recorder is None:
            self._state.submit(self._client, function, kind, options, calls, carried)
        else:
            for chosen, some in recorder.sift(self._client, options, calls):
                self._state.submit(self._client, function, kind, chosen, some, carried)
        self._driver.relief.note(len(self._state.graph.tasks), len(calls))

    def _lineage(self, fields: tuple[Any, ...]) -> Lineage:
        origin, packages = fields
        is_recorded = packages is not None and self._recorder is not None
        return Lineage(origin, _packages(packages) if is_recorded else None)

    def _ask_carry_in_result(self, worker: str, run: int, keys: Sequence[Key]) -> None:
        self._state.carry_in_result(worker, run, keys)

    def _on_publishes(self, key: Key, places: Sequence[bytes]) -> None:
        if self._recorder is not None:
            self._recorder.outputs.expect(key, map(os.fsdecode, places))

    def _on_sources(self, versions: Sequence[Message]) -> None:
        if self._recorder is not None:
            self._recorder.edits.watch(versions)

    def _on_deadline(self, number: float, seconds: float) -> None:
        now = time.monotonic()
        self._driver.open_deadline(number, Deadline(now, now + seconds))

    def _on_bring_forward(self, deadline: float, keys: Sequence[Key]) -> None:
        self._state.bring_forward(deadline, keys)

    def _ask_explain_deadline(self, number: float) -> str:
        deadline = self._state.deadlines.of.get(number)
        if deadline is None or self._driver.provider is None:
            return "There is no plan for this deadline: it is too old, or there is no cluster."
        return self._driver.provider.explain_deadline(deadline)

    def _on_nested(self) -> None:
        self._client.is_nested = True
        del self._driver.broadcast.audience[self._channel]  # It would print it all over again.

    def _on_in_worker(self, address: str) -> None:
        if worker := self._state.roster.workers.get(address):
            self._driver.clients[self._channel] = worker.node

    def _on_provide(self, key: Key, outcome: Outcome, details: tuple[Any, ...]) -> None:
        workers, lineage, carried = details
        if isinstance(outcome, bytes) and len(outcome) > self._state.inline_limit:
            outcome = self._spill(outcome)
        if not isinstance(outcome, bytes) and outcome[0] == STORED:
            self._driver.store.hold_open(outcome[1])
        self._state.provide(self._client, key, outcome, workers, self._lineage(lineage), carried)

    def _spill(self, pickled: bytes) -> Outcome:
        name = f"s{os.urandom(12).hex()}"
        try:
            nbytes = write_blob(blob_path(self._driver.store.folder, name), Pieces([pickled], []))
        except OSError as error:
            return (FAILED, Failure("OSError", str(error)))
        return (STORED, name, nbytes, b"")

    def _on_want(self, keys: Sequence[Key]) -> None:
        self._state.want(self._client, keys)

    def _on_release(self, keys: Sequence[Key]) -> None:
        self._state.release(self._client, keys)
        self._driver.relief.note(len(self._state.graph.tasks))

    def _on_keep(self, keys: Sequence[Key]) -> None:
        self._state.fire_and_forget(keys)

    def _on_ask(self, request: int, question: str, arguments: Sequence[Any]) -> None:
        answer = getattr(self, f"_ask_{question}")(*arguments)
        if inspect.iscoroutine(answer):
            task = self._answering[request] = self._driver.background.spawn(
                self._answer_later(request, answer)
            )
            task.add_done_callback(lambda _: self._answering.pop(request))
            task.add_done_callback(lambda _: answer.close())  # It may never have been started.
        else:
            self._answer(request, answer)

    def _on_retract(self, request: int) -> None:
        if task := self._answering.get(request):
            task.cancel()

    async def _answer_later(self, request: int, answer: Coroutine[Any, Any, Any]) -> None:
        try:
            self._answer(request, await answer)
        except Exception:
            self._channel.abort()  # The client must not wait for an answer that will never come.
            raise

    def _answer(self, request: int, answer: Any) -> None:
        self._driver.settle()  # What the request did to futures is known before it returns.
        if not self._driver.closing:
            self._channel.send(("answer", request, answer))

    def _ask_barrier(self) -> None:
        pass

    async def _ask_copies(self, keys: Sequence[Key]) -> None:
        values = (task.value for task in self._state.known(keys))
        names = {value.name for value in values if isinstance(value, Blob)}
        nodes = self._state.nodes.values()
        await self._driver.until(lambda: all(names.isdisjoint(node.incoming) for node in nodes))

    def _ask_cancel(self, keys: Sequence[Key], force: bool, reason: str) -> None:
        self._state.cancel(self._client, keys, force, reason)

    def _ask_abandon(self, keys: Sequence[Key]) -> None:
        self._state.abandon(self._client, keys)

    def _ask_retry(self, keys: Sequence[Key]) -> None:
        self._state.retry(keys)

    def _ask_locate(self, key: Key, name: str, unreadable: Sequence[str]) -> Any:
        blob = self._state.replicas.blobs.get(name)
        if blob is not None and unreadable:
            self._state.runs.unreadable(blob, unreadable)
        task = self._state.graph.tasks.get(key)
        if task is not None and isinstance(task.value, Blob):
            return task.value.name, task.value.sources
        return None

    def _ask_scheduler_info(self) -> dict[str, Any]:
        return reports.scheduler_info(self._state, self._identity)

    def _ask_explain(self, key: Key) -> str:
        self._driver.settle()
        return explain_task(self._state, key, time.monotonic(), self._driver.explain_supply)

    def _ask_status(self) -> dict[str, Any]:
        explanation = explain_cluster(self._state, self._driver.explain_supply)
        return {**reports.status(self._state), "explanation": explanation}

    def _ask_nthreads(self, names: tuple[Any, ...] | None) -> dict[str, int]:
        return {worker.address: worker.nthreads for worker in self._workers(names)}

    def _ask_who_has(self, keys: Sequence[Key] | None) -> dict[Key, list[str]]:
        return reports.who_has(self._state, keys)

    def _ask_processing(self, names: tuple[Any, ...] | None) -> dict[str, list[Key]]:
        return {worker.address: reports.processing(worker) for worker in self._workers(names)}

    async def _ask_wait_for_workers(self, count: int) -> str:
        state = self._state
        state.supply.awaited += 1
        try:
            await self._driver.until(
                lambda: (
                    len(state.roster.workers) >= count
                    or (state.supply.breakdown and state.supply.expected < count)
                )
            )
        finally:
            state.supply.awaited -= 1
        return "" if len(state.roster.workers) >= count else state.supply.breakdown

    async def _ask_retire_workers(self, names: tuple[Any, ...] | None, most: int | None) -> Any:
        idle = [worker for node in self._state.nodes.values() for worker in node.vacant]
        chosen = idle if names is None else self._workers(names)
        if names is None and most is not None:
            chosen = list(dict.fromkeys([*chosen, *self._workers(None)]))[:most]
        for worker in chosen:
            worker.was_dismissed = True
        left = await self._driver.retire([[worker] for worker in chosen])
        return {worker.address: reports.worker_info(worker) for worker in left}

    async def _ask_run(self, pickled: bytes, names: tuple[Any, ...] | None) -> Any:
        workers = self._workers(names)
        unknown = [name for name in names or () if not self._workers((name,))]
        for worker in workers:
            await self._driver.setups.ready(worker)
        calls = {each.address: self._driver.call(each, pickled) for each in workers if not unknown}
        return unknown, {address: await answer for address, answer in calls.items()}

    def _on_set_up(self, name: str, pickled: bytes) -> None:
        self._driver.setups.add(name, pickled)

    def _ask_set_up(self, name: str, pickled: bytes, unless_known: bool) -> Any:
        setups = self._driver.setups
        return {} if unless_known and name in setups.calls else setups.try_out(name, pickled)

    def _ask_tear_down(self, name: str, pickled: bytes) -> Any:
        setups = self._driver.setups
        return setups.remove(name, pickled) if name in setups.calls else None

    async def _ask_restart(self, wait_for_workers: bool) -> str:
        if self._recorder is not None:
            self._recorder.start_afresh()
        # Workers must not be left half way because the client has lost patience.
        return await asyncio.shield(
            self._driver.background.spawn(restart(self._driver, wait_for_workers))
        )

    def _ask_acquire(self, name: Key, token: str, seconds: float | None) -> Any:
        claim, turn = Claim(self, token), asyncio.Event()
        self._driver.locks.claim(name, claim, turn.set)

        async def wait() -> bool:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(turn.wait(), seconds)
            return turn.is_set() or self._driver.locks.drop(name, claim)

        return turn.is_set() or wait()

    def _on_unlock(self, name: Key, token: str) -> None:
        self._driver.locks.drop(name, Claim(self, token))

    _ask_unlock = _on_unlock

    def _ask_is_locked(self, name: Key) -> bool:
        return self._driver.locks.is_held(name)

    def _ask_shutdown(self) -> None:
        asyncio.get_running_loop().call_soon(self._shut_down)

    def _workers(self, names: tuple[Any, ...] | None) -> list[WorkerState]:
        workers = self._state.roster.workers.values()
        return [each for each in workers if names is None or each.answers_to(names)]


@functools.lru_cache(maxsize=1024)
def _options(fields: tuple[Any, ...], lineage: Lineage) -> Options:
    """Tasks with equal options share one object."""
    if not fields:
        return Options(lineage=lineage)
    priority, retries, is_program, *where = fields
    constraint = Constraint(*where)
    return Options(
        priority, retries, ANYWHERE if constraint == ANYWHERE else constraint, is_program, lineage
    )


@functools.lru_cache(maxsize=1024)
def _packages(fields: tuple[Any, ...]) -> frozenset[Package]:
    return frozenset(map(Package._make, fields))
