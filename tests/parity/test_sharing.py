"""Published datasets, metadata and events."""

import asyncio
import logging

import dask
import pytest

from tests.support import until
from tests.tasks import inc


async def test_datasets_are_published_listed_and_removed(client, do):
    data = await do(client.scatter([1, 2]))
    await do(client.publish_dataset(first=data))
    await do(client.publish_dataset(data[0], name=("second", 2)))
    assert set(await do(client.list_datasets())) == {"first", ("second", 2)}
    assert await do(client.gather(await do(client.get_dataset("first")))) == [1, 2]
    with pytest.raises(KeyError, match="Dataset first already exists"):
        await do(client.publish_dataset(first=data))
    await do(client.publish_dataset(first=data[1], override=True))
    assert (await do(client.get_dataset("first"))).key == data[1].key
    await do(client.unpublish_dataset("first"))
    await do(client.unpublish_dataset(("second", 2)))
    assert not await do(client.list_datasets())
    with pytest.raises(KeyError, match="Dataset 'first' not found"):
        await do(client.get_dataset("first"))
    assert await do(client.get_dataset("first", default=None)) is None


async def test_a_dataset_outlives_the_client_that_published_it(api, awaited, scheduler):
    async with api.Client(scheduler.address, asynchronous=True) as publisher:
        total = publisher.persist(dask.delayed(sum)([1, 2, 3]))
        await publisher.publish_dataset(total=total, scattered=await publisher.scatter(7))
    again = await awaited.get_dataset("total")
    assert {future.client for future in api.futures_of(again)} == {awaited}
    assert await awaited.compute(again) == 6
    assert await (await awaited.get_dataset("scattered")) == 7
    assert sorted([name async for name in awaited.datasets]) == ["scattered", "total"]


def test_datasets_as_a_dict(blocking):
    blocking.datasets["answer"] = 42
    assert "answer" in blocking.datasets
    assert (dict(blocking.datasets), len(blocking.datasets)) == ({"answer": 42}, 1)
    del blocking.datasets["answer"]
    assert list(blocking.datasets) == []


async def test_an_asynchronous_client_refuses_the_dicts_blocking_parts(awaited):
    with pytest.raises(TypeError, match="publish_dataset"):
        awaited.datasets["a"] = 1
    with pytest.raises(TypeError, match="list_datasets"):
        len(awaited.datasets)
    with pytest.raises(TypeError, match="async for"):
        next(iter(awaited.datasets))


async def test_metadata_is_a_tree(client, do):
    await do(client.set_metadata("run", {"seed": 1}))
    await do(client.set_metadata(["run", "site", "name"], "north"))
    assert await do(client.get_metadata("run")) == {"seed": 1, "site": {"name": "north"}}
    assert await do(client.get_metadata(["run", "site", "name"])) == "north"
    assert await do(client.get_metadata(["run", "missing"], None)) is None
    with pytest.raises(KeyError):
        await do(client.get_metadata("missing"))


async def test_a_tasks_metadata_goes_with_it(awaited):
    future = awaited.submit(inc, 1)
    await future
    await awaited.set_metadata(key := future.key, "note")
    del future
    async with asyncio.timeout(30):
        while await awaited.get_metadata(key, None) == "note":
            await asyncio.sleep(0.005)


async def test_events_are_kept_by_topic(api, awaited):
    await awaited.log_event("loss", {"epoch": 1})
    await awaited.log_event(["loss", "all"], [1, 2])
    assert [message for _, message in await awaited.get_events("loss")] == [{"epoch": 1}, (1, 2)]
    assert await awaited.get_events("silence") == ()
    assert "loss" in await awaited.get_events()
    with pytest.raises(TypeError, match="msgpack serializable"):
        await awaited.log_event("loss", object())


async def test_subscribers_hear_clients_and_tasks(api, client, do, workers):
    heard, heard_later = [], []

    async def hear_later(event):
        await asyncio.sleep(0)
        heard_later.append(event[1])

    client.subscribe_topic("news", lambda event: heard.append(event[1]))
    client.subscribe_topic("gossip", hear_later)
    await do(client.submit(inc, 0, pure=False).result())  # dask subscribes in the background.
    await do(client.log_event("gossip", "psst"))
    client_side = client.submit(
        lambda: api.get_worker().log_event("news", {"n": 1}), workers=workers[0], pure=False
    )
    await do(client_side.result())
    await until(lambda: heard and heard_later)
    assert (heard, heard_later) == ([{"n": 1, "worker": workers[0]}], ["psst"])
    client.unsubscribe_topic("news")
    with pytest.raises(ValueError, match="No event handler known for topic other"):
        client.unsubscribe_topic("other")


def test_print_and_warn_reach_the_client(api, blocking, capsys):
    blocking.submit(api.print, "a", "b", sep="-", pure=False).result()
    printed = []
    asyncio.run(until(lambda: printed.append(capsys.readouterr().out) or "a-b" in "".join(printed)))
    with pytest.warns(FutureWarning, match="soon") as caught:
        blocking.submit(api.warn, "soon", FutureWarning, pure=False).result()
        asyncio.run(until(lambda: any("soon" in str(each.message) for each in caught)))
    with pytest.warns(UserWarning, match="here"):
        api.warn("here")


def test_a_loggers_records_are_forwarded(blocking, caplog):
    def log():
        logging.getLogger("survey.sky").setLevel(logging.INFO)
        logging.getLogger("survey.sky").info("%d stars", 3, extra={"field": "north"})

    blocking.forward_logging("survey")
    blocking.submit(log, pure=False).result()
    asyncio.run(until(lambda: any(record.name == "survey.sky" for record in caplog.records)))
    blocking.unforward_logging("survey")
    [record] = [each for each in caplog.records if each.name == "survey.sky"]
    assert (record.getMessage(), record.field) == ("3 stars", "north")
