import asyncio
import operator
import os
import threading

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from tests.support import PATIENCE, run_python, until, wait_until, write_script
from tests.tasks import divide, held, inc, note, noted, notes, where
from tidemill import CancelledError, Client, Future, Unschedulable, wait
from tidemill.client.futures.nesting import futures_in

FRAME = pd.DataFrame({"key": np.arange(1000) * 7 % 31, "value": np.arange(1000)})
NAMES = pd.DataFrame({"key": np.arange(31), "name": np.arange(31) * 10})
NUMBERS = np.arange(1200.0).reshape(40, 30)


@pytest.fixture(scope="module")
def cluster():
    with Client(n_workers=2, dashboard_address=None, set_as_default=False) as owner:
        yield owner.cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client
    wait_until(lambda: not cluster.scheduler.tasks)


def in_order(frame):
    return frame.sort_values("value").reset_index(drop=True)


def test_get_takes_old_style_graphs_with_futures_in_them(client):
    graph = {
        "a": 1,
        "b": client.submit(inc, 1),
        ("c", np.int64(0)): (operator.add, "a", (inc, "b")),
        "alias": ("c", 0),
        "list": ["a", (inc, client.submit(inc, 9))],
        7: (sum, "list"),
        "unused": (divide, 1, 0),
    }
    assert client.get(graph, "alias") == 4
    assert client.get(graph, [["a", "b"], [], 7, [("c", 0), "a"]]) == [[1, 2], [], 12, [4, 1]]
    future = client.get(graph, "alias", sync=False)
    assert (future.key, future.result()) == ("alias", 4)
    assert graph["b"].result() == 2
    with pytest.raises(KeyError, match="'absent'"):
        client.get(graph, "absent")
    with pytest.raises(RuntimeError, match="Cycle"):
        client.get({"x": (inc, "y"), "y": (inc, "x")}, "x")
    with pytest.raises(TypeError, match="use compute"):
        client.get(da.ones(1), "x")


def test_hand_written_keys_of_two_graphs_do_not_meet(client, gate):
    futures = [
        client.get({"x": index, "y": (held, gate, "x")}, "y", sync=False) for index in range(3)
    ]
    gate.touch()
    assert client.gather(futures) == [0, 1, 2]


def test_compute_gives_a_future_for_each_collection(client):
    lazy = dask.delayed(inc)(1)
    array, bag = da.from_array(NUMBERS, chunks=10), db.range(10, npartitions=3)
    futures = client.compute([array.sum(), lazy, 5, bag.map(inc), array.max(), {"a": lazy}])
    assert futures[1].key == lazy.key
    expected = [NUMBERS.sum(), 2, 5, list(range(1, 11)), NUMBERS.max(), {"a": 2}]
    assert client.gather(futures) == expected
    frame = dd.from_pandas(FRAME, npartitions=4)
    assert client.compute(frame.value.sum(), sync=True) == FRAME.value.sum()
    mixed = client.compute([frame.value.max(), array.min(), frame.value.min()], sync=True)
    assert mixed == [999, 0, 0]
    assert client.compute([]) == []


def test_a_structure_that_holds_a_dataframes_scalar(client):
    total = dd.from_pandas(pd.DataFrame({"x": range(10)}), npartitions=2).x.sum()
    structure = {"a": total, "b": [da.ones(4, chunks=2).sum(), "text"]}
    assert client.compute(structure).result() == {"a": 45, "b": [4, "text"]}


def test_futures_can_be_made_into_collections(client):
    parts = client.map(np.full, [3, 3], [1, 2])
    array = da.concatenate([da.from_delayed(part, (3,), int) for part in parts])
    assert array.compute().tolist() == [1, 1, 1, 2, 2, 2]
    frames = client.scatter([FRAME[:500], FRAME[500:]])
    assert dd.from_delayed(frames, meta=FRAME[:0]).value.sum().compute() == FRAME.value.sum()


