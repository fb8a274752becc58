"""Jobs of flexible size and length on real Slurm."""

import os

import pytest

import tidemill
from tests.campaign.terminal import Terminal
from tests.slurm.conftest import wait_until
from tests.tasks import held, inc, slow_inc
from tidemill import Client

pytestmark = pytest.mark.timeout(300)
FLEXIBLE = {"cores": 4, "min_cores": 1, "memory": "2000MiB", "walltime": "4:00:00"}


def cores_of_job(*_):
    return int(os.environ["SLURM_CPUS_PER_TASK"])


def test_each_job_is_sized_to_its_work(slurm):
    with slurm.cluster(**FLEXIBLE) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        assert client.submit(cores_of_job).result() == 1
        assert client.submit(cores_of_job, 1, resources={"cores": 4}).result() == 4
        usage = cluster.usage()
    assert sorted(slurm.every_job("%i %m"))[:2] == ["1 500M", "2 2000M"]
    assert 0 <= usage["used"] < usage["held"]


def hog(gate):
    data = b"x" * 700_000_000
    return held(gate, len(data), pause=0.1)


def test_a_kind_that_took_much_memory_gets_a_job_that_has_it(slurm, monkeypatch, gate):
    monkeypatch.delenv("TIDEMILL_ADAPTIVE__HISTORY")
    with slurm.cluster(**FLEXIBLE) as cluster, Client(cluster) as client:
        cluster.scale(jobs=1)
        future = client.submit(hog, gate)
        wait_until(lambda: any(kind.peak_memory > 7e8 for kind in cluster._port.view.kinds))
        gate.touch()
        future.result()
    with slurm.cluster(**FLEXIBLE) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        client.submit(hog, gate).result()
    assert sorted(slurm.every_job("%i %m")) == ["1 2000M", "2 1000M"]


def test_a_second_run_asks_for_little_walltime_and_backfills(slurm, monkeypatch):
    def run():
        with slurm.cluster(**FLEXIBLE) as cluster, Client(cluster) as client:
            cluster.adapt(maximum_jobs=1)
            assert client.submit(slow_inc, 1).result() == 2

    monkeypatch.delenv("TIDEMILL_ADAPTIVE__HISTORY")
    run()
    reservation = ["starttime=now+1hour", "duration=600", "nodes=ALL", "users=root"]
    slurm.admin("scontrol", "create", "reservation", *reservation, "flags=ignore_jobs")
    run()
    assert sorted(slurm.every_job("%i %l")) == ["1 4:00:00", "2 10:00"]


@pytest.mark.also_on_old_slurm
def test_jobs_stay_whole_in_a_partition_of_whole_nodes(slurm, caplog):
    with slurm.cluster(**FLEXIBLE, queue="whole") as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=2)
        assert client.gather(client.map(cores_of_job, range(3))) == [4, 4, 4]
    assert len(slurm.every_job()) == 1
    assert "its jobs stay whole" in caplog.text


@pytest.mark.also_on_old_slurm
def test_slurms_estimate_of_the_start_is_shown(slurm):
    with (
        slurm.cluster(job_extra_directives=["--begin=now+2hours"]) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(maximum=1)
        future = client.submit(inc, 1)
        wait_until(lambda: "Slurm expects to start it in about " in future.explain())
        assert any(f"in about {each}" in cluster.explain() for each in ("2h", "1h 5"))


def test_a_campaign_takes_over_its_small_jobs(slurm, tmp_path, gate):
    camp = Terminal(tmp_path / "camp")
    where = ["--cluster", "slurm", "--host", os.environ["MINI_SLURM_LOGIN_ADDR"]]
    try:
        camp.run(
            "start", *where, "--cores", 4, "--min-cores", 1, "--memory", "2GB", "--prefer", "time"
        )
        with Client(camp.folder) as client:
            tidemill.fire_and_forget(client.map(held, [gate] * 2, range(2), pause=0.1))
        camp.until(running=2)
        jobs = slurm.every_job("%i %C")
        camp.kill()
        camp.run("start")
        gate.touch()
        camp.until(finished=2)
        assert slurm.every_job("%i %C") == jobs
        assert sum(int(each.split()[1]) for each in jobs) == 2
    finally:
        camp.close()
