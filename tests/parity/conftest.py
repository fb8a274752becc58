import asyncio
import contextlib
import importlib
import inspect
import logging

import pytest

from tests.support import PATIENCE
from tidemill.runtime import stand_in


def pytest_generate_tests(metafunc):
    """``dasks_way`` marks what Tidemill does as dask does only under the stand-in."""
    if "api" not in metafunc.fixturenames:
        return
    marks = [pytest.mark.expects_errors, pytest.mark.filterwarnings("ignore")]
    names = [pytest.param("distributed", id="dask", marks=marks)]
    if stand_in.is_installed:
        names = [pytest.param("distributed", id="stand-in")]
    elif not metafunc.definition.get_closest_marker("dasks_way"):
        names.append("tidemill")
    metafunc.parametrize("api", names, indirect=True)


@pytest.fixture
def api(request):
    return importlib.import_module(request.param)


@pytest.fixture(scope="session")
def cluster_of():
    """One cluster of processes for each API, since dask's take seconds to start."""
    with contextlib.ExitStack() as stack:
        clusters = {}

        def get(api):
            if api not in clusters:
                quiet = {"dashboard_address": None, "silence_logs": logging.CRITICAL}
                cluster = api.LocalCluster(n_workers=2, threads_per_worker=2, **quiet)
                clusters[api] = stack.enter_context(cluster)
            return clusters[api]

        yield get


@pytest.fixture
def blocking(api, cluster_of):
    with api.Client(cluster_of(api)) as client:
        yield client


@pytest.fixture
async def scheduler(api):
    async with api.Scheduler(host="127.0.0.1", port=0, dashboard_address=None) as scheduler:
        yield scheduler


@pytest.fixture
async def awaited(api, scheduler):
    """An asynchronous client, with two workers in this process."""
    async with (
        api.Worker(scheduler.address, nthreads=2, name=0),
        api.Worker(scheduler.address, nthreads=2, name=1),
        api.Client(scheduler.address, asynchronous=True) as client,
    ):
        yield client


@pytest.fixture(params=["blocking", "awaited"])
def client(request, api):
    return request.getfixturevalue(request.param)


@pytest.fixture
def do(request, client):
    """Gives what a call returns. It must be awaitable exactly if the client's form says so."""

    async def finish(outcome):
        if request.node.callspec.params["client"] == "blocking":
            assert not inspect.iscoroutine(outcome)
            return outcome
        return await asyncio.wait_for(outcome, PATIENCE)

    return finish


@pytest.fixture
async def workers(client, do):
    """Their addresses."""
    return sorted(await do(client.nthreads()))