@pytest.mark.parametrize(
    ("build", "total"),
    [
        (lambda: dask.delayed(np.array)(NUMBERS), NUMBERS.sum()),
        (lambda: da.from_array(NUMBERS, chunks=20) * 2, NUMBERS.sum() * 2),
        (lambda: db.range(10, npartitions=3).map(inc), 55),
        (lambda: dd.from_pandas(FRAME, npartitions=4).shuffle("key").value, FRAME.value.sum()),
    ],
    ids=["delayed", "array", "bag", "dataframe"],
)
def test_a_persisted_collection_is_backed_by_futures(client, build, total):
    persisted = build().persist()
    done = wait(persisted).done
    assert done and {each.status for each in done} == {"finished"}
    assert persisted.sum().compute() == total
    assert np.array_equal(client.gather({"x": persisted})["x"], persisted.compute())
    assert client.submit(lambda x: x.sum().compute(), persisted).result() == total
    derived = dask.delayed(np.sum)(persisted)
    del persisted, done
    assert derived.compute() == total


def test_persist_does_not_wait_and_can_be_cancelled_and_repeated(client, gate):
    frame = dd.from_pandas(FRAME, npartitions=3)
    lazy = frame.map_partitions(lambda part: held(gate, part), meta=FRAME[:0])
    persisted = lazy.persist()
    assert [each.status for each in futures_in(persisted)] == ["pending"] * 3
    client.cancel(persisted)
    with pytest.raises(CancelledError):
        persisted.value.sum().compute()
    gate.touch()
    assert client.persist(lazy).value.sum().compute() == FRAME.value.sum()


def test_some_columns_of_parquet_files_can_be_persisted(client, tmp_path):
    dd.from_pandas(FRAME, npartitions=9).to_parquet(tmp_path)
    keys, number, values = client.persist(
        [dd.read_parquet(tmp_path)[["key"]], dask.delayed(inc)(1), dd.read_parquet(tmp_path).value]
    )
    assert dask.compute(keys.key.sum(), values.sum()) == (FRAME.key.sum(), FRAME.value.sum())
    assert number.compute() == 2


async def test_an_interrupted_compute_stops_what_nothing_else_needs(make_cluster, gate, tmp_path):
    log = tmp_path / "log"
    async with Client(await make_cluster(n_workers=3, threads_per_worker=1)) as client:
        lazy = [dask.delayed(held)(gate, n, log) for n in range(3)]
        kept = client.compute([lazy[0], dask.delayed(inc)(lazy[1])])
        waiting = asyncio.create_task(client.compute(lazy, sync=True))
        await until(lambda: len(notes(log)) == 3)
        waiting.cancel()
        assert await client.submit(inc, 1).result(PATIENCE) == 2
        gate.touch()
        assert await client.gather(kept) == [0, 2] and len(notes(log)) == 3


def test_a_compute_that_is_interrupted_while_it_submits_frees_its_slots(gate, tmp_path):
    class Interrupting:
        def __dask_tokenize__(self):
            return "interrupting"

        def __reduce__(self):
            wait_until(lambda: notes(tmp_path / "log"))
            raise KeyboardInterrupt

    graph = {"x": (held, gate, "held", tmp_path / "log"), "y": (max, "x", Interrupting())}
    with Client(n_workers=1, dashboard_address=None) as client:
        with pytest.raises(KeyboardInterrupt) as kept:
            client.get(graph, "y")
        assert client.submit(inc, 1).result(PATIENCE) == 2 and kept.tb


def incremented(partition):
    yield from map(inc, partition)


def test_a_bags_partitions_may_be_generators(client):
    bag = db.range(6, npartitions=2).map_partitions(incremented)
    persisted = bag.persist()
    assert bag.compute() == persisted.compute() == bag.repartition(1).compute() == [*range(1, 7)]
    assert dask.compute(persisted.sum(), persisted.max()) == (21, 6)
    assert persisted.map_partitions(lambda part: [next(part)]).compute() == [1, 4]
    nested = bag.map_partitions(lambda part: [incremented([each]) for each in part])
    assert nested.flatten().sum().compute(optimize_graph=False) == 27


