import asyncio
import os

import pytest
from hypothesis import HealthCheck, settings

from tidemill import Client, LocalCluster

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skip as a failure")
    parser.addoption("--spawn", action="store_true", help="spawn workers rather than fork them")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome, report.longrepr = "failed", f"Skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory, pytestconfig):
    """Keep the developer's own settings and connection files out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("TIDEMILL_", "DASK_", "XDG_")):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("TIDEMILL_ADAPTIVE__HISTORY", "false")  # Or each test would sway the next.
        if pytestconfig.getoption("--spawn"):
            patch.setenv("TIDEMILL_WORKER__START_METHOD", "spawn")
        yield


@pytest.fixture(autouse=True)
def no_logged_errors(request, caplog):
    """An error in a background task or a handler is logged, so a test must look for it."""
    yield
    records = [*caplog.get_records("call"), *caplog.records]
    errors = [record for record in records if record.levelname in ("ERROR", "CRITICAL")]
    if "expects_errors" not in request.keywords:
        assert not errors, [(record.getMessage(), record.exc_text) for record in errors]


@pytest.fixture(params=[True, False], ids=["processes", "threads"])
def processes(request):
    return request.param


@pytest.fixture
async def make_cluster(processes):
    """Builds asynchronous clusters, with worker processes and then in this process."""
    clusters = []

    async def make(cls=LocalCluster, **options):
        options = {"n_workers": 0, "dashboard_address": None, "processes": processes, **options}
        clusters.append(cls(asynchronous=True, **options))
        return await clusters[-1]

    yield make
    await asyncio.gather(*(cluster.close() for cluster in clusters))


@pytest.fixture
def client():
    """A blocking client of two single-threaded worker processes."""
    with Client(n_workers=2, dashboard_address=None) as client:
        yield client


@pytest.fixture
def page():
    """A tab of Chromium, whose scripts must raise no error."""
    from tests.browsing import new_page

    with new_page() as page:
        yield page


@pytest.fixture
def gate(tmp_path):
    """A path for which ``tasks.held`` waits. It is opened after the test at the latest."""
    path = tmp_path / "gate"
    yield path
    path.touch()
