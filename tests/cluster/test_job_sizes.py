"""What a job is expected to get, and what counts once it has run. Its script runs here."""

import math
import os
import socket
import subprocess
import sys

import pytest

from tests.support import wait_until
from tests.tasks import held
from tidemill import (
    BatchCluster,
    Client,
    JobBackend,
    JobPhase,
    JobStatus,
    SlurmCluster,
    Unschedulable,
    config,
)
from tidemill.model.resources import fits, job_offer, parse_needs
from tidemill.model.shape import WorkerShape

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None}
BASE = {"cores": 1, "memory": "1GB", "scheduler_options": LOOPBACK}


class Node(JobBackend):
    """Gives each job these variables, and says that it has this many cores."""

    def __init__(self, cores=None, **variables):
        self.jobs, self.cores, self.variables = {}, cores, variables

    def submit(self, request):
        env = {**os.environ, **self.variables}
        process = subprocess.Popen([request.script], stderr=subprocess.DEVNULL, env=env)
        self.jobs[str(process.pid)] = process
        return str(process.pid)

    def poll(self, expected):
        return [
            JobStatus(pid, JobPhase.RUNNING if alive else JobPhase.ENDED, cores=self.cores)
            for pid, job in self.jobs.copy().items()
            for alive in [job.poll() is None]
        ]

    def cancel(self, ids):
        for pid in ids:
            self.jobs[pid].kill()
            self.jobs[pid].wait()


def batch(node, **options):
    return BatchCluster(1, backend=node, **{**BASE, "poll_interval": 0.1, **options})


def the_worker(client):
    client.wait_for_workers(1, timeout=60)
    [worker] = client.scheduler_info()["workers"].values()
    return worker


@pytest.fixture(scope="module")
def expected():
    with SlurmCluster(**BASE) as cluster:
        yield lambda **options: cluster._pool_template("any", options)["options"]["request"]


@pytest.mark.parametrize(
    ("directives", "gpus"),
    [
        ("--gres=gpu", 1),
        ("--gres gpu:2", 2),
        ("--gres=gpu:a100", 1),
        ("--gres=gpu:a100-80gb:2", 2),
        ("--gres=gpu:v100-32:8", 8),
        ("--gres=gpu:2080-ti:4", 4),
        ("--gres=gpu:1g.5gb:3,nvme:100", 3),
        ("--gres=gpu:a100:1,gpu:v100:2", 3),
        ("--gres=gpumem:20", 0),
        ("--gres=gpumem:20g,gpu:1", 1),
        ("--gres=shard:4", 1),
        ("--gpus-per-task=2", 2),
        ("--gpus-per-task=1 --ntasks=4", 4),
        ("--gpus-per-node=mi250:8", 8),
        ("--tres-per-task=gres/gpu:2", 2),
        ("--tres-per-task=cpu=4,gres/gpu:a100=2", 2),
        ("-G2", 2),
        ("#SBATCH -G a100:2  # Two, not --gpus=9.", 2),
        ("--gpus-per-socket=2", math.inf),
        ("--exclusive -C gpu", math.inf),
        ("--exclusive --comment=gpu:4", 0),
    ],
)
def test_the_devices_that_are_worth_a_first_job(expected, directives, gpus):
    assert expected(job_extra_directives=[directives]).shape.offer.get("gpus", 0) == gpus


def test_any_node_may_get_most_of_a_jobs_devices(expected):
    assert expected(nodes=3, job_extra_directives=["--gpus=6"]).shape.offer["gpus"] == 4


def test_directives_in_the_prologue_count_as_they_do_for_sbatch(expected):
    read = expected(job_script_prologue=["#SBATCH --gpus=2", "true", "#SBATCH -t 1"])
    assert (read.expected.gpus, read.expected.seconds) == (2, 1800)


def test_sbatchs_variables_count_unless_an_argument_says_otherwise(monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "90")
    monkeypatch.setenv("SBATCH_GRES", "gpu:3")
    with SlurmCluster(**BASE) as cluster:
        assert "#SBATCH -t" not in cluster.job_header
        assert cluster.new_spec["options"]["request"].expected[::2] == (5400, 3)
        own = cluster._pool_template("own", {"walltime": "5m"})["options"]["request"]
        assert own.expected.seconds == 300


def test_ranks_are_counted_node_by_node():
    nodes = (WorkerShape(2, 0, 1, nodes=3, found_gpus=gpus).offer for gpus in (4, 1, 1))
    offer = job_offer(list(nodes))
    fitting = [n for n in range(1, 9) if fits(parse_needs({"ranks": n, "gpus": 1}), offer)]
    assert fitting == [1, 2, 3, 4]  # The node with four devices has only two cores.


def test_a_job_that_got_no_device_runs_no_task_that_needs_one():
    with batch(Node(), job_extra_directives=["--gres=gpu:2"]) as cluster, Client(cluster) as client:
        future = client.submit(abs, -1, resources={"gpus": 1})
        assert isinstance(future.exception(timeout=60), Unschedulable)


