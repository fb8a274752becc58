"""Answers a client's questions: at once, or when what they wait for has happened."""

import asyncio
import functools
import inspect
import time
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Protocol, assert_never

from tidemill.model.errors import Refused
from tidemill.model.keys import Key
from tidemill.protocol.connections import questions as asks
from tidemill.protocol.connections.campaign import CAMPAIGN
from tidemill.protocol.connections.client import Answer, Refusal
from tidemill.protocol.connections.coordination import COORDINATION
from tidemill.protocol.connections.debugging import DEBUGGING
from tidemill.protocol.connections.questions import QUESTIONS, AnyQuestion, WorkerNames
from tidemill.protocol.messages import Source
from tidemill.protocol.wire.channel import Channel
from tidemill.scheduler.core.entities import Blob, ClientState, Task, WorkerState
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.driver.plugins import SchedulerPlugins, run_call
from tidemill.scheduler.driver.restart import restart, restart_workers
from tidemill.scheduler.history.run_history import RunHistory
from tidemill.scheduler.reporting import reports
from tidemill.scheduler.reporting.explanations import explain_cluster, explain_task
from tidemill.scheduler.sessions.debugging import DebuggingHandler

if TYPE_CHECKING:
    from tidemill.scheduler.keeping.service import KeepingService
    from tidemill.scheduler.recording.recorder import Recorder
    from tidemill.scheduler.sessions.coordination import CoordinationHandler


class Owner(Protocol):
    """What a client's session needs of the scheduler that has admitted it."""

    _recorder: "Recorder | None"
    _keeping: "KeepingService | None"
    _plugins: SchedulerPlugins
    _history: RunHistory

    def _identity(self) -> dict[str, Any]: ...

    def _close_soon(self) -> object: ...


