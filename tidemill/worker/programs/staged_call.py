"""Calling a function that has files to stage, or that was granted cores, devices or ranks."""

import contextlib
import os
import types
from collections.abc import Iterator, Sequence
from typing import Any

from tidemill.model.files import File, last_name
from tidemill.protocol.messages import Grant
from tidemill.protocol.storage.filesystem import remove
from tidemill.worker.programs import workspace
from tidemill.worker.task import execution, forks
from tidemill.worker.task.context import current, get_worker


def needs_own_process(function: Any, grant: Grant) -> bool:
    """A process looks for its devices once, and its threads share one environment and fate."""
    if grant.ranks or _launches_itself(function):
        return False
    is_crowded = get_worker().nthreads > 1 and (grant.cores > 1 or grant.walltime > 0)
    return is_crowded or any(grant.shares[0].devices)


def call(function: Any, args: Any, kwargs: Any, files: Sequence[File]) -> Any:
    with _staged(files, kwargs):
        grant = current.grant
        if grant is None or _launches_itself(function):
            return _call_plainly(function, args, kwargs)
        if grant.ranks:
            from tidemill.worker.programs.mpi.functions import call_on_ranks

            return call_on_ranks(grant, function, args, kwargs)
        is_wide = grant.cores > 1 and get_worker()._is_a_process
        with _thread_limits(grant) if is_wide else contextlib.nullcontext():
            return _call_plainly(function, args, kwargs)


def _launches_itself(function: Any) -> bool:
    return bool(getattr(function, "_launches_itself", False))


def _call_plainly(function: Any, args: Any, kwargs: Any) -> Any:
    with forks.ChildrenExit():  # Before one of them can publish or remove the task's files.
        value = function(*args, **(kwargs or {}))
    if isinstance(value, types.CoroutineType):
        from tidemill.worker.task.event_loop import run_coroutine

        return run_coroutine(value)
    return value


@contextlib.contextmanager
def _staged(files: Sequence[File], kwargs: Any) -> Iterator[None]:
    if not files:
        yield
        return
    from tidemill.worker.programs.staging.stager import Stager

    listed = (kwargs or {}).get("outputs")  # As in Parsl.
    for file in listed if isinstance(listed, (list, tuple)) else ():
        if isinstance(file, File):
            file.output = True
    directory, paths = workspace.new_directory(get_worker(), current.grant), dict[File, str]()
    try:
        with contextlib.closing(Stager(get_worker())) as stager:
            for file in sorted(files, key=lambda file: file.output):
                if file not in paths:
                    name = last_name(file.location)
                    paths[file] = path = os.path.join(directory, str(len(paths)), name)
                    os.mkdir(os.path.dirname(path))
                    if not file.output:
                        stager.fetch(name, file, path)
                file._copy = paths[file]
            outputs = {f.location: (paths[f], f.location) for f in files if f.output}
            stager.check(outputs)
            yield
            if current.slot.is_stopping(current.thread):
                raise execution.Evicted
            stager.publish(outputs)
    finally:
        remove(directory)


@contextlib.contextmanager
def _thread_limits(grant: Grant) -> Iterator[None]:
    from threadpoolctl import threadpool_limits

    variables = workspace.environment_of(grant)
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    threadpool_limits(grant.cores)  # Libraries that are loaded have read their variables already.
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        usual = (before["OMP_NUM_THREADS"] or "1").partition(",")[0]
        threadpool_limits(int(usual) if usual.isdigit() else 1)
