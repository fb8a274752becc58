"""The life of a cluster on each batch system. See ``sites`` for which are real."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests import support
from tests.campaign import terminal
from tests.campaign.terminal import Terminal
from tests.systems.sites import REAL
from tests.tasks import held, inc, notes
from tidemill import Client
from tidemill.testing import check_backend

pytestmark = pytest.mark.timeout(240)


def wait_until(condition):
    support.wait_until(condition, seconds=200, pause=0.3)


def nap(number):
    time.sleep(2)
    return bytes([number]) * 100_000


def test_work_outlasts_its_jobs(site):
    seen, most, ends = set(), 0, set()
    with site.cluster(walltime=site.system.brief) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=2)
        futures = client.map(nap, range(26))
        while not all(future.done() for future in futures):
            seen.update(site.jobs())
            most = max(most, len(cluster.observed))
            jobs = list(cluster._provisioner.table.jobs.values())
            ends.update(job.ends - job.not_started_at for job in jobs if job.ends)
            time.sleep(0.5)
        assert client.gather(futures) == [bytes([n]) * 100_000 for n in range(26)]
        wait_until(lambda: not site.jobs())
    assert most <= 2 < len(seen)
    assert any(17 < seconds < 23 for seconds in ends)  # As the batch system has told it.


def test_from_no_workers_to_several_and_back(site, gate, tmp_path):
    with site.cluster() as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=3)
        assert not site.jobs()
        futures = client.map(held, [gate] * 6, range(6), pause=0.1)
        client.wait_for_workers(3)
        wait_until(lambda: {job.job_id for job in cluster.workers.values()} == set(site.jobs()))
        assert set(client.run(os.getcwd).values()) == {str(tmp_path)}
        assert not REAL or 0 not in client.run(os.getuid).values()
        gate.touch()
        wait_until(lambda: not site.jobs())
        assert client.gather(futures) == list(range(6))
        assert (
            sum("joined" in log for name, log in cluster.get_logs().items() if "Job" in name) == 3
        )
        assert client.submit(inc, 1).result() == 2


def test_a_job_that_is_killed_from_outside_is_replaced(site, gate, tmp_path):
    log = tmp_path / "log"
    command, submissions = site.counted_submissions()
    with site.cluster(n_workers=2, submit_command=command) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        assert len(submissions()) == (2 if site.name == "flux" else 1)  # The others have arrays.
        futures = client.map(held, [gate] * 2, range(2), log=log, pause=0.1)
        wait_until(lambda: len(notes(log)) == 2)
        victim, other = site.jobs()
        site.kill(victim)
        wait_until(lambda: len(notes(log)) == 3)
        gate.touch()
        assert client.gather(futures) == [0, 1]
        wait_until(lambda: victim not in site.jobs())
        assert len(site.jobs()) == 2 and other in site.jobs()


def test_a_refusal_reaches_the_caller(site):
    with site.cluster(**site.system.refused) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        with pytest.raises(RuntimeError, match=site.system.refusal):
            client.submit(inc, 1).result()


def test_the_log_of_jobs_that_die_reaches_the_caller(site):
    prologue = ["echo no such module >&2", "exit 3"]
    with site.cluster(job_script_prologue=prologue) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        with pytest.raises(RuntimeError, match=r"(?s)keep ending at the start.*no such module"):
            client.submit(inc, 1).result()


def test_the_back_end_conforms(site):
    with site.cluster() as cluster:
        check_backend(cluster)


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_pending_jobs_go_with_their_program(site, ending):
    options = {**site.options, "job_extra_directives": site.system.hold}
    program = f"""
