"""The client's and the future's remaining methods and keywords."""

import asyncio
import contextlib
import json
import os
import re
import sys
from collections import namedtuple
from concurrent.futures import CancelledError

import dask
import dask.array as da
import pytest

from tests.support import until
from tests.tasks import held, inc

Point = namedtuple("Point", "x y")


async def test_threads_by_worker(client, do, workers):
    assert await do(client.ncores()) == dict.fromkeys(workers, 2)
    assert await do(client.nthreads(workers=workers[:1])) == {workers[0]: 2}


async def test_who_has_and_has_what_agree(api, client, do, workers):
    future = client.submit(os.urandom, 200_000, workers=workers[0], pure=False)
    await do(api.wait(future))
    assert workers[0] in (await do(client.who_has([future])))[future.key]
    has = await do(client.has_what())
    assert set(has) == set(workers)
    assert future.key in has[workers[0]]
    assert list(await do(client.has_what(workers[1]))) == [workers[1]]


async def test_sizes_by_key_and_by_function(api, client, do):
    futures = client.map(os.urandom, [100_000, 300_000], pure=False)
    await do(api.wait(futures))
    sizes = await do(client.nbytes([future.key for future in futures], summary=False))
    assert [round(sizes[future.key], -4) for future in futures] == [100_000, 300_000]
    assert round((await do(client.nbytes()))["urandom"], -4) == 400_000


@pytest.mark.parametrize("size", [10, 200_000])
async def test_replicate_adds_and_removes_copies(api, awaited, size):
    future = awaited.submit(os.urandom, size)
    await awaited.replicate([future])
    assert len((await awaited.who_has([future]))[future.key]) == 2
    await awaited.replicate([future], n=1)
    assert len((await awaited.who_has([future]))[future.key]) == 1
    with pytest.raises(ValueError):
        await awaited.replicate([future], n=0)


async def test_rebalance_keeps_every_value(api, awaited):
    first = min(await awaited.nthreads())
    futures = await awaited.scatter([os.urandom(200_000) for _ in range(6)], workers=first)
    before = await awaited.gather(futures)
    await awaited.rebalance()
    assert await awaited.gather(futures) == before
    with pytest.raises(KeyError, match="Could not rebalance keys"):
        await awaited.rebalance([awaited.submit(divmod, 1, 0)])


async def test_versions(client, do, workers):
    versions = await do(client.get_versions(check=True, packages=["pytest"]))
    assert sorted(versions["workers"]) == workers
    for each in (versions["client"], versions["scheduler"], *versions["workers"].values()):
        assert each["packages"]["pytest"] == pytest.__version__
        assert each["host"]["python"].startswith(f"3.{sys.version_info.minor}.")


async def test_run_on_scheduler(client, do, workers):
    async def later(n):
        await asyncio.sleep(0)
        return n

    count = await do(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.workers)))
    assert count == 2
    assert await do(client.run_on_scheduler(later, n=4)) == 4
    with pytest.raises(ZeroDivisionError):
        await do(client.run_on_scheduler(divmod, 1, 0))


async def test_logs_are_pairs_of_a_level_and_a_text(awaited):
    logs = await awaited.get_scheduler_logs(n=2)
    assert len(logs) <= 2
    by_worker = await awaited.get_worker_logs(n=5)
    assert by_worker.keys() == (await awaited.nthreads()).keys()
    for level, text in (*logs, *(entry for each in by_worker.values() for entry in each)):
        assert level in ("DEBUG", "INFO", "WARNING", "ERROR")
        assert isinstance(text, str)


def test_restarting_one_worker_spares_the_other_and_the_futures(api):
    with api.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        before = client.run(os.getpid)
        chosen, spared = before
        future = client.submit(inc, 1, workers=chosen, allow_other_workers=True)
        future.result()
        assert client.restart_workers([chosen]) == {chosen: "OK"}
        client.wait_for_workers(2)
        after = client.run(os.getpid)
        assert after[spared] == before[spared]
        assert before[chosen] not in after.values()
        assert future.result() == 2
        client.set_metadata("note", 1)
        client.restart()
        assert client.get_metadata("note", None) is None


async def test_a_scheduler_file_lets_another_client_in(api, awaited, tmp_path):
    awaited.write_scheduler_file(path := str(tmp_path / "scheduler.json"))
    assert json.loads((tmp_path / "scheduler.json").read_text())["address"]
    async with api.Client(scheduler_file=path, asynchronous=True) as other:
        assert await other.submit(inc, 1) == 2


