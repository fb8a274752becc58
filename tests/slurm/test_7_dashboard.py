import asyncio
import os

from tests.dashboard.support import address, frame, story_of
from tests.slurm.conftest import wait_until


def test_the_jobs_page_has_slurms_states_reasons_and_time_left(slurm, tmp_path):
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": ":0"}
    with slurm.cluster(walltime="00:10:00", n_workers=1, scheduler_options=scheduler) as cluster:
        cluster.add_pool("held", minimum=1, maximum=1, job_extra_directives=["--hold"], price=2)
        url, jobs = address(cluster, "/live", "ws"), {}

        def look():
            jobs.update({job["pool"]: job for job in asyncio.run(frame(url, "jobs"))["jobs"]})
            return jobs

        def states():
            return {pool: f"{job['state']} {job['reason']}" for pool, job in look().items()}

        wait_until(lambda: states() == {"default": "RUNNING ", "held": "PENDING JobHeldUser"})
        assert sorted(job["id"] for job in jobs.values()) == sorted(slurm.jobs())
        assert 300 < jobs["default"]["left"] <= 600 and jobs["held"]["left"] is None
        slurm.admin("scontrol", "update", f"JobId={jobs['default']['id']}", "TimeLimit=60")
        wait_until(lambda: 3300 < look()["default"]["left"] <= 3600)
        first = jobs["default"]["id"]
        cluster.scale(0)
        wait_until(lambda: look()["default"]["has_ended"])
    story = story_of(cluster, tmp_path)
    (ended,) = (job for job in story["jobs"] if job["id"] == first)
    assert ended["state"] in ("COMPLETED", "CANCELLED") and ended["left"] is None
    default, held = story["pools"]
    assert default["core_seconds"] > 0 == held["cost"]
