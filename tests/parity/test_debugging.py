"""Running tasks again locally, and reading stacks, profiles and the task stream."""

import asyncio
import time

import pytest

from tests.tasks import divide, held, inc, slow_inc


def test_an_error_and_a_task_are_recreated_locally(blocking):
    """dask 2026.11 cannot do this for a task that has inputs."""
    with pytest.raises(ZeroDivisionError):
        blocking.recreate_error_locally(blocking.submit(inc, blocking.submit(divide, 1, 0)))
    good = blocking.submit(inc, 4)
    assert good.result() == blocking.recreate_task_locally(good) == 5
    with pytest.raises(ValueError, match="No errored futures"):
        blocking.recreate_error_locally(good)


async def test_the_stack_of_what_a_future_waits_for(client, do, gate):
    running = client.submit(held, gate)
    waiting = client.submit(str, running)
    await do(client.submit(inc, 1, pure=False).result())  # The scheduler now knows both.
    while "in held" not in str(stacks := await do(client.call_stack(waiting))):
        await asyncio.sleep(0.01)
    [(address, by_key)] = stacks.items()
    assert address in await do(client.nthreads()) and list(by_key) == [running.key]
    assert any(
        frame.startswith('  File "') and ", in held\n\t" in frame for frame in by_key[running.key]
    )
    gate.touch()
    await do(waiting.result())


async def test_a_profile_is_a_tree_of_calls(client, do, gate):
    await do(client.profile())
    future = client.submit(held, gate)
    while not (tree := await do(client.profile("held")))["count"]:
        await asyncio.sleep(0.05)
    gate.touch()
    await do(future.result())
    nodes = [tree]
    for node in nodes:
        assert set(node) == {"count", "children", "identifier", "description"}
        assert set(node["description"]) == {"filename", "name", "line_number", "line"}
        nodes += node["children"].values()
    assert tree["identifier"] == "root" and "held" in [n["description"]["name"] for n in nodes]


async def test_the_task_stream(client, do):
    await do(client.get_task_stream())
    began = time.time()
    futures = client.map(slow_inc, range(4), pure=False)
    await do(client.gather(futures))
    records = await do(client.get_task_stream(count=4))
    assert {record["key"] for record in records} == {future.key for future in futures}
    for record in records:
        [compute] = (each for each in record["startstops"] if each["action"] == "compute")
        assert began - 1 < compute["start"] < compute["stop"] - 0.015
        assert record["status"] == "OK" and record["nbytes"] > 0 and "thread" in record
        assert record["worker"] in await do(client.nthreads())
