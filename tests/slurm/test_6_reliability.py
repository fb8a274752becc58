import contextlib
import sqlite3
import subprocess
import sys

import psutil
import pytest

import tidemill
from tests.slurm.conftest import wait_until
from tests.slurm.test_1_long import cut_off
from tests.support import write_script
from tests.tasks import notes
from tests.worker.supervisor.test_blame import graph, serial_answer
from tidemill import Client

pytestmark = pytest.mark.timeout(400)


def test_ten_thousand_tasks_while_a_node_is_cut_off_and_restored(slurm, monkeypatch):
    expected = serial_answer(monkeypatch)
    with tidemill.config.set({"scheduler.worker-ttl": "20s"}):
        cluster = slurm.cluster(cores=4, processes=2, n_workers=4)
    with cluster, Client(cluster) as client:
        client.wait_for_workers(4)
        futures = graph(client.submit)
        tidemill.wait(futures[:3000])
        node = slurm.jobs(field="%N")[0]
        cut_off(slurm, node, "down")
        wait_until(lambda: "Giving up the node" in cluster.get_logs(workers=False)["Scheduler"])
        cut_off(slurm, node, "up")
        assert client.gather(futures) == expected


def test_a_killed_driver_is_resumed_and_its_jobs_are_cancelled(slurm, tmp_path):
    source = """
        import os, sys, time
        from tidemill import Client, SlurmCluster

        def work(n):
            while n >= 50 and not os.path.exists("gate"):
                time.sleep(0.1)
            print(n, file=open("log", "a"), flush=True)
            return n

        with SlurmCluster(cores=2, memory="1GB", n_workers=2, run_directory="run") as cluster:
            if not os.path.exists("gate"):
                cluster.add_pool("stuck", job_extra_directives=["--hold"], minimum=2)
            with Client(cluster) as client:
                print(sum(client.gather(client.map(work, range(100)))))
    """
    command = [sys.executable, write_script(tmp_path, source)]

    def recorded():
        with contextlib.closing(sqlite3.connect("run/results.sqlite")) as database:
            return database.execute("SELECT count(*) FROM results").fetchone()[0]

    with subprocess.Popen(command) as driver:
        wait_until(lambda: len(notes(tmp_path / "log")) == 50)
        wait_until(lambda: recorded() == 50)
        for process in psutil.Process(driver.pid).children():  # As a login node's limits would.
            process.kill()
        driver.kill()
    wait_until(lambda: slurm.jobs(field="%T") == ["PENDING"])
    (tmp_path / "gate").touch()
    assert slurm.run(*command) == "4950\n"
    assert sorted(map(int, notes(tmp_path / "log"))) == list(range(100))
    wait_until(lambda: not slurm.jobs())
