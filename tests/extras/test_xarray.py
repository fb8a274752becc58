import asyncio
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

from tests.library_work import weather
from tests.tasks import note, notes
from tidemill import Client, wait

pytestmark = [
    pytest.mark.filterwarnings("ignore:numpy.ndarray size changed"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]


@pytest.fixture(scope="module", params=[1, 3], ids=["one thread", "three threads"])
def cluster(request):
    options = {"threads_per_worker": request.param, "set_as_default": False}
    with Client(n_workers=2, dashboard_address=None, **options) as owner:
        yield owner.cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def test_group_by_on_a_persisted_dataset(client):
    expected = weather().groupby("time.month").mean()
    for persisted in (weather().chunk(time=100).persist(), client.persist(weather().chunk(x=2))):
        assert len(wait(persisted).done) >= 10
        means = persisted.groupby("time.month").mean()
        xr.testing.assert_allclose(means.compute(), expected)
        xr.testing.assert_allclose(client.compute(means.heat).result(), expected.heat)
        xr.testing.assert_identical(client.gather(persisted), weather())


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT"])
def test_many_files_in_and_one_out(client, tmp_path, format):
    years, parts = zip(*weather().chunk(time=50).groupby("time.year"), strict=True)
    paths = [tmp_path / f"{year}.nc" for year in years]
    xr.save_mfdataset(parts, paths, format=format)
    with xr.open_mfdataset(paths, parallel=True, chunks={"time": 40}) as opened:
        (opened * 2).to_netcdf(tmp_path / "now.nc", format=format)
        client.compute(opened.to_netcdf(tmp_path / "later.nc", compute=False)).result()
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "now.nc"), weather() * 2)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "later.nc"), weather())


def test_a_process_has_one_lock_for_netcdf_wherever_a_dataset_was_opened(client):
    def lock_there(_):
        return xr.backends.locks.HDF5_LOCK

    found = dask.compute(*map(dask.delayed(lock_there), range(4)))
    assert {lock.lock for lock in found} == {xr.backends.locks.HDF5_LOCK.lock}


def test_zarr(client, tmp_path):
    weather().chunk(time=73).to_zarr(tmp_path / "store")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "store").compute(), weather())
    written = xr.open_zarr(tmp_path / "store").compute(scheduler="sync")
    xr.testing.assert_equal(written, weather())


def test_store_with_a_lock_writes_one_block_at_a_time(client, tmp_path):
    class Target:
        def __setitem__(self, index, block):
            note(tmp_path / "log", "in")
            np.sort(np.random.default_rng().random(200_000))
            note(tmp_path / "log", "out")

    da.store(da.ones(30, chunks=1), Target(), lock=True)
    assert notes(tmp_path / "log") == ["in", "out"] * 30


def test_without_a_client_xarray_has_its_own_locks_again(cluster, tmp_path):
    with Client(cluster):
        pickle.dumps(xr.backends.locks.get_write_lock("file"))
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(xr.backends.locks.get_write_lock("file"))


async def test_writing_through_an_asynchronous_client(tmp_path):
    async with Client(n_workers=2, dashboard_address=None) as client:
        lazy = weather().chunk(time=100)
        await client.compute(lazy.to_netcdf(tmp_path / "a.nc", compute=False))
        await asyncio.to_thread(lazy.to_netcdf, tmp_path / "b.nc")
    for name in ("a.nc", "b.nc"):
        xr.testing.assert_equal(xr.load_dataset(tmp_path / name), weather())
