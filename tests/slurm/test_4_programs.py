import os
import socket
import sys

import pytest

import tidemill
from tests.slurm.conftest import wait_until
from tests.support import ROOT
from tests.tasks import notes
from tests.worker.programs.test_shell import make_wheel
from tidemill import Client

pytestmark = pytest.mark.timeout(300)


@pytest.mark.also_on_old_slurm
def test_the_example_pipeline(slurm):
    output = slurm.run(sys.executable, ROOT / "examples" / "mpi_pipeline.py")
    assert "3.141592653590 from 4 ranks; 3.141592 by the series, on ['n1', 'n2']" in output


@pytest.mark.parametrize("launcher", ["auto", "mpiexec"])
def test_each_rank_has_a_device_of_its_own_among_those_of_the_job(slurm, launcher):
    def place(comm):
        comm.barrier()
        return socket.gethostname(), os.environ["CUDA_VISIBLE_DEVICES"]

    options = {
        "nodes": 2,
        "cores": 4,
        "job_script_prologue": ["export CUDA_VISIBLE_DEVICES=2,3,6,7"],
    }
    with tidemill.config.set({"worker.mpi-launcher": launcher}):
        cluster = slurm.cluster(**options, resources={"gpus": 4})
    with cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        places = client.submit(place, resources={"ranks": 8, "gpus": 1}).result()
    assert sorted(places) == [(node, device) for node in ("n1", "n2") for device in "2367"]


def test_mpi_tasks_run_side_by_side_across_nodes_and_can_be_cancelled(slurm, gate, tmp_path):
    log = tmp_path / "log"
    line = (
        f"echo $(hostname):$TIDEMILL_TASK_CORES >> {log}; until test -e {gate}; do sleep 0.2; done"
    )
    with slurm.cluster(nodes=3, cores=2, n_workers=6) as cluster, Client(cluster) as client:
        client.wait_for_workers(6)
        first, second, third = (client.shell(line, resources={"ranks": 3}) for _ in range(3))
        wait_until(lambda: len(set(notes(log))) == 6)
        first.cancel()
        wait_until(lambda: len(notes(log)) == 9)
        assert len(slurm.run("squeue", "-h", "-s").splitlines()) == 4  # With the script and pilot.
        gate.touch()
        client.gather([second, third])


@pytest.mark.parametrize("launcher", ["auto", "mpiexec"])
def test_ranks_on_two_nodes_get_their_words_and_their_path_unchanged(slurm, launcher):
    with tidemill.config.set({"worker.mpi-launcher": launcher}):
        cluster = slurm.cluster(nodes=2, cores=1, n_workers=2)
    with cluster, Client(cluster) as client:
        words = ["/bin/sh", "-c", 'echo "$PATH" "$@"', "sh", "a", ":", "-n", "1", "b"]
        result = client.shell(words, env={"PATH": "/opt/x"}, resources={"ranks": 2}).result()
    assert result.stdout == "/opt/x a : -n 1 b\n" * 2


def test_a_rank_that_exits_quietly_does_not_leave_the_other_node_waiting(slurm):
    def desert(comm):
        comm.barrier()
        if comm.rank == 1:
            os._exit(0)
        comm.barrier()

    with (
        slurm.cluster(nodes=2, cores=1, n_workers=2) as cluster,
        Client(cluster) as client,
        pytest.raises(tidemill.CommandFailed) as caught,
    ):
        client.submit(desert, resources={"ranks": 2}).result()
    assert "exited with status 0 before its function returned" in caught.value.stderr


def test_a_launcher_that_makes_separate_worlds_is_an_error(slurm):
    with tidemill.config.set({"worker.mpi-launcher": "srun --mpi=none"}):
        cluster = slurm.cluster(cores=2, n_workers=2)
    with cluster, Client(cluster) as client, pytest.raises(RuntimeError, match="separate worlds"):
        client.shell(["hostname"], resources={"ranks": 2}).result()


@pytest.mark.parametrize("ending", ["scancel", "time"])
def test_a_program_saves_its_state_when_its_job_ends_and_its_next_attempt_finds_it(
    slurm, tmp_path, ending
):
    # It loops because Slurm may signal the child before the shell.
    line = """
        cat state && exit
        trap 'sleep 0.1; echo saved > state; exit 0' TERM
        touch started; while true; do sleep 1000 & wait; done
    """
    options = {"worker_extra_args": ["--lifetime 20s"] if ending == "time" else []}
    with slurm.cluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        future = client.shell(line, cwd=tmp_path)
        wait_until((tmp_path / "started").exists)
        if ending == "scancel":
            slurm.run("scancel", *slurm.jobs())
        assert future.result().stdout == "saved\n"


def test_a_pilot_has_its_own_environment_and_its_log_outlasts_the_cluster(slurm, tmp_path):
    def speak():
        import only_there

        print("The answer is", only_there.ANSWER)

    environment = {"pip": ["--no-index", make_wheel(tmp_path)]}
    with slurm.cluster(n_workers=1, environment=environment) as cluster, Client(cluster) as client:
        client.submit(speak).result()
        assert client.shell(["only-there"]).result().stdout == "42\n"
    assert "The answer is 42" in cluster.get_logs()["Job 1"]
    assert "The answer is 42" in next(cluster.log_directory.iterdir()).read_text()
