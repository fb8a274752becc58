"""Finds the processes that a run has started, also those that have left its tree or its session.

They are known by descent, and by a variable in their environment. Only those that are younger than
the run count, so what an earlier task has left running is spared.
"""

import contextlib
import os
import time
from collections.abc import Collection
from typing import NamedTuple

import psutil

from tidemill.worker.shared.cells import CHILD, MARKER, RUN, SIDECAR, STARTED, THREAD
from tidemill.worker.shared.killing import children_of

_TICK_SECONDS = 0.02  # The kernel's record of when a process started is this coarse.


class _Candidate(NamedTuple):
    process: psutil.Process
    parent: int
    marker: str | None


class RunProcesses:
    """Those of the run that a slot's cell shows now."""

    def __init__(self, worker_pid: int | None, words: memoryview, marker: str) -> None:
        self.worker_pid = worker_pid  # None once the worker has ended.
        self.is_alone = False  # In its worker, so that the children of any thread are its own.
        self.since = _start_of_run(words)
        self.found: set[psutil.Process] = set()
        self._words, self._marker = words, marker
        self._run, self._thread = words[RUN], words[THREAD]

    def follow_descent(self) -> None:
        """It is cheap. Call it before the worker goes, if possible: that cuts the lines."""
        if not self.worker_pid:
            return
        family, booted = children_of(self.worker_pid, self._thread), psutil.boot_time()
        if (child := self._words[CHILD]) and self._words[RUN] == self._run:
            with contextlib.suppress(psutil.Error):
                self.found.add(psutil.Process(child))  # It may be older than the run.
            family += children_of(child)
        for pid in family:  # It grows as children are found.
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.create_time() - booted >= self.since and _marker_of(process) != SIDECAR:
                    self.found.add(process)
                    family += children_of(pid)

    def choose_from(self, candidates: list[_Candidate]) -> None:
        """Add those that are the run's, and forget those that have ended."""
        booted = psutil.boot_time()
        self.found &= {each.process for each in candidates}
        young = [
            each
            for each in candidates
            if each.process.create_time() - booted >= self.since
            and each.process.pid != self.worker_pid
        ]
        for process, parent, marker in young:
            is_near = self.is_alone and parent == self.worker_pid and marker != SIDECAR
            if is_near or marker == self._marker:
                self.found.add(process)
        while True:
            pids = {process.pid for process in self.found}
            if not (more := {each.process for each in young if each.parent in pids} - self.found):
                return
            self.found |= more


def find_processes(runs: Collection[RunProcesses]) -> set[psutil.Process]:
    """The live processes of these runs, from one look at all those of the machine."""
    for run in runs:
        run.follow_descent()
    known = {process.pid for run in runs for process in run.found}
    since, candidates = psutil.boot_time() + min(run.since for run in runs), []
    own_session = os.getsid(0)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            # The kernel's own threads, which are most of a large node's processes, have no session.
            if own_session and not os.getsid(pid):
                continue
            process = psutil.Process(pid)
            may_be_ours = process.create_time() >= since or pid in known
            if may_be_ours and process.status() != psutil.STATUS_ZOMBIE:
                candidates.append(_Candidate(process, process.ppid(), _marker_of(process)))
    for run in runs:
        run.choose_from(candidates)
    return {process for run in runs for process in run.found}


def _start_of_run(words: memoryview) -> float:
    """In seconds since the machine started."""
    age = (time.monotonic_ns() - words[STARTED]) / 1e9 if words[STARTED] else 0.0
    uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return uptime - age - _TICK_SECONDS


def _marker_of(process: psutil.Process) -> str | None:
    try:
        return process.environ().get(MARKER)
    except psutil.Error:
        return None
