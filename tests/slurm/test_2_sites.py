"""What real sites do to a job, and to the program that submits it."""

import json
import os
import re
import sys
import threading
from pathlib import Path

import pytest

from tests.slurm.conftest import wait_until
from tests.support import ROOT, run_python, write_script
from tests.tasks import held, inc, notes
from tidemill import Client, Unschedulable

pytestmark = pytest.mark.timeout(150)


def world(comm):
    return comm.allreduce(1)


def devices(comm=None, variable="CUDA_VISIBLE_DEVICES"):
    return os.uname().nodename, os.environ[variable]


def occupy(sign):
    sign.touch()
    threading.Event().wait()


def in_a_job(slurm, tmp_path, source, *options, launcher=""):
    """What a program prints when it runs in an allocation."""
    command = f"{launcher} {sys.executable} {write_script(tmp_path, source)}"
    slurm.run("sbatch", "-o", "out", "-e", "errors", *options, "--wrap", command)
    wait_until(lambda: not slurm.jobs())
    print(Path("errors").read_text())
    return json.loads(Path("out").read_text())


def test_mpich_on_one_node_submits_no_job_of_its_own(idle_slurm):
    slurm = idle_slurm.up("--nodes", 2, "--mpi", "mpich")
    with slurm.cluster(cores=2, nodes=2, n_workers=1) as cluster, Client(cluster) as client:
        assert client.shell("echo $HYDRA_BOOTSTRAP").result().stdout == "slurm\n"
        for ranks in (2, 4):
            assert client.submit(world, resources={"ranks": ranks}).result() == [ranks] * ranks
    assert len(slurm.every_job()) == 1


