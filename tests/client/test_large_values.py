"""Large arguments and results: stored once, kept small, and never changed behind a task's back."""

import dataclasses
import functools
import mmap
import operator
import os
import tracemalloc
import types

import numpy as np
import pytest

import tidemill
from tests.support import wait_until
from tests.tasks import identity
from tidemill import Client, wait
from tidemill.client.fingerprint.fingerprint import fingerprint
from tidemill.protocol.storage import blobs, store

WORDS = {f"word{n}": n for n in range(20_000)}


@dataclasses.dataclass(slots=True, frozen=True)
class Job:
    number: int
    table: object


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, dashboard_address=None, set_as_default=False) as client:
        yield client


def stored(client):
    client.scheduler_info()
    return client.cluster.scheduler._state.replicas.spill.nbytes


def size_of_table(*args, **kwargs):
    found = [*args, *kwargs.values()][-1]
    found = found[-1] if type(found) is tuple else found
    return len(found.args[0] if callable(found) else getattr(found, "table", found))


@pytest.mark.parametrize(
    "table",
    [WORDS, list(WORDS), set(WORDS), "".join(WORDS), os.urandom(200_000), np.arange(30_000)],
    ids=lambda table: type(table).__name__,
)
def test_an_argument_of_many_calls_is_stored_once_wherever_it_sits(table):
    ways = [
        lambda word: client.submit(size_of_table, word, table),
        lambda word: client.submit(size_of_table, word, table=table, pure=False),
        lambda word: client.submit(size_of_table, (*WORDS.keys() & {word}, *[[]] * 50, table)),
        lambda word: client.submit(size_of_table, types.SimpleNamespace(word=word, table=table)),
        lambda word: client.submit(size_of_table, Job(word, table)),
        lambda word: client.submit(size_of_table, functools.partial(max, table, word)),
    ]
    with Client(n_workers=0, processes=False, dashboard_address=None) as client:
        futures, once = [ways[0]("")], stored(client)
        futures += [way(word) for way in ways for word in list(WORDS)[:3]]
        assert 100_000 < once == stored(client)
        client.cluster.scale(1)
        assert client.gather(futures) == [len(table)] * 19
        del futures
        wait_until(lambda: not stored(client))


@pytest.mark.parametrize(
    "wrap", [lambda a, n: functools.partial(operator.getitem, a, n), lambda a, n: lambda: a[n]]
)
def test_so_is_the_data_of_functions_that_differ_from_call_to_call(wrap):
    table = np.arange(100_000)
    with Client(n_workers=0, processes=False, dashboard_address=None) as client:
        futures = [client.submit(wrap(table, n)) for n in range(20)]
        assert stored(client) < 2.1 * table.nbytes
        client.cluster.scale(1)
        assert client.gather(futures) == list(range(20))


def test_large_arguments_keep_their_sharing_and_equal_ones_stay_apart(client):
    def look(one, other, again, rows, row, future):
        one[0] = 1
        return other[0], again is one, rows[7] is row, rows[-1], future

    rows, zeros, future = [[n] for n in range(20_000)], np.zeros(10_000), client.submit(abs, -5)
    rows.append(future)
    for _ in range(2):
        seen = client.submit(look, zeros, zeros.copy(), zeros, rows, rows[7], future, pure=False)
        assert seen.result() == (0, True, True, 5, 5)


def test_an_argument_that_changes_between_calls_is_sent_as_it_was_each_time(client):
    table, futures = np.zeros(10_000), []
    for n in range(3):
        table[-1] = n
        futures.append(client.submit(np.sum, table, pure=False))
    assert client.gather(futures) == [0, 1, 2]


def test_a_large_array_is_read_in_place_and_writing_to_it_reaches_nobody_else(client):
    def spoil(array):
        array[:] = 0
        while getattr(array, "base", None) is not None:
            array = array.base
        return isinstance(array.obj, mmap.mmap)

    ones = client.submit(np.ones, 200_000)
    assert all(client.gather([client.submit(spoil, ones, pure=False) for _ in range(4)]))
    assert client.submit(np.sum, ones).result() == ones.result().sum() == 200_000


