import pytest

from tests.support import wait_until
from tests.systems.lab import lab, whole_lab  # noqa: F401
from tests.systems.sites import NAMES, Site


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on(*systems): run on these batch systems alone")


def pytest_generate_tests(metafunc):
    if "site" in metafunc.fixturenames:
        chosen = metafunc.definition.get_closest_marker("only_on")
        names = [name for name in NAMES if not chosen or name in chosen.args]
        metafunc.parametrize("site", names or [None], indirect=True)


def pytest_collection_modifyitems(items):
    """A test for a system that is not at hand is run by the command that brings that system."""
    items[:] = [each for each in items if _parameters(each).get("site", "") is not None]


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


@pytest.fixture
def site(request, tmp_path, monkeypatch):
    """No test may leave a job."""
    monkeypatch.chdir(tmp_path)
    yield (site := Site(request.param, tmp_path, monkeypatch))
    wait_until(lambda: not site.jobs(), seconds=60, pause=0.3)
