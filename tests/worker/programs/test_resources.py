"""Cores, devices and ranks on real workers."""

import os
import shlex
import signal
import subprocess

import pytest

import tidemill
from tests.machine import require_mpi, require_mpi4py, require_mpi_compiler
from tests.support import ROOT, wait_until
from tests.tasks import held, inc, notes
from tidemill import Client, CommandFailed, File, KilledWorker, Unschedulable, get_client


@pytest.fixture
def mpi_pi(tmp_path):
    require_mpi_compiler()
    subprocess.run(["mpicc", ROOT / "examples" / "pi.c", "-o", tmp_path / "pi"], check=True)
    return tmp_path / "pi"


def local(**options):
    return Client(dashboard_address=None, **options)


def seen(gate, log, name):
    return held(gate, os.environ.get(name), log)


@pytest.mark.parametrize(("workers", "threads"), [(4, 1), (1, 4)])
def test_tasks_see_their_own_devices_among_those_of_the_job(gate, tmp_path, workers, threads):
    log, name = tmp_path / "log", "CUDA_VISIBLE_DEVICES"
    options = {"resources": {"gpus": 2}, "env": {name: "5,GPU-b"}}
    with local(n_workers=workers, threads_per_worker=threads, **options) as client:
        futures = [
            client.submit(seen, gate, log, name, resources={"gpus": 1}, pure=False) for _ in "abc"
        ]
        wait_until(lambda: len(notes(log)) == 2)
        assert client.submit(os.getenv, name).result() == ""
        assert sorted(notes(log)) == ["5", "GPU-b"]
        gate.touch()
        client.gather(futures)
        assert client.shell(f"echo ${name}", resources={"gpus": 2}).result().stdout == "5,GPU-b\n"
        with pytest.raises(Unschedulable, match="gpus=3"):
            client.submit(inc, 1, resources={"gpus": 3}).result()


def test_a_task_in_a_process_of_its_own_can_fail_crash_and_wait_for_others():
    def nested():
        return get_client().submit(inc, 1).result()

    with local(n_workers=1, resources={"gpus": 1}) as client:
        gpu = {"resources": {"gpus": 1}}
        assert client.submit(nested, **gpu).result() == 2
        assert len(client.submit(bytes, 10**7, **gpu).result()) == 10**7
        assert isinstance(client.submit(inc, "a", **gpu).exception(), TypeError)
        with pytest.raises(KilledWorker, match="SIGKILL"):
            client.submit(signal.raise_signal, signal.SIGKILL, **gpu).result()


@pytest.mark.parametrize(("workers", "threads"), [(3, 1), (1, 3)])
def test_a_wide_task_takes_the_slots_of_other_processes(gate, tmp_path, workers, threads):
    def blas_threads():
        import numpy  # noqa: F401
        import threadpoolctl

        return {each["num_threads"] for each in threadpoolctl.threadpool_info()}

    log, name = tmp_path / "log", "OMP_NUM_THREADS"
    with local(n_workers=workers, threads_per_worker=threads) as client:
        wide = client.submit(seen, gate, log, name, resources={"cores": 2})
        wait_until(lambda: notes(log))
        small = [client.submit(seen, gate, log, name, pure=False) for _ in "ab"]
        wait_until(lambda: len(notes(log)) == 2 and "is queued" in small[1].explain())
        gate.touch()
        assert client.gather([wide, *small]) == ["2", "1", "1"]
        assert client.shell(f"echo ${name}", resources={"cores": 3}).result().stdout == "3\n"
        for cores in (1, 2, 1):
            assert client.submit(blas_threads, resources={"cores": cores}, pure=False).result() == {
                cores
            }
        with pytest.raises(Unschedulable, match="cores=64, but the most on one node is 3"):
            client.submit(inc, 1, resources={"cores": 64}).result()


def test_wide_tasks_leave_their_cores_to_the_tasks_that_they_wait_for():
    def parent(n):
        return get_client().submit(inc, n, resources={"cores": 1 + n % 2}).result()

    with local(n_workers=2) as client:
        assert client.gather(client.map(parent, range(4), resources={"cores": 2})) == [1, 2, 3, 4]


def test_tasks_say_that_they_wait_for_cores_or_for_a_wider_task(gate):
    with local(n_workers=2) as client:
        first = client.submit(held, gate)
        wait_until(lambda: "is running" in first.explain())
        wide, small = (
            client.submit(inc, 1, resources={"cores": 2}, key="wide"),
            client.submit(inc, 2),
        )
        assert "it needs cores=2, which other tasks are using" in wide.explain()
        assert "being saved for 'wide', which needs cores=2" in small.explain()
        with pytest.raises(Unschedulable, match="disk"):
            client.submit(inc, 3, resources={"disk": "1 PB"}).result()


def test_an_adaptive_cluster_grows_to_the_width_of_one_task():
    with local(n_workers=0) as client:
        adaptive = client.cluster.adapt(maximum=8)
        assert client.submit(inc, 1, resources={"cores": 5}).result() == 2
        assert adaptive.log[0][1] == {"status": "up", "n": 5}


