"""The tests that take minutes. They come first, so that the others run beside them."""

import os
import time

import psutil
import pytest

from tests.slurm.conftest import wait_until
from tests.tasks import held, inc, large, note, notes
from tidemill import Client, KilledWorker, wait

pytestmark = pytest.mark.timeout(420)


def nap(number, log, seconds):
    note(log, number)
    time.sleep(seconds)
    return bytes([number]) * 100_000


def test_work_outlives_its_jobs_and_nothing_runs_twice(idle_slurm, tmp_path):
    # A job of a minute keeps 5 s for leaving, and a busy machine can need more to end a process.
    # The margin itself is tested on the virtual clock.
    slurm = idle_slurm.up("--conf", "OverTimeLimit=1")
    log, most_running = tmp_path / "log", 0
    # The directive, not the argument, sets the limit.
    options = {"walltime": "01:00:00", "job_extra_directives": ["-t 1"], "poll_interval": None}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=2)
        futures = client.map(nap, range(30), log=log, seconds=5)
        while not all(future.done() for future in futures):
            most_running = max(most_running, len(slurm.jobs("-t", "running")))
            time.sleep(0.5)
        wait_until(lambda: not slurm.jobs())
        assert client.gather(futures) == [bytes([n]) * 100_000 for n in range(30)]
    assert sorted(map(int, notes(log))) == list(range(30))
    assert most_running == 2
    assert len(slurm.every_job()) >= 4
    assert "TIMEOUT" not in slurm.every_job("%T")


def test_a_task_that_outlasts_two_jobs_fails_and_idle_jobs_are_not_renewed(slurm, gate):
    with slurm.cluster(worker_extra_args=["--lifetime 8s"]) as cluster, Client(cluster) as client:
        cluster.scale(1)
        with pytest.raises(RuntimeError, match="outlasted a whole job twice"):
            client.submit(held, gate).result()
        wait_until(lambda: not slurm.jobs() and not cluster.requested)
        submitted = len(slurm.every_job())
        assert client.submit(inc, 1).result() == 2
        assert len(slurm.every_job()) == submitted + 1


@pytest.mark.parametrize("processes_per_job", [1, 2])
@pytest.mark.parametrize("nodes", [8, pytest.param(32, marks=pytest.mark.long)])
def test_elastic_nodes_come_and_go(idle_slurm, gate, nodes, processes_per_job):
    slurm = idle_slurm.up("--nodes", nodes, "--cpus", 2, "--elastic")
    options = {"cores": 2, "processes": processes_per_job, "death_timeout": 300}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=nodes)
        futures = client.map(held, [gate] * 2 * nodes, range(2 * nodes), pause=0.5)
        client.wait_for_workers(nodes * processes_per_job)
        assert len({each["host"] for each in client.scheduler_info()["workers"].values()}) == nodes
        gate.touch()
        assert client.gather(futures) == list(range(2 * nodes))
        wait_until(lambda: slurm.run("sinfo", "-hN", "-p", "debug", "-o", "%t").count("~") == nodes)
    assert len(slurm.every_job()) == nodes


def cut_off(slurm, node, state):
    switch = f"{os.environ['MINI_SLURM_LOGIN_IFACE']}-ctl"
    slurm.admin("ip", "-n", switch, "link", "set", node, state)


def crash(slurm, node, job):
    slurm.control("node", "crash", node)


def cut_off_briefly(slurm, node, job):
    cut_off(slurm, node, "down")
    time.sleep(5)  # The length of the fault.
    cut_off(slurm, node, "up")


def cut_off_until_given_up(slurm, node, job):
    cut_off(slurm, node, "down")
    wait_until(lambda: job not in slurm.jobs("-t", "running"))
    cut_off(slurm, node, "up")


def cancel(slurm, node, job):
    slurm.run("scancel", job)


def restart_the_controller(slurm, node, job):
    slurm.admin("scontrol", "shutdown", "slurmctld")
    time.sleep(12)  # Longer than Slurm's commands keep trying.
    slurm.up()


@pytest.mark.parametrize(
    "fault", [crash, cut_off_briefly, cut_off_until_given_up, cancel, restart_the_controller]
)
def test_faults_end_with_the_right_results_and_no_job(slurm, gate, tmp_path, fault):
    log = tmp_path / "log"
    with slurm.cluster(cores=4, processes=1) as cluster, Client(cluster) as client:
        cluster.adapt(minimum_jobs=2, maximum_jobs=2)
        client.wait_for_workers(2)
        stored = client.map(large, [log] * 8, range(8))
        wait(stored)
        running = client.map(held, [gate] * 8, range(8, 16), log=log, pause=0.1)
        wait_until(lambda: len(notes(log)) == 16)
        fault(slurm, *slurm.jobs(field="%N %i")[0].split())
        gate.touch()
        assert client.gather(running) == list(range(8, 16))
        assert client.gather(client.map(max, stored)) == list(range(8))
        client.wait_for_workers(2)
    wait_until(lambda: not slurm.jobs("-t", "pending,running"))
    if fault in (cut_off_briefly, restart_the_controller):
        assert (len(slurm.every_job()), len(notes(log))) == (2, 16)
    if fault is cancel:
        assert all(notes(log).count(str(n)) == 1 for n in range(8))


@pytest.mark.parametrize(
    "state", ["TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "CANCELLED", "PREEMPTED"]
)
def test_a_task_whose_job_is_killed_reruns_or_names_the_state(slurm, gate, tmp_path, state):
    log = tmp_path / "log"
    # This Slurm has no cgroups and no preemption, so the ending is renamed.
    slurm.wrap("squeue", f'$real "$@" | sed -E "s/FAILED/{state}/"; exit')
    cancellations = slurm.wrap("scancel")
    with slurm.cluster(n_workers=1) as cluster, Client(cluster) as client:
        cluster.scheduler.allowed_failures = 0
        future = client.submit(held, gate, "ran", log, pause=0.1)
        wait_until(lambda: notes(log))
        (worker,) = client.run(os.getpid).values()
        psutil.Process(worker).parents()[1].kill()  # The job's own process.
        wait_until(lambda: state in cluster.get_logs()["Scheduler"])
        assert not cancellations()
        gate.touch()
        if state in ("OUT_OF_MEMORY", "NODE_FAIL"):
            with pytest.raises(KilledWorker, match=state):
                future.result()
        else:
            assert future.result() == "ran"


def test_an_actor_outlives_its_jobs_with_its_state(slurm):
    class Ledger:
        def __init__(self):
            self.jobs, self.ballast = [], bytes(1_000_000)

        def enter(self):
            self.jobs.append(os.environ["SLURM_JOB_ID"])
            return len(self.jobs), len(set(self.jobs))

    with slurm.cluster(worker_extra_args=["--lifetime 8s"]) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        ledger, calls, jobs = client.submit(Ledger, actor=True).result(), 0, 0
        while jobs < 3:
            entries, jobs = ledger.enter().result()
            assert entries == (calls := calls + 1)
            time.sleep(0.1)
        del ledger
        wait_until(lambda: not slurm.jobs())
