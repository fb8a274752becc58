"""The test cluster is what the other tests take it for."""

import os
import subprocess
import sys

import pytest

from tests.slurm.conftest import MINI_SLURM, wait_until
from tests.support import ROOT
from tidemill import Client

pytestmark = pytest.mark.timeout(300)


def output_of(slurm, script, *options):
    job = slurm.run("sbatch", "--parsable", "-o", "out", *options, "--wrap", script).strip()
    wait_until(lambda: job not in slurm.jobs())
    with open("out") as file:
        return file.read().splitlines()


@pytest.mark.also_on_old_slurm
def test_an_ordinary_user_drives_an_adaptive_run_on_the_chosen_version(slurm):
    with slurm.cluster() as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        assert client.submit(os.getresuid).result() == (os.geteuid(),) * 3
        assert slurm.version in client.shell("/usr/sbin/slurmd -V").result().stdout
        wait_until(lambda: not slurm.jobs())
    assert os.getuid() == os.geteuid() != 0
    assert slurm.version in slurm.run("sbatch", "--version")
    drain = ["scontrol", "update", "nodename=n1", "state=drain", "reason=test"]
    assert subprocess.run(drain, capture_output=True).returncode
    slurm.admin(*drain)


def test_gpus_affinity_whole_nodes_and_added_settings(idle_slurm):
    gpus = ["--gpus", "3,0,1", "--gpu-type", "mi250", "--gpu-vendor", "amd"]
    slurm = idle_slurm.up(
        "--nodes", 3, "--cpus", 2, *gpus, "--affinity", "--conf", "MpiDefault=pmix"
    )
    nodes = subprocess.run(["sinfo", "-hNp", "debug", "-o%G"], capture_output=True, text=True)
    assert (nodes.stdout.split(), nodes.stderr) == (["gpu:mi250:3", "(null)", "gpu:mi250:1"], "")
    script = """
        echo $SLURM_CPUS_ON_NODE $ROCR_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES
        srun -n2 --cpu-bind=cores sh -c 'echo $PMIX_RANK $(nproc)' | sort
    """
    assert output_of(slurm, script, "-p", "whole", "--gres=gpu:3") == ["2 0,1,2", "0 1", "1 1"]


@pytest.mark.parametrize(("mpi", "vendor"), [("openmpi", "Open MPI"), ("mpich", "MPICH")])
def test_each_mpi_compiles_and_runs_across_nodes(idle_slurm, mpi, vendor):
    slurm = idle_slurm.up("--nodes", 2, "--mpi", mpi)
    ask = "from mpi4py import MPI; size = MPI.COMM_WORLD.allreduce(1); "
    ask += "MPI.COMM_WORLD.rank or print(MPI.get_vendor()[0], size)"
    script = f"""
        mpicc {ROOT}/examples/pi.c -o pi && mpiexec -n 2 ./pi 1000000
        mpiexec -n 2 {sys.executable} -c '{ask}'
    """
    assert output_of(slurm, script, "-N2") == ["3.141592653590 from 2 ranks", f"{vendor} 2"]


def test_a_job_that_exports_nothing_gets_a_login_environment(slurm):
    script = "echo $USER; srun --export=ALL hostname"
    assert output_of(slurm, script, "--export=NONE") == [os.environ["USER"], "n1"]


def test_with_slurm_runs_a_checkout_that_only_root_may_enter(administrator, user_folder):
    closed = user_folder / "closed"
    administrator.run("install", "-d", "-m", "700", closed, closed / "checkout")
    administrator.run("cp", "-r", MINI_SLURM.parent, closed / "checkout")
    tools = closed / "checkout" / "tools"
    script = f"id -un; srun -V; sbatch -QW -D {tools} -o ~/out --wrap 'ls reveal'; cat ~/out"
    output = administrator.run(tools / "with-slurm", "--nodes", 1, "--", "sh", "-c", script)
    user, version, listed = output.splitlines()
    assert (user, listed) == (os.environ["USER"], "reveal") and "24.11" in version
    assert not os.access(closed, os.X_OK)
