import json
import os

import pytest

from tests.geo.made_up import trace
from tests.slurm.conftest import wait_until
from tests.support import run_python


@pytest.mark.timeout(300)
def test_the_study_runs_in_jobs_and_gives_them_back(slurm, tmp_path):
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
    shape = {"cores": 1, "memory": "500MB", "poll-interval": 1, "scheduler-options": scheduler}
    (tmp_path / "tidemill.yaml").write_text(json.dumps({"jobqueue": {"slurm": shape}}))
    (tmp_path / "fan.json").write_text(trace())
    options = ("--quick", "--json", "--workflow", "fan.json", "--planner", "tidemill")
    done = run_python("-m", "tidemill", "geo", "compare", "--slurm", "--workers", 1, *options)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["tidemill"]["runs"] == 2
    assert slurm.every_job()
    wait_until(lambda: not slurm.jobs())
