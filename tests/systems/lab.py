"""Three machines with a real sshd, from ``tools/mini-ssh``, which share no writable folder."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT, is_running, wait_until
from tidemill import SSHCluster

MACHINES = ("m1", "m2", "m3")
SHARED = (sys.base_prefix, sys.prefix, ROOT)


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "config"

    def tool(self, *words):
        command = [ROOT / "tools/mini-ssh", *words, "--dir", self.folder]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def address(self, machine):
        return f"{(self.folder / 'net').read_text().strip()}.{machine.removeprefix('m')}"

    def cluster(self, *machines, scheduler_options=(), **options):
        return SSHCluster(
            ["localhost", *machines],
            scheduler_options={"dashboard_address": None, **dict(scheduler_options)},
            **{"connect_options": {"config": self.config}, **options},
        )

    def ssh(self, machine, *command):
        return ["ssh", "-F", str(self.config), machine, *command]

    def processes(self, machine):
        """All but sshd's own."""
        found = []
        for pid in self.tool("pids", machine).split():
            with contextlib.suppress(psutil.NoSuchProcess):
                if (process := psutil.Process(int(pid))).name() != "sshd" and is_running(process):
                    found.append(process)
        return found

    def files(self, machine):
        """What the user has there, in folders that begin empty."""
        home, temporary = self.folder / machine / "home", self.folder / machine / "tmp"
        ours = (each for each in temporary.rglob("*") if each.lstat().st_uid)
        return [*ours, *(each for each in home.iterdir() if each.name != ".ssh")]

    def leftovers(self, *machines):
        return [e for m in machines or MACHINES for e in (*self.processes(m), *self.files(m))]

    def until_clean(self, *machines):
        wait_until(lambda: not self.leftovers(*machines), pause=0.1)


@pytest.fixture(scope="module")
def whole_lab(tmp_path_factory):
    if os.geteuid() or not Path("/usr/sbin/sshd").exists() or not shutil.which("ssh"):
        pytest.skip("This needs root, and 'tools/mini-ssh install'.")
    lab = Lab(tmp_path_factory.mktemp("lab"))
    folders = sorted({os.path.realpath(each) for each in SHARED})  # A folder before what is in it.
    shares = [word for each in folders for word in ("--share", each)]
    lab.tool("up", *shares, "--env", f"PYTHONPATH={ROOT}")
    yield lab
    lab.tool("down")


@pytest.fixture
def lab(whole_lab):
    """No test may leave anything on a machine, or an ssh here."""
    yield whole_lab
    assert whole_lab.leftovers() == []
    assert [each for each in psutil.Process().children() if each.name() == "ssh"] == []
