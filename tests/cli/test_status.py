import pytest

from tests.support import cli_runner
from tidemill import Client
from tidemill.cli.status import command

KEYS = [("load", 1), ("a", ("b", -1.5)), "load-1", "1", 1, "2", b"raw", "it's (", "[1]", "1if"]


@pytest.fixture
def explain():
    with Client(n_workers=0, dashboard_address=None) as client:
        futures = [client.submit(abs, 1, key=key) for key in KEYS]
        futures[-1].explain()  # They have all arrived.
        address = client.cluster.scheduler_address
        yield lambda text: cli_runner().invoke(command, [address, "--task", text]).output


def test_a_key_works_as_it_is_printed(explain):
    for key in KEYS:
        assert f"Task {key!r} is queued" in explain(repr(key))
    assert "Task ('load', 1) is queued" in explain('["load", 1]')
    assert "no task ('load', 2)" in explain("('load', 2)")


def test_a_string_needs_no_quotes(explain):
    for key in ("load-1", "2", "it's (", "[1]", "1if"):
        assert f"Task {key!r} is queued" in explain(key)
