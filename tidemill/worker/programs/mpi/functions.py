"""A Python function on each rank of an MPI task. The call and its results travel as files."""

import importlib.util
import inspect
import mmap
import os
import pickle
import signal
import sys
import time
import traceback
import types
from collections.abc import Callable
from typing import Any

from tidemill.model.commands import CommandFailed, describe_exit
from tidemill.model.extras import missing
from tidemill.model.files import file_tracker
from tidemill.model.keys import name_of
from tidemill.protocol import failures, pickling
from tidemill.protocol.messages import Grant
from tidemill.protocol.storage.blobs import creating
from tidemill.protocol.storage.filesystem import remove
from tidemill.worker.programs import workspace
from tidemill.worker.programs.mpi import launch, libraries
from tidemill.worker.shared.stack_signal import answer_stack_signal
from tidemill.worker.task import forks
from tidemill.worker.task.context import current, get_worker
from tidemill.worker.task.setup import snapshots

_ARRIVAL_SECONDS = 30.0  # A shared file system may show another node's file late.


def call_on_ranks(grant: Grant, function: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    if importlib.util.find_spec("mpi4py") is None:
        raise missing("mpi4py", "mpi", "A function with ranks")
    folder = workspace.new_directory(get_worker(), grant)
    try:
        file_tracker.is_to_ranks = True
        with workspace.writing_in(folder), open(os.path.join(folder, "call"), "wb") as file:
            pickle.dump(sys.path, file)
            call = pickling.dumps((function, args, kwargs or {}))
            file.write(snapshots.pinned(snapshots.finder.snapshot, call))
        file_tracker.is_to_ranks = False
        argv = [sys.executable, "-c", _PROGRAM, folder, str(grant.ranks)]
        env = {**os.environ, **workspace.environment_of(grant), **current.slot.marker}
        ended = launch.run(grant, argv, argv, os.getcwd(), env, None, None, libraries.of_mpi4py())
        _raise_first_failure(folder, grant.ranks)
        stdout, stderr = (each.decode(errors="replace") for each in ended[1:])
        if ended.returncode:
            raise CommandFailed(
                f"{name_of(function)} on {grant.ranks} ranks", ended.returncode, stdout, stderr
            )
        sys.stdout.write(stdout)
        sys.stderr.write(stderr)
        return [_load(os.path.join(folder, f"result-{rank}")) for rank in range(grant.ranks)]
    finally:
        file_tracker.is_to_ranks = False
        remove(folder)


def _raise_first_failure(folder: str, ranks: int) -> None:
    """The others may fail only because it did."""
    names = [name for name in os.listdir(folder) if name.startswith("failure-") and "." not in name]
    if "alone" in os.listdir(folder):
        raise launch.separate_worlds(ranks)
    if names:
        _, rank, failure = min(_load(os.path.join(folder, name)) for name in names)
        error = failures.restore(failure)
        error.add_note(f"This was raised on rank {rank} of {ranks}.")
        raise error


def _load(path: str) -> Any:
    deadline = time.monotonic() + _ARRIVAL_SECONDS
    while not os.path.exists(path) and time.monotonic() < deadline:
        os.listdir(os.path.dirname(path))  # Makes NFS look again.
        time.sleep(0.05)
    with open(path, "rb") as file:
        return pickle.load(file)


_PROGRAM = f"""import pickle, sys
call = open(sys.argv[1] + "/call", "rb")
sys.path[:] = pickle.load(call)
import {__name__} as it
it.be_a_rank(call, sys.argv[1], int(sys.argv[2]))"""


def be_a_rank(call: Any, folder: str, ranks: int) -> None:
    has_result = _fork_under_watch()
    answer_stack_signal()
    from mpi4py import MPI

    world, current.is_a_rank = MPI.COMM_WORLD, True
    if world.size != ranks:
        open(os.path.join(folder, "alone"), "ab").close()
        sys.exit(1)
    try:
        with forks.ChildrenExit():
            function, args, kwargs = pickle.load(call)
            value = function(*args, **_with_communicator(function, args, kwargs, world))
        if isinstance(value, types.CoroutineType):
            from tidemill.worker.task.event_loop import run_coroutine

            value = run_coroutine(value)
        _leave(folder, f"result-{world.rank}", pickling.dumps(value))
        has_result[0] = True
    except BaseException as error:
        report = (time.time(), world.rank, failures.capture(error))
        try:
            _leave(folder, f"failure-{world.rank}", pickle.dumps(report))
        except OSError:
            traceback.print_exc()  # With the error that could not be left.
        sys.stdout.flush()
        world.Abort(1)  # The other ranks may be waiting for this one.


def _fork_under_watch() -> mmap.mmap:
    """Returns in the child only, with a flag to set. Without that, its end counts as a failure.

    srun takes status 0 for success, and would leave the other ranks waiting for this one.
    """
    has_result = mmap.mmap(-1, 1)
    if not (pid := os.fork()):
        return has_result
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The child gets it too, and may handle it.
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if not has_result[0] and status <= 0 and status != -signal.SIGTERM:
        print(f"A rank {describe_exit(status)} before its function returned.", file=sys.stderr)
    os._exit(128 - status if status < 0 else status or int(not has_result[0]))


def _leave(folder: str, name: str, data: bytes) -> None:
    with workspace.writing_in(folder), creating(os.path.join(folder, name)) as file:
        file.write(data)


def _with_communicator(function: Any, args: Any, kwargs: dict[str, Any], world: Any) -> Any:
    """A parameter called ``comm`` that was given nothing, or None by keyword, gets the world."""
    try:
        signature = inspect.signature(function)
        given = signature.bind_partial(*args).arguments
    except (TypeError, ValueError):
        return kwargs
    if "comm" in signature.parameters and "comm" not in given and kwargs.get("comm") is None:
        return {**kwargs, "comm": world}
    return kwargs
