"""Programs on libraries that are built on dask give dask's answers, with no line changed.

Each runs where there is only loopback, since some of the libraries would call home.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.support.namespace import isolation_prefix

pytestmark = pytest.mark.timeout(600)

PROGRAMS = Path(__file__).with_name("programs")
LIGHT = ["adaptive", "joblib", "optuna", "streamz"]
HEAVY = ["dask_ml", "lightgbm", "prefect", "xgboost"]


def answer_of(name, folder, *options):
    if (isolated := isolation_prefix()) is None:
        pytest.skip("needs a network namespace")
    command = [*isolated, sys.executable, *options, str(PROGRAMS / f"with_{name}.py")]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[-6000:]
    [line] = (each for each in done.stdout.splitlines() if each.startswith("ANSWER "))
    return json.loads(line.removeprefix("ANSWER "))


@pytest.mark.parametrize(
    "name", [*LIGHT, *(pytest.param(name, marks=pytest.mark.long) for name in HEAVY)]
)
def test_the_answer_is_the_same_as_on_dask(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")
    ours = answer_of(name, tmp_path, "-m", "tidemill.compat")
    monkeypatch.setenv("MINIMUM_WORKERS", "2")  # dask cannot scatter to a cluster that has shrunk.
    assert ours == answer_of(name, tmp_path)


@pytest.mark.long
def test_hyperband_trains_as_often_as_it_planned(tmp_path):
    """dask cannot be the control: it refuses this search's computing from its event loop."""
    score, planned, done = answer_of("hyperband", tmp_path, "-m", "tidemill.compat")
    assert score > 0.95
    assert done == planned