@pytest.mark.also_on_old_slurm
def test_a_job_that_is_given_no_variables_has_its_prologues_on_every_node(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    monkeypatch.setenv("OF_THE_LOGIN", "1")
    prologue = [f"export SLURM_CONF={os.environ['SLURM_CONF']}", "export MODULE=loaded"]
    options = {"nodes": 2, "n_workers": 2, "job_script_prologue": prologue}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        seen = client.run(lambda: [os.environ.get(each) for each in ("MODULE", "OF_THE_LOGIN")])
        assert list(seen.values()) == [["loaded", None]] * 2


def test_the_scheduler_makes_room_for_more_slots_than_it_may_open_files(slurm, tmp_path):
    source = """
        import os, resource
        from tidemill import Client, SlurmCluster
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 4096))
        scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
        job = {"cores": 128, "processes": 1, "job_cpu": 1, "memory": "1GB"}
        with SlurmCluster(3, **job, scheduler_options=scheduler) as cluster:
            with Client(cluster) as client:
                client.wait_for_workers(3)
                print(sum(client.nthreads().values()))
    """
    done = run_python(write_script(tmp_path, source))
    assert (done.stdout, done.stderr) == ("384\n", "")


@pytest.mark.also_on_old_slurm
def test_a_drained_partition_fails_no_future(slurm, gate, tmp_path, caplog):
    log = tmp_path / "log"
    with slurm.cluster() as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        future = client.submit(held, gate, "ran", log, pause=0.1)
        wait_until(lambda: notes(log))
        slurm.admin("scontrol", "update", "partition=debug", "state=drain")
        slurm.run("scancel", *slurm.jobs())
        wait_until(lambda: "partition not available" in caplog.text)
        gate.touch()
        slurm.admin("scontrol", "update", "partition=debug", "state=up")
        assert future.result() == "ran"


def test_an_ordinary_task_is_no_rank_of_its_job_under_a_default_plugin(idle_slurm, monkeypatch):
    def alone():
        from mpi4py import MPI

        return MPI.COMM_WORLD.size

    slurm = idle_slurm.up("--nodes", 2, "--conf", "MpiDefault=pmix")
    with slurm.cluster(nodes=2, n_workers=2) as cluster, Client(cluster) as client:
        assert client.submit(world, resources={"ranks": 2}).result() == [2, 2]
        assert client.submit(alone).result() == 1


def test_the_plugin_that_a_module_chose_reaches_the_ranks(idle_slurm, monkeypatch):
    slurm = idle_slurm.up("--nodes", 2, "--mpi", "mpich", "--conf", "MpiDefault=pmix")
    monkeypatch.setenv("SLURM_MPI_TYPE", "pmi2")
    with slurm.cluster(nodes=2, n_workers=2) as cluster, Client(cluster) as client:
        assert client.shell("echo $SLURM_MPI_TYPE").result().stdout == "pmi2\n"
        assert client.submit(world, resources={"ranks": 2}).result() == [2, 2]


@pytest.mark.parametrize("launcher", ["", "srun -n1"])
def test_steps_of_an_allocation_share_no_core_and_no_gpu(idle_slurm, tmp_path, launcher):
    slurm = idle_slurm.up("--nodes", 1, "--cpus", 2, "--gpus", 4, "--affinity")
    source = """
        import json, os
        from tidemill import Client, SlurmCluster
        with SlurmCluster(2, cores=1, use_allocation=True) as cluster, Client(cluster) as client:
            client.wait_for_workers(2)
            look = lambda: [[*os.sched_getaffinity(0)], os.environ["CUDA_VISIBLE_DEVICES"]]
            needs = {"resources": {"gpus": 2}, "pure": False}
            shares = [client.submit(look, workers=each, **needs) for each in client.nthreads()]
            print(json.dumps(sorted(client.gather(shares))))
    """
    options = ("-c2", "--gres=gpu:4")
    (first, one), (second, other) = in_a_job(slurm, tmp_path, source, *options, launcher=launcher)
    assert (len({*first, *second}), len(first), one, other) == (2, 1, "0,1", "2,3")


@pytest.mark.also_on_old_slurm
@pytest.mark.parametrize("options", [["-N2", "-c2"], ["-n6", "--export=SLURM_CONF"]])
def test_an_allocation_is_filled_with_no_other_argument(slurm, tmp_path, options):
    source = """
        import json, os
        from tidemill import Client, SlurmCluster
        with SlurmCluster(use_allocation=True) as cluster, Client(cluster) as client:
            client.wait_for_workers(len(cluster.requested))
            try:
                SlurmCluster(use_allocation=True, cores=1, memory="1TB")
            except ValueError as error:
                print(json.dumps([sum(client.nthreads().values()), str(error)]))
    """
    cores, refusal = in_a_job(slurm, tmp_path, source, *options)
    assert cores == (4 if "-N2" in options else 6) and "does not fit in the allocation" in refusal
    assert len(slurm.every_job()) == 1


def test_the_cores_of_a_whole_node_are_counted(slurm, caplog):
    with slurm.cluster(queue="whole", n_workers=1) as cluster, Client(cluster) as client:
        client.wait_for_workers(1)
        wait_until(lambda: "gives 4 cores to a job" in caplog.text)
        table = cluster._provisioner.table
        assert table.spending(0).cores == 4


@pytest.mark.parametrize(
    "directive",
    ["--gres=gpu", "--gres=gpu:a100-80gb:2", "--gpus-per-task=2", "--tres-per-task=gres/gpu:2"],
)
def test_each_form_of_request_brings_its_gpus(idle_slurm, directive):
    slurm = idle_slurm.up("--nodes", 1, "--gpus", 4, "--gpu-type", "a100-80gb")
    count = 2 if directive.endswith("2") else 1
    with slurm.cluster(job_extra_directives=[directive]) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        _, seen = client.submit(devices, resources={"gpus": count}).result()
        assert len(seen.split(",")) == count
        with pytest.raises(Unschedulable):
            client.submit(devices, resources={"gpus": count + 1}).result()


@pytest.mark.parametrize(
    ("gpus", "directive", "ranks"),
    [("2", "--gpus-per-task=2", 4), ("2", "--gpus=6", 4), ("4,1,1", "--gpus=6", 6)],
)
def test_ranks_across_nodes_each_get_a_gpu(idle_slurm, gpus, directive, ranks):
    slurm = idle_slurm.up("--nodes", 3, "--gpus", gpus)
    options = {"nodes": 3, "cores": 4, "processes": 1, "job_extra_directives": [directive]}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        seen = client.submit(devices, resources={"ranks": ranks, "gpus": 1}).result()
        assert len(set(seen)) == ranks and all(len(each) == 1 for _, each in seen)


@pytest.mark.also_on_old_slurm
def test_ranks_start_on_nodes_other_than_the_jobs_first(idle_slurm, monkeypatch, tmp_path):
    """Without direct connections, Slurm's mistake in numbering them hangs every time."""
    monkeypatch.setenv("SLURM_PMIX_DIRECT_CONN", "false")
    slurm = idle_slurm.up("--nodes", 3)
    with slurm.cluster(nodes=3, cores=2, processes=1) as cluster, Client(cluster) as client:
        cluster.scale(jobs=1)
        client.wait_for_workers(3)
        busy = tmp_path / "busy"
        first = client.submit(occupy, busy, workers="n1", resources={"cores": 2})
        wait_until(busy.exists)
        seen = client.submit(devices, variable="SLURM_JOB_NODELIST", resources={"ranks": 4})
        assert sorted(seen.result()) == [("n2", "n[1-3]")] * 2 + [("n3", "n[1-3]")] * 2
        first.cancel()


@pytest.mark.parametrize(
    ("vendor", "variable"), [("amd", "ROCR_VISIBLE_DEVICES"), ("intel", "ZE_AFFINITY_MASK")]
)
def test_the_devices_of_amd_and_intel_count(idle_slurm, vendor, variable):
    slurm = idle_slurm.up("--nodes", 1, "--gpus", 4, "--gpu-vendor", vendor)
    options = {"cores": 4, "processes": 1, "job_extra_directives": ["--gpus=4"]}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=1)
        seen = client.submit(devices, variable=variable, resources={"ranks": 4, "gpus": 1})
        assert [each for _, each in seen.result()] == ["0", "1", "2", "3"]


