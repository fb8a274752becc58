"""Crashes, frozen processes and too much memory, on real workers."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import tidemill
from tests.machine import UNSHARE, require_mounts
from tests.support import ROOT, is_running, run_python, wait_until, write_script
from tests.tasks import held, inc, note, notes, where
from tidemill import Client, KilledWorker, get_worker

MB = 10**6


def local(**options):
    return Client(dashboard_address=None, **options)


def crash_in_company(log):
    note(log, "crash")
    while len(notes(log)) < 3:
        time.sleep(0.01)
    print("my last words")
    ctypes.string_at(0)


def test_suspects_rerun_alone_and_only_the_guilty_one_fails(gate, tmp_path):
    log = tmp_path / "log"
    with local(n_workers=1, threads_per_worker=3) as client:
        client.cluster.scheduler.allowed_failures = 0
        guilty = client.submit(crash_in_company, log)
        innocent = client.map(held, [gate] * 2, "ab", log=log)
        others = client.map(inc, range(100))
        wait_until(lambda: len(notes(log)) > 3)
        gate.touch()
        with pytest.raises(KilledWorker, match=r"(?s)SIGSEGV.*my last words.*in crash_in_company"):
            guilty.result()
        assert client.gather([*innocent, *others]) == ["a", "b", *range(1, 101)]
    assert sorted(notes(log)) == ["a", "a", "b", "b", "crash", "crash"]


def use(nbytes):
    data = b"x" * nbytes
    time.sleep(0.5)
    return len(data), get_worker().name


def test_a_task_that_is_killed_for_memory_reruns_on_a_larger_pool_up_to_a_ceiling():
    for ceiling in (None, "150 MB"):
        with (
            tidemill.config.set({"scheduler.memory-ceiling": ceiling}),
            local(n_workers=1, memory_limit="200 MB") as client,
        ):
            client.cluster.scheduler.allowed_failures = 0
            client.cluster.add_pool("big", memory_limit="1 GB", maximum=1)
            future = client.submit(use, 300 * MB, resources={"memory": "100 MB"})
            if ceiling is None:
                assert future.result() == (300 * MB, "big-0")
            else:
                with pytest.raises(
                    KilledWorker, match=r"too much memory \(\d+.* MiB\).*limit of 190"
                ):
                    future.result()


def test_a_task_that_is_tied_to_a_small_worker_fails_instead_of_waiting_for_more_memory():
    with local(n_workers=1, memory_limit="200 MB") as client:
        client.cluster.scheduler.allowed_failures = 0
        small = list(client.nthreads())
        client.cluster.add_pool("big", memory_limit="1 GB", maximum=1)
        future = client.submit(use, 300 * MB, workers=small)
        with pytest.raises(KilledWorker, match="too much memory"):
            future.result()


def test_a_program_counts_towards_its_workers_memory():
    with (
        local(n_workers=1, memory_limit="100 MB") as client,
        pytest.raises(KilledWorker, match="memory"),
    ):
        client.cluster.scheduler.allowed_failures = 0
        program = (
            f"{sys.executable} -c 'import time; a = b\"x\" * 200_000_000; time.sleep(100)'; true"
        )
        client.shell(program).result()


def leak(_):
    vars(get_worker()).setdefault("leaked", []).append(b"x" * 5 * MB)
    time.sleep(0.05)
    return os.getpid()


@pytest.mark.long
def test_a_worker_that_leaks_is_replaced_and_no_task_fails():
    with local(n_workers=1, memory_limit="150 MB") as client:
        assert len(set(client.gather(client.map(leak, range(60))))) >= 2


def test_a_limit_that_no_worker_can_keep_ends_in_an_error_and_not_a_stall():
    with (
        local(n_workers=1, memory_limit="1 MB") as client,
        pytest.raises(KilledWorker, match="memory"),
    ):
        client.submit(time.sleep, 100).result()


def test_a_reduction_over_three_times_the_workers_memory():
    import numpy as np

    with local(n_workers=2, memory_limit="150 MB") as client:
        parts = client.map(np.full, [20 * MB // 8] * 45, map(float, range(45)))
        tidemill.wait(parts)
        while len(parts) > 1:
            parts = [
                *map(client.submit, [np.add] * len(parts), parts[::2], parts[1::2]),
                *parts[len(parts) // 2 * 2 :],
            ]
        assert client.submit(np.max, parts[0]).result() == sum(range(45))


def test_scattered_values_go_to_disk_once_the_schedulers_budget_is_spent():
    with tidemill.config.set({"scheduler.inline-budget": "100 kB"}), local(n_workers=1) as client:
        values = [bytes([n]) * 20_000 for n in range(50)]
        futures = client.scatter(values)
        assert client.cluster.scheduler._state.graph.inline_bytes < 130_000
        assert client.gather(futures) == client.gather(client.map(bytes, futures)) == values


def test_a_full_disk_is_an_error_that_names_the_path(tmp_path):
    source = f"""
        from tidemill import Client
        with Client(n_workers=1, local_directory="{tmp_path}/small") as client:
            print(client.submit(bytes, 10**7).exception(), client.submit(abs, -1).result())
    """
    require_mounts()
    (tmp_path / "small").mkdir()
    shell = f'mount -t tmpfs -o size=1m none {tmp_path}/small && exec "$@"'
    command = [*UNSHARE, "sh", "-c", shell, "sh", sys.executable]
    done = subprocess.run(
        [*command, write_script(tmp_path, source)], capture_output=True, text=True
    )
    assert f"in {tmp_path}/small/" in done.stdout and "No space left" in done.stdout
    assert done.stdout.endswith(" 1\n")


def test_the_scratch_folders_of_a_killed_owner_go_at_the_next_start(tmp_path):
    program = "import os, tidemill.runtime.scratch as s; kept = s.Scratch('node', {!r}); {}"
    with local(n_workers=0, local_directory=tmp_path):
        run_python("-c", program.format(str(tmp_path), "os._exit(0)"), cwd=ROOT)
        assert len(list(tmp_path.iterdir())) == 2
        run_python("-c", program.format(str(tmp_path), "pass"), cwd=ROOT)
        assert [each.name.split("-")[1] for each in tmp_path.iterdir()] == ["cluster"]


@pytest.mark.parametrize("generations_up", [0, 2], ids=["worker", "supervisor"])
def test_a_frozen_process_is_given_up(generations_up):
    with tidemill.config.set({"scheduler.worker-ttl": "1s"}), local(n_workers=1) as client:
        worker = psutil.Process(client.submit(os.getpid).result())
        frozen = [worker, *worker.parents()][generations_up]
        frozen.suspend()
        wait_until(lambda: not is_running(frozen))
        assert client.submit(where).result() == 0


def step(number, *inputs):
    time.sleep(0.002)
    total = number + sum(
        value if isinstance(value, int) else value[0] + len(value) for value in inputs
    )
    return bytes([total % 251]) * 50_000 if number % 7 == 0 else total % 1009


def graph(submit, count=10_000):
    chance, values = random.Random(0), []
    for number in range(count):
        values.append(
            submit(step, number, *chance.sample(values[-300:], min(number, chance.randint(0, 3))))
        )
    return values


def serial_answer(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: None)
        return graph(lambda function, *arguments: function(*arguments))


@pytest.mark.long
def test_ten_thousand_tasks_while_a_worker_is_killed_or_frozen_every_second(monkeypatch):
    expected, finished, harmed = serial_answer(monkeypatch), threading.Event(), []

    def harm(scheduler):
        while not finished.wait(1):
            pids = [each.pid for each in list(scheduler.workers.values()) if each.pid not in harmed]
            if pids:
                harmed.append(random.choice(pids))
                os.kill(harmed[-1], signal.SIGSTOP if len(harmed) % 2 else signal.SIGKILL)

    with tidemill.config.set({"scheduler.worker-ttl": "1.5s"}), local(n_workers=4) as client:
        thread = threading.Thread(target=harm, args=(client.cluster.scheduler,))
        thread.start()
        try:
            assert client.gather(graph(client.submit)) == expected
        finally:
            finished.set()
            thread.join()
    assert len(harmed) >= 4


def parent_of_a_crash(pure):
    try:
        tidemill.get_client().submit(os._exit, 1, pure=pure).result()
    except KilledWorker as error:
        return str(error)


def test_a_nested_task_is_blamed_for_its_own_crash():
    with local(n_workers=1) as client:
        client.cluster.scheduler.allowed_failures = 1
        assert "Task '_exit-" in client.submit(parent_of_a_crash, True).result()
        with pytest.raises(KilledWorker, match=r"was waiting for nested tasks\. Task '_exit-"):
            client.submit(parent_of_a_crash, False).result()


def test_the_memory_of_a_tasks_own_subprocess_counts():
    program = f"import time; data = b'x' * {400 * MB}; time.sleep(100)"
    with local(n_workers=1, memory_limit="200 MB") as client:
        client.cluster.scheduler.allowed_failures = 0
        with pytest.raises(KilledWorker, match="too much memory"):
            client.submit(subprocess.run, [sys.executable, "-c", program]).result()
