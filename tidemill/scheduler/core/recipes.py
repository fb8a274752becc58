"""What it takes to run a task again outside the cluster. No I/O.

A task whose value is small drops its call and its inputs when it finishes, so that a long loop
takes constant memory. A tiny call without inputs stays with its task. Of the others, the latest
are remembered here.
"""

from collections import deque
from collections.abc import Callable, Mapping

from tidemill.model.errors import Refused
from tidemill.model.keys import Key
from tidemill.model.resources import ranks_of
from tidemill.protocol.connections.debugging import Recipe
from tidemill.protocol.messages import Failure, PartsRead
from tidemill.scheduler.core.entities import Function, Options, Task

ALWAYS_KEPT_BYTES = 1024
_MOST_CALLS, _MOST_BYTES = 10_000, 16 * 2**20
_BYTES_OF_AN_INPUT = 300

# A task; its function, arguments and inputs; the parts that it reads; and the bytes of all that.
_Call = tuple[Task, Function, bytes, list[bytes | Task], PartsRead | None, int]


class Recipes:
    def __init__(self, tasks: Mapping[Key, Task]) -> None:
        self._tasks = tasks
        self._latest: deque[_Call] = deque()
        self._nbytes = 0

    def remember(self, task: Task) -> None:
        """Call before the task drops its call."""
        if task.function is None or not task.wanted_by:
            return
        inputs, nbytes = _inputs_of(task), len(task.payload) + len(task.function.pickled)
        for each in inputs:
            nbytes += len(each) if type(each) is bytes else _BYTES_OF_AN_INPUT
        latest = self._latest
        latest.append((task, task.function, task.payload, inputs, task.parts, nbytes))
        self._nbytes += nbytes
        while latest and (
            self._nbytes > _MOST_BYTES
            or len(latest) > _MOST_CALLS
            or self._tasks.get((oldest := latest[0][0]).key) is not oldest
        ):
            self._nbytes -= latest.popleft()[-1]

    def of(self, key: Key, *, of_cause: bool, on_disk: Callable[[Key], Recipe | None]) -> Recipe:
        """With ``of_cause``, for the task that failed first among this one's ancestors."""
        if (task := self._tasks.get(key)) is None:
            raise Refused(ValueError, f"There is no task {key!r}: it was cancelled or released.")
        while of_cause and (cause := failed_input(task)):
            task = cause
        # The trail may end before the first failure, whose call only the journal can then have.
        origin = task.value.origin if of_cause and isinstance(task.value, Failure) else None
        key = task.key if origin is None else origin
        call = self._call_of(task) if key == task.key else None
        if call is None and (recipe := on_disk(key)):
            return recipe
        check_is_a_function(key, task.options)
        if call is None:
            raise refusal(
                key,
                "the cluster does not have its call. It is scattered data, a result of an earlier "
                "run, or a task that finished long ago. Call its function yourself",
            )
        _, function, payload, inputs, parts, _ = call
        sent: list[bytes | tuple[Key]] = []
        for index, each in enumerate(inputs):
            if isinstance(each, bytes):
                sent.append(each)
            elif self._tasks.get(each.key) is each or (parts is not None and parts[index] == ()):
                sent.append((each.key,))
            elif recipe := on_disk(key):
                return recipe
            else:
                raise refusal(
                    key,
                    f"it has finished, and its large input {each.key!r} has been released. "
                    "Scatter large arguments, and keep the futures of the task's inputs",
                )
        return Recipe(key, function.pickled, payload, sent, parts)

    def _call_of(self, task: Task) -> _Call | None:
        if function := task.function or task.former_function:
            return (task, function, task.payload, _inputs_of(task), task.parts, 0)
        return next((call for call in reversed(self._latest) if call[0] is task), None)


def failed_input(task: Task) -> Task | None:
    """The one that a task has failed with."""
    if not isinstance(task.value, Failure):
        return None
    return next((each for each in task.dependencies if each.value is task.value), None)


def _inputs_of(task: Task) -> list[bytes | Task]:
    return [each.value if type(each.value) is bytes else each for each in task.dependencies]


def check_is_a_function(key: Key, options: Options) -> None:
    if options.is_program or ranks_of(options.constraint.needs):
        raise refusal(key, "it is a command or an MPI task. Run its program in a terminal")


def refusal(key: Key, why: str) -> Refused:
    return Refused(ValueError, f"Task {key!r} cannot be run here, because {why}.")
