"""Explanations, reservations and budgets on real workers."""

import asyncio
import json
import subprocess
import sys
import time

import pytest

import tidemill
from tests.support import until
from tests.tasks import held, inc, notes, slow_inc
from tidemill import Client, LocalCluster


def is_spent(explanation):
    return explanation.startswith("No workers, because too little of the budget is left.")


async def test_a_future_says_where_it_is_and_what_holds_it_up(make_cluster, gate, tmp_path):
    cluster = await make_cluster(threads_per_worker=1)
    adaptive = cluster.adapt(maximum=1)
    async with Client(cluster) as client:
        first, second = client.map(held, [gate] * 2, "ab", log=tmp_path / "log", key=["a", "b"])
        last = client.submit(len, client.submit(max, first, second, key="middle"), key="last")
        await until(lambda: notes(tmp_path / "log"))
        assert (await first.explain()).startswith("Task 'a' is running on worker 0.")
        queued = await second.explain()
        assert queued.startswith("Task 'b' is queued, because the only worker is busy.")
        assert "At the maximum of 1 worker." in queued
        assert "its input 'middle', which in turn waits for 'a'." in await last.explain()
        await until(lambda: "The 1 waiting task could use more." in adaptive.explain())
        assert (await adaptive.explain()).startswith("At the maximum of 1 worker.")
        gate.touch()
        await last
        assert await last.explain() == "Task 'last' has finished."
        failed = client.submit(inc, "text")
        await tidemill.wait(failed)
        assert "has failed: TypeError" in await failed.explain()
        await failed.cancel()
        assert "cancelled" in await failed.explain()


def test_the_status_command_explains_a_cluster_of_fixed_size():
    with Client(n_workers=0, dashboard_address=None) as client:
        future = client.submit(inc, 1, key="mine\x1b[2J")
        assert "is queued, because the cluster has no workers." in future.explain()

        def status(*options):
            command = [sys.executable, "-m", "tidemill", "status", client.cluster.scheduler_address]
            return subprocess.check_output([*command, *options], text=True)

        text = status()
        assert text.startswith(
            "1 task is waiting because the cluster has no workers.\n"
            "No workers, because the size is fixed at 0."
        )
        assert "0 running, 1 waiting for a worker" in text
        assert "\x1b" not in status("--task", future.key)
        assert json.loads(status("--json"))["tasks"]["queued"] == 1
        assert "no task 'other'" in status("--task", "other")


async def test_a_fixed_size_and_a_stopped_controller(make_cluster):
    cluster = await make_cluster(n_workers=1)
    adaptive = cluster.adapt(minimum=1)
    adaptive.stop()
    assert adaptive.explain().startswith("This controller has stopped")
    assert cluster._explain().startswith("Fixed at 1 worker. Call cluster.scale(n) or")


async def test_the_report_of_a_closed_cluster_says_how_it_scaled(make_cluster, tmp_path):
    cluster = await make_cluster(n_workers=1)
    cluster.adapt(minimum=1)
    await cluster.close()
    cluster.report(tmp_path / "run.html")
    assert "At the minimum of 1 worker." in (tmp_path / "run.html").read_text()


async def test_local_workers_that_fail_to_start(make_cluster):
    cluster = await make_cluster(preload=["no_such_module"])
    adaptive = cluster.adapt(minimum=1)
    await until(lambda: adaptive.explain().startswith("Workers are failing to start"))
    assert "No module named 'no_such_module'" in adaptive.explain()


async def test_reserved_workers_wait_for_the_work_and_leave_as_it_ends(make_cluster):
    cluster = await make_cluster(threads_per_worker=1)
    adaptive = cluster.adapt(minimum=0, maximum=3, interval="10 ms")
    async with Client(cluster) as client:
        await adaptive.reserve(5, timeout="5m")
        await client.wait_for_workers(3)
        for _ in range(200):
            await adaptive.adapt()
        assert len(adaptive.log) == 1
        assert adaptive.explain().startswith("At the maximum of 3 workers.")
        assert "reserve() asked for 5" in adaptive.explain()
        await client.gather(client.map(inc, range(3)))
        await until(lambda: not cluster.workers)
        adaptive.reserve(1, timeout="200 ms")
        await until(lambda: cluster.workers)
        await until(lambda: not cluster.workers)


@pytest.mark.parametrize("seconds", [0.05, 1000])
async def test_spending_stays_within_the_budget_and_waiting_tasks_name_it(seconds):
    async with (
        LocalCluster(n_workers=0, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        adaptive = cluster.adapt(maximum=2, budget="9 core-seconds", interval="1 hour")
        futures = client.map(slow_inc, range(2000), delay=seconds)
        await until(lambda: adaptive.log)
        await until(lambda: not cluster.workers and is_spent(adaptive.explain()))
        assert 4 < cluster._provisioner.jobs.spending(time.monotonic()).core_seconds <= 9
        assert "budget of 9 core-seconds" in await futures[-1].explain()
        del futures
        cluster.adapt(budget="1 core-hour")
        assert await client.submit(inc, 1) == 2


async def test_the_cost_of_imports_is_learned(make_cluster, tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text(
        "import os, time\nif os.environ.get('HEAVY'): time.sleep(1.2)\ndef work(): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from heavy import work

    monkeypatch.setenv("HEAVY", "1")
    cluster = await make_cluster(processes=True)
    adaptive = cluster.adapt(interval="100 ms")
    async with Client(cluster) as client:
        await client.submit(work)
        await until(lambda: adaptive.wait_count >= 12 and adaptive.target_duration >= 1.2)
        assert cluster.adapt(interval="100 ms").wait_count >= 12
        assert cluster.adapt(wait_count=2, target_duration="500 ms").wait_count == 2


async def test_a_pool_that_is_busy_only_with_other_work_is_released(make_cluster, gate):
    cluster = await make_cluster(threads_per_worker=1)
    cluster.add_pool("gpu", resources={"gpus": 1}, maximum=1)
    cluster.adapt(maximum=1)
    async with Client(cluster) as client:
        futures = client.map(slow_inc, range(10_000), delay=0.05)
        assert await client.submit(inc, 1, resources={"gpus": 1}) == 2
        await until(lambda: set(cluster.workers) == {0})
        assert not futures[-1].done()


async def test_a_maximum_below_one_job_is_refused(make_cluster):
    cluster = await make_cluster(threads_per_worker=2)
    with pytest.raises(ValueError, match="maximum_cores=1 is less than one job"):
        cluster.adapt(maximum_cores=1)
    await asyncio.sleep(0)
    assert cluster._adaptive is None


async def test_a_cluster_of_fixed_size_explains_itself_until_it_is_closed(make_cluster):
    cluster = await make_cluster()
    cluster.scale(1)
    await until(lambda: cluster.explain().startswith("Fixed at 1 worker."))
    assert await cluster.explain() == cluster.explain()
    await cluster.close()
    assert cluster.explain() == "No workers, because the cluster is not running."


async def test_a_future_that_was_cancelled_or_refused_says_so_once(make_cluster):
    async with Client(await make_cluster()) as client:
        cancelled = client.submit(inc, 1, key="a")
        await cancelled.cancel()
        assert await cancelled.explain() == "The future of task 'a' was cancelled."
        refused = client.submit(inc, 1, key="b", resources={"gpus": 1})
        await refused.exception()
        assert (await refused.explain()).startswith("Task 'b' has failed: it needs gpus=1")
