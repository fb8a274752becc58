"""Futures in functions, in results and in scattered values, and those of other clients."""

import functools
import operator

import pytest

from tests.support import wait_until
from tests.tasks import held
from tidemill import Client, Future, get_client, wait


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=1, dashboard_address=None, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def nothing_is_left(client):
    yield
    client._submitter.callees.clear()
    wait_until(lambda: not client.cluster.scheduler.tasks)


class Holder:
    def __init__(self, future):
        self.future = future

    def read(self):
        return self.future.result() + 1


def call(function):
    return function()


def awaiting(future):
    async def task():
        return await future + 1

    return task


CARRIERS = {
    "a coroutine that awaits": lambda future: (awaiting(future),),
    "a closure that asks": lambda future: (lambda: future.result() + 1,),
    "a closure that uses the value": lambda future: (lambda: future + 1,),
    "a bound method": lambda future: (Holder(future).read,),
    "a partial": lambda future: (functools.partial(operator.add, future), 1),
    "a large function": lambda future, data=bytes(300_000): (
        lambda: future.result() + 1 + data[0],
    ),
    "an argument that asks": lambda future: (call, lambda: future.result() + 1),
    "an argument that waits": lambda future: (call, lambda: len(wait([future]).done) + 2),
    "an argument that uses the value": lambda future: (call, lambda: future + 1),
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_future_in_a_function_outlives_its_last_reference(client, carrier, gate):
    busy = client.submit(held, gate, priority=1)
    future = client.submit(*CARRIERS[carrier](client.submit(abs, -2)))
    client.nthreads()  # By now the scheduler knows that ours has gone.
    gate.touch()
    assert future.result(30) == 3
    del busy


def test_futures_that_a_method_never_names_are_not_its_inputs(client):
    class Sweep:
        def invert(self, x):
            return 1 / x

    sweep = Sweep()
    sweep.futures = []
    for x in (0, 2):
        sweep.futures.append(client.submit(sweep.invert, x))
    assert sweep.futures.pop().result(30) == 0.5
    sweep.futures.clear()


def fan_out(count, padding):
    return get_client().map(operator.neg, range(count)), get_client().scatter(7), bytes(padding)


@pytest.mark.parametrize("padding", [0, 50_000])
def test_futures_in_a_result_last_as_long_as_it_does(client, padding):
    outer = client.submit(fan_out, 3, padding)
    wait(outer)
    client.submit(lambda: get_client().nthreads(), pure=False).result()  # The task's have gone.
    read = client.submit(lambda it: [each.result() for each in (*it[0], it[1])], outer)
    assert read.result(30) == [0, -1, -2, 7]
    mapped, scattered, _ = outer.result()
    del outer, read
    assert scattered.client is client
    assert client.gather([*mapped, scattered]) == [0, -1, -2, 7]


def test_a_future_from_a_result_can_be_cancelled(client, tmp_path):
    outer = client.submit(lambda: get_client().submit(held, tmp_path / "never"))
    inner = outer.result()
    task = client.cluster.scheduler.tasks[inner.key]
    wait_until(lambda: not any(each.is_nested for each in task.wanted_by))
    inner.cancel()
    assert client.submit(abs, -1).result(30) == 1


def test_a_future_in_a_scattered_value_lasts_as_long_as_it_does(client):
    scattered = client.scatter(Holder(client.submit(abs, -4)))
    assert client.submit(Holder.read, scattered).result(30) == 5


def test_two_clients_use_each_others_futures(client):
    with Client(client.cluster, set_as_default=False) as other:
        for n in range(1, 40):
            ours, theirs = client.submit(operator.neg, n), other.submit(operator.neg, -n)
            if n % 2:
                wait([ours, theirs])
            crossed = [client.submit(abs, theirs), other.submit(abs, ours)]
            crossed.append(other.submit(Holder(ours).read))
            del ours, theirs
            assert [each.result(30) for each in crossed] == [n, n, 1 - n]


def test_a_name_that_is_looked_up_gives_its_dependants_new_keys(client):
    with Client(client.cluster, set_as_default=False) as other:
        dependants = []
        for value in (1, 2):
            named = other.submit(abs, value, key="data")
            wait(named)
            dependants.append(client.submit(float, Future("data", client)))
            assert dependants[-1].result(30) == value
            del named
            wait_until(lambda: "data" not in client.cluster.scheduler.tasks)


def test_a_large_function_can_be_submitted_after_a_restart(client):
    large = functools.partial(lambda data, n: len(data) + n, bytes(300_000))
    assert client.submit(large, 1).result(30) == 300_001
    client.restart()
    assert client.submit(large, 2).result(30) == 300_002
