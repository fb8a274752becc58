import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.slurm.conftest import wait_until
from tests.support import write_script
from tests.tasks import held, inc, large, notes
from tidemill import Client, Unschedulable, wait
from tidemill.protocol.wire.address import split_address
from tidemill.testing import check_backend

pytestmark = pytest.mark.timeout(300)


def states(cluster):
    return sorted((job.state, job.reason) for job in cluster.workers.values())


def test_defaults_work_and_only_holders_of_the_certificate_get_in(slurm):
    options = {"scheduler_options": None, "poll_interval": None, "queue": "short"}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt()
        data = client.scatter(b"x" * 10**6)
        assert client.submit(lambda value: value * 2, data).result() == b"x" * 2 * 10**6
        assert cluster.scheduler_address.startswith("tls://")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        port = split_address(cluster.scheduler_address)[1]
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port))) as stranger:
            try:
                greeting = stranger.recv(100)
            except OSError:
                greeting = b""
        assert greeting == b""
        with Client(f"127.0.0.1:{port}") as other:
            assert other.submit(inc, 1).result() == 2
        assert cluster.scheduler._credentials.secret.hex() not in cluster.job_script()
    wait_until(lambda: not slurm.jobs())


def test_states_come_from_slurm_and_pending_jobs_go_first(idle_slurm):
    slurm = idle_slurm.up("--nodes", 3, "--cpus", 1)
    submissions = slurm.wrap("sbatch")
    with slurm.cluster() as cluster, Client(cluster) as client:
        cluster.scale(jobs=5)
        client.wait_for_workers(3)
        expected = [("PENDING", "Resources")] * 2 + [("RUNNING", "")] * 3
        wait_until(lambda: states(cluster) == expected)
        assert "2 PENDING Resources" in repr(cluster)
        running = set(slurm.jobs("-t", "running"))
        cluster.scale(jobs=2)
        wait_until(lambda: len(slurm.jobs()) == 2)
        assert set(slurm.jobs()) < running
    assert len(submissions()) == 1
    wait_until(lambda: not slurm.jobs())


def test_a_job_that_dies_in_its_prologue_is_replaced(slurm, tmp_path):
    prologue = [f"mkdir {tmp_path}/first 2>/dev/null && exit 1"]
    with (
        slurm.cluster(n_workers=4, job_script_prologue=prologue) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(4)
    assert len(slurm.every_job()) == 5


def test_jobs_that_keep_dying_stop_the_pool_with_their_log(slurm):
    prologue = ["echo 'module: no such thing' >&2", "exit 1"]
    with (
        slurm.cluster(n_workers=2, job_script_prologue=prologue) as cluster,
        Client(cluster) as client,
    ):
        future = client.submit(inc, 1)
        for waiting in (lambda: client.wait_for_workers(2), future.result):
            with pytest.raises(RuntimeError, match="module: no such thing"):
                waiting()
    assert len(slurm.every_job()) <= 8


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"queue": "nope"}, "Invalid partition name"),
        ({"memory": "1TB"}, "not available"),
    ],
)
def test_a_refusal_reaches_the_caller(slurm, options, text):
    with pytest.raises(RuntimeError, match=text):
        slurm.cluster(n_workers=1, **options)
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt()
        with pytest.raises(RuntimeError, match=text):
            client.submit(inc, 1).result()


@pytest.mark.parametrize("words", ["submission failed: Job dependency problem", "No."])
def test_a_refusal_in_a_sites_own_words_stops_the_pool_until_it_is_scaled_again(slurm, words):
    slurm.wrap("sbatch", f"echo '{words}' >&2; exit 1")
    with slurm.cluster() as cluster, Client(cluster) as client:
        cluster.scale(1)
        with pytest.raises(RuntimeError, match=words):
            client.submit(inc, 1).result()
        slurm.wrap("sbatch")
        cluster.scale(1)
        assert client.submit(inc, 2).result() == 3