def test_devices_that_no_directive_asked_for_are_remembered():
    with batch(Node(CUDA_VISIBLE_DEVICES="3")) as cluster, Client(cluster) as client:
        the_worker(client)
        cluster.adapt(maximum_jobs=1, interval="10ms")
        wait_until(lambda: not client.nthreads())
        future = client.submit(os.getenv, "CUDA_VISIBLE_DEVICES", resources={"gpus": 1})
        assert future.result(timeout=60) == "3"


def test_the_cores_that_were_given_are_counted_and_announced(caplog):
    with batch(Node(cores=128)) as cluster, Client(cluster):
        wait_until(lambda: "gives 128 cores to a job" in caplog.text)
        table = cluster._provisioner.table
        [job] = table.jobs.values()
        later = job.not_started_at + 100
        assert table.spending(later).cores == 128
        assert table.core_seconds(later) == {"default": pytest.approx(12_800)}
        assert [row.cores for row in cluster._provisioner.reports.rows(later)] == [128]


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 600 * 2**20),
        ({"memory": 0}, 600 * 2**20),
        ({"worker_extra_args": ["--memory-limit", "0"]}, 0),
        ({"worker_extra_args": ["--memory-limit=2GB"]}, 2 * 10**9),
    ],
)
def test_a_workers_memory_follows_the_job_unless_a_flag_sets_it(options, limit):
    node = Node(SLURM_MEM_PER_CPU="300", SLURM_CPUS_ON_NODE="2")
    with batch(node, **options) as cluster, Client(cluster) as client:
        assert the_worker(client)["memory_limit"] == limit


def test_the_jobs_shell_fills_in_flags_and_the_users_files_and_ports_are_used(tmp_path):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        taken.listen()
        first = taken.getsockname()[1]
        flags = ["--nthreads", "$((N + 1))", '--resources "GPU=$N" disks=1', "--memory-limit"]
        flags += ["$(echo $N)GB", f"--worker-port {first}:{min(first + 50, 65535)}"]
        cluster = batch(
            Node(),
            worker_extra_args=flags,
            job_script_prologue=["N=2", f"SCRATCH={tmp_path}/scratch", "mkdir $SCRATCH"],
            local_directory="$SCRATCH",
            scheduler_options={**LOOPBACK, "scheduler_file": tmp_path / "mine.json"},
        )
        with cluster, Client(scheduler_file=tmp_path / "mine.json") as client:
            assert client.submit(abs, -1, resources={"GPU": 2}).result(timeout=60) == 1
            worker = the_worker(client)
            [node] = {each.node for each in cluster._provisioner.view.workers.values()}
            assert first < int(node.source.address.rpartition(":")[2]) <= first + 50
            assert list((tmp_path / "scratch").iterdir())
    assert (worker["nthreads"], worker["memory_limit"]) == (3, 2 * 10**9)
    assert worker["resources"] == {"GPU": 2, "disks": 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nworkers $N", "must be known before"),
        ("--preload 'a.py", "not closed"),
        ("--worker-port 9:8", "a range such as"),
    ],
)
def test_flags_that_cannot_work_are_refused(expected, flags, message):
    with pytest.raises(ValueError, match=message):
        expected(worker_extra_args=[flags])


def test_another_systems_options_are_not_dropped_in_silence():
    with pytest.raises(NotImplementedError, match="resource_spec"):
        SlurmCluster(**BASE, resource_spec="select=1")
    section = {"jobqueue.slurm": {"disk": "1GB", "mem": None}}
    with config.set(section), pytest.warns(UserWarning) as caught:
        SlurmCluster(**BASE, use_stdin=True).close()
    first, second = (str(each.message) for each in caught)
    assert "use_stdin=True has no effect" in first and "'disk' has no effect" in second


def test_the_job_with_the_gpu_is_the_last_to_go(gate):
    with batch(node := Node(CUDA_VISIBLE_DEVICES="3")) as cluster, Client(cluster) as client:
        first = the_worker(client)["name"]
        node.variables = {}
        cluster.scale(3)
        client.wait_for_workers(3)
        busy = client.submit(held, gate, workers=[max(cluster.observed)])
        cluster.adapt(maximum_jobs=3, interval="10ms", wait_count=1)
        wait_until(lambda: len(cluster.observed) < 3)
        assert client.submit(abs, -1, resources={"gpus": 1}).result(timeout=60) == 1
        assert first in cluster.observed
        gate.touch()
        busy.result()
        wait_until(lambda: not cluster.observed)


@pytest.mark.parametrize("before", ["cd / && export A='x;y' &&", "cd /; export A='x;y'; time"])
def test_python_may_begin_with_other_commands(before):
    with batch(Node(), python=f"{before} {sys.executable}") as cluster, Client(cluster) as client:
        assert client.submit(lambda: (os.getcwd(), os.environ["A"])).result() == ("/", "x;y")
