"""With the real distributed installed: what is absent says so, and nothing fails in silence."""

import re

import dask
import dask.array as da
import dask_jobqueue
import distributed
import pytest

import tidemill
from tests.support import ROOT, in_a_process, run_python, write_script
from tests.tasks import slow_inc
from tidemill import Client, LocalCluster

CASES = sorted((ROOT.parent / "shared/cases/dask").glob("*.py"))


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def absent_by_owner():
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster, Client(cluster) as client:
        owners = {
            "": (tidemill, {*distributed.__all__, *clusters_of_jobqueue()}),
            "client.": (client, public(distributed.Client)),
            "cluster.": (cluster, public(distributed.LocalCluster)),
            "future.": (client.submit(int), public(distributed.Future) - {"substitute"}),
            "adaptive.": (cluster.adapt(maximum=0), public(distributed.Adaptive)),
        }
        for prefix, (ours, names) in owners.items():
            for name in sorted(names - {"__version__"}):
                try:
                    getattr(ours, name)
                except AttributeError as error:
                    yield prefix + name, error


def clusters_of_jobqueue():
    return [name for name in public(dask_jobqueue) if name.endswith("Cluster")]


def test_the_manual_lists_exactly_what_is_absent_and_each_says_what_to_use():
    absent = dict(absent_by_owner())
    section = (ROOT / "docs/dask.md").read_text().partition("## What is absent")[2]
    first_cells = "".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    assert set(re.findall(r"`([\w.]+)`", first_cells)) == absent.keys()
    for name, error in absent.items():
        assert isinstance(error, NotImplementedError), name
        assert re.fullmatch(r"Tidemill does not have dask's \S+\. .+\.", str(error))
    with pytest.raises(ImportError, match="Use LocalCluster"):
        from tidemill import SubprocessCluster  # noqa: F401


def test_dasks_own_helpers_wait_for_our_futures(client):
    for wait in (dask.base.wait, distributed.wait):
        persisted = dask.delayed(slow_inc)(id(wait), 0.2).persist()
        wait(persisted)
        assert [future.status for future in distributed.futures_of(persisted)] == ["finished"]


async def test_awaiting_a_collection_waits_for_it():
    async with Client(n_workers=1, dashboard_address=None) as client:
        array = await client.persist(da.ones(4, chunks=2).map_blocks(slow_inc, 0.1))
        assert [future.status for future in tidemill.futures_of(array)] == ["finished"] * 2


@in_a_process
def test_dasks_own_client_gets_a_connection_error():
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster:
        with pytest.raises(OSError, match="closed"):
            distributed.Client(cluster.scheduler_address, timeout=3)
        with Client(cluster) as client:
            assert client.nthreads() == {}


def test_a_library_that_imported_the_real_one_first_is_named(tmp_path):
    write_script(tmp_path, "from distributed import Client", "early_bird.py")
    script = write_script(tmp_path, "import early_bird, tidemill.compat; tidemill.compat.install()")
    assert "early_bird imported dask's own distributed before" in run_python(script).stderr


def test_a_child_gets_the_stand_in_through_dasks_own_module(tmp_path):
    program = """
        import subprocess, sys
        line = "from dask.distributed import Client; import dask; print(dask.distributed.wait)"
        subprocess.run([sys.executable, "-c", line + "; print(Client.__module__)"])
    """
    done = run_python("-m", "tidemill.compat", write_script(tmp_path, program))
    assert (done.stdout.splitlines()[-1], done.stderr) == ("tidemill.client.client", "")


def test_under_the_stand_in_dask_has_the_clusters_settings_and_shuffles_with_tasks(tmp_path):
    program = """
        import dask, dask.dataframe as dd
        from distributed import Client

        def count():
            frame = dd.from_dict({"a": [1, 2, 1, 2]}, npartitions=2)
            return frame.shuffle("a").groupby("a").size().compute().tolist()

        dask.config.set({"distributed.scheduler.allowed-failures": 1})
        with Client(n_workers=2, dashboard_address=None) as client:
            print(dask.config.get("distributed.comm.timeouts.connect"))
            print(client.cluster.scheduler._state.blame.allowed_failures)
            print(count(), client.submit(count).result())
    """
    done = run_python("-m", "tidemill.compat", write_script(tmp_path, program))
    assert (done.stdout, done.stderr) == ("30s\n1\n[2, 2] [2, 2]\n", "")


@pytest.mark.skipif(not CASES, reason="needs ../shared/cases/dask")
@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_a_reported_habit_works_under_the_stand_in(case, tmp_path, monkeypatch):
    monkeypatch.setenv("API", "distributed")
    done = run_python("-m", "tidemill.compat", case, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
