"""One task from its pickles to its outcome, in a slot's thread or in a sidecar."""

import functools
import pickle
import sys
from collections.abc import Callable, Sequence
from os import getpid
from time import monotonic_ns
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Protocol

from tidemill.model.files import file_tracker
from tidemill.protocol import pickling
from tidemill.protocol.connections.control import FromWorker, Imported, Reloaded
from tidemill.protocol.messages import (
    INLINE_LIMIT,
    NOT_READY,
    PASSED,
    SHARED,
    Fetched,
    Grant,
    Outcome,
    Share,
    Wanted,
)
from tidemill.protocol.pickling import PROTOCOL, SCALARS
from tidemill.worker.shared.cells import STARTED
from tidemill.worker.task import execution, forks, signals
from tidemill.worker.task.class_versions import load_for_all_tasks
from tidemill.worker.task.context import TaskThread, WorkerContext
from tidemill.worker.task.values import results
from tidemill.worker.task.values.aliasing import bytes_if_unshared
from tidemill.worker.task.values.inputs import InputLoader
from tidemill.worker.task.values.kept import itself
from tidemill.worker.task.values.reloads import NOTABLE_SECONDS, Reloads

if TYPE_CHECKING:
    from tidemill.worker.sidecar.sidecars import Sidecars

# A call this short cannot have forked or opened a file, and is not worth a system call.
BRIEF_SECONDS = 5e-6
_NOTABLE_NANOSECONDS = int(NOTABLE_SECONDS * 1e9)
_ONE_CORE = Grant(1, 0, 0.0, [Share("", 1, 1, (), [()])])


class CallerHost(Protocol):
    context: WorkerContext
    tell_supervisor: Callable[[FromWorker], None]

    def fetch(self, wanted: Sequence[Wanted]) -> Fetched:
        """Returns once they are on this node, or one cannot be had."""

    def sidecars(self) -> "Sidecars | None":
        """None if tasks are to run in this process, whatever they were granted."""


