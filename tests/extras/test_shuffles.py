"""Shuffles, rechunks and overlaps, whose pieces are the several outputs of one task."""

import asyncio

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import until
from tests.tasks import held, note, notes
from tidemill import Client, Scheduler, Worker
from tidemill.integrations.dask.graphs import materialize
from tidemill.integrations.dask.rechunking import plan_rechunk
from tidemill.integrations.dask.steps import plan_steps
from tidemill.protocol.storage import store


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with Client(**options, set_as_default=False) as owner:
        yield owner.cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def frame(rows):
    random = np.random.default_rng(0)
    keys = random.integers(0, rows // 10, rows)
    columns = {
        "key": keys,
        "row": np.arange(rows),
        "text": pd.array([f"n{key}" for key in keys], "string[pyarrow]"),
        "day": pd.to_datetime(keys, unit="D"),
        "kind": pd.Categorical(keys % 5),
        "maybe": pd.array(np.where(keys % 7, keys, None), "Int64"),
    }
    return pd.DataFrame(columns)


def steps_of(collection):
    keys = list(dask.core.flatten(collection.__dask_keys__()))
    return plan_steps(materialize(collection.__dask_graph__(), keys).nodes, keys, ()).steps


@pytest.mark.parametrize(("before", "after"), [(3, 3), (5, 40), (40, 40), (40, 50), (40, 7)])
def test_a_shuffle_keeps_every_row_and_its_types_and_brings_equal_keys_together(
    client, before, after
):
    table = frame(20_000)
    shuffled = dd.from_pandas(table, before).shuffle("key", npartitions=after).optimize()
    parts = client.gather(client.compute(shuffled.to_delayed()))
    assert sum(part.key.nunique() for part in parts) == table.key.nunique()
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), table)
    assert len(steps_of(shuffled)) < 8 * max(before, after)


def test_sorts_joins_and_bags_go_through_it_too(client):
    table = frame(20_000)
    lazy, names = dd.from_pandas(table, 35), table[["key", "text"]].drop_duplicates()
    assert lazy.set_index("key").compute().index.tolist() == sorted(table.key)
    merged = lazy.merge(dd.from_pandas(names, 34), on="key", broadcast=False).compute()
    assert sorted(merged.row[merged.text_x == merged.text_y]) == table.row.tolist()
    groups = db.range(1000, npartitions=9).groupby(lambda n: n % 13).compute()
    assert {k: sorted(v) for k, v in groups} == {k: list(range(k, 1000, 13)) for k in range(13)}


@settings(max_examples=25)
@given(st.data())
def test_any_rechunk_or_overlap_gives_the_same_array(cluster, data):
    shape = data.draw(st.sampled_from([(5000,), (300, 200), (40, 30, 50)]))
    values = np.arange(np.prod(shape), dtype=float).reshape(shape)

    def chunks():
        cuts = (data.draw(st.sets(st.integers(1, n - 1), max_size=12 // len(shape))) for n in shape)
        return tuple(
            tuple(map(int, np.diff([0, *sorted(c), n]))) for c, n in zip(cuts, shape, strict=True)
        )

    with Client(cluster):
        array = (da.from_array(values, chunks()) + 1).rechunk(chunks())
        rolled = array.map_overlap(np.roll, shift=1, axis=0, depth={0: 1}, boundary="periodic")
        assert np.array_equal(rolled.compute(), np.roll(values + 1, 1, 0))


def test_a_rechunk_of_many_small_pieces_goes_in_stages_through_small_blocks(client):
    rows, columns = ((50,) * 2000, (100_000,)), ((100_000,), (50,) * 2000)
    plan = plan_rechunk(rows, columns, 8)
    assert len(plan) > 1
    assert all(8 * max(a) * max(b) < 1.2 * 8 * 50 * 100_000 for a, b in plan)
    assert plan_rechunk(((10_000,) * 4, (40_000,)), ((40_000,), (10_000,) * 4), 8)[1:] == []
    values = np.arange(250_000).reshape(500, 500)
    rechunked = da.from_array(values, (5, 500)).rechunk((500, 5))
    assert np.array_equal(rechunked.compute(), values)
    assert len(steps_of(rechunked)) < 500


def test_sliding_windows_are_not_all_taken_at_once(client):
    def splits(starts):
        block = da.from_delayed(dask.delayed(np.ones)(1000), (1000,), float)
        stacked = da.stack([block[n : n + 100] for n in starts]) + 1
        return sum(bool(step.pieces) for step in steps_of(stacked).values())

    assert (splits(range(0, 1000, 100)), splits(range(0, 900, 10))) == (1, 0)


def test_two_computations_share_the_blocks_that_both_take_apart(client, gate):
    def noise(block):
        held(gate)
        return np.random.default_rng().random(block.shape)

    array = da.zeros((400, 400), chunks=(100, 400)).map_blocks(noise, meta=np.empty((0, 0)))
    versions = [each.persist() for each in (array.rechunk((400, 100)), array.rechunk(50), array)]
    gate.touch()
    assert len({each.compute().tobytes() for each in versions}) == 1


class NotedWhenLoaded:
    def __init__(self, log):
        self.log = log

    def __reduce__(self):
        return note, (self.log, "loaded")


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_reader_of_one_of_several_outputs_loads_only_that(client, tmp_path, size):
    def make(log):
        return *(bytes(size + n) for n in range(9)), NotedWhenLoaded(log)

    *wanted, _ = dask.delayed(make, nout=10)(tmp_path / "log")
    assert dask.compute(*map(dask.delayed(len), wanted)) == tuple(range(size, size + 9))
    assert len(notes(tmp_path / "log")) == 1


def test_items_that_are_absent_or_take_work_to_get_are_tasks_like_any_other(client, tmp_path):
    class Reader:
        def __getitem__(self, name):
            note(tmp_path / name, "tried")
            return 1 // (len(notes(tmp_path / name)) - 1)

    table, reader = dask.delayed(dict)(a=1, b=2), dask.delayed(Reader)()
    one, two, absent = client.compute([table[name] for name in "abz"])
    assert (one.result(), two.result(), type(absent.exception())) == (1, 2, KeyError)
    assert client.compute([reader[name] for name in "abc"], retries=1, sync=True) == [1, 1, 1]


@pytest.mark.parametrize("fate", ["stays", "retires", "is lost"])
async def test_only_the_parts_cross_the_network_and_a_node_may_go_meanwhile(fate, monkeypatch):
    monkeypatch.setattr(store, "visible_path", lambda *_: None)
    table = frame(60_000)
    async with (
        Scheduler(dashboard_address=None) as scheduler,
        Worker(scheduler.address, nthreads=1),
        Worker(scheduler.address, nthreads=2),
        Worker(scheduler.address, nthreads=1) as victim,
        Client(scheduler.address) as client,
    ):
        state, most_copies = scheduler._state, 0
        total = client.compute(
            dd.from_pandas(table, 36).shuffle("key").map_partitions(pd.DataFrame.copy)
        )
        node = state.roster.workers[victim.address].node
        await until(lambda: sum(blob.n_parts > 1 for blob in node.blobs.values()) > 2)
        if fate == "retires":
            await victim.close_gracefully()
        elif fate == "is lost":
            victim._supervisor._scheduler.abort()
        while not total.done():
            copies = (len(b.holders) for b in state.replicas.blobs.values() if b.n_parts > 1)
            most_copies = max([most_copies, *copies])
            await asyncio.sleep(0.005)
        pd.testing.assert_frame_equal((await total).sort_index(), table)
        assert most_copies == 1
