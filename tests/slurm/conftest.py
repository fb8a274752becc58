"""Each test gets a real Slurm cluster of its own, so that they can run side by side.

The test and its jobs run as an ordinary user. Only ``Slurm.admin`` runs anything as root.
"""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests import support
from tests.slurm.users import Administrator, acting_as
from tests.support import ROOT
from tidemill import SlurmCluster

CURRENT, OLD = "24.11", "22.05"
MINI_SLURM = ROOT / "tools" / "mini-slurm"
USER = "mini-slurm"
# What the user must be able to read, even below a folder that is closed to others.
SHARED = [ROOT, ROOT.parent / "shared", sys.prefix, sys.base_prefix]


def pytest_addoption(parser):
    parser.addoption("--slurm", choices=[CURRENT, OLD], help="run on this version of Slurm only")


def pytest_configure(config):
    config.addinivalue_line("markers", f"also_on_old_slurm: run on Slurm {OLD} as well")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("also_on_old_slurm"):
        chosen = metafunc.config.getoption("--slurm", None)
        metafunc.parametrize("slurm_version", [chosen] if chosen else [CURRENT, OLD])


def wait_until(condition):
    """Slurm takes its time, and most conditions run one of its commands."""
    support.wait_until(condition, seconds=300, pause=0.3)


class Slurm:
    def __init__(self, version, folder, tools, administrator, monkeypatch):
        self.version = version
        self.folder = folder
        self._tools = tools
        self._administrator = administrator
        self._monkeypatch = monkeypatch
        self._path = os.environ["PATH"]
        monkeypatch.setenv("MINI_SLURM_DIR", str(folder))

    def admin(self, *command):
        """Run a command as root, for what only a site's administrator may do."""
        return self._administrator.run(*command)

    def control(self, *arguments):
        return self.admin(MINI_SLURM, *arguments)

    def up(self, *options):
        """Start the cluster, with options of ``mini-slurm up``."""
        shared = [word for path in SHARED for word in ("--share", path)]
        self.control("up", "--version", self.version, *shared, *options)
        for line in self.control("env").splitlines():
            name, value = line.removeprefix("export ").split("=", 1)
            self._monkeypatch.setenv(name, value.replace("$PATH", self._path))
        self._real_path = os.environ["PATH"]
        self._monkeypatch.setenv("PATH", str(self._tools), prepend=":")
        return self

    def run(self, *command, timeout=100):
        return subprocess.check_output(list(map(str, command)), text=True, timeout=timeout)

    def real(self, command):
        """The path of one of Slurm's commands, whether or not it is wrapped."""
        return shutil.which(command, path=self._real_path)

    def jobs(self, *options, field="%i"):
        """Jobs that have not ended."""
        return self.run(self.real("squeue"), "-h", "-r", "-o", field, *options).splitlines()

    def every_job(self, field="%i"):
        return self.jobs("-t", "all", field=field)

    def wrap(self, command, shell=""):
        """Put shell lines before a real command, which they can call as $real. Logs its calls."""
        calls, path = self._tools / f"{command}.calls", self._tools / command
        real = self.real(command)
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


@pytest.fixture(scope="session")
def administrator():
    if os.geteuid() != 0 or USER not in [entry.pw_name for entry in pwd.getpwall()]:
        pytest.skip("needs Slurm and root: run make test-slurm")
    with Administrator() as administrator:
        administrator.reveal(SHARED)
        yield administrator


@pytest.fixture
def slurm_version(pytestconfig):
    return pytestconfig.getoption("--slurm", None) or CURRENT


@pytest.fixture
def user_folder(administrator, monkeypatch):
    """Runs the test as the ordinary user, with a new folder that holds its home."""
    with (
        tempfile.TemporaryDirectory(prefix="user-", dir="/tmp") as folder,
        acting_as(USER, owning=folder),
    ):
        home = Path(folder, "home")
        home.mkdir()
        for name, value in {"HOME": str(home), "USER": USER, "LOGNAME": USER}.items():
            monkeypatch.setenv(name, value)
        yield Path(folder)


@pytest.fixture
def tmp_path(user_folder):
    """In place of pytest's own, which lies where only root may go."""
    path = user_folder / "test"
    path.mkdir()
    return path


@pytest.fixture
def idle_slurm(slurm_version, administrator, user_folder, tmp_path, monkeypatch):
    tools = user_folder / "tools"
    tools.mkdir()
    folder = Path(administrator.run("mktemp", "-d", "/tmp/slurm-XXXXXXXX").strip())
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    monkeypatch.chdir(tmp_path)
    slurm = Slurm(slurm_version, folder, tools, administrator, monkeypatch)
    yield slurm
    slurm.control("down")
    slurm.admin("rm", "-rf", folder)


@pytest.fixture
def slurm(idle_slurm):
    return idle_slurm.up()