def test_a_refused_pool_does_not_fail_a_wait_that_another_can_meet(slurm):
    with (
        slurm.cluster(job_extra_directives=["--begin=now+3"]) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(1)
        cluster.add_pool("odd", queue="nope", minimum=1)
        client.wait_for_workers(1)
        with pytest.raises(RuntimeError, match="Invalid partition"):
            client.wait_for_workers(2)


def test_a_tasks_walltime_is_held_against_the_limit_that_slurm_gave(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "300")
    with slurm.cluster(n_workers=1) as cluster, Client(cluster) as client:
        assert client.submit(inc, 1, resources={"walltime": "1h"}).result() == 2
        wait_until(lambda: cluster._provisioner.table.pools["default"].walltime == 18000)
        with pytest.raises(Unschedulable, match="5h"):
            wait_until(lambda: client.submit(inc, 2, resources={"walltime": "6h"}).result(1))


def test_a_job_that_loses_one_node_is_replaced_whole(slurm):
    with slurm.cluster(nodes=2, n_workers=2, python=f"A=1 {sys.executable}") as cluster:
        with Client(cluster) as client:
            client.wait_for_workers(2)
            before = client.run(os.getpid)
            psutil.Process(min(before.values())).parents()[1].terminate()
            wait_until(lambda: len(set(client.nthreads()) - set(before)) == 2)
        assert len(slurm.every_job()) == 2


def test_a_killed_job_of_several_processes_is_replaced_once(slurm):
    with slurm.cluster(cores=4, processes=4) as cluster, Client(cluster) as client:
        cluster.adapt(minimum_jobs=2)
        client.wait_for_workers(8)
        before = set(client.nthreads())
        slurm.run("scancel", slurm.jobs()[0])
        wait_until(lambda: len(set(client.nthreads()) - before) == 4)
        assert (len(client.nthreads()), len(slurm.every_job())) == (8, 3)


def test_odd_missing_and_hanging_answers_cause_no_second_job(slurm):
    with slurm.cluster(command_timeout=5) as cluster, Client(cluster) as client:
        cluster.adapt(minimum_jobs=1, maximum_jobs=1)
        client.wait_for_workers(1)
        for fault in (
            '$real "$@" | sed s/RUNNING/NOVEL/; exit',
            "exit 0",
            "echo junk; exit",
            "exec sleep 99",
        ):
            polls = slurm.wrap("squeue", fault)
            enough = len(polls()) + 3
            wait_until(lambda polls=polls, enough=enough: len(polls()) >= enough)
            assert client.submit(inc, enough).result() == enough + 1
    assert len(slurm.every_job()) == 1


def test_a_pending_job_that_squeue_leaves_out_is_kept(slurm):
    polls = slurm.wrap("squeue", "exit 0")
    with slurm.cluster(n_workers=1, job_extra_directives=["--hold"]):
        wait_until(lambda: len(polls()) > 4)
        assert slurm.every_job("%T") == ["PENDING"]


@pytest.mark.parametrize("really_submitted", [False, True])
def test_a_failing_sbatch_causes_no_duplicate(slurm, tmp_path, really_submitted):
    slurm.wrap(
        "sbatch",
        f"""if mkdir {tmp_path}/once 2>/dev/null; then
            {'$real "$@" >/dev/null' if really_submitted else ":"}
            echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1
        fi""",
    )
    with slurm.cluster(n_workers=2) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        wait_until(lambda: {job.job_id for job in cluster.workers.values()} == set(slurm.jobs()))
    assert len(slurm.every_job()) == 2


def test_close_waits_for_an_sbatch_in_flight(slurm):
    submissions = slurm.wrap("sbatch", "sleep 2")
    with slurm.cluster(job_extra_directives=["--hold"]) as cluster:
        cluster.scale(3)
        wait_until(submissions)
    assert set(slurm.every_job("%T")) == {"CANCELLED"}


@pytest.mark.parametrize(
    ("options", "site", "largest"),
    [({"max_pending": 5}, "", 5), ({"max_array_size": 8}, "", 8), ({}, "MaxArraySize=8", 8)],
)
def test_site_limits(idle_slurm, options, site, largest):
    slurm = idle_slurm.up("--cpus", 5, *(["--conf", site] if site else []))
    submissions = slurm.wrap("sbatch")
    with slurm.cluster(death_timeout=200, **options) as cluster, Client(cluster) as client:
        cluster.scale(20)
        client.wait_for_workers(20)
        arrays = slurm.jobs(field="%F")
        assert max(map(arrays.count, arrays)) <= largest
        assert len(submissions()) == 3 or "max_array_size" not in options
        cluster.scale(19)
        wait_until(lambda: len(slurm.jobs()) == 19)


def test_one_job_spans_nodes_and_hands_over_on_sigterm(slurm, tmp_path):
    log = tmp_path / "log"
    with slurm.cluster(nodes=4, cores=2, processes=2) as cluster, Client(cluster) as client:
        cluster.scale(1)
        client.wait_for_workers(8)
        assert cluster.observed == cluster.plan
        assert set(client.run(socket.gethostname).values()) == {"n1", "n2", "n3", "n4"}
        assert len(slurm.run("squeue", "-h", "-s").splitlines()) == 2  # The script and one srun.
        futures = client.map(large, [log] * 16, range(16))
        assert client.submit(lambda values: len(b"".join(values)), futures).result() == 3_200_000
        slurm.run("scancel", *slurm.jobs())
        wait_until(lambda: len(slurm.every_job()) == 2)
        cluster.scale(0)
        wait_until(lambda: not slurm.jobs())
        assert [value[0] for value in client.gather(futures)] == list(range(16))
    assert len(notes(log)) == 16


def test_values_stay_text_and_variables_expand_on_the_node(slurm, tmp_path):
    name, logs = """a "b" #c $(touch x) 'd' \\e""", tmp_path / "my logs 100%j"
    options = {
        "job_name": name,
        "log_directory": logs,
        "local_directory": f"{tmp_path}/$SLURM_JOB_ID; touch y",
        "job_extra_directives": ["--mem-per-cpu=1G"],
        "job_script_epilogue": ["touch finished"],
    }
    with slurm.cluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        client.wait_for_workers(1)
        assert slurm.jobs(field="%j") == [name]
        assert Path(f"{slurm.jobs()[0]}; touch y").is_dir()
        cluster.scale(0)
        wait_until(Path("finished").exists)
    assert "joined" in next(logs.iterdir()).read_text()
    assert not Path("x").exists() and not Path("y").exists()


def test_workers_try_each_address_and_say_what_they_tried(slurm):
    login = os.environ["MINI_SLURM_LOGIN_ADDR"]

    def offering(*contacts):
        scheduler = {"host": login, "contact_address": contacts, "dashboard_address": None}
        return slurm.cluster(n_workers=1, death_timeout=5, scheduler_options=scheduler)

    with offering(f"{login}:1", login) as cluster, Client(cluster) as client:
        assert client.submit(inc, 1).result() == 2
    with offering(f"{login}:1", f"{login}:2") as cluster, Client(cluster) as client:
        with pytest.raises(RuntimeError, match=rf"{login}:1 \(.*{login}:2 \("):
            client.wait_for_workers(1)
        assert not cluster.observed


def test_an_interface_that_only_the_login_node_has(slurm):
    options = {"interface": os.environ["MINI_SLURM_LOGIN_IFACE"], "scheduler_options": None}
    with slurm.cluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        assert os.environ["MINI_SLURM_LOGIN_ADDR"] in cluster.scheduler_address
        assert client.submit(inc, 1).result() == 2


def test_other_versions_are_reported(slurm, tmp_path, caplog):
    metadata = tmp_path / "site" / "cloudpickle-0.1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: cloudpickle\nVersion: 0.1\n")
    prologue = [f"export PYTHONPATH={metadata.parent}:$PYTHONPATH"]
    with slurm.cluster(job_script_prologue=prologue) as cluster, Client(cluster) as client:
        cluster.scale(1)
        wait_until(lambda: "workers have cloudpickle 0.1 (here: " in caplog.text)
        assert client.submit(inc, 1).result() == 2


