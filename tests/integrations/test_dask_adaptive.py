import distributed
import pytest

from tests.support import in_a_process, until, wait_until
from tests.tasks import held, inc
from tidemill import LocalCluster
from tidemill.integrations.dask import Adaptive

OPTIONS = {"n_workers": 0, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
OPTIONS |= {"protocol": "tcp://"}


@in_a_process
async def test_a_dask_cluster_follows_the_graph_and_keeps_its_results(gate):
    async with (
        distributed.LocalCluster(**OPTIONS, processes=False, asynchronous=True) as cluster,
        distributed.Client(cluster, asynchronous=True) as client,
    ):
        adaptive = cluster.adapt(Adaptive=Adaptive, maximum=4, interval="20 ms")
        link = 0
        for _ in range(20):
            link = client.submit(inc, link)
        assert await link == 20
        assert [change for _, change in adaptive.log] == [{"status": "up", "n": 1}]
        futures = client.map(held, [gate] * 4, range(4))
        await until(lambda: len(cluster.scheduler.workers) == 4)
        assert adaptive.explain().startswith("At the maximum of")
        gate.touch()
        await distributed.wait(futures)
        await until(lambda: len(cluster.workers) == 1)
        assert await client.gather(futures) == [0, 1, 2, 3]
        del futures, link
        await until(lambda: not cluster.workers)
        assert not adaptive._mirror.stages.open
        cluster.adapt(Adaptive=Adaptive)
        assert adaptive._mirror.name not in cluster.scheduler.plugins


@in_a_process
@pytest.mark.long
def test_worker_processes_and_a_collection_in_the_blocking_form():
    import dask.bag

    with distributed.LocalCluster(**OPTIONS) as cluster, distributed.Client(cluster):
        adaptive = cluster.adapt(Adaptive=Adaptive, minimum=0, maximum=2)
        assert dask.bag.range(100, npartitions=10).map(inc).sum().compute() == 5050
        wait_until(lambda: not cluster.workers)
    assert adaptive.state == "stopped"


def test_it_refuses_a_cluster_that_is_not_dasks():
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster:
        with pytest.raises(TypeError, match="Dask's clusters"):
            cluster.adapt(Adaptive=Adaptive)
        assert cluster._adaptive is None
