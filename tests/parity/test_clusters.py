import os
import re
import signal

import pytest

from tests.support import until
from tests.tasks import inc

SMALL = {"processes": False, "dashboard_address": None, "asynchronous": True}


async def test_a_cluster_waits_for_its_workers_and_describes_itself(api):
    async with api.LocalCluster(n_workers=0, threads_per_worker=1, **SMALL) as cluster:
        with pytest.raises(TimeoutError, match="0/1 workers arrived"):
            await cluster.wait_for_workers(1, timeout=0.01)
        assert cluster.called_from_running_loop
        cluster.scale_up(2)
        await cluster.wait_for_workers(2)
        await until(lambda: len(cluster.scheduler_info["workers"]) == 2)
        assert cluster.plan == cluster.requested == cluster.observed == {0, 1}
        pattern = (
            rf"LocalCluster\(\w+, '{cluster.scheduler_address}', workers=2, threads=2, memory=.*B\)"
        )
        assert re.fullmatch(pattern, repr(cluster))
        assert cluster.status == api.Status.running
    assert cluster.status == api.Status.closed


async def test_adaptive_recommends_and_stops(api):
    async with (
        api.LocalCluster(n_workers=0, threads_per_worker=1, **SMALL) as cluster,
        api.Client(cluster, asynchronous=True) as client,
    ):
        adaptive = cluster.adapt(minimum=1, maximum=2, interval="10 ms")
        assert isinstance(adaptive, api.Adaptive)
        assert await client.submit(inc, 1) == 2
        await until(lambda: len(adaptive.observed) == len(adaptive.plan) == 1)
        assert (adaptive.minimum, adaptive.maximum) == (1, 2)
        assert await adaptive.recommendations(1) == {"status": "same"}
        assert await adaptive.recommendations(2) == {"status": "up", "n": 2}
        assert 1 <= await adaptive.safe_target() <= 2
        adaptive.stop()
        assert list(await adaptive.workers_to_close(target=0)) == list(adaptive.observed)


async def test_a_specification_takes_nannies(api):
    workers = {
        "process": {"cls": api.Nanny, "options": {"nthreads": 1, "env": {"SITE": "north"}}},
        "thread": {"cls": api.Worker, "options": {"nthreads": 2}},
    }
    scheduler = {"cls": api.Scheduler, "options": {"dashboard_address": None, "host": "127.0.0.1"}}
    async with (
        api.SpecCluster(workers, scheduler, asynchronous=True) as cluster,
        api.Client(cluster, asynchronous=True) as client,
    ):
        await client.wait_for_workers(2)
        assert await client.submit(os.getenv, "SITE", workers="process") == "north"
        assert await client.submit(os.getpid, workers="thread") == os.getpid()
        assert sorted((await client.nthreads()).values()) == [1, 2]


@pytest.mark.expects_errors
async def test_a_nanny_replaces_its_worker(api, scheduler):
    async with (
        api.Nanny(scheduler.address, nthreads=1) as nanny,
        api.Client(scheduler.address, asynchronous=True) as client,
    ):
        assert repr(nanny) == f"<Nanny: {nanny.worker_address}, threads: 1>"
        assert await client.run(os.getpid) == {nanny.worker_address: (first := nanny.pid)}
        await nanny.restart(timeout=60)
        second = await client.submit(os.getpid, pure=False)
        assert second != first
        os.kill(second, signal.SIGKILL)
        await until(lambda: nanny.pid not in (second, None))
        assert await client.submit(os.getpid, pure=False) == nanny.pid
    assert not nanny.is_alive()


@pytest.mark.parametrize("make", [lambda api: True, lambda api: api.Security.temporary()])
async def test_a_secure_cluster_speaks_tls(api, make):
    async with (
        api.LocalCluster(n_workers=1, security=make(api), **SMALL) as cluster,
        api.Client(cluster, asynchronous=True) as client,
    ):
        assert cluster.scheduler_address.startswith("tls://")
        assert await client.submit(inc, 1) == 2


async def test_a_specification_passes_security_on(api):
    scheduler = {"cls": api.Scheduler, "options": {"dashboard_address": None, "host": "127.0.0.1"}}
    scheduler["options"] |= {"protocol": "tls", "security": (security := api.Security.temporary())}
    async with api.SpecCluster({}, scheduler, asynchronous=True, security=security) as cluster:
        assert cluster.scheduler_address.startswith("tls://")


def test_security_objects(api):
    assert repr(api.Security()).startswith("Security(require_encryption=False")
    assert api.Security.temporary().require_encryption is True
    with pytest.raises(TypeError, match="Unknown parameters"):
        api.Security(tls_typo="x")
