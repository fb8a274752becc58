import os
import socket
import subprocess
from pathlib import Path

import pytest

import tidemill
from tests.extras.test_parsl import loaded, needs, shell
from tests.slurm.conftest import wait_until
from tests.support import in_a_process

pytestmark = [pytest.mark.timeout(300), pytest.mark.usefixtures("slurm")]


def on_the_login_node():
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
    return tidemill.config.set(
        {"jobqueue.slurm.scheduler-options": scheduler, "jobqueue.slurm.poll-interval": 1}
    )


def jobs(fields="%i"):
    return subprocess.check_output(["squeue", "-h", "-o", fields], text=True).splitlines()


@in_a_process
def test_a_slurm_provider_becomes_pilots(tmp_path):
    from parsl import python_app
    from parsl.launchers import SrunLauncher
    from parsl.providers import SlurmProvider

    @python_app
    def place(comm=None, parsl_resource_specification=None):
        return socket.gethostname(), comm.allreduce(1), os.environ["GREETING"]

    provider = SlurmProvider(
        "debug",
        nodes_per_block=2,
        init_blocks=0,
        walltime="00:20:00",
        scheduler_options="#SBATCH --comment=mine",
        worker_init="export GREETING=hello",
        launcher=SrunLauncher(),
    )
    with on_the_login_node(), loaded(tmp_path, provider=provider):
        assert not jobs()
        places = place(**needs(num_nodes=2, ranks_per_node=1)).result()
        assert sorted(places) == [("n1", 2, "hello"), ("n2", 2, "hello")]
        assert jobs("%P %D %C %l %k") == ["debug 2 8 20:00 mine"]
        layout = needs(num_nodes=2, ranks_per_node=2)
        shell("$PARSL_MPI_PREFIX hostname", stdout="hosts", **layout).result()
        assert sorted(Path("hosts").read_text().split()) == ["n1", "n1", "n2", "n2"]
    wait_until(lambda: not jobs())


@in_a_process
def test_apps_fail_with_the_cause_when_no_pilot_can_start(tmp_path):
    from parsl.providers import SlurmProvider

    from tidemill.integrations.parsl import TidemillExecutor

    for options, error, text in [
        ({"partition": "nowhere"}, RuntimeError, "no nodes in the partition 'nowhere'"),
        ({"scheduler_options": "#SBATCH -N2"}, NotImplementedError, "nodes_per_block"),
        ({"clusters": "other"}, NotImplementedError, "--cluster"),
    ]:
        with on_the_login_node(), pytest.raises(error, match=text):
            TidemillExecutor(provider=SlurmProvider(**options)).start()
    provider = SlurmProvider(exclusive=False, worker_init="echo no such module; exit 1")
    with on_the_login_node(), loaded(tmp_path, provider=provider):
        for future in [shell("true") for _ in range(3)]:
            assert "no such module" in str(future.exception())


@in_a_process
def test_a_providers_sizes_and_wrapper_reach_the_job(tmp_path):
    from parsl.launchers import WrappedLauncher
    from parsl.providers import SlurmProvider

    options = {"cores_per_node": 2, "mem_per_node": 1, "exclusive": False}
    provider = SlurmProvider(**options, launcher=WrappedLauncher("env WRAPPED=yes"))
    with on_the_login_node(), loaded(tmp_path, provider=provider):
        assert shell('test "$WRAPPED" = yes').result() == 0
        assert jobs("%D %C %m") == ["1 2 1G"]
