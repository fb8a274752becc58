import asyncio
import concurrent.futures
import os

import pytest

from tests.support import wait_until
from tests.tasks import divide, held, inc, noted, notes
from tidemill import CancelledError, Client, get_client


def test_it_gives_standard_futures_and_every_keyword_to_the_function(client, tmp_path):
    log = tmp_path / "log"
    with client.get_executor() as executor:
        futures = [
            executor.submit(dict, key=1, priority=2, fn=3),
            executor.submit(bytes, 100_000),
            executor.submit(divide, 1, 0),
            *(executor.submit(noted, log, "ran") for _ in range(2)),
        ]
    assert isinstance(executor, concurrent.futures.Executor)
    assert all(type(each) is concurrent.futures.Future and each.done() for each in futures)
    assert futures[0].result() == {"key": 1, "priority": 2, "fn": 3}
    assert futures[1].result() == bytes(100_000)
    assert isinstance(futures[2].exception(), ZeroDivisionError)
    assert notes(log) == ["ran", "ran"]
    wait_until(lambda: not client.cluster.scheduler.tasks)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(inc, 1)
    with pytest.raises(TypeError, match="no option 'retires'"):
        client.get_executor(retires=1)


def test_cancelling_wakes_waiters_and_frees_the_workers(client, gate, tmp_path):
    executor, log = client.get_executor(), tmp_path / "log"
    futures = [executor.submit(held, gate, index, log) for index in range(2)]
    wait_until(lambda: len(notes(log)) == 2)
    assert all(each.cancel() for each in futures)
    assert concurrent.futures.wait(futures).done == set(futures)
    assert list(executor.map(inc, range(3))) == [1, 2, 3]
    with pytest.raises(TimeoutError):
        next(executor.map(held, [gate] * 4, timeout=0.01))
    wait_until(lambda: not client.cluster.scheduler.tasks)


def test_shutdown_cancels_only_what_has_not_started(client, gate, tmp_path):
    executor, log = client.get_executor(), tmp_path / "log"
    futures = [executor.submit(held, gate, index, log) for index in range(5)]
    wait_until(lambda: len(notes(log)) == 2)
    executor.shutdown(wait=False, cancel_futures=True)
    gate.touch()
    assert [each.result() for each in futures[:2]] == [0, 1]
    assert all(each.cancelled() for each in futures[2:])


def test_a_task_may_wait_for_an_executor_and_closing_fails_what_is_pending(gate):
    def outer():
        return get_client().get_executor().submit(inc, 1).result()

    with Client(n_workers=1, dashboard_address=None) as client:
        assert client.get_executor().submit(outer).result() == 2
        pending = client.get_executor().submit(held, gate)
    with pytest.raises(CancelledError, match="closed"):
        pending.result()


async def test_it_serves_the_loop_of_an_asynchronous_client_and_refuses_to_block_it(gate):
    async with Client(n_workers=1, dashboard_address=None) as client:
        executor = client.get_executor()
        assert await asyncio.get_running_loop().run_in_executor(executor, os.getpid) != os.getpid()
        future = executor.submit(held, gate, "done")
        for blocking in (future.result, executor.shutdown):
            with pytest.raises(RuntimeError, match=r"(?i)await"):
                blocking()
        gate.touch()
        assert await asyncio.wrap_future(future) == "done"
