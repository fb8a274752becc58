"""The task graph: what is needed, what is ready, and what can be let go. No I/O, no recursion.

A value is kept while a client wants it or an active task needs it. A large value can be lost with
its node, so its task keeps its recipe and its ancestors. A small one is safe in the scheduler, so
its task drops them, and a long loop of small results takes constant memory.
"""

from collections.abc import Callable, Iterable

from tidemill.model.keys import Key
from tidemill.model.resources import Needs
from tidemill.protocol.messages import CANCELLED, FAILED, PENDING, Failure, Outcome
from tidemill.scheduler.core.carried import Carried
from tidemill.scheduler.core.entities import (
    ACTIVE,
    ERRED,
    FORGOTTEN,
    MEMORY,
    PASSED_ON,
    PROCESSING,
    QUEUED,
    RELEASED,
    WAITING,
    Blob,
    ClientState,
    Held,
    PassedOn,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.placement.placement import Placement
from tidemill.scheduler.core.recipes import ALWAYS_KEPT_BYTES, Recipes
from tidemill.scheduler.core.replicas import Replicas
from tidemill.scheduler.core.residents import Residents
from tidemill.scheduler.core.stages import NO_STAGE, Stage, Stages

_BYTES_OF_A_TASK = 600


class TaskGraph:
    def __init__(
        self, placement: Placement, replicas: Replicas, residents: Residents, stages: Stages
    ) -> None:
        self._residents = residents
        self._stages = stages
        self._placement = placement
        self._replicas = replicas
        self.tasks: dict[Key, Task] = {}
        self.news: dict[ClientState, list[tuple[Key, Outcome]]] = {}
        # Stands in for the clients of fire-and-forget tasks, until those have ended.
        self.keeper = ClientState()
        self.custodian = ClientState()  # Wants a campaign's kept tasks. Any client may cancel them.
        self.carried = Carried()
        # For a task whose input was passed on: the stored values to go back to, should it fail to
        # use that. It counts among those who need them.
        self.anchors: dict[Task, list[Task]] = {}
        self._unanchored: list[Task] = []
        # For running tasks that outlast their job: what they are to need next, or their failure.
        self.verdicts: dict[Task, Needs | Failure] = {}
        self.recipes = Recipes(self.tasks)
        self.inline_bytes = self.cancelled = 0
        self.left_behind = 0  # The bytes of all that ever came to be kept only as an ancestor.
        # Told of a task that has failed, and of how many failed with it.
        self.on_failure: Callable[[Task, Failure, int], None] = lambda *_: None

    def reusable(self, key: Key, origin: bytes = b"") -> Task | None:
        """The task that a submission of this key gets, unless the key is free for a new one.

        It is free if the task is only kept as an ancestor, or is other work that nobody holds.
        """
        task = self.tasks.get(key)
        if task is None or not (task.wanted_by or task.needed_by):
            return None
        lineage = task.options.lineage
        if origin and origin != lineage.origin:
            if not any(client.uses_keys for client in task.wanted_by):
                return None
            # Its dependants' keys will no longer tell what they were made from.
            task.options = task.options._replace(lineage=lineage._replace(packages=None))
        return task

    def carry(self, carrier: Task, keys: Iterable[Key], *, in_value: bool) -> None:
        """Keep the tasks of futures that are in a task's value, or else in its call."""
        tasks = [each for each in map(self.tasks.get, keys) if each and each is not carrier]
        earlier = self.carried.replace(carrier, tasks, in_value=in_value)
        for task in tasks:
            self.want(task, self.carried.holder)
        self.unwant(earlier, self.carried.holder)

    def add(self, task: Task, client: ClientState) -> None:
        self.tasks[task.key] = task
        task.wanted_by = client.alone
        client.wants += 1
        if task.dependencies:
            for dependency in task.dependencies:
                if dependency.dependents is None:
                    dependency.dependents = {}
                dependency.dependents[task] = None
            self._activate([task])
        elif task.function is not None:
            task.stage = self._stages.enter(task.kind, task.options.constraint.needs)
            self._placement.enqueue(task)

    def want(self, task: Task, client: ClientState) -> None:
        if client is self.keeper and task.state not in ACTIVE:
            return
        if client not in task.wanted_by:
            client.wants += 1
            task.wanted_by += client.alone
        if task.state is RELEASED:
            self._activate([task])
        elif task.value is PASSED_ON:
            self.lose([task])
        elif task.state not in ACTIVE:
            self.tell(client, task.key, _outcome(task))

    def unwant(self, tasks: Iterable[Task], client: ClientState) -> None:
        dropped = []
        for task in tasks:
            if client in task.wanted_by:
                self._drop_want(task, client)
                dropped.append(task)
        self._collect(dropped)

    def tell(self, client: ClientState, key: Key, outcome: Outcome) -> None:
        news = self.news.get(client)
        if news is None:
            news = self.news[client] = []
        news.append((key, outcome))

    def finish(self, task: Task, value: bytes | Blob | Held | PassedOn) -> None:
        dependencies = task.dependencies
        self._deactivate(task)
        task.state, task.value = MEMORY, value
        if type(value) is bytes:
            self.inline_bytes += len(value)
            if dependencies or len(task.payload) > ALWAYS_KEPT_BYTES:
                self.recipes.remember(task)
                self._unlink(task)
                task.function, task.payload = None, b""
            else:
                task.function, task.former_function = None, task.function
            if task in self.carried.in_calls:
                dependencies += tuple(self._put_down(task, in_value=False))
        if task.dependents:
            self._deliver(task.dependents)
        if task.wanted_by:
            self._announce(task, value if isinstance(value, bytes) else _outcome(task))
        if dependencies or not task.wanted_by:
            self._collect([task, *dependencies])

    def pass_on(self, task: Task, reader: Task) -> None:
        """Finish a task whose result has gone straight to its only reader."""
        anchors = self.anchors.pop(task, [])
        for each in task.dependencies:
            if type(each.value) is Blob:
                each.needed_by += 1
                anchors.append(each)
        anchors += self.anchors.get(reader, ())
        self.anchors[reader] = anchors
        self.finish(task, PASSED_ON)

    def drop_ancestry(self, task: Task) -> None:
        """For a large value that is safe in the scheduler's store."""
        ancestors = [*task.dependencies, *self._put_down(task, in_value=False)]
        task.function, task.payload = None, b""
        self._unlink(task)
        self._collect(ancestors)

    def fail(self, task: Task, failure: Failure) -> None:
        """Fail a task, and with it everything that waits for it."""
        failing, touched, failed = [task], list[Task](), list[Task]()
        if failure.origin is None:
            failure = failure._replace(origin=task.key)
        outcome = (FAILED, failure)
        while failing:
            task = failing.pop()
            if task.state is not ERRED:
                self._deactivate(task)
                task.state, task.value = ERRED, failure
                task.kind.failed += 1
                failed.append(task)
                self._announce(task, outcome)
                failing += (each for each in task.dependents or () if each.state is WAITING)
                touched += (task, *task.dependencies)
        if failed:
            self.on_failure(failed[0], failure, len(failed) - 1)
        self._collect(touched)

    def revoke(self, task: Task, failure: Failure) -> None:
        """Fail a task whose small value no longer holds."""
        assert isinstance(task.value, bytes)
        self.inline_bytes -= len(task.value)
        self._take_value(task)
        self.fail(task, failure)

    def requeue(self, task: Task) -> None:
        """Put back a task whose run came to nothing."""
        self._placement.withdraw(task)
        verdict = self.verdicts.pop(task, None)
        if isinstance(verdict, Failure):
            self.fail(task, verdict)
            return
        if verdict is not None:
            self.change_needs(task, verdict)
        if failure := self._await_dependencies(task, front=True):
            self.fail(task, failure)

    def reschedule(self, task: Task, worker: WorkerState) -> None:
        """Put a running task at the back of the queue, for another worker than this."""
        self._placement.withdraw(task)
        self._placement.avoid(task, worker)
        if failure := self._await_dependencies(task):
            self.fail(task, failure)

    def change_needs(self, task: Task, needs: Needs) -> None:
        """For a task that is queued or waiting."""
        was_queued, before = task.state is QUEUED, task.stage
        if was_queued:
            self._placement.withdraw(task)
        constraint = task.options.constraint._replace(needs=needs)
        task.options = task.options._replace(constraint=constraint)
        task.stage = self._stages.enter(task.kind, needs, _stages_before(task))
        self._stages.leave(before)
        if was_queued:
            self._placement.enqueue(task, front=True)

    def change_workers(self, task: Task, workers: tuple[object, ...], loose: bool) -> None:
        """For a task that is queued or waiting."""
        if was_queued := task.state is QUEUED:
            self._placement.withdraw(task)
        constraint = task.options.constraint._replace(workers=workers, loose=loose)
        task.options = task.options._replace(constraint=constraint)
        if was_queued:
            self._placement.enqueue(task, front=True)

    def lose(self, tasks: list[Task]) -> None:
        """Recompute values whose last copy has gone."""
        for task in tasks:
            self._take_value(task)
            self._announce(task, (PENDING,))
        self._activate(tasks)

    def _take_value(self, task: Task) -> None:
        task.state, task.value = RELEASED, None
        self._residents.release(task)
        for dependent in task.dependents or ():
            if dependent.state is QUEUED:
                self._placement.withdraw(dependent)
            if dependent.state is WAITING:
                dependent.missing += 1

    def cancel(self, tasks: list[Task], client: ClientState, force: bool, reason: str) -> None:
        """Stop wanting tasks and their unfinished dependents; with force, for every client."""
        doomed = dict.fromkeys(tasks)
        for task in _closure(tasks, lambda task: task.dependents or (), ACTIVE):
            doomed[task] = None
        for task in doomed:
            for each in task.wanted_by:
                if force or each in (client, self.carried.holder, self.custodian):
                    self._drop_want(task, each)
                    self.tell(each, task.key, (CANCELLED, reason))
        self._collect(list(doomed))

    def retry(self, tasks: list[Task]) -> None:
        """Run failed tasks again, from the failures that caused them to those that they caused."""
        erred = frozenset({ERRED})
        tasks = [task for task in tasks if task.state is ERRED]
        tasks += _closure(tasks, lambda task: task.dependencies, erred)
        tasks += _closure(tasks, lambda task: task.dependents or (), erred)
        tasks = [task for task in dict.fromkeys(tasks) if task.function is not None]
        for task in tasks:
            task.state, task.value = RELEASED, None
            task.retried = task.losses = 0
            self._announce(task, (PENDING,))
        self._activate([task for task in tasks if task.wanted_by or task.needed_by])

    def _deliver(self, dependents: Iterable[Task]) -> None:
        # Like tasks queue together, and so share a job, which then empties all at once.
        ready: dict[Stage, list[Task]] = {}
        for dependent in dependents:
            if dependent.state is WAITING:
                dependent.missing -= 1
                if not dependent.missing:
                    ready.setdefault(dependent.stage, []).append(dependent)
            elif dependent.missing and dependent.state is PROCESSING:
                self._placement.input_arrived(dependent)
        for tasks in ready.values():
            for task in tasks:
                self._placement.enqueue(task)

    def _activate(self, tasks: list[Task]) -> None:
        """Set released tasks, and the released ancestors that they need, on their way."""
        stack, activated = tasks[::-1], []
        while stack:
            task = stack.pop()
            if task.state is RELEASED:
                task.state = WAITING
                activated.append(task)
                for dependency in task.dependencies:
                    dependency.needed_by += 1
                    if dependency.state is RELEASED:
                        stack.append(dependency)
        for task in reversed(activated):
            task.stage = self._stages.enter(
                task.kind, task.options.constraint.needs, _stages_before(task)
            )
        doomed = [(task, self._await_dependencies(task)) for task in activated]
        for task, failure in doomed:
            if failure and task.state is WAITING:
                self.fail(task, failure)

    def _await_dependencies(self, task: Task, *, front: bool = False) -> Failure | None:
        """Count what a waiting task lacks, and queue it if that is nothing."""
        for dependency in task.dependencies:
            if dependency.value is PASSED_ON:
                self.lose([dependency])
        if task.state is not WAITING:  # It has failed with one of those.
            return None
        failure, task.missing = None, 0
        for dependency in task.dependencies:
            if dependency.state is not MEMORY:
                task.missing += 1
                if isinstance(dependency.value, Failure):
                    failure = dependency.value
        if not task.missing:
            self._placement.enqueue(task, front=front)
        return failure

    def _deactivate(self, task: Task, is_cancelled: bool = False) -> None:
        state = task.state
        if state is PROCESSING or state is QUEUED:
            self._placement.withdraw(task)
        elif state is not WAITING:
            return
        if is_cancelled:
            task.kind.cancelled += 1
            self.cancelled += 1
        if self._placement.deadlines.of:
            self._placement.deadlines.count_out(task, is_cancelled)
        self._stages.leave(task.stage)
        task.stage = NO_STAGE
        for dependency in task.dependencies:
            dependency.needed_by -= 1
        if self.verdicts:
            self.verdicts.pop(task, None)
        if self.anchors:
            for anchor in self.anchors.pop(task, ()):
                anchor.needed_by -= 1
                self._unanchored.append(anchor)

    def _announce(self, task: Task, outcome: Outcome) -> None:
        for client in task.wanted_by:
            if client is self.keeper:
                self._drop_want(task, client)
            elif news := self.news.get(client):
                news.append((task.key, outcome))
            else:
                self.tell(client, task.key, outcome)

    def _collect(self, stack: list[Task]) -> None:
        """Let go of whichever of these tasks nothing needs, and then of their ancestors."""
        while stack or self._unanchored:
            task = (stack or self._unanchored).pop()
            if task.wanted_by or task.needed_by or task.state is FORGOTTEN:
                continue
            if task.dependents:
                if task.state is RELEASED or task.state is ERRED:
                    continue
                self.left_behind += weight_of_ancestor(task)
                if task.function is None:
                    if task in self._residents.of:
                        self._residents.release(task)
                    continue
            if task.state is not MEMORY:
                self._deactivate(task, is_cancelled=True)
            stack += task.dependencies
            value, task.value = task.value, None
            if type(value) is bytes:
                self.inline_bytes -= len(value)
            elif type(value) is Blob:
                self._replicas.release(value)
            if task in self._residents.of:
                self._residents.release(task)
            if task in self.carried.in_values:
                stack += self._put_down(task, in_value=True)
            if task.dependents:
                task.state = RELEASED
                continue
            if task in self.carried.in_calls:
                stack += self._put_down(task, in_value=False)
            task.state, task.function, task.payload = FORGOTTEN, None, b""
            if task.dependencies:
                self._unlink(task)
            if self.tasks.get(task.key) is task:
                del self.tasks[task.key]

    def _put_down(self, carrier: Task, *, in_value: bool) -> list[Task]:
        """The tasks that may have been kept for this one alone."""
        holder = self.carried.holder
        tasks = self.carried.replace(carrier, [], in_value=in_value)
        for task in tasks:
            if holder in task.wanted_by:
                self._drop_want(task, holder)
        return tasks

    @staticmethod
    def _unlink(task: Task) -> None:
        for dependency in task.dependencies:
            assert dependency.dependents is not None
            del dependency.dependents[task]
        task.dependencies, task.parts = (), None

    @staticmethod
    def _drop_want(task: Task, client: ClientState) -> None:
        client.wants -= 1
        if task.wanted_by is client.alone:
            task.wanted_by = ()
        else:
            task.wanted_by = tuple(each for each in task.wanted_by if each is not client)


def weight_of_ancestor(task: Task) -> int:
    """The bytes that it takes to be able to have its value again."""
    value = task.value if task.function is None else task.payload
    if isinstance(value, Blob):
        return _BYTES_OF_A_TASK + value.nbytes
    return _BYTES_OF_A_TASK + (len(value) if isinstance(value, bytes) else 0)


def _stages_before(task: Task) -> list[Stage]:
    return [each.stage for each in task.dependencies if each.stage is not NO_STAGE]


def _outcome(task: Task) -> Outcome:
    value = task.value
    assert value is not None and not isinstance(value, PassedOn)
    if isinstance(value, Failure):
        return (FAILED, value)
    return value if isinstance(value, bytes) else value.outcome


def _closure(
    start: list[Task], neighbours: Callable[[Task], Iterable[Task]], states: frozenset[str]
) -> list[Task]:
    """The tasks that can be reached from ``start`` through tasks in the given states."""
    found: dict[Task, None] = {}
    stack = list(start)
    while stack:
        for task in neighbours(stack.pop()):
            if task.state in states and task not in found:
                found[task] = None
                stack.append(task)
    return list(found)