def test_four_mpi_programs_share_a_node_on_disjoint_cores(gate, tmp_path, mpi_pi):
    log = tmp_path / "log"
    with local(n_workers=16) as client:
        waiting = f"echo $TIDEMILL_TASK_CORES >> {log}; until test -e {gate}; do sleep 0.1; done"
        futures = [client.shell(waiting, resources={"ranks": 4}) for _ in range(4)]
        wait_until(lambda: len(notes(log)) == 16)
        assert sorted(map(int, notes(log))) == list(range(16))
        gate.touch()
        client.gather(futures)
        for line in (["./pi", 1000], "echo once; $TIDEMILL_MPIEXEC ./pi 1000"):
            done = client.shell(line, inputs={"pi": mpi_pi}, resources={"ranks": 3}).result()
            assert "3.14159" in done.stdout and done.stdout.count("3 ranks") == 1
        with pytest.raises(CommandFailed) as caught:
            client.shell("exit 7", resources={"ranks": 2}).result()
        assert caught.value.returncode == 7


def test_a_function_runs_on_each_rank(tmp_path):
    require_mpi4py()

    class Mine(Exception):
        pass

    def total(offset, file, comm):
        with open(file) as lines:
            return (
                comm.rank,
                comm.allreduce(comm.rank + offset),
                lines.read(),
                os.sched_getaffinity(0),
            )

    def fails(comm=None):
        if comm.rank == 1:
            raise Mine("the real one")
        comm.barrier()

    (tmp_path / "a").write_text("a")
    with local(n_workers=2) as client:
        ranks = {"resources": {"ranks": 2}}
        first, second = client.submit(
            total, client.submit(inc, 9), File(tmp_path / "a"), **ranks
        ).result()
        assert (first[:3], second[:3]) == ((0, 21, "a"), (1, 21, "a"))
        assert first[3].isdisjoint(second[3]) or len(os.sched_getaffinity(0)) < 2
        with pytest.raises(Mine, match="the real one") as caught:
            client.submit(fails, **ranks).result()
        assert "rank 1 of 2" in caught.value.__notes__[0]
        with pytest.raises(Unschedulable, match="ranks=3"):
            client.submit(fails, resources={"ranks": 3}).result()


@pytest.mark.parametrize("variables", ["", "PMI_RANK=$n PMI_SIZE=2"])
def test_separate_worlds_are_an_error(tmp_path, variables, mpi_pi):
    """The second launcher is like that of another MPI library."""
    require_mpi4py()
    launcher = tmp_path / "launch"
    loop = f'for n in 0 1; do {variables} "$@" || s=$?; done'
    launcher.write_text(f"#!/bin/sh\ntest $1 = -n || exit; shift 2\n{loop}; exit $s")
    launcher.chmod(0o755)
    with tidemill.config.set({"worker.mpi-launcher": str(launcher)}), local(n_workers=2) as client:
        ranks = {"resources": {"ranks": 2}}
        for future in (
            client.shell([mpi_pi, 10], **ranks),
            client.submit(inc, 1, **ranks),
        ):
            with pytest.raises(RuntimeError, match="2 separate worlds of size 1"):
                future.result()


LAUNCHERS_OWN_WORDS = ["a", ":", "-n", "1", "", "b c", "--mca", "x", "y", "_", "--", "&", ":"]


@pytest.mark.parametrize("by_prefix", [False, True])
def test_a_launcher_takes_none_of_the_programs_words(client, by_prefix):
    require_mpi()
    words = ["printf", "%s|", *LAUNCHERS_OWN_WORDS]
    line = f"$TIDEMILL_MPIEXEC {shlex.join(words)}" if by_prefix else words
    result = client.shell(line, resources={"ranks": 1}).result()
    assert result.stdout.split("|")[:-1] == LAUNCHERS_OWN_WORDS


@pytest.mark.parametrize(
    ("line", "needs"),
    [
        ("echo $PATH", {}),
        ("echo $PATH", {"cores": 2}),
        ("echo $PATH", {"ranks": 1}),
        ("$TIDEMILL_MPIEXEC /bin/sh -c 'echo $PATH'", {"ranks": 1}),
    ],
)
def test_a_tasks_path_need_not_hold_bash_or_the_launcher(client, line, needs):
    if "ranks" in needs:
        require_mpi()
    result = client.shell(line, env={"PATH": "/opt/x"}, resources=needs).result()
    assert result.stdout == "/opt/x\n"


def test_a_coroutine_function_is_awaited_on_each_rank(client):
    require_mpi4py()

    async def own_rank(comm):
        return comm.rank

    assert client.submit(own_rank, resources={"ranks": 2}).result() == [0, 1]


def test_a_rank_is_told_why_it_has_no_worker_and_no_client(client):
    require_mpi4py()
    for getter in (tidemill.get_worker, get_client):
        with pytest.raises(ValueError, match="does not work in a function with ranks"):
            client.submit(getter, resources={"ranks": 1}).result()

    def nested(address):
        with get_client(address) as own:
            return own.submit(inc, 1).result()

    address = client.cluster.scheduler_address
    assert client.submit(nested, address, resources={"ranks": 1}).result() == [2]
