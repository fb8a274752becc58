"""Tasks that run in a process of their own see their worker, and share none of its locks."""

import asyncio
import importlib
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support import PATIENCE, is_running, wait_until
from tests.tasks import held, inc, note, notes
from tidemill import Client, File, KilledWorker, WorkerPlugin, get_client, get_worker

GPU, WIDE = {"gpus": 1}, {"cores": 2}
both_kinds = pytest.mark.parametrize("needs", [GPU, WIDE], ids=["gpus", "cores"])
LOCK, GENERATOR, SENTINEL, SETTINGS = threading.Lock(), random.Random(), object(), {"unit": "m"}


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 3, "resources": GPU, "preload": "import os; os.PRELOADED = 1"}
    with Client(n_workers=1, dashboard_address=None, set_as_default=False, **options) as client:
        yield client


def run(client, needs, function, *args):
    return client.submit(function, *args, resources=needs, pure=False).result(PATIENCE)


def hold_the_lock(gate, log):
    with LOCK:
        held(gate, "locked", log)


def is_locked():
    return LOCK.locked()


def draw():
    return random.random(), np.random.random(), GENERATOR.random(), get_worker().rng.random()


def change_settings():
    SETTINGS["unit"] = os.environ["UNIT"] = get_worker().unit = "km"


def look_around(sentinel=SENTINEL):
    import uploaded_for_sidecar

    worker = get_worker()
    with worker.guard:
        seen = [SETTINGS["unit"], os.environ["UNIT"], worker.unit, worker.plugins["guard"].label]
    seen += [os.PRELOADED, uploaded_for_sidecar.N, sentinel is SENTINEL, hasattr(worker, "mine")]
    worker.mine = worker.unit = "the task's"
    return seen


class Guard(WorkerPlugin):
    def setup(self, worker):
        worker.guard, self.label = threading.Lock(), "guard"
        os.environ["UNIT"] = "the plugin's"


@both_kinds
def test_a_neighbours_lock_is_not_inherited(client, needs, gate, tmp_path):
    neighbour = client.submit(hold_the_lock, gate, tmp_path / "log")
    wait_until(lambda: notes(tmp_path / "log"))
    assert not run(client, needs, is_locked)
    gate.touch()
    neighbour.result()


@both_kinds
def test_each_task_draws_its_own_numbers(client, needs):
    run(client, None, lambda: setattr(get_worker(), "rng", np.random.default_rng(1)))
    draws = [run(client, needs, draw) for _ in range(4)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [4] * 4


@both_kinds
def test_large_values_files_output_and_nested_tasks(client, needs, tmp_path, capsys):
    def work(data, source, target):
        Path(target).write_text(Path(source).read_text() * 2)
        print("from the sidecar")
        return data * get_client().submit(inc, 1).result()

    (tmp_path / "in").write_text("a")
    files = File(tmp_path / "in"), File(tmp_path / "out", output=True)
    assert run(client, needs, work, client.scatter(b"x" * 10**6), *files) == b"x" * 2 * 10**6
    assert (tmp_path / "out").read_text() == "aa"
    assert capsys.readouterr().out == "from the sidecar\n"


@both_kinds
def test_imports_are_not_repeated_for_each_task(client, needs, tmp_path):
    name, log = f"heavy_{next(iter(needs))}", tmp_path / "log"
    (tmp_path / f"{name}.py").write_text(f"from tests.tasks import note; note({str(log)!r}, 1)")
    run(client, None, lambda: sys.path.append(str(tmp_path)))
    for _ in range(5):
        run(client, needs, lambda: importlib.import_module(name).__name__)
    assert len(notes(log)) <= 2


@both_kinds
def test_a_cancel_ends_the_process_and_its_offspring_and_publishes_nothing(client, needs, tmp_path):
    def work(target):
        signal.signal(signal.SIGTERM, lambda *_: None)
        Path(target).write_text("unfinished")
        with subprocess.Popen(["sleep", "100"], start_new_session=True) as child:
            note(log, f"{os.getpid()} {child.pid} {target}")

    log, worker = tmp_path / "log", run(client, None, os.getpid)
    future = client.submit(work, File(tmp_path / "out", output=True), resources=needs)
    wait_until(lambda: notes(log))
    *pids, copy = notes(log)
    processes = [psutil.Process(int(pid)) for pid in pids]
    future.cancel()
    wait_until(lambda: not any(map(is_running, processes)) and not os.path.exists(copy))
    assert run(client, needs, inc, 1) == 2 and run(client, None, os.getpid) == worker
    assert not (tmp_path / "out").exists()


def test_a_crash_is_the_tasks_own_and_an_idle_sidecars_death_is_nobodys(client):
    with pytest.raises(KilledWorker, match="status 3"):
        run(client, WIDE, os._exit, 3)
    idle = psutil.Process(run(client, WIDE, os.getpid))
    idle.kill()
    wait_until(lambda: not is_running(idle))
    assert run(client, WIDE, inc, 1) == 2


def test_the_workers_set_up_and_later_changes_are_seen(client, tmp_path):
    module = tmp_path / "uploaded_for_sidecar.py"
    client.register_plugin(Guard(), name="guard")
    client.run(change_settings)
    for version, needs in enumerate((GPU, WIDE)):
        module.write_text(f"N = {version}")
        client.upload_file(module)
        for _ in range(2):
            seen = run(client, needs, look_around)
            assert seen == ["km", "km", "km", "guard", 1, version, True, False]
    client.run(lambda: setattr(get_worker(), "handle", threading.Lock()))
    with pytest.raises(AttributeError, match=r"'handle' cannot be copied.*Set it in a plugin"):
        run(client, WIDE, lambda: get_worker().handle)
    client.unregister_worker_plugin("guard")


def test_a_tasks_own_logging_set_up_lasts(client, capsys):
    def work():
        logging.basicConfig(level=logging.INFO)
        logging.getLogger("study").info("seen")

    for _ in range(2):
        run(client, {"cores": 3}, work)
    assert capsys.readouterr().err == "INFO:study:seen\n" * 2


def test_records_reach_the_workers_handlers(client, tmp_path):
    path = tmp_path / "worker.log"
    client.run(logging.basicConfig, filename=path, level=logging.INFO, format="%(message)s")
    run(client, WIDE, lambda: logging.getLogger("study").info("step %d", 1))
    assert path.read_text() == "step 1\n"


def test_a_sidecar_that_has_a_thread_does_not_fork(client):
    class Ticking(WorkerPlugin):
        async def setup(self, worker):
            worker.ticking = asyncio.create_task(asyncio.sleep(1000))
            os.register_at_fork(before=lambda: setattr(time, "has_forked", True))

    async def look():
        is_shared = get_worker().ticking.get_loop() is asyncio.get_running_loop()
        return is_shared, hasattr(time, "has_forked"), os.environ["CUDA_VISIBLE_DEVICES"]

    client.register_plugin(Ticking(), name="ticking")
    assert run(client, GPU, look) == (True, False, "0")
    client.unregister_worker_plugin("ticking")
