"""Runs a command with a time limit, and leaves none of its processes behind."""

import ctypes
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 3


def run_contained(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], log: Path, seconds: float
) -> int:
    """Return the command's exit status, or raise TimeoutError.

    Any descendant that appears meanwhile is taken for the command's, so start nothing beside it.
    """
    _adopt_orphans()
    earlier = _descendants()  # A shell's `> >(tee log)`, for one.
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        process.kill()

    timer = threading.Timer(seconds, expire)
    try:
        timer.start()
        _reap_orphans_until_exit(process.pid)
    finally:
        timer.cancel()
        process.kill()
        process.wait()
        _end_descendants(sparing=earlier)
    if expired.is_set():
        raise TimeoutError(f"No result within {seconds:g} s.")
    return process.returncode


def _adopt_orphans() -> None:
    """Keep daemons among our descendants; a process group would lose those that call setsid."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "Cannot become the parent of orphaned processes")


def _reap_orphans_until_exit(pid: int) -> None:
    # An unreaped orphan looks alive to a system that is waiting for it to go.
    with suppress(ChildProcessError):
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_pid) != pid:
            os.waitpid(ended, 0)


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _end_descendants(sparing: set[psutil.Process]) -> None:
    # SIGTERM first: multiprocessing's tracker outlives it, and removes the others' semaphores.
    ending = signal.SIGTERM
    while descendants := _descendants() - sparing:
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
        psutil.wait_procs(descendants, timeout=GRACE_SECONDS)
        ending = signal.SIGKILL