def test_a_job_without_gpus_runs_no_gpu_task_whatever_the_login_node_has(slurm, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with slurm.cluster(n_workers=1) as cluster, Client(cluster) as client:
        assert client.submit(inc, 1).result() == 2
        with pytest.raises(Unschedulable):
            client.submit(devices, resources={"gpus": 1}).result()


@pytest.mark.also_on_old_slurm
def test_an_argument_beats_sbatchs_variables(slurm, monkeypatch):
    for name, value in {"PARTITION": "debug", "ACCOUNT": "old", "TIMELIMIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    with slurm.cluster(queue="short", account="new") as cluster:
        cluster.scale(jobs=1)
        wait_until(slurm.jobs)
        assert slurm.jobs(field="%P %a %l") == ["short new 1:00"]


def test_the_doctor_tries_gpus_and_mpi(idle_slurm, tmp_path, monkeypatch):
    slurm = idle_slurm.up("--nodes", 1, "--gpus", 2)
    (tmp_path / "site.yaml").write_text(
        "jobqueue: {slurm: {cores: 128, memory: 500GB, job-extra-directives: [--gpus=2]}}"
    )
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "site.yaml"))
    done = run_python("-m", "tidemill", "doctor")
    text = " ".join(done.stdout.split())
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert f"n1 reached this machine at tls://{os.uname().nodename}:" in text
    assert re.search(r"ok Devices The job has 2 GPUs: 0, 1\. ok MPI Open MPI .* of 2 ranks", text)
    assert len(slurm.every_job()) == 1 and not slurm.jobs("-t", "pending,running")

    done = run_python("-m", "tidemill", "doctor", "--full-size")
    assert done.returncode == 1 and "Fix: Set cores and memory" in done.stdout, done.stdout


def test_the_doctor_names_the_networks_if_a_node_cannot_reach_it(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEMILL_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS", "--death-timeout 1")
    done = run_python("-m", "tidemill", "doctor", "--interface", "lo")
    text = " ".join(done.stdout.split())
    assert done.returncode == 1 and "Fix: The node cannot reach this machine" in text, text
    assert os.environ["MINI_SLURM_LOGIN_IFACE"] in text and len(slurm.every_job()) == 1


CASES = ROOT.parent / "shared" / "cases" / "sites"


@pytest.mark.parametrize(
    "name",
    [
        *("slurm_other_cluster", "orphans_after_session_ends", "container_ranks", "export_none"),
        *("pbs_cores", "site_dashboard_link", "slurm_memory_limit_off", "slurm_own_commands"),
        "slurm_site_settings",
    ],
)
def test_the_cases_that_users_reported(slurm, tmp_path, monkeypatch, name):
    if not CASES.exists():
        pytest.skip("needs ../shared")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(CASES))
    done = run_python(CASES / f"{name}.py")
    assert done.returncode == 0, done.stdout + done.stderr