class TaskCaller:
    def __init__(self, host: CallerHost, words: memoryview, *, is_lasting: bool) -> None:
        """Unless its process ``is_lasting``, a result that cannot be pickled is a failure."""
        self._is_lasting = is_lasting
        self._reloads = Reloads()
        self._host = host
        self._words = words
        self._pid = getpid()
        self._pickled_functions: dict[int, tuple[bytes, bool]] = {}
        self._functions: dict[int, Any] = {}
        self.granted: tuple[int, Grant | None] = (0, None)  # For a run that is about to come.

    def learn(self, function_id: int, pickled: bytes, is_stateless: bool) -> None:
        self._pickled_functions[function_id] = pickled, is_stateless

    def forget(self, function_id: int) -> None:
        self._pickled_functions.pop(function_id, None)
        self._functions.pop(function_id, None)

    def forget_unpickled(self) -> None:
        self._functions.clear()
        self._host.context._values.forget(list(self._pickled_functions))

    def run(
        self,
        me: TaskThread,
        run: int,
        function_id: int,
        payload: bytes,
        inputs: Any,
        limit: int,
        may_pass: bool = False,
    ) -> tuple[float, Outcome]:
        """A result that is passed on is in a list, as one more item of its outcome."""
        if inputs is NOT_READY:
            return 0.0, NOT_READY
        if files := file_tracker.arrived:  # Those of the run before.
            files.clear()
        grant = self.granted[1] if self.granted[0] == run else None
        began = 0
        try:
            function = self._functions.get(function_id)
            if function is None:
                began, function = monotonic_ns(), self._load_function(me, function_id)
            if grant is not None and (sidecars := self._sidecars_for(function, grant)):
                details = self._pickled_functions[function_id]
                return sidecars.run(me, run, grant, details, payload, inputs, limit)
            if inputs:
                began = began or monotonic_ns()
                args, kwargs = self._load_with_inputs(payload, inputs)
            else:
                args, kwargs = execution.load_arguments(payload)
            if me.classes.is_used:
                again = functools.partial(self._load_again, me, function_id, payload, inputs)
                function, args, kwargs = me.classes.settle((function, args, kwargs), again)
        except execution.NeedsOwnProcess:
            sidecars, details = self._host.sidecars(), self._pickled_functions[function_id]
            assert sidecars is not None
            return sidecars.run(me, run, grant or _ONE_CORE, details, payload, inputs, limit)
        except execution.Aborted as aborted:
            if getpid() != self._pid:
                forks.exit_child(aborted.__context__)
            return 0.0, aborted.args[0]
        self._words[STARTED] = started = monotonic_ns()
        if began:
            me.slot.loading += started - began
            if started - began > _NOTABLE_NANOSECONDS:
                self._note_slow_load(function_id, inputs or (), began, started)
        try:
            try:
                me.calling = run
                if files or grant is not None:
                    value = _call_with_files_or_grant(
                        me, grant, function, args, kwargs, files or ()
                    )
                else:
                    value = function(*args, **kwargs) if kwargs else function(*args)
                if type(value) is CoroutineType:
                    from tidemill.worker.task.event_loop import run_coroutine  # It imports asyncio.

                    value = run_coroutine(value)
            finally:
                me.calling = 0
                if signals.claims:
                    signals.take_back(me)
        except BaseException as error:
            if getpid() != self._pid:
                forks.exit_child(error)
            return (monotonic_ns() - started) / 1e9, execution.raised_by_task(error)
        seconds = ((ended := monotonic_ns()) - started) / 1e9
        if seconds > BRIEF_SECONDS and getpid() != self._pid:
            forks.exit_child(None)
        if type(value) in SCALARS and len(small := pickle.dumps(value, PROTOCOL)) <= limit:
            return seconds, small
        if may_pass:
            box = [value]
            del value, args, kwargs
            for each in inputs or ():
                if type(each) is list:
                    each.clear()
            if (nbytes := bytes_if_unshared(box, 0)) and nbytes > INLINE_LIMIT:
                return seconds, (PASSED, nbytes, box)
            value = box[0]
        outcome = self.keep(value, limit, run)
        me.slot.storing += monotonic_ns() - ended
        return seconds, outcome

    def keep(self, value: Any, limit: int, run: int) -> Outcome:
        worker = self._host.context
        held = worker._values.held if self._is_lasting else None
        return results.keep(value, limit, worker.local_directory, str(run), held)

    def _sidecars_for(self, function: Any, grant: Grant) -> "Sidecars | None":
        from tidemill.worker.programs import staged_call  # Most workers never need it.

        return self._host.sidecars() if staged_call.needs_own_process(function, grant) else None

    def _load_again(
        self, me: TaskThread, function_id: int, payload: bytes, inputs: Any
    ) -> tuple[Any, Any, Any]:
        if file_tracker.arrived:
            file_tracker.arrived.clear()
        function = self._load_function(me, function_id)
        args, kwargs = self._load_with_inputs(payload, inputs or ())
        return function, args, kwargs

    def _load_with_inputs(self, payload: bytes, inputs: Sequence[Any]) -> Any:
        worker, fetch = self._host.context, self._host.fetch
        loader = InputLoader(inputs, worker.local_directory, worker._values, worker._classes, fetch)
        pickling.inputs.load = loader.load
        try:
            return execution.load_arguments(payload)
        finally:
            del pickling.inputs.load
            loader.close()

    def _load_function(self, me: TaskThread, function_id: int) -> Any:
        pickled, is_stateless = self._pickled_functions[function_id]
        worker, modules, began = self._host.context, len(sys.modules), monotonic_ns()
        with forks.ChildrenExit():
            if worker._shares_inputs and self._is_lasting and not is_stateless:
                load = functools.partial(execution.load_function, pickled)
                build = functools.partial(load_for_all_tasks, worker._classes, load)
                function = worker._values.get(function_id, len(pickled), build, itself)
            else:
                function = execution.load_function(pickled)
        me.classes.pin()
        if len(sys.modules) > modules:  # The next worker will have to import them, too.
            nanoseconds = monotonic_ns() - began
            me.slot.loading -= nanoseconds  # That is part of starting up.
            self._host.tell_supervisor(Imported(worker.address, nanoseconds / 1e9))
        if is_stateless:
            self._functions[function_id] = function
        return function

    def _note_slow_load(self, function_id: int, inputs: Any, began: int, ended: int) -> None:
        """The time is put down to the largest thing that was unpickled."""
        pickles = [each for each in inputs if type(each) is bytes]
        if function_id not in self._functions:
            pickles.append(self._pickled_functions[function_id][0])
        blobs = (each for each in inputs if type(each) is tuple and each[3:] != (None, SHARED))
        sizes = [(len(each), "", hash(each)) for each in pickles]
        sizes += [(nbytes, name, hash(parts)) for name, nbytes, _, parts, _ in blobs if parts != ()]
        if sizes:
            largest = max(sizes)
            if self._reloads.is_worth_saying(largest, (ended - began) / 1e9, ended / 1e9):
                self._host.tell_supervisor(Reloaded(self._host.context.address, largest[1]))


def _call_with_files_or_grant(
    me: TaskThread, grant: Grant | None, function: Any, args: Any, kwargs: Any, files: Any
) -> Any:
    from tidemill.worker.programs import staged_call as staged_call

    try:
        if grant is not None:
            me.grant = grant
            me.slot.begin(grant)
        return staged_call.call(function, args, kwargs, list(files))
    finally:
        me.grant = None
