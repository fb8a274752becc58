"""Each test gets a real Slurm cluster of its own, so that they can run side by side."""

import os
import shlex
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests import support
from tests.support import ROOT
from tidemill import SlurmCluster


def wait_until(condition):
    """Slurm takes its time, and most conditions run one of its commands."""
    support.wait_until(condition, seconds=300, pause=0.3)


class Slurm:
    def __init__(self, monkeypatch, tools):
        self.folder = tempfile.mkdtemp(prefix="slurm-", dir="/tmp")
        self._monkeypatch = monkeypatch
        self._tools = tools
        monkeypatch.setenv("MINI_SLURM_DIR", self.folder)
        self._squeue = shutil.which("squeue")

    def control(self, *arguments):
        return self.run(ROOT / "tools" / "mini-slurm", *arguments)

    def up(self, *options):
        self.control("up", *options)
        for line in self.control("env").splitlines():
            self._monkeypatch.setenv(*shlex.split(line)[1].split("=", 1))
        return self

    def run(self, *command):
        return subprocess.check_output(list(map(str, command)), text=True, timeout=100)

    def jobs(self, *options, field="%i"):
        """Jobs that have not ended."""
        return self.run(self._squeue, "-h", "-r", "-o", field, *options).splitlines()

    def every_job(self, field="%i"):
        return self.jobs("-t", "all", field=field)

    def wrap(self, command, shell=""):
        """Put shell lines before a real command, which they can call as $real. Logs its calls."""
        calls, path = self._tools / f"{command}.calls", self._tools / command
        real = shutil.which(command, path=os.defpath + ":/usr/sbin")
        lines = ["#!/bin/bash", f"real={real}", f'echo "$*" >>{calls}', textwrap.dedent(shell)]
        calls.touch()
        path.with_suffix(".new").write_text("\n".join([*lines, 'exec $real "$@"\n']))
        path.with_suffix(".new").chmod(0o755)
        path.with_suffix(".new").replace(path)
        return lambda: calls.read_text().splitlines()

    def cluster(self, cls=SlurmCluster, **options):
        scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
        defaults = {"cores": 1, "memory": "500MB", "poll_interval": 1}
        return cls(**{**defaults, "scheduler_options": scheduler, **options})


@pytest.fixture
def idle_slurm(monkeypatch, tmp_path):
    if os.geteuid() != 0 or not shutil.which("slurmctld", path="/usr/sbin:/usr/local/sbin"):
        pytest.skip("needs Slurm and root: run make test-slurm")
    tools = Path(tmp_path, "tools")
    tools.mkdir()
    slurm = Slurm(monkeypatch, tools)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}:/usr/sbin")
    monkeypatch.chdir(tmp_path)
    yield slurm
    slurm.control("down")
    shutil.rmtree(slurm.folder)


@pytest.fixture
def slurm(idle_slurm):
    return idle_slurm.up()