import sys, time, tidemill
with tidemill.{site.system.cls.__name__}(**{options!r}) as cluster:
    cluster.scale(jobs=2)
    while not all(job.job_id for job in cluster.workers.values()):
        time.sleep(0.1)
    print(flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as driver:
        driver.stdout.readline()
        assert len(site.jobs()) == 2
        if ending == "kill":
            driver.kill()
    assert driver.returncode == (-signal.SIGKILL if ending == "kill" else 0)
    wait_until(lambda: not site.jobs())


@pytest.mark.only_on("pbs", "lsf", "sge", "htcondor")
def test_jobs_whose_submission_got_no_answer_are_found(site):
    command, submissions = site.counted_submissions()
    mute = site.program("mute-submit", f'{command} "$@" >/dev/null')
    with site.cluster(submit_command=mute, job_extra_directives=site.system.hold) as cluster:
        cluster.scale(jobs=2)
        wait_until(lambda: [job.job_id for job in cluster.workers.values()].count(None) == 0)
        assert sorted(job.job_id for job in cluster.workers.values()) == sorted(site.jobs())
    assert len(submissions()) == 1


@pytest.mark.only_on("pbs", "lsf", "flux")
def test_a_job_of_two_nodes_has_the_prologues_variables_on_both(site, tmp_path):
    options = {"nodes": 2, "job_script_prologue": ["export GREETING=$'a \"b\"\\nc'"]}
    with site.cluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        seen = client.run(lambda: (os.environ["GREETING"], os.getcwd()))
        assert list(seen.values()) == [('a "b"\nc', str(tmp_path))] * 2
        hosts = {"pbs": "PBS_NODEFILE", "lsf": "LSB_MCPU_HOSTS"}.get(site.name, "GREETING")
        assert all(client.run(os.getenv, hosts).values())  # By which mpiexec finds the nodes.
        assert cluster.observed == {"default-0-0", "default-0-1"}
        assert len(site.jobs()) == 1


@pytest.mark.only_on("lsf")
def test_lsf_gets_its_options_without_reading_the_script(site):
    with site.cluster(n_workers=2, use_stdin=False) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        assert len(site.jobs()) == 2


@pytest.mark.only_on("sge")
def test_grid_engines_slots_are_counted(site, monkeypatch, tmp_path, caplog):
    (tmp_path / ".sge_request").write_text("-pe smp 3\n")  # As a site's defaults would.
    with site.cluster(n_workers=1) as cluster, Client(cluster) as client:
        assert client.shell("echo $NSLOTS").result().stdout == "3\n"
        wait_until(lambda: "gives 3 cores to a job" in caplog.text)


@pytest.mark.only_on("sge", "htcondor")
def test_a_job_that_the_system_cannot_start_is_removed_and_explained(site):
    directives = ["-o /nowhere/log"] if site.name == "sge" else {"input": "/etc/shadow"}
    with site.cluster(job_extra_directives=directives) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        with pytest.raises(RuntimeError, match=r"/nowhere/log|/etc/shadow"):
            client.submit(inc, 1).result()
        wait_until(lambda: not site.jobs())


@pytest.mark.only_on("htcondor")
def test_htcondor_needs_no_shared_folder(site, tmp_path):
    folder = "/run/home/lab/not on n3"
    (tmp_path / "data").write_text("brought along")
    directives = {"+Island": True, "transfer_input_files": "data"}
    options = {"job_extra_directives": directives, "shared_temp_directory": folder}
    os.makedirs(folder, exist_ok=True)
    with site.cluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        assert not client.submit(os.path.exists, folder).result()
        assert client.submit(lambda: open("data").read()).result() == "brought along"  # noqa: SIM115
        assert len(client.submit(os.urandom, 10**6).result()) == 10**6


@pytest.mark.only_on("htcondor")
def test_htcondor_may_be_told_to_transfer_nothing(site):
    options = {"job_extra_directives": {"should_transfer_files": "NO"}, "disk": "1MB"}
    with site.cluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        assert client.submit(inc, 1).result() == 2


@pytest.mark.only_on("htcondor")
def test_a_job_that_htcondor_evicts_is_replaced(site):
    with site.cluster(n_workers=1) as cluster, Client(cluster) as client:
        stored = client.submit(os.urandom, 10**5)
        value, (first,) = stored.result(), site.jobs()
        site.shell(f"condor_vacate_job {first}")
        wait_until(lambda: site.jobs() not in ([], [first]))
        assert client.submit(bytes, stored).result() == value


def test_a_campaign_takes_its_jobs_over_after_a_kill(site, gate, tmp_path):
    camp, kind = Terminal(tmp_path / "camp"), site.system.cls.config_name
    camp.campaign.start(kind, **site.options, maximum_jobs=1)
    try:
        camp.run("submit", "--array", "1-3", "--", f"echo {{}} >> starts; {terminal.held(gate)}")
        wait_until(lambda: notes(tmp_path / "starts"))
        jobs = site.jobs()
        camp.kill()
        camp.run("start")
        wait_until(lambda: camp.json("status")["workers"])
        assert site.jobs() == jobs
        gate.touch()
        camp.run("wait")
        assert sorted(notes(tmp_path / "starts")) == ["1", "2", "3"]
    finally:
        camp.close()
