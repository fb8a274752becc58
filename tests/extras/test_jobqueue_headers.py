"""What our header asks a batch system for, beside what dask-jobqueue's asks for.

The table has the settings that sites and their users have published. Nothing is submitted.
"""

import math
import re
import shlex
import warnings

import dask_jobqueue
import pytest

import tidemill

# ruff: noqa: E501 - a site to a line.
SITES = {
    "slurm": [
        {"cores": 128, "memory": "220GB", "queue": "small", "account": "project_465", "walltime": "01:00:00"},
        {"cores": 48, "memory": "64 GB", "job_mem": "0", "job_directives_skip": ["-n", "--cpus-per-task"], "job_extra_directives": ["-N 1", "-q debug", "-C cpu"]},
        {"cores": 6, "memory": "1 GB", "job_directives_skip": ["--mem"], "job_extra_directives": ["--mem-per-cpu=8G"]},
        {"cores": 4, "memory": "30GB", "job_cpu": 8, "job_extra_directives": ["--gres=gpu:a100:2"]},
    ],
    "pbs": [
        {"cores": 36, "memory": "100GB", "queue": "regular"},
        {"cores": 36, "memory": "109GB", "processes": 9, "queue": "regular", "account": "UCGD0001", "resource_spec": "select=1:ncpus=36:mem=109GB", "walltime": "02:00:00", "interface": "lo"},
        {"cores": 1, "memory": "4GiB", "queue": "casper", "resource_spec": "select=1:ncpus=1:mem=4GB:ngpus=1:gpu_type=v100", "walltime": "30:00"},
        {"cores": 48, "memory": "190GB", "queue": "normal", "job_directives_skip": ["select"], "job_extra_directives": ["-P a00", "-l ncpus=48", "-l mem=190GB", "-l storage=gdata/a00+scratch/a00", "-l jobfs=100GB"]},
        {"cores": 24, "memory": "100GB", "resource_spec": "nodes=1:ppn=24", "walltime": 3600, "job_extra_directives": ["-m n", "-V"]},
        {"cores": 1, "memory": "1GB", "resource_spec": "select=1:ncpus=1 -W group_list=x -l place=free"},
        {"cores": 2, "memory": "1500MB", "job_name": "ocean", "job_extra_directives": ["-l place=excl", "-l filesystems=home:eagle"]},
    ],
    "lsf": [
        {"cores": 32, "memory": "100GB", "queue": "general", "project": "cpp", "lsf_units": "mb"},
        {"cores": 128, "memory": "512GB", "project": "BIP152", "walltime": "02:00", "job_directives_skip": ["-R", "-n ", "-M"], "job_extra_directives": ["-nnodes 1"], "use_stdin": False},
        {"cores": 1, "memory": "16GB", "ncpus": 2, "mem": 32 * 10**9, "walltime": "240", "lsf_units": "kb"},
        {"cores": 4, "memory": "60GB", "queue": "gpu_a100", "lsf_units": "gb", "job_extra_directives": ['-gpu "num=1:mode=exclusive_process"', '-R "rusage[mem=15000]"', '-R "select[avx2]"', "-x"]},
        {"cores": 8, "memory": "24GB"},
    ],
    "sge": [
        {"cores": 1, "memory": "8GB", "queue": "default.q", "project": "neuro", "resource_spec": "m_mem_free=8G", "walltime": "1500000"},
        {"cores": 8, "memory": "32GB", "resource_spec": "h_vmem=4G,gpu=1", "job_extra_directives": ["-pe smp 8", "-V", "-w e"], "walltime": "12:00:00"},
        {"cores": 2, "memory": "40GB", "resource_spec": "h_vmem=20G,hostname='n1|n2' -pe smp 2"},
        {"cores": 1, "memory": "4GB", "resource_spec": "q_1day=TRUE,io_big=TRUE", "job_directives_skip": ["h_rt", "-cwd"]},
    ],
    "htcondor": [
        {"cores": 4, "memory": "8GB", "disk": "10GB"},
        {"cores": 1, "memory": "3GB", "disk": "1GB", "job_extra_directives": {"+JobFlavour": '"longlunch"', "MY.SendCredential": True, "should_transfer_files": "Yes"}},
        {"cores": 2, "memory": "4GiB", "disk": "500MB", "job_extra_directives": {"request_gpus": 1, "Requirements": '(OpSysMajorVer == 9) && (Machine != "a b")', "RequestMemory": "6000"}},
    ],
}  # fmt: skip
CLASSES = {"slurm": "SLURM", "pbs": "PBS", "lsf": "LSF", "sge": "SGE", "htcondor": "HTCondor"}
# These say where logs go and how the job is known. We also choose the shell, and never requeue.
NOT_REQUESTS = ("-o", "-e", "-S", "--no-requeue", "output", "error", "batch_name")


def in_bytes(word):
    """Sizes are written with different units, and rounded up to them."""
    found = re.fullmatch(r"(\d+)([KMG])B?", word, re.IGNORECASE)
    return int(found[1]) * 1024 ** ("KMG".index(found[2].upper()) + 1) if found else word


def directives(header):
    asked = []
    for line in header.splitlines():
        _, flag, *value = shlex.split(line)
        if flag not in NOT_REQUESTS:
            asked.append(tuple(map(in_bytes, re.split(r"[ :=]", " ".join([flag, *value])))))
    return sorted(asked, key=str)


def submit_commands(header):
    pairs = dict(line.split(" = ", 1) for line in header.splitlines())
    own = {
        name: int(pairs.pop(name)) for name in list(pairs) if re.match(r"MY.DaskWorker[CMD]", name)
    }
    asked = {}
    for name, value in pairs.items():
        if "MY.DaskWorker" in value:  # Such as floor(MY.DaskWorkerMemory / 1048576).
            size, _, unit = value.removeprefix("floor(").rstrip(")").partition(" / ")
            value = str(math.ceil(own[size] / int(unit or 1)))
        if name.lower() not in (*NOT_REQUESTS, "my.daskworkername", "my.jobid"):
            asked[name] = value
    return asked


@pytest.mark.parametrize(
    ("system", "options"), [(name, each) for name, table in SITES.items() for each in table]
)
def test_both_ask_for_the_same(system, options):
    options, name = {"job_name": "job", **options}, f"{CLASSES[system]}Cluster"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = getattr(dask_jobqueue, name).job_cls("tcp://127.0.0.1:1", name="job", **options)
    header = theirs.job_header
    if system == "htcondor":
        header = "\n".join(f"{key} = {value}" for key, value in theirs.job_header_dict.items())
    scheduler = {"host": "127.0.0.1", "dashboard_address": None}
    with getattr(tidemill, name)(**options, scheduler_options=scheduler) as ours:
        read = submit_commands if system == "htcondor" else directives
        assert read(ours.job_header) == read(header)