async def test_reprs(api, awaited, scheduler, gate):
    pattern = rf"<Client: '{scheduler.address}' processes=2 threads=4, memory=[\d.]+ [GM]iB>"
    assert re.fullmatch(pattern, repr(awaited))
    pending, failed = awaited.submit(held, gate, key="p"), awaited.submit(divmod, 1, 0, key="f")
    finished = awaited.submit(inc, 1, key="d")
    await api.wait([finished, failed])
    assert repr(pending) == "<Future: pending, key: p>"
    assert repr(finished) == "<Future: finished, type: int, key: d>"
    assert repr(failed) == "<Future: error, key: f>"
    gate.touch()
    await awaited.close()
    assert repr(awaited) == "<Client: No scheduler connected>"


async def test_ids_and_the_futures_that_a_client_holds(api, awaited, scheduler):
    async with api.Client(scheduler.address, asynchronous=True, name="survey") as named:
        assert named.id.startswith("Client-survey-")
        assert named.id != awaited.id
        future = named.submit(inc, 1)
        await future
        assert {key: each.status for key, each in named.futures.items()} == {future.key: "finished"}
        assert future.executor is named
        del future
        await until(lambda: not named.futures)


async def test_a_closed_client_says_so(api, awaited):
    await awaited.close()
    assert (awaited.status, awaited.scheduler) == ("closed", None)
    with pytest.raises(Exception, match="closed"):
        awaited.submit(inc, 1)


async def test_keywords_by_name_and_those_without_effect(client, do):
    assert await do(client.submit(func=abs, key="failing").exception()) is not None
    assert await do(client.submit(inc, 1, fifo_timeout="1s", actor=False).result()) == 2
    assert await do(client.gather(client.map(inc, [1], fifo_timeout=0, batch_size=1))) == [2]
    assert set((await do(client.run(function=lambda: 1))).values()) == {1}


async def test_futures_of_and_awaiting_a_collection(api, awaited):
    array = awaited.persist(da.ones(10, chunks=5) + 1)
    futures = api.futures_of(array)
    assert [future.key for future in futures] == [(array.name, 0), (array.name, 1)]
    assert await array is array
    assert all(future.done() for future in futures)
    assert api.futures_of({"a": [futures[0]], "b": futures[0]}) == [futures[0]]
    await awaited.cancel(array)
    with pytest.raises(CancelledError):
        awaited.futures_of(array)


async def test_a_collection_is_rebuilt_on_the_futures_that_exist(api, awaited):
    first = dask.delayed(inc)(1)
    second = dask.delayed(inc)(first)
    persisted = awaited.persist(first)
    await api.wait(persisted)
    assert await awaited.compute(awaited.normalize_collection(second)) == 3


def address(api, *_):
    return api.get_worker().address


async def test_annotations_apply_to_submit_and_map(api, client, do, workers, tmp_path):
    def flaky():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            raise OSError

    with dask.annotate(workers=workers[1], retries=1):
        futures = [client.submit(address, api), *client.map(address, [api] * 6, range(6))]
        given, retried = client.submit(address, api, -1, workers=workers[0]), client.submit(flaky)
    assert set(await do(client.gather(futures))) == {workers[1]}
    assert await do(client.gather([given, retried])) == [workers[0], None]


@pytest.mark.parametrize("choose", [lambda worker: worker, lambda worker: lambda key: worker])
def test_unoptimised_layers_keep_their_own_annotations(api, blocking, choose):
    workers, array = sorted(blocking.nthreads()), da.zeros(4, chunks=1, dtype=int)
    for worker in workers:
        with dask.annotate(workers=choose(worker)):
            array = array.map_blocks(lambda b: 10 * b + 1 + workers.index(address(api)), dtype=int)
    assert array.compute(optimize_graph=False).tolist() == [12] * 4


async def test_an_address_needs_no_scheme(api, awaited):
    worker = max(await awaited.nthreads())
    assert await awaited.submit(address, api, workers=worker.removeprefix("tcp://")) == worker


async def test_a_cancelled_future_has_the_reason(api, awaited, gate):
    future = awaited.submit(held, gate)
    await future.cancel(reason="too dear", msg="The budget is spent.")
    with pytest.raises(CancelledError) as caught:
        await future
    assert (caught.value.key, caught.value.reason) == (future.key, "too dear")
    gate.touch()


