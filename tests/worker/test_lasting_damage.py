"""Imports in several threads, and tasks that would leave their worker broken."""

import ctypes
import importlib
import os
import sys
import textwrap
import traceback

import pytest

from tests.support import PATIENCE, wait_until
from tests.tasks import held, inc, notes
from tidemill import Client, get_client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("modules")


@pytest.fixture(scope="module")
def client(folder):
    options = {"threads_per_worker": 2, "preload": f"import sys; sys.path.append({str(folder)!r})"}
    with Client(n_workers=1, dashboard_address=None, set_as_default=False, **options) as client:
        client.cluster.scheduler.allowed_failures = 0  # So a task that is blamed fails.
        yield client


def write(client, folder, modules):
    for name, source in modules.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))
    client.submit(importlib.invalidate_caches, pure=False).result(PATIENCE)


def value_of(module):
    return importlib.import_module(module).VALUE


def pid_of(client):
    return client.submit(os.getpid, pure=False).result(PATIENCE)


def is_at_the_gate():
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    return any(frame.name == "enter" for stack in stacks for frame in stack)


def pause(gate, log):
    return f"from tests.tasks import held; held({str(gate)!r}, 'importing', {str(log)!r})\n"


def test_a_cycle_of_imports_is_entered_from_one_side_at_a_time(client, folder, gate, tmp_path):
    log = tmp_path / "log"
    left = f"{pause(gate, log)}import right\nVALUE = right.VALUE"
    write(client, folder, {"left.py": left, "right.py": "import left\nVALUE = 1"})
    first = client.submit(value_of, "left")
    wait_until(lambda: notes(log))
    second = client.submit(value_of, "right")
    wait_until(lambda: any(client.run(is_at_the_gate).values()))
    gate.touch()
    assert client.gather([first, second]) == [1, 1]


def test_a_finished_module_is_not_used_before_its_package(client, folder, gate, tmp_path):
    def read():
        from package.table import TABLE

        return list(TABLE)

    log = tmp_path / "log"
    package = f"from .table import TABLE\n{pause(gate, log)}TABLE.append(VALUE := 1)"
    write(client, folder, {"package/__init__.py": package, "package/table.py": "TABLE = []"})
    first = client.submit(value_of, "package")
    wait_until(lambda: notes(log))
    second = client.submit(read)
    wait_until(lambda: second.done() or any(client.run(is_at_the_gate).values()))
    gate.touch()
    assert client.gather([first, second]) == [1, [1]]


def test_an_import_may_wait_for_threads_and_tasks_that_import(client, folder):
    waits = """
        import concurrent.futures, importlib, tidemill
        from tests.worker.test_lasting_damage import value_of

        with concurrent.futures.ThreadPoolExecutor() as pool:
            VALUE = pool.submit(value_of, "one").result()
        VALUE += tidemill.get_client().submit(value_of, "two").result()
    """
    write(client, folder, {"waits.py": waits, "one.py": "VALUE = 1", "two.py": "VALUE = 2"})
    assert client.submit(value_of, "waits").result(PATIENCE) == 3


def test_a_cancel_during_an_import_spares_neighbours_and_later_tasks(client, folder, tmp_path):
    def neighbour():
        held(finish, "neighbour", log)
        return value_of("once")

    log, gate, finish = tmp_path / "log", tmp_path / "gate", tmp_path / "finish"
    once = f"import os\nassert not hasattr(os, 'once')\nos.once = 1\n{pause(gate, log)}VALUE = 1"
    write(client, folder, {"once.py": once})
    before = pid_of(client)
    cancelled, beside = client.submit(value_of, "once"), client.submit(neighbour)
    wait_until(lambda: len(notes(log)) == 2)
    (worker,) = client.cluster.scheduler.workers.values()
    cancelled.cancel()
    wait_until(lambda: not worker.accepting)
    gate.touch()
    finish.touch()
    assert beside.result(PATIENCE) == 1 and notes(log).count("neighbour") == 1
    assert client.submit(value_of, "once", pure=False).result(PATIENCE) == 1
    assert pid_of(client) != before


@pytest.mark.parametrize(
    "close", [lambda: sys.stdout.close(), lambda: sys.stderr.buffer.close(), lambda: os.close(1)]
)
def test_a_worker_whose_stream_was_closed_is_replaced(client, close, capsys):
    before = pid_of(client)
    assert client.submit(close, pure=False).result(PATIENCE) is None
    assert pid_of(client) != before
    client.submit(print, "still heard", pure=False).result(PATIENCE)
    assert capsys.readouterr().out == "still heard\n"


def test_a_task_may_wait_for_others_in_a_worker_that_is_to_be_replaced(client, gate, tmp_path):
    def parent():
        held(gate, "parent", tmp_path / "log")
        return os.getpid(), get_client().submit(inc, 1).result()

    before, future = pid_of(client), client.submit(parent)
    wait_until(lambda: notes(tmp_path / "log"))
    (worker,) = client.cluster.scheduler.workers.values()
    client.submit(os.close, 2, pure=False).result(PATIENCE)
    wait_until(lambda: not worker.accepting)
    gate.touch()
    assert future.result(PATIENCE) == (before, 2)
    wait_until(lambda: pid_of(client) != before)


def test_a_worker_whose_slot_thread_has_vanished_is_replaced(client, tmp_path):
    def vanish_once():
        if not (tmp_path / "vanished").exists():
            (tmp_path / "vanished").touch()
            ctypes.CDLL(None).pthread_exit(None)
        return os.getpid()

    before = pid_of(client)
    client.cluster.scheduler.allowed_failures = 1
    assert client.submit(vanish_once).result(PATIENCE) != before
    client.cluster.scheduler.allowed_failures = 0
