"""Watching and ending processes through psutil, as on macOS."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import is_running, wait_until
from tidemill.worker.shared import killing
from tidemill.worker.supervisor import usage

HOG = "import time; kept = b'x' * 60_000_000; print(flush=True); time.sleep(100)"


@pytest.fixture
def family(monkeypatch):
    """A session's leader, whose grandchild uses 60 MB in a process group of its own."""

    def absent(path, *_, **__):
        raise FileNotFoundError(path)

    class Os:
        listdir = staticmethod(absent)

        def __getattr__(self, name):
            return getattr(os, name)

    for module in (killing, usage):
        monkeypatch.setattr(module, "HAS_PROC", False)
        monkeypatch.setattr(module, "open", absent, raising=False)
    monkeypatch.setattr(killing, "os", Os())
    command = ["bash", "-c", 'set -m; ("$0" -c "$1"; true) & wait', sys.executable, HOG]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as leader:
        leader.stdout.readline()
        members = [process := psutil.Process(leader.pid), *process.children(recursive=True)]
        yield members
        for each in filter(is_running, members):
            each.kill()


@pytest.mark.parametrize("exact", [False, True])
def test_memory_is_measured_with_descendants(family, exact):
    assert 60e6 < usage.own_memory(family[0].pid, exact=exact) < 120e6


def test_a_stopped_process_is_seen(family):
    assert not usage.is_stopped(family[-1].pid)
    family[-1].send_signal(signal.SIGSTOP)
    wait_until(lambda: usage.is_stopped(family[-1].pid))
    assert not usage.has_lost_thread(family[-1].pid, 1)


@pytest.mark.parametrize("kill", [killing.kill_group, lambda pid: killing.kill_trees([pid])])
def test_descendants_are_ended(family, kill):
    assert len(family) == 3
    kill(family[0].pid)
    wait_until(lambda: not any(map(is_running, family)))
