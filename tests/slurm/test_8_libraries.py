import os
import socket
import tempfile

import pytest

from tests import support
from tests.slurm.conftest import wait_until
from tidemill import Client

pytestmark = pytest.mark.timeout(300)


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_libraries_give_the_same_answers_across_two_nodes(slurm, tmp_path):
    # Imported here, so that the processes that run the other tests are spared them.
    import dask
    import dask.array as da
    import dask.dataframe as dd
    import joblib
    import numpy as np
    import pandas as pd
    import xarray as xr

    from tests.library_work import grid_search, orders_and_customers, weather

    def with_host(part):
        return part.assign(host=socket.gethostname())

    def enter_own_folder():
        os.chdir(tempfile.mkdtemp(dir=tmp_path))

    matrix = np.random.default_rng(0).normal(size=(20_000, 30))
    orders, customers = orders_and_customers()
    with (
        dask.config.set({"dataframe.shuffle.method": "p2p", "array.rechunk.method": "p2p"}),
        slurm.cluster(nodes=2, cores=1, memory="2GB") as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(maximum_jobs=1, wait_count=10_000)
        with joblib.parallel_config("tidemill"):
            assert grid_search(-1) == grid_search(1)
        client.wait_for_workers(2)
        assert set(client.run(socket.gethostname).values()) == {"n1", "n2"}

        tall = da.from_array(matrix, chunks=(20_000, 5)).rechunk((1000, 30))
        u, s, v = dask.compute(*da.linalg.svd(tall))
        np.testing.assert_allclose(s, np.linalg.svd(matrix, compute_uv=False))
        np.testing.assert_allclose(u * s @ v, matrix, atol=1e-10)

        means = weather().chunk(time=60).groupby("time.month").mean()
        xr.testing.assert_allclose(means.compute(), weather().groupby("time.month").mean())
        weather().chunk(time=60).to_netcdf(tmp_path / "weather.nc")
        xr.testing.assert_equal(xr.load_dataset(tmp_path / "weather.nc"), weather())

        # Each node reads half, so every shuffle has to cross between them.
        halves = [
            client.persist(
                dd.from_pandas(half, npartitions=4).map_partitions(with_host), workers=node
            )
            for half, node in [(orders[:25_000], "n1"), (orders[25_000:], "n2")]
        ]
        left, right = dd.concat(halves), dd.from_pandas(customers, npartitions=5)
        assert set(left.host.compute()) == {"n1", "n2"}
        # These nodes share their files. Real ones each have a temporary folder of their own.
        client.run(enter_own_folder)
        with dask.config.set(temporary_directory="/proc/self/cwd"):
            for method in (None, "disk"):
                shuffled = left.shuffle("customer", shuffle_method=method)
                assert sorted(shuffled.order.compute()) == orders.order.tolist()
                merged = left.merge(right, on="customer", shuffle_method=method, broadcast=False)
                found = (
                    merged.compute().drop(columns="host").sort_values("order", ignore_index=True)
                )
                pd.testing.assert_frame_equal(found, orders.merge(customers, on="customer"))


@pytest.mark.parametrize("fate", ["retired", "killed"])
def test_a_merge_and_a_rechunk_go_on_when_a_node_goes_in_the_middle(slurm, fate):
    import dask.array as da
    import dask.dataframe as dd
    import numpy as np
    import pandas as pd

    from tests.library_work import orders_and_customers

    (orders, customers), matrix = orders_and_customers(), np.arange(4e6).reshape(2000, 2000)
    with (
        slurm.cluster(memory="2GB", job_extra_directives=["--exclusive"]) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(2)
        client.wait_for_workers(2)
        left, right = dd.from_pandas(orders, 40), dd.from_pandas(customers, 34)
        merged = client.compute(left.merge(right, on="customer", broadcast=False))
        columns = client.compute(da.from_array(matrix, (25, 2000)).rechunk((2000, 25)))
        node = next(iter(cluster.scheduler._state.nodes.values()))
        support.wait_until(lambda: sum(b.n_parts > 1 for b in list(node.blobs.values())) > 5, 200)
        [worker] = node.workers
        if fate == "retired":
            assert client.retire_workers([worker.address])
        else:
            slurm.run("scancel", "--signal=KILL", *slurm.jobs("-w", node.source.host))
        found = merged.result().sort_values("order", ignore_index=True)
        pd.testing.assert_frame_equal(found, orders.merge(customers, on="customer"))
        np.testing.assert_array_equal(columns.result(), matrix)
        wait_until(lambda: node.source.address not in cluster.scheduler._state.nodes)
