"""A cluster's own loops outlast an error, and a step of the wall clock."""

import asyncio
import logging
import os
import time

import pytest

from tests.support import PATIENCE, until
from tests.tasks import inc
from tidemill import Client, LocalCluster, Scheduler, SlurmCluster, Status
from tidemill.cluster.core.deadlines import DeadlineController
from tidemill.cluster.core.job_table import JobTable
from tidemill.cluster.core.jobs import Jobs
from tidemill.runtime import background
from tidemill.scheduler.history.timeline import Timeline
from tidemill.scheduler.recording.edits import Edits

SLURM = {"cores": 1, "memory": "1GB", "asynchronous": True}
SLURM["scheduler_options"] = {"host": "127.0.0.1", "dashboard_address": None}


@pytest.fixture
def break_method(monkeypatch):
    """Makes a method fail so many times. The list that it returns has an entry for each call."""
    monkeypatch.setattr(background, "_LONGEST_PAUSE_SECONDS", 0.001)

    def apply(cls, name, times):
        calls, method = [], getattr(cls, name)

        def faulty(*args, **kwargs):
            calls.append(None)
            if len(calls) <= times:
                raise ZeroDivisionError("on purpose")
            return method(*args, **kwargs)

        monkeypatch.setattr(cls, name, faulty)
        return calls

    return apply


def local(n_workers):
    return LocalCluster(n_workers=n_workers, processes=False, dashboard_address=None)


async def test_rounds_that_fail_now_and_then_never_add_up_to_giving_up(break_method):
    rounds, given_up, owner = [], [], background.Background(logging.Logger("quiet"))

    async def one_round():
        rounds.append(None)
        await asyncio.sleep(0)
        assert len(rounds) % 2

    owner.repeat(one_round, lambda *reason: given_up.append(reason))
    await until(lambda: len(rounds) > 50 or given_up)
    await owner.close()
    assert not given_up


@pytest.mark.expects_errors
async def test_the_story_may_fail_for_ever_without_ending_the_run(break_method, caplog):
    calls = break_method(Timeline, "add", float("inf"))
    async with Scheduler() as scheduler:
        await until(lambda: len(calls) > 40)
        assert scheduler.status is Status.running
    assert 1 <= caplog.text.count("will be tried again") < 10


@pytest.mark.expects_errors
async def test_work_with_a_deadline_runs_although_its_first_plans_fail(break_method):
    break_method(DeadlineController, "plan", 3)
    async with local(1) as cluster, Client(cluster) as client, client.deadline("1 h"):
        assert await client.submit(inc, 1).result(PATIENCE) == 2


@pytest.mark.expects_errors
async def test_a_change_of_plan_that_failed_is_made_later(break_method):
    async with local(0) as cluster, Client(cluster) as client:
        break_method(Jobs, "follow_plan", 3)
        with pytest.raises(ZeroDivisionError):
            cluster.scale(1)
        assert await client.submit(inc, 1).result(PATIENCE) == 2


@pytest.mark.expects_errors
async def test_a_batch_cluster_outlasts_a_failed_step_and_ends_loudly_if_all_fail(
    break_method, monkeypatch
):
    monkeypatch.setattr("tidemill.cluster.core.provisioner._REVIEW_SECONDS", 0.001)
    async with SlurmCluster(**SLURM) as cluster, Client(cluster) as client:
        future = client.submit(inc, 1)
        calls = break_method(Jobs, "follow_plan", 2)
        await until(lambda: len(calls) > 20 and cluster.scheduler.tasks)
        assert cluster.status is Status.running
        break_method(JobTable, "orders", float("inf"))
        with pytest.raises(RuntimeError, match=r"cannot go on.*ZeroDivisionError: on purpose"):
            await future.result(PATIENCE)
        await until(lambda: cluster.status is Status.closed)


@pytest.mark.parametrize("step", [-3600, 3600])
async def test_idle_workers_leave_after_the_wall_clock_has_stepped(monkeypatch, step):
    async with local(1) as cluster:
        adaptive = cluster.adapt(minimum=1, maximum=1, interval="5 ms", wait_count=3)
        await until(lambda: adaptive.state == "running")
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + step)
        await asyncio.sleep(4 * adaptive.interval)  # The tick that was already due.
        adaptive.minimum = 0
        await until(lambda: not cluster.scheduler.workers)


def test_an_edit_is_noticed_after_the_wall_clock_has_stepped_back(monkeypatch, tmp_path):
    edits = Edits()
    edits.tasks_begin()
    monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() - 3600 * 10**9)
    (path := tmp_path / "module.py").touch()
    os.utime(path, ns=(0, time.time_ns()))
    edits.watch([(str(path), path.stat().st_mtime_ns, 0)])
    assert edits.find() == str(path)
