"""Persisted collections in tasks, under other schedulers, and before a recorded task."""

import copy
import enum

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd

from tidemill import Client, get_client


def test_a_task_computes_with_a_persisted_collection_however_it_got_there(client):
    def persisted():
        return [
            da.arange(10, chunks=5).persist()[:5],
            dd.from_pandas(pd.Series(range(5)), npartitions=2).persist() + 0,
            db.from_sequence(range(5), npartitions=2).persist(),
            dask.delayed(np.arange)(5).persist(),
        ]

    def values(collection):
        return list(collection.compute())

    for index in range(4):
        ways = [
            client.submit(values, persisted()[index]),
            client.submit(values, client.scatter(persisted()[index], hash=False)),
            client.submit((lambda held: lambda: values(held))(persisted()[index])),
            client.submit(values, client.submit(make_in_a_task, pure=False)),
        ]
        assert client.gather(ways) == [[0, 1, 2, 3, 4]] * 4


def test_a_task_computes_a_graph_that_names_a_future(client):
    delayed = dask.delayed(lambda x: np.array([x]))(client.submit(abs, -5))
    assert client.submit(lambda it: it.compute().tolist(), delayed).result(30) == [5]


def test_members_of_a_notebooks_enum_are_grouped_together(client):
    class Band(enum.Enum):
        RED, GREEN, BLUE = "rgb"

    bands = db.from_sequence([*Band] * 8, npartitions=8)
    groups = bands.groupby(lambda band: band, shuffle="tasks").compute()
    assert {band: len(members) for band, members in groups} == dict.fromkeys(Band, 8)
    assert len(groups) == 3


def make_in_a_task():
    return get_client().persist(da.arange(5, chunks=2))


def test_other_schedulers_give_values_and_never_futures(client):
    array = da.arange(6, chunks=3).persist()
    for scheduler in ("sync", "threads"):
        assert array.compute(scheduler=scheduler).tolist() == [0, 1, 2, 3, 4, 5]
        assert (array + 1).sum().compute(scheduler=scheduler) == 21
    assert copy.deepcopy(array).sum().compute() == 15


def test_a_function_in_a_graph_may_ask_a_future_for_its_result(client):
    offset = client.scatter(10)
    blocks = da.arange(4, chunks=2).map_blocks(lambda block: block + offset.result(), dtype=int)
    assert blocks.compute().tolist() == [10, 11, 12, 13]


def test_what_is_made_from_a_graph_is_not_reused(tmp_path):
    source = tmp_path / "number"
    for number in ("1", "2"):
        source.write_text(number)
        with Client(n_workers=1, dashboard_address=None, run_directory=tmp_path / "run") as client:
            read = client.compute(dask.delayed(type(source).read_text, pure=True)(source))
            derived = client.submit(float, client.submit(int, read))
            assert derived.result() == float(number)
