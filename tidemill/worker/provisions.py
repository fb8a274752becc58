"""Calling a function that has files to stage, or that was granted cores, devices or ranks."""

import contextlib
import functools
import os
import pickle
import select
import signal
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NoReturn

from tidemill.model.commands import describe_exit
from tidemill.model.errors import KilledWorker
from tidemill.model.files import File, last_name
from tidemill.protocol import failures, pickling
from tidemill.protocol.filesystem import remove
from tidemill.protocol.messages import Grant
from tidemill.worker import execution, workspace
from tidemill.worker.cells import CHILD, STOP
from tidemill.worker.children import waiting_for_child
from tidemill.worker.context import current, get_worker

_SECEDE, _VALUE, _FAILURE = b"s", b"v", b"f"


def call(function: Any, args: Any, kwargs: Any, files: Sequence[File]) -> Any:
    with _staged(files, kwargs):
        grant, worker = current.grant, get_worker()
        plain = functools.partial(_call_plainly, function, args, kwargs or {})
        if grant is None or getattr(function, "_launches_itself", False):
            return plain()
        if grant.ranks:
            from tidemill.worker.mpi.functions import call_on_ranks

            return call_on_ranks(grant, function, args, kwargs)
        if not worker._is_a_process:
            return plain()
        # A process reads CUDA_VISIBLE_DEVICES once, and its threads share one environment and fate.
        is_crowded = worker.nthreads > 1 and (grant.cores > 1 or grant.walltime)
        if any(grant.shares[0].devices) or is_crowded:
            return _in_a_child(grant, plain)
        with _surroundings(grant) if grant.cores > 1 else contextlib.nullcontext():
            return plain()


def _call_plainly(function: Any, args: Any, kwargs: Any) -> Any:
    value = function(*args, **kwargs)
    return execution.run_coroutine(value) if isinstance(value, types.CoroutineType) else value


@contextlib.contextmanager
def _staged(files: Sequence[File], kwargs: Any) -> Iterator[None]:
    if not files:
        yield
        return
    from tidemill.worker.staging.stager import Stager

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
            yield
            stager.publish({f.location: (paths[f], f.location) for f in files if f.output})
    finally:
        remove(directory)


@contextlib.contextmanager
def _surroundings(grant: Grant) -> Iterator[None]:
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


def _in_a_child(grant: Grant, plain: Callable[[], Any]) -> Any:
    import threadpoolctl  # noqa: F401 - an import in the child could meet another thread's lock.

    slot, (reading, writing) = current.slot, os.pipe()
    sys.stdout.flush()
    with waiting_for_child(), open(reading, "rb") as pipe:
        with open(writing, "wb") as to_parent, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
            if not (pid := os.fork()):
                _be_the_child(grant, plain, to_parent)
        slot.words[CHILD] = current.thread.fork = pid
        try:
            verb, answer = _listen(pid, pipe)
        finally:
            current.thread.fork = 0
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if slot.words[STOP] or (slot.is_evicted and verb != _VALUE):
        raise execution.Evicted
    if verb == _VALUE:
        return answer
    if verb == _FAILURE:
        raise failures.restore(answer)
    raise KilledWorker(
        f"The task's process {describe_exit(code)}. Look for a crash, or for too much memory."
    )


def _listen(pid: int, pipe: Any) -> tuple[bytes, Any]:
    """A child of another task may hold the pipe open, so its end does not show ours."""
    while True:
        has_exited = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        if not poll.poll(0 if has_exited else 100):
            if has_exited:
                return b"", None
            continue
        verb = os.read(pipe.fileno(), 1)
        if verb != _SECEDE:
            try:
                return verb, verb and pickle.load(pipe)
            except (EOFError, pickle.UnpicklingError):
                return b"", None
        if current.secede is not None:
            current.secede(False)


def _be_the_child(grant: Grant, plain: Callable[[], Any], to_parent: BinaryIO) -> NoReturn:
    def secede(_to_wait: bool) -> None:
        current.secede = None
        os.write(to_parent.fileno(), _SECEDE)

    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(current.slot.marker)
        current.report_wait = None
        current.secede, get_worker()._client = secede, None
        try:
            with _surroundings(grant):
                answer = _VALUE + pickling.dumps(plain())
        except BaseException as error:
            answer = _FAILURE + pickle.dumps(execution.raised(error)[1])
        sys.stdout.flush()
        to_parent.write(answer)
        to_parent.flush()
    finally:
        os._exit(0)
