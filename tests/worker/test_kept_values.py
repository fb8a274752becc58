"""Values that stay in a worker: shared inputs, and results that cannot be pickled."""

import functools
import os
import sqlite3
import threading
import time

import numpy as np
import pytest

import tidemill
from tests.support import wait_until
from tests.tasks import held, note, notes
from tidemill import Client, get_worker, wait
from tidemill.worker.task.values.aliasing import copier_of
from tidemill.worker.task.values.kept import KeptValues, itself
from tidemill.worker.task.values.reloads import Reloads


def start(**options):
    return Client(**{"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None, **options})


@pytest.fixture(scope="module")
def client():
    with start(set_as_default=False) as client:
        yield client


def kept(client):
    def count():
        values = get_worker()._values
        return len(values.held) + sum(isinstance(name, str) for name in values._entries)

    return sum(client.run(count).values())


def model_class():
    """It travels by value, as a script's does, and has a variable, so tasks may be given copies."""

    class Model:
        seen = []  # noqa: RUF012

        def __init__(self, log, size):
            self.log, self.weights = log, bytes(size)

        def __setstate__(self, state):
            vars(self).update(state)
            note(self.log, "loaded")

    return Model


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_shared_value_is_built_once_in_each_worker_and_others_for_each_task(
    client, tmp_path, size
):
    cls = model_class()

    def predict(model, _):
        time.sleep(0.002)
        return isinstance(model, cls)

    for shared, most in [(True, 2), (False, 20)]:
        log = tmp_path / str(shared)
        model = client.scatter(cls(log, size), shared=shared)
        assert all(client.gather([client.submit(predict, model, n) for n in range(20)]))
        assert len(notes(log)) <= most if shared else len(notes(log)) >= most
    del model
    wait_until(lambda: not kept(client))


def test_scattering_an_equal_value_as_shared_leaves_the_first_private(client):
    [private], [shared] = client.scatter([[]]), client.scatter([[]], shared=True)

    def lengths(future):
        grow = functools.partial(client.submit, pure=False, workers=min(client.nthreads()))
        return [grow(lambda x: x.append(0) or len(x), future).result() for _ in range(3)]

    assert (lengths(private), lengths(shared)) == ([1, 1, 1], [1, 2, 3])


def test_with_the_setting_inputs_and_functions_are_shared_but_arguments_are_not(tmp_path):
    @functools.cache
    def load():
        return note(tmp_path / "function", "called")

    def add_one(array):
        array += 1
        return array[0]

    with tidemill.config.set({"worker.share-inputs": True}), start() as client:
        model = client.submit(model_class(), tmp_path / "input", 10)
        wait(client.map(lambda _, model: load(), range(40), model=model))
        assert len(notes(tmp_path / "input")) <= 2
        assert len(notes(tmp_path / "function")) <= 4  # Its two threads may call it at once.
        zeros = np.zeros(50_000)
        assert set(
            client.gather([client.submit(add_one, zeros, pure=False) for _ in range(9)])
        ) == {1}
        for _ in range(2):  # The same key, but a new value.
            log, first = client.submit(list, key="log"), min(client.nthreads())
            grown = client.submit(lambda x: x.append(0) or len(x), log, pure=False, workers=first)
            assert grown.result() == 1
            del log, grown


@pytest.mark.parametrize(
    "value",
    [dict.fromkeys(range(20_000), (1, "a")), list(range(20_000)), [[n] for n in range(20_000)]],
    ids=["flat dict", "flat list", "nested"],
)
def test_no_task_can_tell_when_a_value_is_reused_unasked(client, value):
    def spoil(given):
        was_whole = given == value
        given[0].clear() if type(given[0]) is list else given.clear()
        return was_whole

    [future] = client.scatter([value])
    assert all(client.submit(spoil, future, pure=False).result() for _ in range(12))


def test_only_what_cannot_change_is_reused_unasked():
    text, pairs = "a" * 100, ((1, b"a"), frozenset({2.0}))
    assert (copier_of(text)() is text, copier_of(pairs)() is pairs) == (True, True)
    for value in ({"a": pairs}, [text], {pairs}):
        assert copier_of(value)() == value
        assert copier_of(value)() is not value
    for value in (
        [[]],
        {"a": ([],)},
        {object(): 1},
        np.zeros(3),
        bytearray(3),
        (type("S", (str,), {})(),),
    ):
        assert copier_of(value) is None


def test_the_least_recently_used_go_when_the_room_is_full_but_not_those_that_were_asked_for():
    values, built = KeptValues(memory_limit=4000), []
    for name in [*"abcdefghijkl", "a", "b", "l"]:
        values.get(name, 0 if name == "a" else 200, functools.partial(built.append, name), itself)
    assert built == [*"abcdefghijkl", "b"]


class SlowToLoad:
    def __init__(self):
        self.padding = bytes(50_000)

    def __setstate__(self, state):
        time.sleep(0.15)


def test_loading_one_value_again_and_again_is_warned_of_once(caplog):
    with start(threads_per_worker=1) as client:
        value = client.scatter({"model": SlowToLoad()})["model"]
        wait([client.submit(id, value, pure=False) for _ in range(22)])
        wait_until(lambda: "shared=True" in caplog.text)
        client.scheduler_info()
    assert caplog.text.count("unpickling the same input, 'model', again") == 1


def test_loads_that_are_a_small_part_of_the_work_or_of_different_values_pass_in_silence():
    seldom, varied, often = Reloads(), Reloads(), Reloads()
    assert not any(seldom.is_worth_saying("a", 1, 10 * n) for n in range(100))
    assert not any(varied.is_worth_saying(n, 1, n) for n in range(100))
    assert sum(often.is_worth_saying("a", 1, 2 * n) for n in range(100)) == 1


def connect():
    return sqlite3.connect(":memory:", check_same_thread=False)


def query(connection, text, *_):
    return connection.execute(text).fetchall(), get_worker().address


def test_readers_of_an_unpicklable_result_run_where_it_is(client):
    connection = client.submit(connect, pure=False)
    table = client.submit(query, connection, "create table t as select 7")
    # Threads that ran the same text at once would share sqlite3's cached statement.
    readers = [client.submit(query, connection, f"select * from t--{n}", table) for n in range(20)]
    _, home = table.result()
    assert client.who_has([connection])[connection.key] == [home]
    assert client.gather(readers) == [([(7,)], home)] * 20
    assert (connection.status, connection.type) == ("finished", sqlite3.Connection)
    with pytest.raises(TypeError, match=r"could not be pickled.*Tasks can use it on the worker"):
        connection.result()
    assert client.submit(query, connection, "select 1").result() == ([(1,)], home)
    del connection, table, readers
    wait_until(lambda: not kept(client))


def test_an_unpicklable_result_fails_only_the_tasks_to_which_it_would_have_to_move(client):
    one, other = client.nthreads()
    locks = [client.submit(threading.Lock, pure=False, workers=each) for each in (one, other)]
    for reader in (client.submit(id, locks[0], workers=other), client.submit(len, locks)):
        with pytest.raises(TypeError, match="could not be pickled"):
            reader.result()
    assert client.submit(bool, locks[0], workers=other, allow_other_workers=True).result()
    assert client.shell("true", after=locks).result().returncode == 0


def test_gather_reports_an_unpicklable_result_without_waiting_for_the_others(client, gate):
    futures = [client.submit(held, gate), client.submit(threading.Lock, pure=False)]
    with pytest.raises(TypeError, match="could not be pickled"):
        client.gather(futures)
    gate.touch()
    assert len(client.gather(futures, errors="skip")) == 1


def test_an_unpicklable_result_keeps_its_worker_and_is_made_again_if_that_dies():
    with start(n_workers=0, threads_per_worker=1) as client:
        client.cluster.adapt(maximum=2, interval="10ms", wait_count=1)
        connection = client.submit(connect)
        pid = client.submit(lambda _: os.getpid(), connection).result()
        client.cluster.adapt(minimum=2)
        client.wait_for_workers(2)
        client.cluster.adapt(minimum=0, interval="10ms", wait_count=1)
        wait_until(lambda: list(client.run(os.getpid, on_error="ignore").values()) == [pid])
        os.kill(pid, 9)
        assert client.submit(query, connection, "select 1").result()[0] == [(1,)]
        del connection
        wait_until(lambda: not client.nthreads())
