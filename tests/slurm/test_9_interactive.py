import os

import pytest
from jupyter_client.manager import start_new_kernel

from tests.client.test_interactive import Marker, label
from tests.slurm.conftest import wait_until
from tidemill import Client, get_worker

pytestmark = pytest.mark.timeout(400)


def test_restart_keeps_the_job_and_output_comes_from_its_nodes(slurm, tmp_path, capsys):
    preload = tmp_path / "first.py"
    preload.write_text("def dask_setup(worker): worker.first = 1")
    flags = ["--preload", str(preload)]
    cluster = slurm.cluster(cores=2, processes=2, nodes=2, worker_extra_args=flags)
    with cluster, Client(cluster) as client:
        client.register_plugin(Marker(tmp_path / "log"))
        cluster.scale(jobs=1)
        client.wait_for_workers(4)
        before = set(client.run(os.getpid).values())
        client.restart()
        after = set(client.run(os.getpid).values())
        assert len(after) == 4 and not before & after
        assert client.submit(lambda: (label(), get_worker().first)).result() == ("a", 1)
        client.submit(print, "from afar").result()
        assert capsys.readouterr().out == "from afar\n"
        assert len(slurm.every_job()) == 1


def test_a_deadline_chooses_among_partitions(slurm):
    with slurm.cluster(price=5) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=2)
        cluster.add_pool("cheap", queue="short", walltime="00:02:00", maximum=2, price=1)
        with client.deadline("1h") as deadline:
            futures = client.map(abs, range(10))
        assert client.gather(futures) == list(range(10))
        assert set(slurm.every_job(field="%P")) == {"short"}
        assert "core-seconds on 'cheap'" in deadline.explain()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_restarting_a_kernel_leaves_no_job(slurm):
    manager, kernel = start_new_kernel()
    try:
        cell = (
            "from tidemill import SlurmCluster\n"
            "cluster = await SlurmCluster(cores=1, memory='500MB', n_workers=1)\n"
            "cluster.add_pool('held', job_extra_directives=['--hold'], minimum=1)"
        )
        assert kernel.execute_interactive(cell, timeout=100)["content"]["status"] == "ok"
        wait_until(lambda: sorted(slurm.jobs(field="%T")) == ["PENDING", "RUNNING"])
        manager.restart_kernel()
        wait_until(lambda: not slurm.jobs())
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
