import queue
import threading

import pytest

from tests.support import until, wait_until
from tests.tasks import divide, held, inc, noted, notes
from tidemill import CancelledError, Client, as_completed, fire_and_forget, wait


def test_wait(client, gate):
    quick, slow = client.submit(divide, 1, 0), client.submit(held, gate)
    assert wait([quick, slow], return_when="FIRST_COMPLETED") == ({quick}, {slow})
    with pytest.raises(TimeoutError):
        wait([quick, slow], timeout=0.01)
    gate.touch()
    assert wait({"nested": [quick, slow]}).done == {quick, slow}
    assert wait([]) == (set(), set())
    slow.cancel()
    with pytest.raises(CancelledError):
        wait(slow)


def test_as_completed_yields_in_order_of_completion_and_takes_more(client, gate):
    stream = as_completed([client.submit(held, gate, "slow"), client.submit(inc, 1)])
    assert next(stream).result() == 2
    stream.add(client.submit(inc, 2))
    assert stream.count() == 2
    assert next(stream).result() == 3
    gate.touch()
    assert [future.result() for future in stream] == ["slow"]
    assert stream.is_empty()


def test_as_completed_with_results_errors_duplicates_and_timeout(client, gate):
    good, bad = client.submit(inc, 1), client.submit(divide, 1, 0)
    assert list(as_completed([good, good], with_results=True)) == [(good, 2)] * 2
    with pytest.raises(ZeroDivisionError):
        next(as_completed([bad], with_results=True))
    ((_, (kind, _, _)),) = as_completed([bad], with_results=True, raise_errors=False)
    assert kind is ZeroDivisionError
    with pytest.raises(TimeoutError):
        next(as_completed([client.submit(held, gate)], timeout=0.01))


def test_batches(client):
    futures = client.map(inc, range(10))
    wait(futures)
    assert list(as_completed(futures).batches()) == [futures]


async def test_the_asynchronous_form(make_cluster):
    async with Client(await make_cluster(n_workers=1)) as client:
        futures = client.map(inc, range(5))
        values = [value async for _, value in as_completed(futures, with_results=True)]
        assert sorted(values) == await client.gather(futures) == [1, 2, 3, 4, 5]
        assert [batch async for batch in as_completed(futures).batches()] == [futures]
        assert (await wait(futures)).done == set(futures)
        assert await futures[0].result() == await futures[0] == 1
        assert isinstance(await client.submit(divide, 1, 0).exception(), ZeroDivisionError)
        assert len(client.scheduler_info()["workers"]) == 1
        seen = []
        futures[0].add_done_callback(seen.append)
        await until(lambda: seen)
        await futures[0].cancel()
        with pytest.raises(CancelledError):
            await futures[0]
        with pytest.raises(RuntimeError, match="async for"):
            next(as_completed([client.submit(inc, 100)]))


@pytest.mark.expects_errors
def test_callbacks_may_block_or_raise(client, caplog):
    seen = queue.SimpleQueue()
    client.submit(inc, 1).add_done_callback(lambda future: 1 / 0)
    client.submit(inc, 1).add_done_callback(
        lambda future: seen.put((client.submit(inc, future).result(), threading.current_thread()))
    )
    value, thread = seen.get(timeout=30)
    assert value == 3
    assert thread is not threading.main_thread()
    assert "ZeroDivisionError" in caplog.text


def test_fire_and_forget_outlives_its_client(client, gate, tmp_path):
    log, scheduler = tmp_path / "log", client.cluster.scheduler
    with Client(scheduler.address) as other:
        fire_and_forget(other.submit(noted, log, "done", other.submit(held, gate)))
    gate.touch()
    wait_until(lambda: notes(log) == ["done"] and not scheduler.tasks)
