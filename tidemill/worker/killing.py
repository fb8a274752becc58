"""Ending a process together with what it has started."""

import contextlib
import os
import signal


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)  # It may not have made its session yet.
    kill_session(pid)


def kill_session(session: int) -> None:
    """Programs and MPI ranks have process groups of their own, within their worker's session."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(session, signal.SIGKILL)
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if name.isdigit() and os.getsid(int(name)) == session:
                os.killpg(os.getpgid(int(name)), signal.SIGKILL)
