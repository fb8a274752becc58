"""Deadlines on real processes, with a cheap slow pool and a dear fast one."""

import contextlib
import os
import re
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import pytest

import tidemill
from tests.support import wait_until
from tests.tasks import held, inc, where
from tidemill import Client, LocalCluster
from tidemill.scheduler.core.invariants import validate
from tidemill.scheduler.port import Membership

PRICES = {"cheap": 3600, "dear": 5 * 3600}


def work(seconds, *_):
    time.sleep(seconds / float(os.environ["SPEED"]))
    return os.environ["POOL"]


@pytest.fixture
def client():
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster, Client(cluster) as client:
        for name, speed, most in (("dear", 2, 4), ("cheap", 1, 2)):
            env = {"POOL": name, "SPEED": speed}
            cluster.add_pool(name, maximum=most, price=PRICES[name], speed=speed, env=env)
        yield client


def test_a_loose_deadline_uses_only_the_cheap_pool_and_the_bill_is_its_workers_time(client):
    lives = defaultdict(list)

    def note(event):
        if isinstance(event, Membership):
            lives[event.worker.name].append(time.monotonic())

    client.cluster._port.subscribe(note)
    with client.deadline("1h") as deadline:
        first = client.map(work, [0.5] * 12, range(12))
        last = client.submit(work, 0.5, first)
    assert "on the pool 'cheap'" in deadline.explain() and "deadline" in last.explain()
    assert set(client.gather([*first, last])) == {"cheap"}
    said, ended = deadline.explain(), time.monotonic()
    assert "before its deadline" in said and "dear" not in said
    bill = float(re.search(r"bill so far is ([\d.]+):", said)[1])
    joined = sum(min([*times[1:], ended]) - times[0] for times in lives.values())
    assert 6.5 <= joined <= bill * 1.05 <= joined * 1.5


@pytest.mark.long
def test_a_tight_deadline_uses_both_pools_and_is_met(client, caplog):
    with client.deadline("20s") as deadline:
        futures = client.map(work, [2] * 26, range(26))
    pools = Counter(client.gather(futures))
    assert pools["cheap"] > 4 and pools["dear"] > 4
    assert "before its deadline" in deadline.explain() and not caplog.text


def test_a_deadline_that_cannot_be_met_is_reported_at_once(caplog):
    with (
        tidemill.config.set({"scheduler.default-task-durations": {"inc": "1h"}}),
        Client(n_workers=0, dashboard_address=None, price=1) as client,
    ):
        client.cluster.adapt(maximum=1)
        with client.deadline(datetime.now() + timedelta(minutes=30)):
            assert client.submit(inc, 1).result() == 2
        assert "The deadline cannot be met: it is in 30m" in caplog.text.replace("29m 59s", "30m")


def test_work_waits_for_a_cheaper_hour_while_other_work_goes_on(tmp_path):
    turn = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=5)
    rows = [f"{(turn + timedelta(hours=n)).isoformat()},{9 if n < 0 else 1}" for n in (-1, 0, 1)]
    (prices := tmp_path / "prices.csv").write_text("\n".join(["time,price", *rows]))
    with (
        tidemill.config.set({"scheduler.default-task-durations": {"time": "1s"}}),
        Client(n_workers=0, dashboard_address=None, price=prices) as client,
    ):
        client.cluster.adapt(maximum=2)
        with client.deadline("1h"):
            deferred = client.submit(time.time)
        assert client.submit(inc, 1).result() == 2
        assert deferred.result() > turn.timestamp() - 0.1
        wait_until(lambda: not client.cluster.workers)


async def test_a_deadline_covers_only_its_own_block(make_cluster):
    cluster = await make_cluster(n_workers=1, threads_per_worker=1, price=1)
    async with Client(cluster) as client:
        with client.deadline("1h") as outer, client.deadline("2h") as inner:
            inside = client.submit(inc, 1, resources={"memory": 1}, priority=1)
        assert await client.submit(inc, inside) == 3
        assert "No task" in await inner.explain() and "task ended" in await outer.explain()
        with pytest.raises(ValueError):
            client.deadline("soon")


def test_a_nearer_deadline_brings_forward_what_it_needs():
    hour = datetime.now().hour
    prices = {hour: 9, (hour + 2) % 24: 1}
    with (
        tidemill.config.set({"scheduler.default-task-durations": {"inc": "1s", "sum": "1s"}}),
        Client(n_workers=0, dashboard_address=None, price=prices) as client,
    ):
        client.cluster.adapt(maximum=2)
        with client.deadline("5h") as loose:
            inputs = client.map(inc, client.map(inc, range(5)))
            same, other = client.map(inc, [100, 200])
        assert re.match("The deadline should be met: .* when it is cheaper", loose.explain())
        with client.deadline("60s"):
            assert client.submit(sum, inputs).result() == 20
            assert client.submit(inc, 100).result() == 101
        assert same.done() and not other.done()
        client.cluster.sync(validate, client.cluster.scheduler._state)


def test_explain_tells_cancelled_and_taken_over_tasks_from_ended_ones(gate):
    hour = datetime.now().hour
    with (
        tidemill.config.set({"scheduler.default-task-durations": {"held": "1s", "sum": "1s"}}),
        Client(n_workers=0, dashboard_address=None, price={hour: 9, (hour + 2) % 24: 1}) as client,
    ):
        client.cluster.adapt(maximum=1)
        with client.deadline("5h") as loose:
            inputs = client.map(held, [gate] * 3, range(3))
        assert re.match("The deadline should be met: .* when it is cheaper", loose.explain())
        client.cancel(inputs)
        assert "3 tasks were cancelled or released, and none ended" in loose.explain()
        with loose:
            inputs = client.map(held, [gate] * 3, range(3))
        with client.deadline("10m"):
            part = client.submit(sum, inputs[:2])
        assert "A nearer deadline has taken over 2 further tasks" in loose.explain()
        with client.deadline("5m"):
            total = client.submit(sum, inputs)
        assert "has taken over its 3 unfinished tasks" in loose.explain()
        gate.touch()
        assert client.gather([part, total]) == [1, 3]
        assert re.match(r"The last task ended .* 3 tasks were .* core-seconds", loose.explain())


def test_a_backlog_of_inputs_without_a_deadline_is_reported_at_once(caplog, gate):
    with (
        tidemill.config.set({"scheduler.default-task-durations": {"held": "1m"}}),
        Client(n_workers=1, dashboard_address=None) as client,
    ):
        inputs = client.map(held, [gate] * 30, range(30))
        with client.deadline("10m") as deadline:
            total = client.submit(sum, inputs)
        assert "cannot be met" in deadline.explain() and "cannot be met" in caplog.text
        total.cancel()


@pytest.mark.parametrize("has_deadline", [False, True])
def test_a_pool_whose_workers_cannot_start_is_passed_over(has_deadline):
    preload = "def dask_setup(worker): assert 'good' in str(worker.name)"
    with Client(n_workers=0, dashboard_address=None, preload=preload, price=1) as client:
        client.cluster.adapt(maximum=1)
        client.cluster.add_pool("good", maximum=1, price=2)
        with client.deadline("1h") if has_deadline else contextlib.nullcontext():
            assert client.submit(where).result().startswith("good")


def test_joblibs_later_batches_have_the_deadline_too(client):
    joblib = pytest.importorskip("joblib")
    with client.deadline("1h"), joblib.parallel_config("tidemill"):
        calls = (joblib.delayed(work)(0.05) for _ in range(12))
        pools = joblib.Parallel(n_jobs=2, batch_size=1)(calls)
    assert set(pools) == {"cheap"}
