"""Users' programs pass strict mypy with the types that they expect, and mistakes do not."""

import os
import pickle
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

import tidemill
from tests.support import run_python
from tidemill import Client, Future
from tidemill.client.fingerprint.fingerprint import fingerprint_callable
from tidemill.client.provenance.provenance import sources

SHARED = """
import asyncio
import concurrent.futures
from pathlib import Path
from typing import Any, Literal, assert_type

import tidemill
from tidemill import (
    Client, CommandResult, File, Future, LocalCluster, Lock, WorkerPlugin,
    as_completed, get_client, get_worker, wait,
)

def square(x: int) -> int:
    return x * x

async def spell(x: int) -> str:
    return str(x)
"""

BLOCKING = """
class Tables(WorkerPlugin):
    def setup(self, worker: Any) -> None:
        worker.mile = 1609

def in_a_task(x: int) -> int:
    worker = get_worker()
    assert_type(worker.address, str)
    worker.visits = worker.mile
    with Lock("one at a time"):
        Path(File("/")).stat()
    return get_client().submit(square, x).result()

def total(client: Client, futures: list[Future[int]]) -> int:
    return sum(client.gather(futures))

def first(futures: list[Future[int]]) -> int:
    return assert_type(next(as_completed(futures)).result(), int)

def keys(futures: list[Future]) -> list[object]:
    return [future.key for future in futures]

with Client(n_workers=2, dashboard_address=None) as client:
    assert_type(client, Client)
    client.cluster.scale(2)
    assert_type(client.cluster.scheduler_address, str | Any)
    client.register_plugin(Tables())

    future = assert_type(client.submit(square, 3, retries=1), Future[int])
    assert assert_type(future.result(timeout="1 minute"), int) == 9
    assert assert_type(future.exception(), BaseException | None) is None
    assert assert_type(future.client, Client) is assert_type(get_client(), Client)
    future.add_done_callback(lambda done: assert_type(done, Future[int]))
    assert assert_type(client.submit(square, future).result(), int) == 81
    assert assert_type(client.submit(spell, 3).result(), str) == "3"
    assert client.submit(in_a_task, 2).result() == 4

    futures = assert_type(client.map(square, range(3)), list[Future[int]])
    assert total(client, futures) == 5 and len(keys(futures)) == 3
    assert first([future]) == 9 and "finished" in assert_type(future.explain(), str)
    assert_type(client.map(spell, futures), list[Future[str]])
    assert assert_type(client.gather(future), int) == 9
    assert assert_type(client.gather(futures, errors="skip"), list[int]) == [0, 1, 4]
    assert assert_type(client.gather(each for each in futures), list[int]) == [0, 1, 4]
    assert assert_type(client.gather({"a": future}), dict[str, int]) == {"a": 9}
    assert assert_type(client.gather([futures]), Any) == [[0, 1, 4]]
    assert assert_type(client.submit(sum, futures).result(), Any) == 5

    assert assert_type(client.scatter("ab"), Future[str]).result() == "ab"
    assert assert_type(client.scatter([1], broadcast=True), list[Future[int]])[0].result() == 1
    assert assert_type(client.scatter({"x": 1.5}), dict[str, Future[float]])["x"].result() == 1.5
    assert assert_type(client.shell("echo a").result(), CommandResult).stdout == "a\\n"

    done, not_done = wait(futures)
    assert assert_type(done, set[Future[int]]) == set(futures)
    assert assert_type(wait(future).done, set[Future[int]]) == {future}
    for each in as_completed(futures):
        assert_type(each, Future[int])
    for each, value in as_completed(futures, with_results=True):
        assert assert_type(value, int) == each.result()
    for batch in as_completed(futures).batches():
        assert_type(batch, list[Future[int]])
    later = as_completed()
    later.add(future)
    assert next(later).result() == 9

    with client.get_executor(retries=1) as executor:
        standard = assert_type(executor.submit(square, future), concurrent.futures.Future[int])
        assert standard.result() == 81
        assert assert_type(executor.submit(spell, 1).result(), str) == "1"
        assert assert_type(list(executor.map(square, [2])), list[int]) == [4]
"""

