"""The scaling policy on real Slurm. ``--begin`` and ``--hold`` make the queue waits."""

import os
import subprocess
import sys
import time

import dask_jobqueue
import distributed
import pytest

import tidemill
from tests.slurm.conftest import wait_until
from tests.tasks import held, inc, slow_inc
from tidemill import Client
from tidemill.integrations.dask import Adaptive

pytestmark = pytest.mark.timeout(300)


def test_the_same_jobs_serve_two_bursts_and_then_leave(slurm):
    options = {"cores": 2, "job_extra_directives": ["--begin=now+15"]}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=2)
        first = client.map(slow_inc, range(8), delay=1)
        wait_until(lambda: "has not come (BeginTime)" in first[0].explain())
        client.gather(first)
        time.sleep(5)  # The pause between the bursts.
        client.gather(client.map(slow_inc, range(8, 16), delay=1))
        wait_until(lambda: not slurm.jobs())
    assert len(slurm.every_job()) == 2


def test_a_pending_pool_falls_back_and_its_request_is_cancelled(slurm, gate):
    with slurm.cluster(job_extra_directives=["--hold"]) as cluster, Client(cluster) as client:
        cluster.add_pool("spare", job_extra_directives=[], maximum=1)
        adaptive = cluster.adapt(maximum=1, patience="3s")
        future = client.submit(held, gate, "ran", pause=0.1)
        wait_until(
            lambda: slurm.every_job("%T") in (["CANCELLED", "RUNNING"], ["RUNNING", "CANCELLED"])
        )
        assert (
            "falls back to 'spare', because its jobs did not start within 3 s" in adaptive.explain()
        )
        gate.touch()
        assert future.result() == "ran"
    assert len(slurm.every_job()) == 2


@pytest.mark.parametrize("durations", [{}, {"slow_inc": "1s"}])
def test_work_with_a_deadline_gives_up_on_a_cheap_pool_that_stays_pending(slurm, durations):
    with (
        tidemill.config.set({"scheduler.default-task-durations": durations}),
        slurm.cluster(job_extra_directives=["--hold"], price=1) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(maximum=1)
        cluster.add_pool("dear", job_extra_directives=[], maximum=2, price=10)
        with client.deadline("25s"):
            futures = client.map(slow_inc, range(6), delay=1)
        assert client.gather(futures) == list(range(1, 7))


def test_slurm_bills_no_more_than_the_budget(slurm):
    with slurm.cluster(cores=2) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=2, budget="100 core-seconds")
        futures = client.map(slow_inc, range(1000), delay=1)
        wait_until(lambda: "too little of the budget" in futures[-1].explain() and not slurm.jobs())
        assert futures[0].result() == 1
    used = [time.strptime(each, "%M:%S") for each in slurm.every_job("%M")]
    assert 50 < 2 * sum(60 * each.tm_min + each.tm_sec for each in used) <= 100


@pytest.mark.parametrize("directive", ["--comment=x", "-e y.%j.err", "-o z.%j.%N.out"])
def test_status_shows_the_end_of_a_dead_jobs_log(slurm, directive):
    options = {
        "job_script_prologue": ["echo boom >&2; exit 1"],
        "job_extra_directives": [directive],
    }
    with slurm.cluster(**options) as cluster:
        adaptive = cluster.adapt(minimum=2)
        wait_until(lambda: "No more workers" in adaptive.explain() and "boom" in adaptive.explain())
        command = [sys.executable, "-m", "tidemill", "status", cluster.scheduler_address]
        assert "The end of its log:\nboom" in subprocess.check_output(command, text=True)


@pytest.mark.expects_errors
@pytest.mark.filterwarnings("ignore")
def test_the_policy_drives_dask_jobqueue(slurm, gate):
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": "127.0.0.1:0"}
    options = {"cores": 2, "processes": 2, "memory": "1GB", "death_timeout": 200}
    options["job_script_prologue"] = [f"export PYTHONPATH={os.pathsep.join(sys.path)}"]
    with (
        dask_jobqueue.SLURMCluster(**options, scheduler_options=scheduler) as cluster,
        distributed.Client(cluster) as client,
    ):
        cluster.adapt(Adaptive=Adaptive, maximum_jobs=2)
        futures = client.map(held, [gate] * 4, range(4), pause=0.1)
        client.wait_for_workers(4)
        gate.touch()
        assert client.gather(client.map(inc, futures)) == [1, 2, 3, 4]
        del futures
        wait_until(lambda: not slurm.jobs())
    assert len(slurm.every_job()) == 2
