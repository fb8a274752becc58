import os

import pytest

import tidemill
from tests.support import until, wait_until
from tests.tasks import divide, held, inc, notes
from tidemill import Client, LocalCluster, Scheduler, Status, get_client, get_worker


def test_the_public_names_all_exist():
    assert all(getattr(tidemill, name) for name in tidemill.__all__)
    assert {*tidemill.__all__, "print"} == {*tidemill._HOMES, "config"}


def test_run_works_beside_running_tasks(client, gate):
    futures = client.map(held, [gate] * 2, range(2))
    wait_until(lambda: all(client.processing().values()))
    assert {keys[0] for keys in client.processing().values()} == {each.key for each in futures}
    workers = client.scheduler_info()["workers"]
    assert client.run(os.getpid) == {address: info["pid"] for address, info in workers.items()}
    assert list(client.run(lambda dask_worker: dask_worker.name, workers=[1]).values()) == [1]


def test_run_errors(client):
    with pytest.raises(ZeroDivisionError):
        client.run(divide, 1, 0)
    assert client.run(divide, 1, 0, on_error="ignore") == {}
    assert len(client.run(divide, 1, 0, on_error="return")) == 2
    with pytest.raises(ValueError, match="absent"):
        client.run(os.getpid, workers=["absent"])
    with pytest.raises(OSError, match="has gone"):
        client.run(os._exit, 1)


def test_state_on_the_worker_lasts(client):
    client.run(lambda: setattr(get_worker(), "model", 42))
    assert client.submit(lambda: get_worker().model).result() == 42
    with pytest.raises(ValueError, match="inside a task"):
        get_worker()


async def test_retire_workers_waits_for_the_running_task(make_cluster, gate, tmp_path):
    cluster, log = await make_cluster(n_workers=2), tmp_path / "log"
    async with Client(cluster) as client:
        future = client.submit(held, gate, "once", log, workers=[0])
        await until(lambda: notes(log))
        idle = await client.retire_workers()
        assert [info["name"] for info in idle.values()] == [1]
        retiring = client.retire_workers([0])
        await until(lambda: all(each.retiring for each in cluster.scheduler.workers.values()))
        gate.touch()
        assert len(await retiring) == 1
        await cluster
        assert cluster.workers == cluster.worker_spec == {}
        assert [await future] == notes(log)


def test_wait_for_workers_can_time_out(client):
    with pytest.raises(TimeoutError, match="3 workers"):
        client.wait_for_workers(3, timeout=0.01)


def test_the_default_client(client):
    with Client(client.cluster) as second, Client(client.cluster, set_as_default=False):
        assert get_client() is second is client.cluster.get_client()
    assert get_client() is client
    client.close()
    assert (client.status, client.cluster.status) == ("closed", Status.closed)
    with pytest.raises(ValueError, match="No global client"):
        get_client()


@pytest.mark.parametrize("closed_first", [False, True])
@pytest.mark.parametrize("by_address", [False, True])
def test_shutdown(closed_first, by_address):
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster:
        client = Client(cluster.scheduler_address if by_address else cluster)
        if closed_first:
            client.close()
            assert cluster.status is Status.running
        client.shutdown()
        wait_until(lambda: cluster.status is Status.closed)
        assert client.status == "closed"


async def test_asynchronous_shutdown():
    async with Scheduler() as scheduler, Client(scheduler.address) as client:
        await client.shutdown()
        await scheduler.finished()
        assert client.status == "closed"


async def test_the_blocking_form_works_inside_a_running_loop():
    cluster = LocalCluster(n_workers=1, dashboard_address=None)
    with Client(cluster) as client, cluster:
        assert client.submit(inc, 1).result() == 2
        assert await client.submit(inc, 2) == 3
        assert cluster.scale(2) is None


async def test_awaiting_a_client_starts_its_own_cluster():
    client = await Client(n_workers=1, dashboard_address=":0")
    assert await client.submit(inc, 1) == 2
    assert client.dashboard_link == client.cluster.dashboard_link != ""
    await client.close()
    assert client.cluster.status is Status.closed


def test_an_address_where_nothing_listens():
    with LocalCluster(n_workers=0, processes=False, dashboard_address=None) as cluster:
        address = cluster.scheduler_address
    with pytest.raises(OSError, match=f"Timed out trying to connect to {address}"):
        Client(address, timeout=0.2)


def test_options_that_would_matter_are_refused():
    with pytest.raises(NotImplementedError, match="serializers"):
        Client(serializers=["dask"])
    with pytest.raises(TypeError, match="security must be"):
        Client(security=object())
    with pytest.raises(ValueError, match="n_workers"):
        Client("127.0.0.1:1", n_workers=2)
    with pytest.raises(TypeError, match="n_wokers"):
        Client(n_wokers=2)