@pytest.mark.parametrize(
    "array",
    [
        np.arange(90_000.0).reshape(300, 300)[::2, ::-3],
        np.arange(20_000).astype("datetime64[s]"),
        np.arange(20_000).astype(">m8[ns]")[::2],
        np.array([[n] for n in range(10_000)] + [None], object)[::2],
        np.broadcast_to(np.arange(100.0), (100, 100)),
    ],
    ids=["strided", "dates", "strided durations", "objects", "small broadcast"],
)
def test_arrays_of_any_layout_arrive_equal_and_writable(client, array):
    back = client.submit(identity, array, pure=False).result()
    assert (back.dtype, back.shape, back.flags.writeable) == (array.dtype, array.shape, True)
    assert back.tolist() == array.tolist()


def test_a_broadcast_array_stays_small_as_an_argument_and_as_a_result(client):
    field = np.broadcast_to(np.arange(5000.0)[:, None], (5000, 5000))
    tracemalloc.start()
    try:
        back = client.submit(identity, field).result()
        assert tracemalloc.get_traced_memory()[1] < field.nbytes / 20
    finally:
        tracemalloc.stop()
    assert back.strides == field.strides
    assert np.array_equal(back[:, -1], field[:, 0])


def test_a_broadcast_array_has_the_key_that_run_directories_know_it_by(monkeypatch):
    fields = [
        np.broadcast_to(np.arange(600).astype(t), (2, 300, 600)) for t in ("f8", "M8[s]", ">i4")
    ]
    fields.append(fields[0].T)
    digests = [fingerprint(each).digest for each in fields]
    monkeypatch.setattr("tidemill.protocol.arrays.LARGEST_FILLED_IN", 10**9)
    assert digests == [fingerprint(each).digest for each in fields]


def address_noted(array):
    """Adds one to all but the last item, which becomes how often the array stayed where it was."""
    worker = tidemill.get_worker()
    result = array + 1
    result[-1] = array[-1] + (
        getattr(worker, "address_before", 0) == id(array) and array.base is None
    )
    worker.address_before = id(result)
    return result


def run_chain(client, step, state, length):
    wait(client.submit(step, state, pure=False))  # So that its duration is known.
    with tidemill.Lock("start", client=client):
        state = client.submit(after_lock, "start", state, pure=False)
        for _ in range(length):
            state = client.submit(step, state, pure=False)
        client.scheduler_info()
    return state.result()


def after_lock(name, value):
    with tidemill.Lock(name):
        return value


def test_a_chain_hands_its_arrays_on_as_they_are(client):
    result = run_chain(client, address_noted, np.zeros(100_000), 100)
    assert result[0] == 100
    assert result[-1] > 10


@pytest.mark.parametrize(
    "wrap", [identity, lambda a: a[:], lambda a: a.reshape(2, -1), lambda a: [a]]
)
def test_a_result_that_something_else_refers_to_is_not_handed_on(client, wrap):
    def step(previous):
        (previous[0] if type(previous) is list else previous)[...] = 1
        worker = tidemill.get_worker()
        if not hasattr(worker, "constant"):
            worker.constant = np.zeros(100_000)
        return wrap(worker.constant)

    assert not np.any(run_chain(client, step, np.zeros((2, 50_000)), 30))


def test_a_store_over_its_budget_writes_values_out_and_they_can_still_be_read(monkeypatch):
    written = []
    monkeypatch.setattr(store, "write_out", lambda path: written.append(blobs.write_out(path)))
    with Client(
        n_workers=1, processes=False, memory_limit="10MB", dashboard_address=None
    ) as client:
        blocks = client.map(np.full, [125_000] * 10, range(10))
        wait_until(lambda: len(written) == 6)  # Four fit in half of the limit.
        assert client.gather(client.map(np.mean, blocks)) == list(range(10))


def test_a_loop_that_is_fed_large_inputs_keeps_few_of_them():
    with Client(n_workers=1, processes=False, dashboard_address=None) as client:
        state, most = np.zeros(10_000), 0
        for n in range(100):
            state = client.submit(lambda state, batch: state + batch[0], state, np.full(125_000, n))
            wait(state)
            most = max(most, stored(client))
        assert most < 40e6
        assert client.submit(operator.getitem, state, 0).result() == sum(range(100))
