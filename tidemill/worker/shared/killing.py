"""Ending a process together with what it has started."""

import contextlib
import os
import signal
from collections.abc import Iterable, Iterator

# macOS has no /proc, and some kernels leave out its lists of children. psutil stands in there, but
# is slow to import and looks at every process.
HAS_PROC = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if os.getsid(pid) == pid:
            os.kill(pid, signal.SIGKILL)
        else:  # A task's process, or a worker that has not made its session yet.
            kill_trees([pid])
    kill_session(pid)


def kill_session(session: int) -> None:
    """Programs and MPI ranks have process groups of their own, within their worker's session."""
    members = [pid for pid, each in sessions() if each == session != pid]
    groups = {session}
    for pid in members:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            groups.add(os.getpgid(pid))
    kill_trees(members)
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


def kill_trees(roots: Iterable[int]) -> None:
    """Each is halted first, so that none starts another or is orphaned before it is found."""
    halted, waiting = dict[int, None](), list(roots)
    while waiting:
        if (pid := waiting.pop()) not in halted:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGSTOP)
                halted[pid] = None
                waiting += children_of(pid)
    for pid in reversed(halted):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def sessions() -> Iterator[tuple[int, int]]:
    """Every process, with its session."""
    if HAS_PROC:
        pids = list(map(int, filter(str.isdigit, os.listdir("/proc"))))
    else:
        import psutil

        pids = list(filter(None, psutil.pids()))  # To getsid, 0 means the caller.
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            yield pid, os.getsid(pid)


def children_of(pid: int, thread: int | None = None) -> list[int]:
    """Without /proc, no child is known to be a given thread's."""
    found = list[int]()
    if not HAS_PROC:
        import psutil

        with contextlib.suppress(psutil.Error):
            found += [each.pid for each in psutil.Process(pid).children() if thread is None]
        return found
    with contextlib.suppress(OSError):
        for each in os.listdir(f"/proc/{pid}/task") if thread is None else [str(thread)]:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{each}/children") as file:
                found += map(int, file.read().split())
    return found
