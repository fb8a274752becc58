"""dask-jobqueue's arguments and files, and the scripts that they lead to. No Slurm is needed."""

import re

import pytest

import tidemill
from tests.support import until
from tests.tasks import where
from tidemill import Client, SLURMCluster, SlurmCluster, Unschedulable
from tidemill.cluster.options.slurm_dialect import slurm_seconds
from tidemill.cluster.options.values import binary_size
from tidemill.config import files

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None}


def script(**options):
    with SLURMCluster(scheduler_options=LOOPBACK, **options) as cluster:
        return cluster.job_script()


def test_the_script_of_a_plain_cluster():
    text = script(cores=8, memory="24GB", queue="a,b", account="", python="srun -n 1 python")
    for line in ("-p a,b", "--cpus-per-task=8", "--mem=23G", "-t 00:30:00", "-n 1"):
        assert f"#SBATCH {line}\n" in text
    assert "#SBATCH -A" not in text
    assert "\nexec srun -n 1 python -m tidemill worker " in text
    assert "--nworkers 4 --nthreads 2 --memory-limit 6000000000" in text


def test_a_dask_jobqueue_file_with_its_traps(tmp_path, monkeypatch):
    (tmp_path / "jobqueue.yaml").write_text(
        "jobqueue:\n  slurm:\n    name: mine\n    cores: '4'\n    memory: 8g\n"
        "    walltime: 12:00:00\n    project: old\n    account: null\n    job_extra: {-C geyser}\n"
        "    header-skip: ['--mem']\n    env-extra: ['module load x']\n"
        "    extra: ['--resources ssdGB=200,GPU=2', '--lifetime 11h', '--lifetime-stagger', 5m]\n"
        "  pbs:\n    resource-spec: select=1\n"
    )
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path))
    with pytest.warns(FutureWarning, match="renamed"):
        text = script()
    for part in (
        "-J mine",
        "-t 12:00:00",
        "-A old",
        "#SBATCH -C geyser",
        "\nmodule load x\n",
        "GPU=2",
    ):
        assert part in text
    assert "#SBATCH --mem" not in text


def test_every_option_can_be_configured_and_unknown_keys_are_named(monkeypatch):
    monkeypatch.setenv("LOGS", "/scratch/logs")
    section = {"cores": 1, "memory": "1GB", "idle-timeout": "3s", "security": "no"}
    section |= {
        "partition": "a",
        "wall-time": 5,
        "log-directory": "$LOGS",
        "job-extra-directives": "None",
    }
    with tidemill.config.set({"jobqueue.slurm": section}), pytest.warns(UserWarning) as caught:
        cluster = SlurmCluster(scheduler_options=LOOPBACK)
    with cluster:
        assert (cluster._idle_timeout, cluster.scheduler_address[:4]) == (3, "tcp:")
        assert "-o /scratch/logs/" in cluster.job_header and "None" not in cluster.job_header
    assert [str(each.message).split()[-1] for each in caught] == ["'queue'?", "'walltime'?"]
    assert {each.filename for each in caught} == {__file__}


def test_a_pools_own_options_beat_those_that_it_inherits():
    options = {"cores": 2, "job_cpu": 2, "memory": "1GB", "account": "a"}
    with SlurmCluster(**options, scheduler_options=LOOPBACK) as cluster:
        with pytest.warns(FutureWarning):
            cluster.add_pool("big", cores=4, project="b")
        request = cluster._provisioner.pools.added["big"].template["options"]["request"]
    assert (request.account, request.job_cpu) == ("b", 4)


def test_a_new_name_beats_its_alias():
    with pytest.warns(FutureWarning, match="project"):
        assert "-A old" in script(cores=1, memory="1GB", project="old", account="")
    with pytest.warns(FutureWarning, match="project"):
        assert "-A new" in script(cores=1, memory="1GB", project="old", account="new")