@pytest.mark.parametrize("options", [{}, {"blocksize": 4, "include_path": True}])
def test_text_can_be_read_without_fusion(client, tmp_path, options):
    (tmp_path / "text").write_text("a\nb\nc\n")
    with dask.annotate(retries=1):
        annotated = db.read_text(tmp_path / "text", **options).map(lambda line: line[0][0])
    assert annotated.compute() == ["a", "b", "c"]
    plain = db.read_text(tmp_path / "text", **options).count()
    assert client.compute(plain, optimize_graph=False).result() == 3


def scaled(value):
    return value * __import__("factor").N


@pytest.mark.parametrize(
    "build",
    [
        lambda: da.ones(4, chunks=2).map_blocks(scaled, meta=NUMBERS[0]),
        lambda: dask.delayed(scaled, pure=True)(np.ones(4)),
        lambda: db.from_sequence([1] * 4, npartitions=2).map(scaled),
        lambda: dd.from_pandas(pd.Series([1] * 4), 2).map_partitions(scaled, meta=(None, int)),
    ],
    ids=["array", "delayed", "bag", "dataframe"],
)
def test_results_from_before_an_upload_are_not_reused(build, tmp_path):
    module, lazy, kept = tmp_path / "factor.py", build(), []
    with Client(n_workers=1, dashboard_address=None) as client:
        kept.append(lazy.persist())  # Fails: there is no such module yet.
        for n in (1, 100):
            module.write_text(f"N = {n}")
            client.upload_file(module)
            totals = client.compute([each.sum() for each in kept[1:]])
            assert client.gather(totals) == [4] * len(totals)
            assert lazy.sum().compute() == 4 * n
            kept.append(lazy.persist())
            assert kept[-1].sum().compute() == 4 * n
        keys = [{future.key for future in futures_in(x)} for x in (kept[-1], lazy.persist())]
        assert keys[0] == keys[1]


def test_results_from_before_a_restart_are_not_reused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    lazy, kept = dask.delayed(scaled, pure=True)(1), []
    with Client(n_workers=1, dashboard_address=None) as client:
        for n in (1, 100):
            (tmp_path / "factor.py").write_text(f"N = {n}")
            client.restart()
            kept.append(client.compute(lazy))
            assert kept[-1].result() == n


def test_a_graph_survives_the_loss_of_a_worker(tmp_path):
    def fatal(block):
        if block[0, 0] == 0 and not notes(tmp_path / "log"):
            note(tmp_path / "log", "died")
            os._exit(1)
        return block

    with Client(n_workers=2, dashboard_address=None):
        array = da.from_array(NUMBERS, chunks=10).map_blocks(fatal, meta=NUMBERS)
        assert array.sum().compute() == NUMBERS.sum()
    assert notes(tmp_path / "log") == ["died"]


def test_a_second_try_does_not_meet_the_first_ones_error(client, tmp_path):
    lazy = dask.delayed(inc)(dask.delayed(os.path.getsize)(tmp_path / "file"))
    with pytest.raises(FileNotFoundError) as kept:
        lazy.compute()
    (tmp_path / "file").write_text("abc")
    assert lazy.compute() == 4
    assert kept.value.filename.endswith("file")
    with pytest.raises(TypeError, match="could not be pickled"):
        dask.delayed(inc)(dask.delayed(threading.Lock())).compute()


def test_intermediate_results_are_used_up_before_more_are_made(tmp_path):
    log = tmp_path / "log"
    made = [dask.delayed(noted)(log, "+", index) for index in range(100)]
    # In the order of their making, each would wait for one from the far end.
    used = [dask.delayed(noted)(log, "-", made[i], made[-1 - i]) for i in range(50)]
    with Client(n_workers=0, dashboard_address=None) as client:
        client.cluster.scheduler.WORKER_SATURATION = 1  # Such quick tasks would be sent ahead.
        future = client.compute(dask.delayed(len)(used))
        wait_until(lambda: len(client.cluster.scheduler.tasks) == 151)
        client.cluster.scale(1)
        assert future.result() == 50
    assert np.cumsum([1 if each == "+" else -2 for each in notes(log)]).max() <= 4


