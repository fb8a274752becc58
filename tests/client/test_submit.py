import asyncio
import functools
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from tests.support import wait_until
from tests.tasks import divide, held, identity, inc, large, noted, notes, where
from tidemill import Client, Future, Unschedulable, get_client, get_worker, wait

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Box:
    content: object


def test_a_future_from_start_to_finish(client, gate):
    future = client.submit(held, gate, "value")
    assert (future.status, future.done(), future.type) == ("pending", False, None)
    with pytest.raises(TimeoutError, match="held-"):
        future.result(timeout="10 ms")
    gate.touch()
    assert future.result() == "value"
    assert (future.status, future.done(), future.type) == ("finished", True, str)
    assert future.exception() is future.traceback() is None


def test_pure_calls_run_once_and_impure_ones_each_time(client, tmp_path):
    log = tmp_path / "log"
    pure = [client.submit(noted, log, "pure"), *client.map(noted, [log] * 2, ["pure"] * 2)]
    impure = [client.submit(noted, log, "impure", pure=False) for _ in range(2)]
    wait([pure, impure])
    assert len({future.key for future in pure}) == 1
    assert pure[0].key.startswith("noted-")
    assert sorted(notes(log)) == ["impure", "impure", "pure"]


def test_keys(client):
    assert client.submit(inc, 1, key=("a", np.int64(1))).key == ("a", 1)
    assert [each.key for each in client.map(inc, [1, 2], key=["x", "y"])] == ["x", "y"]
    assert client.map(inc, [1], key="stage")[0].key.startswith("stage-")
    with pytest.raises(ValueError, match="1 key for 2 calls"):
        client.map(inc, [1, 2], key=["x"])


def test_a_key_that_was_released_can_name_new_work(client):
    for n in range(200):
        future = client.submit(inc, n, key="same")
        assert future.result() == n + 1
        future.release()