@pytest.mark.parametrize("memory", ["24GB", "24GiB", "36gb", "8g", "512MB"])
def test_the_workers_limits_never_exceed_the_request(memory):
    text = script(cores=3, memory=memory)
    limit = int(re.search(r"--memory-limit (\d+)", text)[1])
    assert 3 * limit <= binary_size(re.search(r"--mem=(\w+)", text)[1]) < 3.3 * limit


def test_memory_that_is_asked_for_in_another_way():
    assert "--mem=" not in script(cores=1, memory="1GB", job_extra_directives=["--mem-per-cpu 2G"])
    assert "--mem=0\n" in script(cores=1, memory="1GB", job_mem="0")
    with pytest.warns(UserWarning, match="less than"):
        text = script(cores=1, memory="8GB", job_mem="1gb")
    with pytest.warns(UserWarning, match="--mem-per-cpu=200M is less than"):
        lowered = script(cores=2, memory="8GB", job_extra_directives=["--mem-per-cpu=200M"])
    assert f"--memory-limit {200 * 2**20} " in lowered
    assert "--mem=1G\n" in text and f"--memory-limit {2**30} " in text


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("5:59", 359),
        ("1:02:03", 3723),
        ("1-2", 93600),
        ("0-5:59", 21540),
        ("x", None),
    ],
)
def test_slurm_times(text, seconds):
    assert slurm_seconds(text) == seconds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cores": None}, "cores and memory"),
        ({"processes": 9}, "more than cores"),
        ({"walltime": "a while"}, "walltime"),
        ({"job_name": "a\n#SBATCH -N 99"}, "one line"),
        ({"worker_extra_args": ["--pid-file x"]}, "--pid-file"),
        ({"host": "x"}, "scheduler_options"),
        ({"qeue": "x"}, "qeue"),
        ({"use_allocation": True}, "SLURM_JOB_ID"),
    ],
)
def test_mistakes_are_named(options, message, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises((ValueError, TypeError), match=message):
        script(**{"cores": 2, "memory": "1GB", **options})


def test_bounds_count_whole_jobs():
    with SlurmCluster(
        cores=8, processes=4, memory="8GB", nodes=2, scheduler_options=LOOPBACK
    ) as cluster:
        limits = [
            {"maximum_jobs": 3},
            {"maximum": 23},
            {"maximum_cores": 40},
            {"maximum_memory": "50GB"},
        ]
        assert [cluster.adapt(**each).maximum for each in limits] == [24, 16, 16, 24]


def test_a_site_can_fix_the_rates(tmp_path, monkeypatch):
    (tmp_path / "site.yaml").write_text("jobqueue: {slurm: {poll-interval: 60s, max-pending: 5}}")
    monkeypatch.setattr(files, "SYSTEM_FOLDERS", [str(tmp_path)])
    options = {"poll_interval": 1, "max_pending": 50, "submit_interval": 0}
    with SlurmCluster(cores=1, memory="1GB", scheduler_options=LOOPBACK, **options) as cluster:
        limits = cluster._limits
    assert (limits.poll_interval, limits.max_pending, limits.submit_interval) == (60, 5, 0)


def test_without_sbatch_the_caller_is_told(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="sbatch was not found"):
        script(n_workers=1, cores=1, memory="1GB")


async def test_a_local_cluster_can_have_pools_and_tls(make_cluster):
    cluster = await make_cluster(security=True)
    cluster.add_pool("gpu", resources={"gpus": 1}, maximum=2)
    adaptive = cluster.adapt(interval="10 ms")
    assert cluster.scheduler_address.startswith("tls://")
    async with Client(cluster.scheduler_address) as client:
        assert await client.submit(where, b"x" * 10**6, resources={"gpus": 1}) == "gpu-0"
        assert isinstance(
            await client.submit(where, resources={"gpus": 2}).exception(), Unschedulable
        )
        await until(lambda: not cluster.workers)
        assert not adaptive.log
        assert await client.submit(where, 1) == 0