def test_quick_makers_of_large_blocks_are_not_sent_far_ahead(client, tmp_path):
    def make(index):
        note(tmp_path / "log", "+")
        return np.zeros(2**20)

    made = [dask.delayed(make)(index) for index in range(40)]
    dask.compute([dask.delayed(noted)(tmp_path / "log", "-", block) for block in made])
    assert np.cumsum([1 if each == "+" else -1 for each in notes(tmp_path / "log")]).max() <= 4


def test_kinds_are_names_without_their_tokens(client, gate):
    array = da.ones(4, chunks=2).map_blocks(
        lambda x: held(gate, x), meta=NUMBERS[0], token="held-up"
    )
    future = client.compute(array.sum(), optimize_graph=False)
    tasks = client.cluster.scheduler.tasks
    wait_until(lambda: future.key in tasks)
    kinds = {task.kind.name for task in list(tasks.values())}
    assert kinds == {"ones_like", "held-up", "sum", "sum-aggregate", "finalize"}


def test_a_large_argument_of_many_tasks_is_sent_once(client, gate):
    table = np.arange(100_000)
    array = da.arange(20, chunks=1).map_blocks(lambda x: held(gate, table[x]), meta=table[:0])
    persisted = array.persist()
    client.nthreads()
    assert len(os.listdir(client._session.spill.folder)) < 5
    gate.touch()
    assert persisted.compute().tolist() == list(range(20))