ASYNCHRONOUS = """
Async = Literal["async"]

async def total(client: Client[Async], futures: list[Future[int]]) -> int:
    return sum(await client.gather(futures))

async def of_any_form(client: Client, future: Future[int]) -> int:
    await wait([future])
    await client.wait_for_workers(1)
    return await future + await client.submit(square, 1)

async def in_a_task(x: int) -> list[int]:
    client = await get_client()
    return await client.gather(client.map(square, [x]))

async def main() -> None:
    async with (
        LocalCluster(n_workers=2, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        assert_type(cluster, LocalCluster)
        assert_type(client, Client[Async])

        future = assert_type(client.submit(square, 3), Future[int, Async])
        assert assert_type(await future, int) == 9
        assert assert_type(await future.result(), int) == 9
        assert assert_type(await future.exception(), BaseException | None) is None
        assert "finished" in assert_type(await future.explain(), str)
        assert await future.client.gather(future) == 9
        assert assert_type(await client.submit(spell, future), str) == "9"
        assert await of_any_form(client, future) == 10
        assert await client.submit(in_a_task, 2) == [4]

        futures = client.map(square, range(3))
        assert assert_type(await client.gather(futures), list[int]) == [0, 1, 4]
        assert assert_type(await client.gather({"a": future}), dict[str, int]) == {"a": 9}
        assert assert_type(await asyncio.gather(*futures), list[int]) == [0, 1, 4]
        assert await total(client, futures) == 5

        assert await assert_type(await client.scatter("ab"), Future[str, Async]) == "ab"
        assert await assert_type(await client.scatter([1]), list[Future[int, Async]])[0] == 1
        assert assert_type(await client.shell("true"), CommandResult).returncode == 0

        done, not_done = await wait(futures)
        assert assert_type(done, set[Future[int, Async]]) == set(futures)
        async for each, value in as_completed(futures, with_results=True):
            assert assert_type(value, int) == await each.result()

        for other in (Client(cluster, asynchronous=True), await Client(cluster)):
            assert assert_type(await other.submit(square, 2).result(), int) == 4
            await other.close()

asyncio.run(main())
"""

# Each mistake ends with the code of the error that it must get.
MISTAKES = """
def blocking(client: Client) -> None:
    future = client.submit(square, 3)
    future.result().upper()  # attr-defined
    words: list[str] = client.gather([future])  # assignment
    client.submit(3)  # call-overload
    client.submit(square, 3, retries="twice")  # call-overload
    client.get_executor(retry=1)  # call-arg
    client.shell("true").result().output  # attr-defined
    future.client.summit  # attr-defined
    get_worker().nthreads.upper()  # attr-defined
    tidemill.Nany  # attr-defined

async def asynchronous() -> None:
    async with Client() as client:
        future = client.submit(square, 3)
        future.result() + 1  # operator
        client.gather([future])  # unused-coroutine
        (await future).upper()  # attr-defined
"""

PROGRAMS = {"blocking": BLOCKING, "asynchronous": ASYNCHRONOUS, "mistakes": MISTAKES}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """Each error's program, line and code. mypy takes Tidemill for an installed package."""
    folder = tmp_path_factory.mktemp("programs")
    for name, program in PROGRAMS.items():
        (folder / f"{name}.py").write_text(SHARED + program)
    environment = os.environ | {"PYTHONPATH": str(Path(tidemill.__file__).parent.parent)}
    done = run_python("-m", "mypy", "--strict", ".", cwd=folder, env=environment)
    assert f"checked {len(PROGRAMS)} source files" in done.stdout, done.stdout + done.stderr
    print(done.stdout)
    found = re.findall(r"^(.*)\.py:(\d+): error: .*\[(.*)\]$", done.stdout, re.MULTILINE)
    return [(name, int(line), code) for name, line, code in found]


def test_mypy_reports_the_mistakes_and_nothing_else(errors):
    lines = enumerate((SHARED + MISTAKES).splitlines(), 1)
    marked = [("mistakes", n, line.partition("# ")[2]) for n, line in lines if "# " in line]
    assert errors == marked


@pytest.mark.parametrize("name", ["blocking", "asynchronous"])
def test_the_programs_run(name):
    done = run_python("-c", SHARED + PROGRAMS[name])
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("arguments", [(int,), (int, Literal["async"])])
def test_an_annotation_with_a_future_can_be_sent_to_a_worker(arguments):
    annotation = pickle.loads(pickle.dumps(Future[arguments]))
    assert (get_origin(annotation), get_args(annotation)) == (Future, arguments)


def test_a_method_that_the_client_inherits_counts_in_keys_as_its_own(monkeypatch):
    monkeypatch.setattr(sources, "uploaded", {})  # Files that other tests uploaded count in keys.
    assert fingerprint_callable(Client.run).digest.hex() == "bbfd3f5b32e203713725bc9a53b1e1c7"
