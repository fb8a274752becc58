"""Answers a client's questions: at once, or when what they wait for has happened."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, assert_never

from tidemill.model.keys import Key
from tidemill.protocol.connections.client import Answer
from tidemill.protocol.connections.questions import (
    Abandon,
    AcquireLock,
    AnyQuestion,
    AwaitCopies,
    Barrier,
    Cancel,
    CarryInResult,
    ClusterStatus,
    CountThreads,
    ExplainDeadline,
    ExplainTask,
    IsLocked,
    Locate,
    Processing,
    ReleaseLock,
    Restart,
    RetireWorkers,
    Retry,
    RunOnWorkers,
    SchedulerInfo,
    SetUp,
    Shutdown,
    TearDown,
    WaitForWorkers,
    WhoHas,
    WorkerNames,
)
from tidemill.protocol.messages import Source
from tidemill.protocol.wire.channel import Channel
from tidemill.scheduler.core.entities import Blob, ClientState, WorkerState
from tidemill.scheduler.core.locks import Claim
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.driver.restart import restart
from tidemill.scheduler.reporting import reports
from tidemill.scheduler.reporting.explanations import explain_cluster, explain_task

if TYPE_CHECKING:
    from tidemill.scheduler.recording.recorder import Recorder


class QuestionHandler:
    def __init__(
        self,
        driver: SchedulerDriver,
        channel: Channel,
        client: ClientState,
        identity: dict[str, Any],
        shut_down: Callable[[], object],
        recorder: "Recorder | None",
    ) -> None:
        self._driver = driver
        self._state = driver.state
        self._channel = channel
        self._client = client
        self._identity = identity
        self._shut_down = shut_down
        self._recorder = recorder
        self._answering: dict[int, asyncio.Task[None]] = {}

    def ask(self, request: int, question: AnyQuestion) -> None:
        answer = self._answer_to(question)
        if inspect.iscoroutine(answer):
            task = self._answering[request] = self._driver.background.spawn(
                self._answer_later(request, answer)
            )
            task.add_done_callback(lambda _: self._answering.pop(request))
            task.add_done_callback(lambda _: answer.close())  # It may never have been started.
        else:
            self._answer(request, answer)

    def retract(self, request: int) -> None:
        if task := self._answering.get(request):
            task.cancel()

    def retract_all(self) -> None:
        for task in self._answering.values():
            task.cancel()

    def _answer_to(self, question: AnyQuestion) -> object:
        """The answer, or a coroutine that returns it."""
        driver, state, setups = self._driver, self._state, self._driver.setups
        match question:
            case Barrier():
                pass
            case Cancel(keys, force, reason):
                state.cancel(self._client, keys, force, reason)
            case Abandon(keys):
                state.abandon(self._client, keys)
            case Retry(keys):
                state.retry(keys)
            case CarryInResult(worker, run, keys):
                state.carry_in_result(worker, run, keys)
            case AwaitCopies(keys):
                return self._await_copies(keys)
            case Locate(key, name, unreadable):
                return self._locate(key, name, unreadable)
            case AcquireLock(lock, token, seconds):
                return self._acquire(lock, token, seconds)
            case ReleaseLock(lock, token):
                driver.locks.drop(lock, Claim(self._client, token))
            case IsLocked(lock):
                return driver.locks.is_held(lock)
            case SchedulerInfo():
                return reports.scheduler_info(state, self._identity)
            case ClusterStatus():
                return self._status()
            case ExplainTask(key):
                driver.settle()
                return explain_task(state, key, time.monotonic(), driver.provider)
            case ExplainDeadline(deadline):
                return self._explain_deadline(deadline)
            case CountThreads(names):
                return {each.address: each.nthreads for each in self._workers(names)}
            case WhoHas():
                return reports.who_has(state, question.keys)
            case Processing(names):
                return {each.address: reports.processing(each) for each in self._workers(names)}
            case WaitForWorkers(count):
                return self._wait_for_workers(count)
            case RetireWorkers(names, most):
                return self._retire_workers(names, most)
            case RunOnWorkers(pickled, names):
                return self._run(pickled, names)
            case SetUp(name, pickled, unless_known):
                is_done = unless_known and name in setups.calls
                return {} if is_done else setups.try_out(name, pickled)
            case TearDown(name, pickled):
                return setups.remove(name, pickled) if name in setups.calls else None
            case Restart(wait_for_workers):
                return self._restart(wait_for_workers)
            case Shutdown():
                asyncio.get_running_loop().call_soon(self._shut_down)
            case _:
                assert_never(question)
        return None

    async def _answer_later(self, request: int, answer: Coroutine[Any, Any, Any]) -> None:
        try:
            self._answer(request, await answer)
        except Exception:
            self._channel.abort()  # The client must not wait for an answer that will never come.
            raise

    def _answer(self, request: int, answer: Any) -> None:
        self._driver.settle()  # What the request did to futures is known before it returns.
        if not self._driver.closing:
            self._channel.send(Answer(request, answer))

    def _explain_deadline(self, number: float) -> str:
        deadline = self._state.deadlines.of.get(number)
        if deadline is None or self._driver.provider is None:
            return "There is no plan for this deadline: it is too old, or there is no cluster."
        return self._driver.provider.explain_deadline(deadline)

    async def _await_copies(self, keys: Sequence[Key]) -> None:
        values = (task.value for task in self._state.known(keys))
        names = {value.name for value in values if isinstance(value, Blob)}
        nodes = self._state.nodes.values()
        await self._driver.until(lambda: all(names.isdisjoint(node.incoming) for node in nodes))

    def _locate(self, key: Key, name: str, unreadable: Sequence[str]) -> Sequence[Source] | None:
        blob = self._state.replicas.blobs.get(name)
        if blob is not None and unreadable:
            self._state.runs.unreadable(blob, unreadable)
        task = self._state.graph.tasks.get(key)
        if task is not None and isinstance(task.value, Blob):
            return task.value.sources
        return None

    def _status(self) -> dict[str, Any]:
        explanation = explain_cluster(self._state, self._driver.provider)
        return {**reports.status(self._state), "explanation": explanation}

    async def _wait_for_workers(self, count: float) -> str:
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

    async def _retire_workers(self, names: WorkerNames, most: int | None) -> Any:
        idle = [worker for node in self._state.nodes.values() for worker in node.vacant]
        chosen = idle if names is None else self._workers(names)
        if names is None and most is not None:
            chosen = list(dict.fromkeys([*chosen, *self._workers(None)]))[:most]
        for worker in chosen:
            worker.was_dismissed = True
        left = await self._driver.retire([[worker] for worker in chosen])
        return {worker.address: reports.worker_info(worker) for worker in left}

    async def _run(self, pickled: bytes, names: WorkerNames) -> Any:
        workers = self._workers(names)
        unknown = [name for name in names or () if not self._workers((name,))]
        for worker in workers:
            await self._driver.setups.ready(worker)
        calls = {each.address: self._driver.call(each, pickled) for each in workers if not unknown}
        return unknown, {address: await answer for address, answer in calls.items()}

    async def _restart(self, wait_for_workers: bool) -> str:
        if self._recorder is not None:
            self._recorder.start_afresh()
        # Workers must not be left half way because the client has lost patience.
        return await asyncio.shield(
            self._driver.background.spawn(restart(self._driver, wait_for_workers))
        )

    def _acquire(self, name: Key, token: str, seconds: float | None) -> Any:
        claim, turn = Claim(self._client, token), asyncio.Event()
        self._driver.locks.claim(name, claim, turn.set)

        async def wait() -> bool:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(turn.wait(), seconds)
            return turn.is_set() or self._driver.locks.drop(name, claim)

        return turn.is_set() or wait()

    def _workers(self, names: WorkerNames) -> list[WorkerState]:
        workers = self._state.roster.workers.values()
        return [each for each in workers if names is None or each.answers_to(names)]