def test_other_keywords_belong_to_the_function(client):
    keywords = {"actor": 1, "func": 3, "batch_size": 4, "cores": 5}
    assert client.submit(dict, **keywords).result() == keywords
    assert client.gather(client.map(dict, [{}], batch_size=1, timeout=2)) == [{"timeout": 2}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": ["list"]}, "cannot be a task's key"),
        ({"priority": "high"}, "priority"),
        ({"retries": -1}, "retries"),
        ({"resources": {"gpus": -1}}, "gpus"),
        ({"resources": {"memory": "lots"}}, "memory"),
        ({"resources": "gpu"}, "dict"),
        ({"workers": [object()]}, "workers"),
        ({"allow_other_workers": True}, "workers="),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with Client(n_workers=0, processes=False, dashboard_address=None) as client:
        with pytest.raises((TypeError, ValueError), match=message):
            client.submit(inc, 1, **options)
        with pytest.raises(TypeError, match="callable"):
            client.submit(5)


def test_futures_may_sit_anywhere_in_arguments(client):
    def nest(x):
        return [x, (x, {x}), {"k": Pair(x, Box([x])), x: frozenset([x])}]

    one = client.submit(inc, 0)
    assert client.submit(identity, nest(one)).result() == nest(1)
    assert client.submit(divide, x=one, y=one).result() == 1
    assert client.gather(client.map(divide, [4, 2], y=one)) == [4, 2]


@pytest.mark.parametrize("size", [500_000, None], ids=["large", "error"])
def test_a_chain_with_a_surprise_in_the_middle(client, gate, size):
    def step(previous, n):
        return b"x" * size if n == 50 else previous + b"."

    link = client.submit(held, gate, b"")
    for n in range(100):
        link = client.submit(step, link, n)
    gate.touch()
    if size:
        assert link.result() == b"x" * size + b"." * 49
    else:
        assert isinstance(link.exception(), TypeError)


def test_gather_keeps_the_shape(client):
    one, bad = client.submit(inc, 0), client.submit(divide, 1, 0)
    assert client.gather({"a": [one, (one, 5)], "b": Pair(one, "x")}) == {
        "a": [1, (1, 5)],
        "b": Pair(1, "x"),
    }
    assert (client.gather(one), client.gather(iter([one])), client.gather([])) == (1, [1], [])
    assert client.gather([one, bad, [bad]], errors="skip") == [1, []]


def test_gather_raises_without_waiting_for_the_rest(client, gate):
    with pytest.raises(ZeroDivisionError):
        client.gather([client.submit(held, gate), client.submit(divide, 1, 0)])


def test_large_values_in_every_position(client):
    array = np.arange(2_000_000)

    def closure(n):
        return int(array[n])

    doubled = client.submit(np.multiply, array, client.submit(inc, 1))
    assert np.array_equal(doubled.result(), array * 2)
    assert doubled.type is np.ndarray
    assert client.gather(client.map(closure, range(3))) == [0, 1, 2]
    assert client.gather(client.map(lambda n, table: table[n], [5], table=array)) == [5]
    assert client.submit(functools.partial(np.take, array), 7).result() == 7


def test_changing_a_value_does_not_change_what_was_submitted_or_stored(client):
    def scribble(array):
        array[:] = -1

    array = np.ones(2_000_000)
    stored, total = client.scatter(array), client.submit(np.sum, array)
    array[:] = 0
    client.submit(scribble, stored).result()
    stored.result()[:] = 5
    assert total.result() == client.submit(np.sum, stored).result() == 2_000_000


def test_scatter(client):
    assert client.gather(client.scatter([1, 2])) == [1, 2]
    assert client.scatter(1).key == client.scatter(1).key != client.scatter(1, hash=False).key
    first, second = client.scatter({"x": 1}), client.scatter({"x": 2})
    assert (first["x"].key, first["x"].result(), second["x"].result()) == ("x", 1, 2)
    for value in ("small", "large" * 100_000):
        everywhere = client.scatter(value, broadcast=True)
        assert (everywhere.status, everywhere.type) == ("finished", str)
        assert set(client.who_has([everywhere])[everywhere.key]) == set(client.nthreads())
    with pytest.raises(TypeError, match="lock"):
        client.scatter(threading.Lock())


def test_dropping_futures_frees_results_and_the_work_that_only_they_needed(client, gate, tmp_path):
    log, scheduler = tmp_path / "log", client.cluster.scheduler
    big = client.submit(large, log, 1)
    wait(big)
    (folder,) = client.run(lambda: get_worker().local_directory, workers=[0]).values()
    folder = tmp_path / folder
    assert list(folder.iterdir())
    blocked = client.submit(noted, log, "never", client.submit(held, gate), big)
    del big, blocked
    wait_until(lambda: not scheduler.tasks and not list(folder.iterdir()))
    gate.touch()
    assert client.submit(inc, 1).result() == 2
    assert notes(log) == ["1"]


def test_async_tasks(client):
    async def later(x):
        await asyncio.sleep(0.001)
        return await get_client().submit(inc, x)

    assert client.submit(later, 1).result() == 2


def test_tasks_may_wait_for_tasks_on_one_slot(processes):
    def fibonacci(n):
        if n < 2:
            return n
        with get_client() as client:
            return sum(client.gather(client.map(fibonacci, [n - 1, n - 2], pure=False)))

    def poll():
        future = get_client().submit(inc, 1)
        wait_until(future.done)
        return future.result()

    options = {"threads_per_worker": 1, "processes": processes, "dashboard_address": None}
    with Client(n_workers=1, **options) as client:
        assert client.submit(fibonacci, 9).result() == 34
        assert client.submit(poll).result() == 2


def test_a_future_in_a_closure_stays_a_future(client):
    one = client.submit(inc, 0)
    assert client.submit(lambda: one.result() + 1).result() == 2
    assert Future(one.key).result() == 1


def test_workers_restriction(client):
    addresses = {info["name"]: each for each, info in client.scheduler_info()["workers"].items()}
    assert client.gather(client.map(where, range(5), workers=1)) == [1] * 5
    placed = client.submit(where, workers=[addresses[0]])
    assert placed.result() == 0
    assert client.who_has([placed]) == {placed.key: [addresses[0]]}
    assert client.submit(inc, 1, workers="absent", allow_other_workers=True).result() == 2


@pytest.mark.parametrize(
    ("resources", "need"),
    [({"gpus": 2}, "gpus=2.*is 1"), ({"memory": "3GB"}, "memory"), ({"cores": 999}, "cores=999")],
)
def test_a_need_that_no_worker_can_meet_fails_without_starting_one(resources, need):
    options = {"resources": {"gpus": 1}, "memory_limit": "2GB", "dashboard_address": None}
    with Client(n_workers=0, **options) as client:
        adaptive = client.cluster.adapt()
        with pytest.raises(Unschedulable, match=need):
            client.submit(inc, 1, resources=resources).result()
        assert not adaptive.log
        modest = {"gpus": 1, "memory": "1GB", "cores": 1, "disk": 0, "licence": 0}
        assert client.submit(inc, 2, resources=modest).result() == 3


def test_the_blocking_client_is_thread_safe(client):
    def work(offset):
        for n in range(100):  # Keys overlap between threads, and are released all the time.
            assert client.submit(inc, (n + offset) % 7).result() == (n + offset) % 7 + 1

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_more_functions_than_are_cached(client):
    functions = [lambda n=n: n for n in range(600)]
    for _ in range(2):
        futures = [client.submit(function, pure=False) for function in functions]
        assert client.gather(futures) == list(range(600))
