import sys
import threading
from fractions import Fraction

import dask
import pytest

from tests.support import run_python
from tidemill import Client, LocalCluster
from tidemill.config.dask_changes import dask_changes


def setting(key):
    import dask

    return dask.config.get(key, "unset")


def test_settings_reach_present_and_later_workers_and_their_children():
    chosen = {
        "array.chunk-size": "1MB",
        "mine.share": Fraction(1, 3),
        "mine.lock": threading.Lock(),
    }
    with dask.config.set(chosen), pytest.warns(UserWarning, match="not see .*'mine.lock'"):
        cluster = LocalCluster(n_workers=1, dashboard_address=None)
    with cluster, Client(cluster) as client:
        assert not client.submit(lambda: "dask" in sys.modules).result()
        assert client.submit(setting, "mine").result() == {"share": Fraction(1, 3)}
        with dask.config.set(renewed=True):
            client.restart()
        assert client.submit(setting, "renewed").result() is True
        assert client.submit(setting, "array.chunk-size").result() == "1MB"
        program = "import dask; print(dask.config.get('array.chunk-size'))"
        assert client.submit(run_python, "-c", program).result().stdout == "1MB\n"

        with dask.config.set(later=1), Client(cluster) as second:
            assert second.gather(second.map(setting, ["later", "scheduler"])) == [1, "unset"]
        with dask.config.set(theirs=2), Client(cluster.scheduler_address) as stranger:
            assert stranger.submit(setting, "theirs").result() == "unset"
        assert client.submit(setting, "mine.share").result() == Fraction(1, 3)


def test_settings_reach_a_task_that_has_a_process_of_its_own():
    with (
        dask.config.set(share=Fraction(1, 3)),
        Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client,
    ):
        apart = client.submit(setting, "share", resources={"walltime": 60})
        assert apart.result() == Fraction(1, 3)


def test_only_what_the_user_has_set_counts(monkeypatch):
    before = dask_changes()
    monkeypatch.setenv("DASK_ARRAY__CHUNK_SIZE", "5MB")  # Workers read this themselves.
    with Client(n_workers=0, processes=False, dashboard_address=None):
        assert dask_changes() == before
        with dask.config.set({"array.chunk-size": "2MB"}):
            assert dask_changes() == {**before, "array.chunk-size": "2MB"}