def test_pools_scale_separately(slurm):
    def partition():
        return os.environ["SLURM_JOB_PARTITION"]

    with slurm.cluster() as cluster, Client(cluster) as client:
        cluster.add_pool("gpu", queue="short", walltime="2", resources={"gpus": 1}, maximum=1)
        cluster.adapt(maximum=1)
        for needs in ({"gpus": 2}, {"walltime": "2h"}, {"gpus": 1, "walltime": "10 minutes"}):
            assert isinstance(
                client.submit(inc, 1, resources=needs, pure=False).exception(), Unschedulable
            )
        assert client.submit(partition, resources={"gpus": 1}).result() == "short"
        wait_until(lambda: not slurm.jobs())
        assert client.submit(partition, pure=False).result() == "debug"
    assert sorted(slurm.every_job("%P")) == ["debug", "short"]


def test_idle_timeout_ends_jobs_and_keeps_results(slurm, tmp_path):
    with slurm.cluster(idle_timeout=2) as cluster, Client(cluster) as client:
        cluster.scale(1)
        future = client.submit(large, tmp_path / "log", 1)
        wait(future)
        wait_until(lambda: not slurm.jobs())
        assert client.submit(len, future).result() == 200_000
    assert notes(tmp_path / "log") == ["1"]


def test_a_retired_worker_finishes_its_task(slurm, gate, tmp_path):
    log = tmp_path / "log"
    with slurm.cluster(n_workers=1) as cluster, Client(cluster) as client:
        first, second = client.map(held, [gate] * 2, "ab", log=log, pause=0.1)
        wait_until(lambda: notes(log))
        cluster.scale(0)
        gate.touch()
        wait_until(lambda: not slurm.jobs())
        assert (first.result(), second.done(), notes(log)) == ("a", False, ["a"])


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "cluster.scale(40)"])
def test_no_job_outlives_the_program(slurm, tmp_path, ending):
    source = f"""
        import os
        from tidemill import Client, SlurmCluster
        cluster = SlurmCluster(n_workers=2, cores=1, memory="1GB")
        Client(cluster).wait_for_workers(2)
        {ending}
    """
    subprocess.run([sys.executable, write_script(tmp_path, source)], timeout=200)
    assert len(slurm.every_job()) >= 2
    wait_until(lambda: not slurm.jobs())