class QuestionHandler:
    def __init__(
        self, driver: SchedulerDriver, channel: Channel, client: ClientState, owner: Owner
    ) -> None:
        self._driver = driver
        self._state = driver.state
        self._channel = channel
        self._client = client
        self._owner = owner
        self._coordination: CoordinationHandler | None = None
        self._debugging = DebuggingHandler(owner._history, client, owner._keeping)
        self._answering: dict[int, asyncio.Future[Any]] = {}

    def ask(self, request: int, raw: Any) -> None:
        try:
            if raw and raw[0] in COORDINATION.classes:
                answer = self._coordinator().answer_to(COORDINATION.parse(raw))
            elif raw and raw[0] in CAMPAIGN.classes:
                answer = self._keeping().answer_to(CAMPAIGN.parse(raw))
            elif raw and raw[0] in DEBUGGING.classes:
                answer = self._debugging.answer_to(DEBUGGING.parse(raw))
            else:
                answer = self._answer_to(QUESTIONS.parse(raw))
        except Refused as refusal:
            answer = refusal
        if inspect.iscoroutine(work := answer):
            answer = self._driver.background.spawn(_refusal_as_result(work))
            answer.add_done_callback(lambda _: work.close())  # It may never have been started.
        if not isinstance(answer, asyncio.Future):
            self._answer(request, answer)
        elif answer.done():
            self._conclude(request, answer)
        else:
            self._answering[request] = answer
            answer.add_done_callback(functools.partial(self._conclude, request))

    def retract(self, request: int) -> None:
        if task := self._answering.get(request):
            task.cancel()

    def close(self) -> None:
        for task in self._answering.values():
            task.cancel()
        self._debugging.close()
        if self._coordination is not None:
            self._coordination.close()

    def _keeping(self) -> "KeepingService":
        if self._owner._keeping is None:
            fix = "Start one with Campaign(folder).start(), and attach with Client(folder)."
            raise Refused(RuntimeError, f"This cluster is no campaign, so it keeps no tasks. {fix}")
        return self._owner._keeping

    def _coordinator(self) -> "CoordinationHandler":
        if self._coordination is None:  # Most clients never need it.
            from tidemill.scheduler.sessions.coordination import CoordinationHandler

            self._coordination = CoordinationHandler(self._driver, self._channel, self._client)
        return self._coordination

    def _answer_to(self, question: AnyQuestion) -> object:
        """The answer, or a coroutine that returns it."""
        driver, state, setups = self._driver, self._state, self._driver.setups
        match question:
            case asks.Barrier():
                pass
            case asks.Cancel(keys, force, reason):
                state.cancel(self._client, keys, force, reason)
            case asks.Abandon(keys):
                state.abandon(self._client, keys)
            case asks.Retry(keys):
                if self._owner._keeping is not None:
                    self._owner._keeping.retry(keys)
                state.retry(keys)
            case asks.CarryInResult(worker, run, keys):
                state.carry_in_result(worker, run, keys)
            case asks.AwaitCopies(keys):
                return self._await_copies(keys)
            case asks.Locate(key, name, unreadable):
                return self._locate(key, name, unreadable)
            case asks.SchedulerInfo():
                return reports.scheduler_info(state, self._owner._identity())
            case asks.ClusterStatus():
                return self._status()
            case asks.ExplainTask(key):
                driver.settle()
                return explain_task(state, key, time.monotonic(), driver.provider)
            case asks.ExplainDeadline(deadline):
                return self._explain_deadline(deadline)
            case asks.CountThreads(names):
                return {each.address: each.nthreads for each in self._workers(names)}
            case asks.WhoHas():
                return reports.who_has(state, question.keys, self._client.stands_in)
            case asks.HasWhat(names):
                return reports.has_what(state, self._workers(names), self._client.stands_in)
            case asks.CountBytes():
                return reports.count_bytes(state, question.keys, question.by_kind)
            case asks.Replicate(keys, names, copies):
                tasks, workers = state.known(keys), self._existing(names)
                state.whereabouts.replicate(tasks, workers, copies or len(workers))
                return self._finish_moving(tasks)
            case asks.Rebalance():
                tasks = state.known(state.graph.tasks if question.keys is None else question.keys)
                state.whereabouts.rebalance(tasks, self._existing(question.workers))
                return self._finish_moving(tasks)
            case asks.KeyOfRun(address, run):
                runs = [each.runs() for each in self._workers((address,))]
                return next((each[run].key for each in runs if run in each), None)
            case asks.ReadLog():
                return [(entry.level, entry.text) for entry in driver.log]
            case asks.Processing(names):
                return {each.address: reports.processing(each) for each in self._workers(names)}
            case asks.WaitForWorkers(count):
                return driver.until_workers(count)
            case asks.RetireWorkers(names, most):
                return self._retire_workers(names, most)
            case asks.RunOnWorkers(pickled, names):
                return self._run(pickled, names)
            case asks.SetUp(name, pickled, unless_known):
                is_done = unless_known and name in setups.calls
                return {} if is_done else setups.try_out(name, pickled)
            case asks.TearDown(name, pickled):
                return setups.remove(name, pickled) if name in setups.calls else None
            case asks.Restart(wait_for_workers):
                return self._restart(wait_for_workers)
            case asks.RestartWorkers():
                return self._restart_workers(question)
            case asks.RunOnScheduler(pickled):
                return run_call(self._owner, pickled, driver.background)
            case asks.Shutdown():
                asyncio.get_running_loop().call_soon(self._owner._close_soon)
            case _:
                assert_never(question)
        return None

    def _conclude(self, request: int, answer: asyncio.Future[Any]) -> None:
        self._answering.pop(request, None)
        if answer.cancelled():
            self._driver.settle()
        elif (error := answer.exception()) is None or isinstance(error, Refused):
            self._answer(request, error or answer.result())
        else:
            self._channel.abort()  # The client must not wait for an answer that will never come.

    def _answer(self, request: int, answer: Any) -> None:
        self._driver.settle()  # What the request did to futures is known before it returns.
        if self._driver.closing:
            return
        if isinstance(answer, Refused):
            self._channel.send(Refusal(request, answer.error.__name__, str(answer)))
        else:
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
        verdict = self._owner._history.verdict()
        return {**reports.status(self._state), "explanation": explanation, "verdict": verdict}

    async def _retire_workers(self, names: WorkerNames, most: int | None) -> Any:
        vacant = (worker for node in self._state.nodes.values() for worker in node.vacant)
        idle = [worker for worker in vacant if not worker.actors]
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
        if self._owner._recorder is not None:
            self._owner._recorder.start_afresh()
        self._owner._plugins.on_restart()
        # Workers must not be left half way because the client has lost patience.
        return await asyncio.shield(
            self._driver.background.spawn(restart(self._driver, wait_for_workers))
        )

    async def _restart_workers(self, question: asks.RestartWorkers) -> Any:
        find = self._existing if question.is_strict else self._workers
        chosen = {name: find((name,)) for name in question.workers}
        try:
            back = await restart_workers(self._driver, find(question.workers), question.seconds)
        except Refused:
            if question.is_strict:
                raise
            return {}
        return {name: back.issuperset(workers) for name, workers in chosen.items()}

    async def _finish_moving(self, tasks: list[Task]) -> None:
        self._driver.settle()
        await self._await_copies([task.key for task in tasks])
        if lacking := self._state.whereabouts.trim(tasks):
            text = f"{lacking[0].key!r} could not be copied. client.get_scheduler_logs() says why."
            raise Refused(OSError, text)

    def _existing(self, names: WorkerNames) -> list[WorkerState]:
        for name in names or ():
            if not self._workers((name,)):
                raise Refused(ValueError, f"No worker has the address, name or host {name!r}.")
        return [each for each in self._workers(names) if names or not each.retiring]

    def _workers(self, names: WorkerNames) -> list[WorkerState]:
        workers = self._state.roster.workers.values()
        return [each for each in workers if names is None or each.answers_to(names)]


async def _refusal_as_result(answer: Coroutine[Any, Any, Any]) -> Any:
    """So that it is not logged as a failure of the scheduler's."""
    try:
        return await answer
    except Refused as refusal:
        return refusal
