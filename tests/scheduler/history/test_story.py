"""What real clusters tell of their runs, read from their reports."""

import os
import time

import pytest

from tests.dashboard.support import MARKUP, story_in, story_of
from tests.support import until, wait_until
from tests.tasks import divide, held, inc, slow_inc
from tidemill import Adaptive, Client, Cluster, LocalCluster, config, wait
from tidemill.cluster.core.costs import Bill
from tidemill.model.prices import PriceTable
from tidemill.model.tariffs import Tariff


def fail(text, delay=0):
    time.sleep(delay)
    raise ValueError(text)


def test_a_closed_cluster_without_a_dashboard_reports_its_whole_run(tmp_path):
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster, Client(cluster) as client:
        cluster.adapt(maximum=2, interval="20 ms")
        futures = client.map(slow_inc, range(20))
        failed = client.submit(fail, MARKUP, 0.2, retries=1)
        wait([*futures, client.submit(inc, failed), *client.map(divide, range(3), [0] * 3)])
        wait_until(lambda: not cluster.workers)
    story = story_of(cluster, tmp_path)
    assert story["has_ended"] and "<img" not in (tmp_path / "run.html").read_text()
    assert (story["now"]["finished"], story["now"]["unfinished"], story["failed"]) == (20, 0, 5)
    assert 0.8 <= story["now"]["used"] <= story["now"]["held"]
    assert [max(point[column] for point in story["timeline"]) for column in (1, 2, 3)] == [2, 2, 2]
    first, *_, last = story["decisions"]
    assert first[2] == 0 and "waiting" in first[4]
    assert last[3] == 0 and last[4].startswith("There are no tasks to run.")
    kinds = {kind["name"]: (kind["finished"], kind["failed"]) for kind in story["kinds"]}
    assert kinds == {"slow_inc": (20, 0), "fail": (0, 1), "inc": (0, 1), "divide": (0, 3)}
    errors = {error["kind"]: error for error in story["errors"]}
    assert errors["divide"]["count"] == 3 and "x / y" in errors["divide"]["traceback"]
    assert (errors["fail"]["message"], errors["fail"]["dependents"]) == (f"ValueError: {MARKUP}", 1)
    assert [sum(span[column] for span in story["spans"]) for column in (6, 7)] == [25, 5]
    assert {job["state"] for job in story["jobs"]} == {"COMPLETED"}
    assert {worker["state"] for worker in story["departed"]} == {"retired"}


async def test_a_running_task_counts_as_use_and_a_priced_pool_as_cost(make_cluster, gate, tmp_path):
    cluster = await make_cluster(threads_per_worker=1)
    cluster.add_pool("dear", threads_per_worker=2, minimum=1, maximum=1, price=1800)
    async with Client(cluster) as client:
        future = client.submit(held, gate, resources={"cores": 2})
        await until(lambda: story_of(cluster, tmp_path)["now"]["used"] > 0.2)
        await cluster.report(tmp_path / "run.html")
        story = story_in(tmp_path / "run.html")
        gate.touch()
        await future
    (span,), (free, dear) = story["open_spans"], story["pools"]
    seconds = story["now"]["time"] - span[3] / 1000
    assert story["now"]["used"] == pytest.approx(2 * seconds, abs=0.01)
    assert free["cost"] is None and dear["cost"] == pytest.approx(dear["core_seconds"] / 2)
    assert dear["core_seconds"] >= story["now"]["used"] - 0.001
    assert story["kinds"][0]["running"] == 1 and story["kinds"][0]["left"] is None
    assert story["workers"][0]["busy"] == 2


def test_time_left_follows_from_what_a_kind_takes_and_its_slots(gate, tmp_path):
    durations = config.set({"scheduler.default-task-durations": {"held": "1000 s"}})
    with durations, Client(n_workers=2, dashboard_address=None) as client:
        futures = client.map(held, [gate] * 10, range(10))
        futures.append(client.submit(len, futures))

        def kinds():
            return story_of(client.cluster, tmp_path)["kinds"]

        wait_until(lambda: [kind["running"] for kind in kinds()] == [2, 0])
        first, second = kinds()
    assert 4950 < first["left"] < 5000
    assert (second["left"], second["is_runnable"]) == (None, False)


def test_changes_by_hand_a_subclass_and_a_lost_worker_are_told(tmp_path):
    class Three(Adaptive):
        async def safe_target(self):
            return 3

    with Client(n_workers=1, dashboard_address=None) as client:
        cluster = client.cluster
        cluster.scale(2)
        cluster.scale(2)
        cluster.adapt(Adaptive=Three)
        client.wait_for_workers(3)
        cluster.scheduler.allowed_failures = 0
        wait(client.submit(os._exit, 3))
        story = story_of(cluster, tmp_path)
    assert [(before, after, why.split()[0]) for *_, before, after, why in story["decisions"]] == [
        (0, 1, "The"),
        (1, 2, "scale()"),
        (2, 3, "Three.safe_target()"),
    ]
    assert [error["name"] for error in story["errors"]] == ["Lost", "KilledWorker"]
    assert story["departed"][0]["state"] == "lost" and "3" in story["departed"][0]["reason"]


async def test_mistakes_are_named(tmp_path):
    async with Cluster() as bare:
        with pytest.raises(RuntimeError, match="no scheduler to report on"):
            bare.report(tmp_path / "run.html")
    async with LocalCluster(n_workers=0, processes=False, dashboard_address=None) as cluster:
        for price in ("cheap", float("nan"), True):
            with pytest.raises(ValueError, match="is not a price"):
                cluster.add_pool("spot", price=price)
        with pytest.raises(FileNotFoundError, match="nowhere"):
            cluster.report(tmp_path / "nowhere" / "run.html")


def test_a_bill_keeps_what_was_spent_at_an_earlier_price():
    bill, tariff = Bill(), Tariff(PriceTable([2, 10]))
    bill.update(3600, tariff, when=0)
    bill.update(7200, tariff, when=3600)
    assert bill.cost == 12
