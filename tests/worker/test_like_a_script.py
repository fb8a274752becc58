"""Tasks get what a plain script has: forks, signals, threads, a lasting loop and logging."""

import asyncio
import concurrent.futures
import contextvars
import logging
import logging.config
import os
import signal
import sys
import threading
import time
import warnings
from multiprocessing.pool import ThreadPool

import psutil
import pytest

from tests.support import PATIENCE, is_running, wait_until
from tests.tasks import held, inc, note, notes
from tidemill import Client, File, WorkerPlugin, get_client, get_worker


@pytest.fixture(scope="module")
def client():
    """One slot, so that a task that kept it while it waited would wait for ever."""
    with Client(n_workers=1, dashboard_address=None, set_as_default=False) as client:
        yield client


def run(client, function, *args, **options):
    return client.submit(function, *args, pure=False, **options).result(PATIENCE)


def forks(ending, *_files):
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) if pid else ending()


async def forks_in_a_coroutine(ending):
    return forks(ending)


@pytest.mark.parametrize(
    ("ending", "code"),
    [(lambda: "child", 0), (lambda: 1 / 0, 1), (sys.exit, 0), (lambda: sys.exit(7), 7)],
)
def test_a_forked_child_exits_as_in_a_script(client, ending, code, tmp_path):
    class Forking(WorkerPlugin):
        def setup(self, worker):
            worker.code = forks(ending)

    (tmp_path / "in").touch()
    assert run(client, forks, ending) == code
    assert run(client, forks, ending, File(tmp_path / "in")) == code
    assert run(client, forks_in_a_coroutine, ending) == code
    assert list(client.run(forks, ending).values()) == [code]
    client.register_plugin(Forking(), name="forking")
    assert run(client, lambda: get_worker().code) == code


def is_woken_by_an_alarm():
    def give_up(*_):
        raise TimeoutError("its own")

    signal.signal(signal.SIGALRM, give_up)
    assert signal.getsignal(signal.SIGALRM) is give_up
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        time.sleep(1000)
    except TimeoutError as error:
        return str(error) == "its own"


def test_a_task_handles_signals_while_and_after_another_waits(client):
    assert run(client, is_woken_by_an_alarm)
    assert run(client, lambda: get_client().submit(is_woken_by_an_alarm, pure=False).result())
    assert run(client, lambda: threading.current_thread() is threading.main_thread())
    assert run(client, is_woken_by_an_alarm)


def test_alarms_and_the_workers_own_signals_end_with_their_task(client):
    def meddle():
        signal.alarm(1000)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    async def meddle_in_a_coroutine():
        meddle()

    def look():
        return signal.alarm(0), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGCHLD)

    for task in (meddle, meddle_in_a_coroutine):
        run(client, task)
        assert run(client, look) == (0, signal.SIG_DFL, signal.SIG_DFL)


def nested(n):
    return get_worker().name, get_client().submit(inc, n, pure=False).result()


def test_a_tasks_threads_have_its_worker_and_may_wait(processes):
    class Pooled(WorkerPlugin):
        def setup(self, worker):
            worker.pool = ThreadPool(1)

        def teardown(self, worker):
            worker.pool.close()
            worker.pool.join()

    def in_own_threads():
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            return list(pool.map(nested, range(3)))

    async def in_the_loops_threads():
        return await asyncio.get_running_loop().run_in_executor(None, nested, 5)

    with Client(
        n_workers=1, threads_per_worker=1, processes=processes, dashboard_address=None
    ) as client:
        client.register_plugin(Pooled())
        assert run(client, in_own_threads) == [(0, 1), (0, 2), (0, 3)]
        for _ in range(2):
            assert run(client, lambda: get_worker().pool.apply(nested, (1,))) == (0, 2)
            assert run(client, in_the_loops_threads) == (0, 6)


def test_coroutines_share_a_loop_that_outlasts_them(client):
    class Doubling(WorkerPlugin):
        async def setup(self, worker):
            async def serve():
                while True:
                    n, answer = await worker.requests.get()
                    answer.set_result(2 * n)

            worker.requests = asyncio.Queue()
            worker.server = asyncio.create_task(serve())

    async def ask(n):
        get_worker().requests.put_nowait((n, answer := asyncio.Future()))
        return await answer

    async def leave():
        asyncio.get_running_loop().stop()
        sys.exit(1)

    client.register_plugin(Doubling(), name="doubling")
    assert run(client, ask, 1) == 2
    with pytest.raises(RuntimeError, match=r"sys\.exit"):
        run(client, leave)
    assert list(client.run(ask, 2).values()) == [4]
    client.unregister_worker_plugin("doubling")


def test_a_coroutine_has_its_callers_context(client):
    def start():
        (variable := contextvars.ContextVar("variable")).set("set")

        async def read():
            return variable.get()

        return read()

    assert run(client, start) == "set"


def test_a_coroutine_may_wait_for_others_even_by_blocking(client):
    async def leaf(n):
        return n

    async def awaits():
        return sum(await asyncio.gather(*get_client().map(leaf, [1, 2])))

    async def blocks():
        return get_client().get_executor().submit(leaf, 4).result()

    assert (run(client, awaits), run(client, blocks)) == (3, 4)


@pytest.mark.parametrize("how", ["awaits", "blocks", "walltime"])
def test_a_coroutine_is_stopped_and_its_worker_stays(client, how, tmp_path):
    async def work():
        child = await asyncio.create_subprocess_exec("sleep", "100")
        try:
            note(log, child.pid)
            held(tmp_path / "never") if how == "blocks" else await asyncio.Event().wait()
        finally:
            note(log, "unwound")

    log, worker = tmp_path / "log", run(client, os.getpid)
    future = client.submit(work, resources={"walltime": 1} if how == "walltime" else None)
    wait_until(lambda: notes(log))
    child = psutil.Process(int(notes(log)[0]))
    if how == "walltime":
        assert isinstance(future.exception(PATIENCE), TimeoutError)
    else:
        future.cancel()
    assert run(client, os.getpid) == worker
    assert notes(log)[1:] == ["unwound"] and not is_running(child)


def test_a_tasks_logging_set_up_works_beside_forwarding(client, caplog, capsys, tmp_path):
    def work():
        logging.basicConfig(filename=path, level=logging.DEBUG, format="%(message)s")
        logging.debug("only in the file")
        logging.info("in both")
        logging.config.dictConfig(
            {
                "version": 1,
                "disable_existing_loggers": False,
                "root": {"handlers": [], "level": "INFO"},
            }
        )
        logging.info("only forwarded")

    path = tmp_path / "worker.log"
    caplog.set_level(logging.INFO)
    run(client, inc, 1)
    caplog.clear()
    run(client, work)
    assert path.read_text().splitlines() == ["only in the file", "in both"]
    assert caplog.messages == ["in both", "only forwarded"]
    assert not capsys.readouterr().err
