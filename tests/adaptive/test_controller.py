"""The controller's own contract: bounds, life cycle, hooks and logging."""

import asyncio
import gc
import logging
import math
import weakref

import pytest

import tidemill
from tests.support import until, wait_until
from tidemill import Adaptive, Cluster, LocalCluster, Status


class Imaginary(Adaptive):
    """Scales workers that exist only as names."""

    def __init__(self, *args, interval=None, **kwargs):
        super().__init__(*args, interval=interval, **kwargs)
        self._target, self._log = 0, []
        self._plan, self._requested, self._observed = set(), set(), set()

    plan = property(lambda self: self._plan)
    requested = property(lambda self: self._requested)
    observed = property(lambda self: self._observed)

    async def target(self):
        return self._target

    async def scale_up(self, n):
        self._log.append(self.log[-1][1])
        self._plan, self._requested = set(range(n)), set(range(n))

    async def scale_down(self, workers):
        for names in (self._plan, self._requested, self._observed):
            names.difference_update(workers)


class Empty(Cluster):
    pass


@pytest.fixture
async def cluster():
    async with Empty(asynchronous=True) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"minimum_cores": 3, "maximum_cores": 9}, (2, 4)),
        ({"minimum_memory": "7GB", "maximum_memory": "20 GB"}, (3, 6)),
        ({"minimum_cores": 1, "minimum_memory": "7GB", "maximum_cores": 10, "maximum": 9}, (3, 5)),
        ({"minimum_jobs": 1, "maximum_jobs": 7, "maximum_memory": "1 TB"}, (1, 7)),
        ({"maximum": math.inf}, (0, math.inf)),
    ],
)
async def test_minimums_round_up_maximums_down_and_the_tightest_wins(
    make_cluster, bounds, expected
):
    cluster = await make_cluster(threads_per_worker=2, memory_limit="3 GB")
    adaptive = cluster.adapt(**bounds)
    assert (adaptive.minimum, adaptive.maximum) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimum": 3, "maximum": 2}, "minimum of 3 workers is above the maximum of 2"),
        ({"maximum": -1}, "zero or more"),
        ({"interval": "soon"}, "interval"),
        ({"maximum_memory": "1GB"}, "memory limit"),
        ({"maximun": 2}, "maximun"),
    ],
)
async def test_a_bad_option_is_named_and_leaves_the_old_controller_running(options, message):
    async with LocalCluster(n_workers=0, memory_limit=0, dashboard_address=None) as cluster:
        old = cluster.adapt()
        with pytest.raises((ValueError, TypeError), match=message):
            cluster.adapt(**options)
        assert cluster._adaptive is old
        assert old.state != "stopped"


async def test_defaults_and_settings(cluster):
    plain = Adaptive(cluster)
    assert (plain.minimum, plain.maximum) == (0, math.inf)
    assert (plain.interval, plain.wait_count, plain.target_duration) == (0.25, 3, 1)
    with tidemill.config.set({"distributed.adaptive.minimum": 10, "adaptive.wait-count": 8}):
        configured = Imaginary(cluster, interval="5s")
        capped = Imaginary(cluster, maximum=2)
    assert (configured.minimum, configured.interval, configured.wait_count) == (10, 5, 8)
    assert (capped.minimum, capped.maximum) == (2, 2)


async def test_life_cycle(cluster):
    first = cluster.adapt()
    timer = first.periodic_callback
    assert (first.state, timer.is_running()) == ("starting", False)
    await asyncio.sleep(0)
    assert (first.state, timer.is_running()) == ("running", True)
    second = cluster.adapt()
    assert (first.state, timer.is_running(), first.periodic_callback) == ("stopped", False, None)
    alone = Adaptive(cluster, interval="1 hour")
    await cluster.close()
    assert second.state == alone.state == "stopped"


async def test_it_stops_when_the_cluster_no_longer_runs(cluster):
    adaptive = Adaptive(cluster, interval="5 ms")
    await until(lambda: adaptive.state == "running")
    cluster.status = Status.closing
    await until(lambda: adaptive.state == "stopped")
    assert adaptive.periodic_callback is None


@pytest.mark.parametrize("running", [False, True])
async def test_stopping_is_logged_once(cluster, caplog, running):
    caplog.set_level(logging.INFO, "tidemill.adaptive")
    adaptive = cluster.adapt(Adaptive=Imaginary)
    if running:
        await until(lambda: adaptive.state == "running")
    adaptive.stop()
    adaptive.stop()
    await cluster.close()
    assert caplog.text.count("Adaptive scaling stopped") == 1
    assert adaptive.state == "stopped"