@pytest.mark.parametrize("signal", ["SIGHUP", "SIGKILL"])
def test_a_killed_program_leaves_no_pending_job_and_no_folder(slurm, tmp_path, signal):
    source = f"""
        import os, signal
        from tidemill import SlurmCluster
        options = dict(job_extra_directives=["--hold"], shared_temp_directory="runs")
        cluster = SlurmCluster(n_workers=3, cores=1, memory="1GB", **options)
        os.kill(os.getpid(), signal.{signal})
    """
    subprocess.run([sys.executable, write_script(tmp_path, source)], timeout=200)
    wait_until(
        lambda: (
            set(slurm.every_job("%T")) == {"CANCELLED"} and not list(Path("runs").glob("*-run-*"))
        )
    )


@pytest.mark.parametrize(("launcher", "jobs"), [("srun", 1), ("", 3)])
def test_steps_start_beside_the_programs_own_or_say_why_not(slurm, tmp_path, launcher, jobs):
    source = f"""
        import time
        from tidemill import Client, SlurmCluster
        with SlurmCluster(cores=1, memory="100MB", use_allocation=True, poll_interval=1) as cluster:
            cluster.scale(jobs={jobs})
            with Client(cluster) as client:
                client.wait_for_workers(min(2, {jobs}))
                assert client.submit(abs, -1, resources={{"walltime": "1h"}}).result() == 1
                while {jobs} > 2 and "1 PENDING the allocation has no cores" not in repr(cluster):
                    time.sleep(0.2)
    """
    command = f"{launcher} {sys.executable} {write_script(tmp_path, source)}"
    slurm.run("sbatch", "--wait", "-c2", "-t300", "-o", "out", "--wrap", command)
    # Whether the third step has waited long enough to be announced depends on the machine.
    notice = "Jobs of the pool 'default' are pending: the allocation has no cores or memory free.\n"
    assert Path("out").read_text() in ("", notice * (jobs > 2))


@pytest.mark.also_on_old_slurm
def test_an_existing_allocation_is_used_instead_of_submitting(slurm, tmp_path):
    source = """
        import socket
        from tidemill import Client, SlurmCluster
        from tidemill.testing import check_backend
        with SlurmCluster(cores=2, memory="1GB", nodes=2, use_allocation=True) as cluster:
            cluster.scale(jobs=1)
            with Client(cluster) as client:
                client.wait_for_workers(4)
                print(sorted(client.run(socket.gethostname).values()))
        quiet = {"poll_interval": 1, "silence_logs": "error"}
        with SlurmCluster(cores=1, memory="100MB", use_allocation=True, **quiet) as cluster:
            check_backend(cluster)
    """
    command = f"{sys.executable} {write_script(tmp_path, source)}"
    slurm.run("sbatch", "--wait", "-N2", "-c2", "--mem=2G", "-o", "out", "--wrap", command)
    assert Path("out").read_text() == "['n1', 'n1', 'n2', 'n2']\n"
    assert len(slurm.every_job()) == 1


def test_the_back_end_conforms(slurm):
    with slurm.cluster(queue="short", walltime="00:02:00") as cluster:
        check_backend(cluster)