def test_as_completed_in_full(api, blocking):
    futures = blocking.map(inc, range(4))
    api.wait(futures)
    sequence = api.as_completed(futures[:2], with_results=True)
    assert re.fullmatch(r"<as_completed: waiting=\d done=\d>", repr(sequence))
    sequence.update(futures[2:])
    assert sequence.count() == 4
    assert sorted(value for batch in sequence.batches() for _, value in batch) == [1, 2, 3, 4]
    assert sequence.is_empty()
    assert not sequence.has_ready()
    assert sequence.next_batch(block=False) == []
    sequence.add(futures[0])
    assert sequence.next() == (futures[0], 1)
    sequence.add(futures[0])
    sequence.clear()
    assert list(sequence) == []


async def test_waiting_for_workers_that_do_not_come(api, awaited):
    await awaited.wait_for_workers(2)
    with pytest.raises(TimeoutError, match=r"2/3 workers arrived after"):
        await awaited.wait_for_workers(3, timeout="10 ms")


def test_spans_nest(api, blocking):
    with api.span("survey"), api.span("counting"):
        assert dask.get_annotations()["span"]["name"] == ("survey", "counting")
        assert dask.delayed(inc)(1).compute() == 2


def test_sync_runs_a_coroutine_on_the_clients_loop(api, blocking):
    assert api.sync(blocking.loop, asyncio.sleep, 0, result=3) == 3
    assert blocking.sync(asyncio.sleep, 0, result=4) == 4
    assert blocking.sync(blocking.scheduler.identity)["address"] == blocking.scheduler.address
    with pytest.raises(TimeoutError):
        api.sync(blocking.loop, asyncio.sleep, 60, callback_timeout=0.01)


@pytest.mark.dasks_way
class TestDasksWay:
    async def test_tasks_of_a_worker_share_an_input(self, awaited):
        worker = min(await awaited.nthreads())
        [seen] = await awaited.scatter([[]], workers=worker)
        for n in range(2):
            await awaited.submit(list.append, seen, n, workers=worker)
        assert await awaited.submit(list, seen, workers=worker) == [0, 1]

    def test_an_executor_is_pure(self, blocking):
        with blocking.get_executor() as executor:
            draws = [executor.submit(os.urandom, 16) for _ in range(2)]
            assert draws[0].result() == draws[1].result()

    def test_what_cannot_be_pickled_fails_at_once(self, blocking):
        with pytest.raises(TypeError):
            blocking.submit(inc, (n for n in range(3)))

    def test_a_future_inside_an_object_stays_a_future(self, blocking):
        class Box:
            def __init__(self, future):
                self.future = future

        future = blocking.submit(inc, 1)
        assert blocking.submit(lambda box: box.future.key, Box(future)).result() == future.key

    def test_a_named_tuple_is_scattered_by_item(self, api, blocking):
        point = blocking.scatter(Point(1, 2))
        assert isinstance(point.x, api.Future)

    async def test_a_cancelled_future_has_no_exception(self, awaited, gate):
        future = awaited.submit(held, gate)
        await future.cancel()
        assert await future.exception() is None
        gate.touch()

    async def test_a_cancellation_has_one_of_dasks_reasons(self, awaited, gate):
        future = awaited.submit(held, gate)
        await future.cancel()
        gate.touch()
        with pytest.raises(CancelledError, match=f"{future.key} cancelled for reason: unknown"):
            await future
        with pytest.raises(CancelledError) as caught:
            await awaited.submit(inc, future)
        assert caught.value.reason == "lost dependencies"

    def test_the_client_of_a_with_block_stays_the_default(self, api, blocking):
        with contextlib.closing(api.Client(blocking.cluster)):
            assert api.default_client() is api.get_client() is blocking

    def test_skipped_errors_leave_none_inside_a_structure(self, blocking):
        good, bad = blocking.submit(inc, 1), blocking.submit(divmod, 1, 0)
        assert blocking.gather({"a": good, "b": bad}, errors="skip") == {"a": 2, "b": None}
        assert blocking.gather((good, [bad, good]), errors="skip") == (2, [None, 2])

    async def test_scatter_gives_up_if_no_worker_comes(self, api, scheduler):
        async with api.Client(scheduler.address, asynchronous=True) as client:
            with pytest.raises(TimeoutError, match="No valid workers found"):
                await client.scatter(1, timeout=0.05)
            async with api.Worker(scheduler.address, nthreads=1):
                assert await (await client.scatter(1, timeout=30)) == 1

    async def test_an_asynchronous_client_describes_the_scheduler_at_once(self, awaited):
        assert awaited.scheduler_info()["address"] == awaited.scheduler.address
        assert isinstance(awaited.scheduler_info()["workers"], dict)

    async def test_a_value_is_with_one_worker(self, api, blocking):
        future = blocking.submit(os.urandom, 200_000, pure=False)
        api.wait(future)
        assert len(blocking.who_has([future])[future.key]) == 1
