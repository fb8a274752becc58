"""One task from its pickles to its outcome, in a slot's thread or in a sidecar."""

import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from os import getpid
from time import monotonic_ns
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Protocol

from tidemill.model.files import file_tracker
from tidemill.protocol.connections.control import FromWorker, Imported
from tidemill.protocol.messages import (
    FAILED,
    MISSING,
    NOT_READY,
    Failure,
    FetchProblem,
    Grant,
    Outcome,
    Source,
)
from tidemill.protocol.pickling import PROTOCOL, SCALARS
from tidemill.protocol.storage.blobs import blob_path, read_blob
from tidemill.worker.shared.cells import STARTED
from tidemill.worker.task import execution, forks, signals
from tidemill.worker.task.context import TaskThread, WorkerContext

if TYPE_CHECKING:
    from tidemill.worker.sidecar.sidecars import Sidecars

# A call this short cannot have forked or opened a file, and is not worth a system call.
BRIEF_SECONDS = 5e-6


class CallerHost(Protocol):
    context: WorkerContext
    tell_supervisor: Callable[[FromWorker], None]

    def fetch_blob(self, name: str, sources: Sequence[Source]) -> FetchProblem | None:
        """None once it is on this node."""

    def sidecars(self) -> "Sidecars | None":
        """None if tasks are to run in this process, whatever they were granted."""


class TaskCaller:
    def __init__(self, host: CallerHost, words: memoryview) -> None:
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

    def run(
        self,
        me: TaskThread,
        run: int,
        function_id: int,
        payload: bytes | None,
        inputs: Any,
        limit: int,
    ) -> tuple[float, Outcome]:
        if inputs is NOT_READY:
            return 0.0, NOT_READY
        if files := file_tracker.arrived:  # Those of the run before.
            files.clear()
        grant = self.granted[1] if self.granted[0] == run else None
        try:
            function = self._functions.get(function_id)
            if function is None:
                function = self._load_function(me, function_id)
            if grant is not None and (sidecars := self._sidecars_for(function, grant)):
                details = self._pickled_functions[function_id]
                return sidecars.run(me, run, grant, details, payload, inputs, limit)
            args, kwargs = execution.load_arguments(payload, inputs, self._load_blob)
            if me.classes.is_used:
                again = functools.partial(self._load_again, me, function_id, payload, inputs)
                function, args, kwargs = me.classes.settle((function, args, kwargs), again)
        except execution.Aborted as aborted:
            if getpid() != self._pid:
                forks.exit_child(aborted.__context__)
            return 0.0, aborted.args[0]
        self._words[STARTED] = started = monotonic_ns()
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
            return (monotonic_ns() - started) / 1e9, execution.raised(error)
        seconds = (monotonic_ns() - started) / 1e9
        if seconds > BRIEF_SECONDS and getpid() != self._pid:
            forks.exit_child(None)
        if type(value) in SCALARS and len(small := pickle.dumps(value, PROTOCOL)) <= limit:
            return seconds, small
        return seconds, execution.keep(value, limit, self._host.context.local_directory, str(run))

    def _sidecars_for(self, function: Any, grant: Grant) -> "Sidecars | None":
        from tidemill.worker.programs import staged_call  # Most workers never need it.

        return self._host.sidecars() if staged_call.needs_own_process(function, grant) else None

    def _load_again(
        self, me: TaskThread, function_id: int, payload: bytes | None, inputs: Any
    ) -> tuple[Any, Any, Any]:
        if file_tracker.arrived:
            file_tracker.arrived.clear()
        function = self._load_function(me, function_id)
        args, kwargs = execution.load_arguments(payload, inputs, self._load_blob)
        return function, args, kwargs

    def _load_function(self, me: TaskThread, function_id: int) -> Any:
        pickled, is_stateless = self._pickled_functions[function_id]
        modules, began = len(sys.modules), monotonic_ns()
        with forks.ChildrenExit():
            function = execution.load_function(pickled)
        me.classes.pin()
        if len(sys.modules) > modules:  # The next worker will have to import them, too.
            seconds = (monotonic_ns() - began) / 1e9
            self._host.tell_supervisor(Imported(self._host.context.address, seconds))
        if is_stateless:
            self._functions[function_id] = function
        return function

    def _load_blob(self, name: str, sources: Sequence[Sequence[str]]) -> Any:
        path = blob_path(self._host.context.local_directory, name)
        tried = [source[0] for source in sources]
        if not os.path.exists(path) and (
            problem := self._host.fetch_blob(name, [*map(Source._make, sources)])
        ):
            if problem.is_own_fault:
                raise execution.Aborted((FAILED, Failure("OSError", problem.detail)))
            raise execution.Aborted((MISSING, name, tried, problem.detail))
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open(path, "rb"))
            except FileNotFoundError as error:
                raise execution.Aborted((MISSING, name, tried, str(error))) from None
            return read_blob(file)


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
