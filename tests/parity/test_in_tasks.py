"""What a task can do: submit more, give up its thread, and ask to run elsewhere."""

import asyncio
import threading

import dask
import pytest

from tests.tasks import inc


async def test_tasks_submit_tasks_deeper_than_there_are_threads(api, client, do):
    def fibonacci(n):
        if n < 2:
            return n
        with api.worker_client() as inner:
            return sum(inner.gather(inner.map(fibonacci, [n - 1, n - 2])))

    assert await do(client.submit(fibonacci, 7).result()) == 13


async def test_seceding_frees_the_thread_and_rejoining_takes_one_again(api, scheduler):
    def outer():
        api.secede()
        api.Event("inner ran").wait()
        api.rejoin()
        return "done"

    async with (
        api.Worker(scheduler.address, nthreads=1),
        api.Client(scheduler.address, asynchronous=True) as client,
    ):
        waiting = client.submit(outer, priority=1)
        await client.submit(lambda: api.Event("inner ran").set())
        assert await waiting == "done"
        assert await client.submit(inc, 1) == 2


async def test_a_task_scatters_and_computes_collections(api, client, do):
    def work():
        with api.worker_client() as inner:
            futures = inner.scatter([1, 2, 3])
            return inner.submit(sum, futures).result(), dask.delayed(inc)(1).compute()

    assert await do(client.submit(work).result()) == (6, 2)


async def test_a_task_can_ask_to_be_run_again(api, client, do, tmp_path):
    def reluctant():
        if not (tmp_path / "asked").exists():
            (tmp_path / "asked").touch()
            raise api.Reschedule
        return "ran"

    assert await do(client.submit(reluctant).result()) == "ran"


async def test_a_rescheduled_task_reaches_the_other_worker(api, awaited):
    busy, free = sorted(await awaited.nthreads())

    def picky(_):
        if api.get_worker().address == busy:
            raise api.Reschedule
        return api.get_worker().address

    assert await awaited.gather(awaited.map(picky, range(4))) == [free] * 4


def test_local_client_is_an_older_name(api, blocking):
    def work():
        with pytest.warns(UserWarning, match="has moved"), api.local_client() as inner:
            return inner.submit(inc, 1).result()

    assert blocking.submit(work).result() == 2


async def test_a_task_knows_its_key_and_its_worker(api, client, do, workers):
    def look():
        worker = api.get_worker()
        return worker.get_current_task(), worker.address, api.get_client().scheduler.address

    future = client.submit(look, key="look", workers=workers[1])
    assert await do(future.result()) == ("look", workers[1], client.scheduler.address)


def test_outside_a_task_there_is_no_worker(api):
    for call in (api.get_worker, api.secede):
        with pytest.raises(ValueError, match="No worker found"):
            call()
    with pytest.raises(ValueError, match="No clients found"):
        api.default_client()
    with pytest.raises(ValueError, match="No global client found and no address provided"):
        api.get_client()


async def test_the_default_client_is_the_newest_open_one(api, awaited, scheduler):
    async with api.Client(scheduler.address, asynchronous=True) as newer:
        assert api.default_client() is api.Client.current() is newer
        assert api.default_client(awaited) is awaited
        async with api.Client(scheduler.address, asynchronous=True, set_as_default=False):
            assert api.default_client() is newer
    assert api.default_client() is awaited


async def test_as_current_holds_for_its_own_coroutine_only(api, awaited, scheduler):
    newer = await api.Client(scheduler.address, asynchronous=True)
    entered, seen = asyncio.Event(), asyncio.Event()

    async def choose():
        with newer.as_current():
            entered.set()
            await seen.wait()
            return api.Client.current(allow_global=False)

    async def look():
        await entered.wait()
        with awaited.as_current():
            seen.set()
            return api.Client.current()

    assert await asyncio.gather(choose(), look()) == [newer, awaited]
    await newer.close()


def test_outside_as_current_no_client_is_current(api, blocking):
    errors = []

    def look():
        with pytest.raises(ValueError, match="Not running inside the `as_current`") as error:
            api.Client.current(allow_global=False)
        errors.append(error)

    with blocking.as_current():
        (thread := threading.Thread(target=look)).start()
        thread.join()
    assert errors


def test_entering_a_client_makes_it_current(api, blocking):
    assert api.Client.current(allow_global=False) is blocking
