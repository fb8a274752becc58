import asyncio
import os
import re

from tests.browsing import expect, needs_chromium, show
from tests.dashboard.support import address, frame, story_of
from tests.slurm.conftest import wait_until
from tests.tasks import held
from tidemill import Client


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
    default, on_hold = story["pools"]
    assert default["core_seconds"] > 0 == on_hold["cost"]


@needs_chromium
def test_the_jobs_page_and_the_verdict_tell_of_the_queue(page, idle_slurm, tmp_path):
    slurm, gate = idle_slurm.up("--nodes", 1, "--cpus", 1), tmp_path / "gate"
    blocker = slurm.run("sbatch", "--parsable", "-o", "/dev/null", "--wrap", "sleep 500").strip()
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": ":0"}
    cluster = slurm.cluster(walltime="30:00", scheduler_options=scheduler)
    with cluster, Client(cluster) as client:
        page.goto(f"{cluster.dashboard_link}#jobs")
        expect(page.locator("#jobs")).to_contain_text("No job has been submitted yet.")
        cluster.scale(jobs=2)
        future = client.submit(held, gate, pause=0.1, resources={"ranks": 1})
        rows = page.locator("#jobs tbody tr")
        expect(rows).to_have_text([re.compile("PENDING.*(Resources|Priority)")] * 2)
        ours = [job for job in slurm.jobs() if job != blocker]
        assert sorted(page.locator("#jobs [data-label=Job]").all_text_contents()) == sorted(ours)
        show(page, "verdict")
        expect(page.locator("#advice")).to_contain_text("for jobs in the queue")

        slurm.run("scancel", blocker)
        wait_until(lambda: "in held" in str(client.call_stack(future)))  # The rank's own stack.
        show(page, "jobs")
        expect(rows.filter(has_text="RUNNING")).to_have_text(re.compile(r"2\dm \d+s$"))
        [waiting] = slurm.jobs("-t", "pending")
        slurm.run("scancel", waiting)
        expect(rows.filter(has_text="CANCELLED")).to_contain_text(waiting)
        gate.touch()
        future.result()
    expect(page.locator("#closed")).to_be_visible()
    expect(page.locator("#jobs")).to_contain_text("As they were when the cluster began to close.")
