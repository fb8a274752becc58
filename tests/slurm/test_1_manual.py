"""The parts of the manual that need Slurm."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual import TUTORIAL, examples_in, scripts
from tests.slurm.conftest import wait_until

SLURM_SCRIPTS = [script for script in scripts() if script.needs_slurm]


@pytest.mark.timeout(600)
def test_the_tutorial_works_from_start_to_end(slurm, tmp_path, monkeypatch):
    """Tidemill is installed and Slurm is up already, so the steps for those are left out."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    study = tmp_path / "study"
    study.mkdir()
    runs = []
    for step in examples_in(TUTORIAL):
        if step.file:
            (study / step.file).write_text(step.code)
        elif step.output:
            done = subprocess.run(
                ["bash", "-c", step.code], cwd=study, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            step.check_output(done.stdout)
            runs.append(done)
            wait_until(lambda: not slurm.jobs())

    serial, laptop, on_slurm, killed, resumed = runs
    assert serial.stderr == laptop.stderr == on_slurm.stderr == ""
    assert "0.63" not in killed.stdout
    assert 0 < int(re.findall(r"Reused (\d+)", resumed.stderr)[-1]) < 45


@pytest.mark.timeout(300)
@pytest.mark.parametrize("script", SLURM_SCRIPTS, ids=lambda script: script.name)
def test_an_example_prints_what_the_manual_shows(script, slurm, tmp_path, monkeypatch):
    if "dask_jobqueue" in script.code:  # It offers its workers one address, and logs as it goes.
        options = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
        monkeypatch.setenv("DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS", repr(options))
        script.run_as_script(tmp_path)
    else:
        assert script.run_as_script(tmp_path) == []
    wait_until(lambda: not slurm.jobs())