async def test_a_size_that_the_controller_will_undo_gets_a_warning(make_cluster, caplog):
    cluster = await make_cluster()
    adaptive = cluster.adapt(minimum=1)
    await until(lambda: cluster.scheduler.workers)
    assert "still adapts" not in caplog.text
    cluster.scale(0)
    assert caplog.text.count("still adapts") == 1
    adaptive.stop()
    cluster.scale(0)
    assert caplog.text.count("still adapts") == 1


async def test_an_unreferenced_controller_stops_without_the_garbage_collector(make_cluster):
    cluster = await make_cluster()
    gc.disable()
    try:
        reference = weakref.ref(cluster.adapt(interval="5 ms", minimum=1))
        timer = reference().periodic_callback
        await until(lambda: cluster.scheduler.workers)
        cluster._adaptive = None
        await until(lambda: not timer.is_running())
        assert reference() is None
    finally:
        gc.enable()


async def test_a_subclass_follows_its_own_target_and_the_log_comes_first(cluster):
    adaptive = cluster.adapt(Adaptive=Imaginary, interval="5 ms", maximum=5)
    for adaptive._target, expected in [(3, 3), (1, 1), (100, 5)]:
        await until(lambda expected=expected: len(adaptive.plan) == expected)
    assert adaptive._log == [{"status": "up", "n": 3}, {"status": "up", "n": 5}]
    assert set(adaptive.log[1][1]) == {"status", "workers"}


async def test_wait_count_counts_ticks_in_a_row_and_not_wakes(cluster):
    adaptive = cluster.adapt(Adaptive=Imaginary, interval="1 hour", wait_count=3)
    sizes = []
    for adaptive._target in [2, 1, 1, 2, 1, 1, 1]:
        for _ in range(5):
            cluster._wake_controllers()
            await asyncio.sleep(0)
        await adaptive.adapt()
        sizes.append(len(adaptive.plan))
    assert sizes == [2, 2, 2, 2, 2, 2, 1]


async def test_requests_that_have_not_arrived_are_dropped_first(cluster):
    adaptive = cluster.adapt(Adaptive=Imaginary, wait_count=0)
    adaptive._target = 4
    await adaptive.adapt()
    adaptive._observed, adaptive._target = {1, 3}, 2
    await adaptive.adapt()
    assert adaptive.plan == {1, 3}


@pytest.mark.parametrize("hook", ["safe_target", "scale_up", "scale_down"])
async def test_a_step_that_raises_is_logged_and_the_controller_goes_on(cluster, caplog, hook):
    def broken(self, *_):
        raise OSError("a fault")

    adaptive = cluster.adapt(Adaptive=type("Bad", (Imaginary,), {hook: broken}), interval="5 ms")
    adaptive._plan, adaptive._target = {0}, 2 * (hook == "scale_up")
    await until(lambda: caplog.text.count("encountered an error") > 1)
    assert "stop" not in caplog.text.lower()
    assert (adaptive.state, adaptive._adapting) == ("running", False)


async def test_steps_do_not_overlap(cluster):
    proceed, inside = asyncio.Event(), []

    class Slow(Imaginary):
        async def target(self):
            inside.append(self._adapting)
            await proceed.wait()
            return 1

    adaptive = cluster.adapt(Adaptive=Slow, interval="1 hour")
    await until(lambda: inside)
    second = asyncio.create_task(adaptive.adapt())
    for _ in range(10):
        await asyncio.sleep(0)
    assert inside == [True]
    proceed.set()
    await second
    assert (inside, len(adaptive.log), adaptive._adapting) == ([True, True], 1, False)


async def test_closing_straight_after_adapt_is_quiet(make_cluster, caplog):
    cluster = await make_cluster()
    cluster.adapt(minimum=1)
    await cluster.close()
    assert caplog.text == ""


async def test_a_controller_whose_steps_outlast_its_interval_can_be_dropped(cluster):
    class Slow(Imaginary):
        async def target(self):
            await asyncio.sleep(0.02)
            return 1

    adaptive = Slow(cluster, interval="1 ms")
    log, timer = adaptive.log, adaptive.periodic_callback
    await until(lambda: log)
    del adaptive
    await until(lambda: not timer.is_running())


def test_a_subclass_is_fully_built_before_its_first_step(caplog):
    class Late(Imaginary):
        def __init__(self, cluster):
            Adaptive.__init__(self, cluster)
            cluster.sync(asyncio.sleep, 0.01)
            self._target, self._plan, self._log = 1, set(), []

    with Empty() as cluster:
        adaptive = Late(cluster)
        wait_until(lambda: adaptive.plan)
    assert caplog.text == ""