def test_annotations_survive_optimisation(client, tmp_path):
    def flaky(block):
        note(tmp_path / "log", "try")
        return block + divide(1, len(notes(tmp_path / "log")) // 3)

    with dask.annotate(retries=2):
        retried = da.zeros(1).map_blocks(flaky, meta=np.empty(0))
    assert (retried + 1).sum().compute() == 2
    with dask.annotate(resources={"gpus": 1}):
        needy = db.range(2, npartitions=2).map(inc)
    with pytest.raises(Unschedulable, match="gpus"):
        needy.sum().compute()
    with pytest.raises(Unschedulable):
        dd.from_pandas(FRAME, npartitions=2).compute(resources={"gpus": 1})
    with dask.annotate(workers=lambda key: int(key[-1])):
        placed = [dask.delayed(where)(dask_key_name=f"on-{name}") for name in (1, 0)]
    assert dask.compute(*placed) == (1, 0)


def test_a_higher_priority_goes_first(client, gate, tmp_path):
    log, busy = tmp_path / "log", client.map(held, [gate] * 2, range(2), workers=[0])
    low = client.compute(dask.delayed(noted)(log, "low"), workers=[0])
    with dask.annotate(priority=1):
        lazy = dask.delayed(noted)(log, "high")
    high = client.compute(lazy, workers=[0])
    client.nthreads()
    gate.touch()
    wait([busy, low, high])
    assert notes(log) == ["high", "low"]


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_shuffles_of_other_methods_become_tasks(cluster, method):
    frame, names = dd.from_pandas(FRAME, npartitions=5), dd.from_pandas(NAMES, npartitions=4)
    shuffled = frame.shuffle("key", npartitions=3, shuffle_method=method)
    merged = frame.merge(names, on="key", shuffle_method=method, broadcast=False)
    indexed = frame.set_index("key", shuffle_method=method, divisions=[0, 9, 20, 30])
    with Client(cluster, set_as_default=False) as client, dask.config.set(scheduler=client):
        pd.testing.assert_frame_equal(in_order(shuffled.compute()), FRAME)
        assert shuffled.map_partitions(lambda x: x.key.nunique()).sum().compute() == 31
        pd.testing.assert_frame_equal(in_order(merged.compute()), in_order(FRAME.merge(NAMES)))
        assert indexed.partitions[1].compute().index.unique().tolist() == list(range(9, 20))
        assert merged.groupby("key").name.sum(split_out=4).compute().sum() == FRAME.key.sum() * 10


def test_collections_that_are_older_than_the_client(cluster):
    groups = db.range(100, npartitions=4).groupby(lambda x: str(x % 3), npartitions=3)
    rechunked = da.from_array(NUMBERS, chunks=(4, 30)).rechunk((40, 3), method="p2p")
    buried = dd.from_pandas(FRAME, npartitions=3).shuffle("key").to_delayed()
    with Client(cluster):
        assert dict(groups.starmap(lambda k, v: (k, len(v)))) == {"0": 34, "1": 33, "2": 33}
        assert np.array_equal((rechunked + 1).compute(), NUMBERS + 1)
        with pytest.raises(NotImplementedError, match="disk shuffle"):
            dask.compute(buried)


def test_dasks_settings_hold_while_a_client_is_the_default_and_then_return(cluster):
    names = ("scheduler", "dataframe.shuffle.method", "array.rechunk.method")
    mine = dict(zip(names, ("sync", "p2p", "p2p"), strict=True))
    pid = dask.delayed(os.getpid)()
    with dask.config.set(mine):
        first, second = Client(cluster), Client(cluster)
        first.close()
        with dask.config.set({names[1]: "disk", names[2]: "p2p"}):
            assert [dask.config.get(name) for name in names[1:]] == ["tasks", "tasks"]
            assert pid.compute() != os.getpid()
        assert pid.compute(scheduler="threads") == os.getpid()
        second.close()
        assert {name: dask.config.get(name) for name in names} == mine
    assert [dask.config.get(name, None) for name in names] == [None] * 3
    assert pid.compute() == os.getpid()


async def test_an_asynchronous_client(make_cluster):
    async with Client(await make_cluster(n_workers=1)) as client:
        array = da.from_array(NUMBERS, chunks=20).persist()
        await wait(array)
        future = client.compute(array.sum())
        assert isinstance(future, Future) and await future == NUMBERS.sum()
        assert await client.get({"x": (inc, 1)}, "x") == 2
        assert np.array_equal(await client.gather(array), NUMBERS)
        assert await asyncio.to_thread(array.max().compute) == NUMBERS.max()
        indexed = await client.compute(dd.from_pandas(FRAME, npartitions=3).set_index("key"))
        assert indexed.index.tolist() == sorted(FRAME.key)
        with pytest.raises(RuntimeError, match=r"await client\.compute"):
            array.compute()


def test_dask_alone_imported_after_the_client(tmp_path):
    script = """
        import multiprocessing, os, sys
        sys.modules["distributed"] = None
        from tidemill import Client

        with Client(n_workers=1, dashboard_address=None):
            assert "dask" not in sys.modules
            import dask, dask.array as da

            pid = dask.delayed(os.getpid)()
            assert pid.compute() != os.getpid()
            dask.config.set({"array.rechunk.method": "p2p"})
            assert da.ones((4, 4), chunks=(1, 4)).rechunk((4, 1)).persist().sum().compute() == 16
            import xarray

            xarray.Dataset({"a": ("x", da.ones(4, chunks=2))}).to_netcdf(sys.argv[1])
            assert xarray.load_dataset(sys.argv[1]).a.sum() == 4
            child = multiprocessing.get_context("fork").Process(target=pid.compute)
            child.start()
            child.join()
            assert child.exitcode == 0
        assert pid.compute() == os.getpid()
        assert dask.config.get("array.rechunk.method") == "p2p"
    """
    done = run_python(
        "-W", "ignore::DeprecationWarning", write_script(tmp_path, script), tmp_path / "a.nc"
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_without_dask_the_error_says_what_to_install(tmp_path):
    script = """
        import sys
        sys.modules["dask"] = None
        from tidemill import Client

        Client(n_workers=0, dashboard_address=None).get({}, [])
    """
    assert "pip install '.[dask]'" in run_python(write_script(tmp_path, script)).stderr


def test_a_failure_after_a_rechunk_is_recreated_from_the_parts_of_its_inputs(client):
    def check(block):
        assert block[0, 0] != 200, "It is the third."
        return block

    whole = np.arange(400 * 400).reshape(400, 400)
    blocks = da.from_array(whole, chunks=(100, 400)).map_blocks(abs).rechunk((400, 100))
    total = client.compute(blocks.map_blocks(check, dtype=int).sum())
    with pytest.raises(AssertionError, match="the third") as caught:
        client.recreate_error_locally(total)
    assert (caught.traceback[-1].locals["block"] == whole[:, 200:300]).all()
