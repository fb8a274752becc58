"""Cancelling and walltime really stop a task, and harm nothing else."""

import ctypes
import os
import subprocess
import time

import psutil
import pytest

import tidemill
from tests.support import is_running, wait_until
from tests.tasks import held, inc, large, note, notes
from tidemill import Client, wait


@pytest.fixture(params=[(2, 1), (1, 2)], ids=["two processes", "two threads"])
def client(request):
    workers, threads = request.param
    with (
        tidemill.config.set({"worker.grace-period": "500 ms"}),
        Client(n_workers=workers, threads_per_worker=threads, dashboard_address=None) as client,
    ):
        yield client


def sleeps(log):
    note(log, 0)
    time.sleep(1000)


def spins(log):
    note(log, 0)
    while True:
        pass


def has_a_child(log):
    with subprocess.Popen(["bash", "-c", f"trap '' TERM; echo $$ >> {log}; sleep 1000"]) as child:
        child.wait()


def family(log):
    return f"""
        sleep 1000 & a=$!
        (trap '' TERM; exec sleep 1000) & b=$!
        c=$(setsid sh -c 'sleep 1000 > /dev/null 2>&1 & echo $!')
        echo $$ $a $b $c >> {log}
        wait
    """


@pytest.mark.parametrize("how", ["cancel", "walltime"])
@pytest.mark.parametrize("work", [sleeps, spins, has_a_child, family])
def test_the_task_and_its_children_end_and_neighbours_do_not(client, gate, tmp_path, work, how):
    log, others = tmp_path / "log", tmp_path / "others"
    stored = client.submit(large, others, 7)
    wait(stored)
    neighbour = client.submit(held, gate, "neighbour", others)
    options = {"resources": {"walltime": 1}} if how == "walltime" else {}
    future = (
        client.shell(work(log), **options)
        if work is family
        else client.submit(work, log, **options)
    )
    wait_until(lambda: notes(log) and len(notes(others)) == 2)
    processes = [psutil.Process(int(pid)) for pid in notes(log) if pid != "0"]
    successor = client.submit(inc, 1)
    if how == "cancel":
        future.cancel()
    else:
        assert "walltime of 1 s" in str(future.exception())
        assert isinstance(future.exception(), TimeoutError)
    assert successor.result() == 2
    assert not any(map(is_running, processes))
    gate.touch()
    assert (neighbour.result(), stored.result()[0]) == ("neighbour", 7)
    assert notes(others) == ["7", "neighbour"]


def test_a_task_that_holds_the_gil_is_killed_with_its_worker():
    def hog(log):
        note(log, os.getpid())
        ctypes.PyDLL(None).sleep(1000)

    with Client(n_workers=1, dashboard_address=None) as client:
        client.cluster.scheduler.allowed_failures = 0
        first = client.submit(os.getpid, pure=False).result()
        with pytest.raises(TimeoutError, match="walltime"):
            client.submit(hog, os.devnull, resources={"walltime": 0.2}, retries=1).result()
        assert client.submit(os.getpid, pure=False).result() != first


def test_a_stuck_thread_takes_its_worker_only_once_its_neighbours_have_finished(gate, tmp_path):
    def stuck(log):
        note(log, "stuck")
        ctypes.CDLL(None).sleep(1000)

    log = tmp_path / "log"
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        (worker,) = client.cluster.scheduler.workers.values()
        neighbour, future = client.submit(held, gate, "n", log), client.submit(stuck, log)
        wait_until(lambda: len(notes(log)) == 2)
        future.cancel()
        wait_until(lambda: not worker.accepting)
        gate.touch()
        assert neighbour.result() == "n"
        assert client.submit(os.getpid).result() != worker.pid
    assert sorted(notes(log)) == ["n", "stuck"]


def test_a_program_gets_its_grace_period_and_a_late_success_does_not_count(tmp_path):
    command = (
        "trap 'sleep 0.3; echo saved > state; exit 0' TERM; cat state && exit; sleep 1000 & wait"
    )
    with Client(n_workers=2, dashboard_address=None) as client:
        future = client.shell(command, cwd=tmp_path, resources={"walltime": 1}, retries=10)
        assert future.result().stdout == "saved\n"


@pytest.mark.parametrize("how", ["cancel", "walltime"])
def test_a_task_that_waits_for_another_is_stopped_too(client, gate, tmp_path, how):
    def parent():
        tidemill.get_client().submit(held, gate, "child", log).result()
        note(log, "went-on")

    log = tmp_path / "log"
    future = client.submit(parent, resources={"walltime": 2 if how == "walltime" else 0})
    workers = client.cluster.scheduler.workers.values()
    wait_until(lambda: notes(log) or future.done())
    if how == "cancel":
        wait_until(lambda: any(worker.seceded for worker in workers))  # The child may start first.
        future.cancel()
    else:
        assert isinstance(future.exception(), TimeoutError)
    wait_until(lambda: not any(worker.seceded for worker in workers))
    gate.touch()
    wait_until(lambda: not client.cluster.scheduler._state.stages.active)
    assert "went-on" not in notes(log)


def test_dropping_a_future_lets_its_task_finish(client, gate, tmp_path):
    log = tmp_path / "log"
    future = client.shell(
        f"echo a >> {log}; until test -e {gate}; do sleep 0.01; done; echo b >> {log}"
    )
    wait_until(lambda: notes(log))
    del future
    wait_until(lambda: not client.cluster.scheduler.tasks)
    gate.touch()
    wait_until(lambda: notes(log) == ["a", "b"])


@pytest.mark.parametrize("ending", ["close", "crash"])
def test_no_program_outlives_its_worker(processes, tmp_path, ending):
    log = tmp_path / "log"
    with Client(
        n_workers=1, processes=processes or ending == "crash", dashboard_address=None
    ) as client:
        client.cluster.scheduler.allowed_failures = 0
        unmarked = "env -i setsid sleep 100 & d=$!"
        future = client.shell(f"{unmarked}\n{family(log).replace('$c', '$c $d')}")
        wait_until(lambda: notes(log))
        children = [psutil.Process(int(pid)) for pid in notes(log)]
        if ending == "crash":
            children[0].parent().kill()
            assert isinstance(future.exception(), tidemill.KilledWorker)
    wait_until(lambda: not any(map(is_running, children)))


@pytest.mark.parametrize("threads", [1, 2])
def test_closing_ends_the_session_of_a_running_function(processes, threads, tmp_path):
    def detaches():
        with subprocess.Popen(["sleep", "100"], start_new_session=True, env={}) as child:
            note(log, child.pid)

    log = tmp_path / "log"
    options = {"threads_per_worker": threads, "processes": processes}
    with Client(n_workers=1, dashboard_address=None, **options) as client:
        future = client.submit(detaches)
        wait_until(lambda: notes(log) or future.done())
        child = psutil.Process(int(notes(log)[0]))
    wait_until(lambda: not is_running(child))


def test_closing_spares_the_daemon_of_a_task_that_had_finished(tmp_path):
    log = tmp_path / "log"
    with Client(n_workers=1, dashboard_address=None) as client:
        line = "setsid sh -c 'sleep 100 > /dev/null 2>&1 & echo $!; sleep 0.1'"
        daemon = psutil.Process(int(client.shell(line).result().stdout))
        future = client.shell(f"echo ran > {log}; sleep 100")
        wait_until(lambda: notes(log) or future.done())
    assert is_running(daemon)
    daemon.kill()