def test_all_of_a_nodes_memory_is_what_slurm_gives(slurm):
    with slurm.cluster(memory=0, n_workers=1) as cluster, Client(cluster) as client:
        client.wait_for_workers(1)
        (worker,) = client.scheduler_info()["workers"].values()
        assert worker["memory_limit"] == 4 * 4 * 2**30


def test_a_sites_commands_get_what_dask_jobqueue_gives_them(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "debug")
    options = {"queue": "short", "job_extra_directives": ["--hold"]}
    for option, command in {"submit_command": "sbatch", "cancel_command": "scancel"}.items():
        options[option] = write_script(tmp_path, f'#!/bin/sh\nexec {command} "$1"', option)
        options[option].chmod(0o755)
    with slurm.cluster(**options) as cluster:
        cluster.scale(jobs=3)
        wait_until(lambda: slurm.jobs(field="%P") == ["short"] * 3)
    assert not slurm.jobs()


def test_the_users_own_srun_is_not_nested_in_ours(idle_slurm):
    slurm = idle_slurm.up("--nodes", 2, "--conf", "MpiDefault=pmi2")
    options = {"nodes": 2, "n_workers": 2, "python": f"/usr/bin/srun {sys.executable}"}
    with slurm.cluster(**options) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        assert list(client.run(os.getenv, "PMI_FD").values()) == [None, None]


def test_the_settings_of_a_usual_job_hide_nothing_of_an_allocation(idle_slurm, tmp_path):
    slurm = idle_slurm.up("--nodes", 1, "--gpus", 2)
    (tmp_path / "tidemill.yaml").write_text(
        "jobqueue: {slurm: {cores: 64, memory: 1TB, job-extra-directives: [--gres=gpu:8]}}"
    )
    source = """
        import os
        from tidemill import Client, SlurmCluster
        with SlurmCluster(use_allocation=True) as cluster, Client(cluster) as client:
            seen = client.submit(os.getenv, "CUDA_VISIBLE_DEVICES", resources={"gpus": 2})
            print(f"[{seen.result()}]")
    """
    assert in_a_job(slurm, tmp_path, source, "-c2", "--gpus=2") == [0, 1]


@pytest.mark.parametrize(
    ("settings", "status", "said"),
    [
        (
            "queue: short, walltime: 2m, job-cpu: 64, job-mem: 200G",
            0,
            "2 cores and 1.86 GiB for 2m",
        ),
        ("job-script-prologue: [modul load mpi]", 0, "note Log .* modul: command not found"),
        ("resources: {gpus: 2}", 1, "FAILED Devices You declare 2"),
        ("job-extra-directives: [--gres=gpu:1]", 1, "any resource that a directive asks for"),
        ("memory: 4", 1, "It needs a unit"),
        ("worker-extra-args: [--preload absent]", 1, "Fix: Install that module"),
        ("log-directory: /nope/logs", 1, "Fix: Set log-directory"),
    ],
)
def test_the_doctors_fix_is_for_the_setting_at_fault(slurm, tmp_path, settings, status, said):
    (tmp_path / "tidemill.yaml").write_text(f"jobqueue: {{slurm: {{{settings}}}}}")
    done = run_python("-m", "tidemill", "doctor")
    assert re.search(said, " ".join(done.stdout.split())), done.stdout + done.stderr
    assert done.returncode == status


def test_an_adaptive_cluster_keeps_finding_its_allocations_only_gpu(idle_slurm, tmp_path):
    slurm = idle_slurm.up("--nodes", 1, "--gpus", 1)
    source = """
        import os, time
        from tidemill import Client, SlurmCluster
        options = {"cores": 1, "use_allocation": True, "poll_interval": 2}
        with SlurmCluster(2, **options) as cluster, Client(cluster) as client:
            client.wait_for_workers(2)
            cluster.adapt(interval="50ms", wait_count=1)
            seen, needs = [], {"resources": {"gpus": 1}, "pure": False}
            for _ in range(3):
                while cluster.observed:
                    time.sleep(0.01)
                look = client.submit(os.getenv, "CUDA_VISIBLE_DEVICES", **needs)
                seen.append(int(look.result()))
        print(seen)
    """
    assert in_a_job(slurm, tmp_path, source, "-c2", "--gpus=1") == [0, 0, 0]
