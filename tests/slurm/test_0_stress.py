"""``tidemill stress``. Its long tests come first, so that the others run beside them."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.slurm.conftest import wait_until

pytestmark = pytest.mark.timeout(420)
both_modes = pytest.mark.parametrize("mode", [[], ["--direct"]], ids=["pilots", "direct"])


@contextlib.contextmanager
def stress(*arguments):
    command = [sys.executable, "-m", "tidemill", "stress", "--json", "--report", "the report"]
    command += ["--job-duration", "0.25", "--max-time", "360", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def figures_of(process):
    figures = json.loads(process.communicate()[0])
    assert process.returncode == (0 if figures["passed"] else 1)
    assert figures == json.loads(Path("the report", "report.json").read_text())
    return figures


def run(*arguments):
    with stress(*arguments) as process:
        return figures_of(process)


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def write(**settings):
        folder = tmp_path / "settings" / "tidemill"
        folder.mkdir(parents=True)
        (folder / "slurm.yaml").write_text(json.dumps({"jobqueue": {"slurm": settings}}))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.parent))

    return write


def break_once(folder, program, condition):
    """A prologue after which ``program`` fails the first time that ``condition`` holds."""
    path = folder / "broken" / program
    path.parent.mkdir()
    fail = f"{condition} && mkdir {folder}/failed 2> /dev/null && exit 3"
    path.write_text(f'#!/bin/sh\n{fail}\nexec /bin/{program} "$@"\n')
    path.chmod(0o755)
    return [f"export PATH={path.parent}:$PATH"]


@both_modes
def test_it_passes_on_32_elastic_nodes(idle_slurm, mode):
    slurm = idle_slurm.up("--nodes", 32, "--cpus", 2, "--elastic")
    figures = run("--nodes", 32, *mode)
    assert (figures["failures"], figures["error_messages"]) == ([], [])
    assert (figures["peak_nodes"], figures["final_nodes"]) == (32, 0)
    assert figures["submitted"] == figures["completed"] == figures["files"] == 128
    assert slurm.run("sinfo", "-hN", "-p", "debug", "-o", "%t").count("~") == 32
    assert len(slurm.every_job()) == (129 if mode else 1)


@both_modes
def test_it_fails_when_a_job_does(slurm, configure, tmp_path, mode):
    configure(queue="short", job_script_prologue=break_once(tmp_path, "sleep", '[ "$1" = 0.250 ]'))
    figures = run("--nodes", 2, *mode)
    assert not figures["passed"]
    assert [figures[key] for key in ("submitted", "completed", "files")] == [16, 15, 15]
    assert [figures[key] for key in ("errors", "peak_nodes", "final_nodes")] == [1, 2, 0]
    assert set(slurm.every_job("%P")) == {"short"}


@both_modes
def test_no_job_runs_or_waits_behind_a_failed_gate(slurm, configure, tmp_path, mode):
    configure(job_script_prologue=break_once(tmp_path, "ls", "true"))
    figures = run("--nodes", 2, *mode)
    assert "gate failed" in figures["failures"][0]
    assert figures["files"] == 0
    assert not slurm.jobs("-t", "pending,running")


@both_modes
@pytest.mark.parametrize("ending", ["interrupted", "--max-time"])
def test_a_run_that_is_cut_short_leaves_no_job(slurm, mode, ending):
    slurm.admin("scontrol", "update", "nodename=n4", "state=drain", "reason=test")
    limit = ["--nodes", 4, "--max-time", 5] if ending == "--max-time" else ["--nodes", 2]
    with stress(*limit, "--job-duration", 2, *mode) as process:
        if ending == "interrupted":
            wait_until(lambda: slurm.jobs("-t", "running"))
            process.send_signal(signal.SIGINT)
        assert ending in figures_of(process)["failures"][0]
    assert not slurm.jobs("-t", "pending,running")


def test_cloud_nodes_that_slurm_hides_have_a_shape(idle_slurm):
    idle_slurm.up("--nodes", 2, "--cpus", 3, "--elastic", "--conf", "PrivateData=jobs")
    figures = run("--nodes", 2, "--direct", "--max-time", 5)
    assert (figures["slots"], figures["peak_nodes"]) == (3, 2)
