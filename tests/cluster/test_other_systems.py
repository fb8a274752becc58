"""The options and answers of PBS, LSF, Grid Engine, HTCondor and Flux. tests/systems runs jobs."""

import contextlib
import json
import math
import pickle
import subprocess
import time

import pytest

from tidemill import (
    EndCause,
    FluxCluster,
    HTCondorCluster,
    JobDeferred,
    JobPhase,
    JobRefused,
    JobRequest,
    LSFCluster,
    PBSCluster,
    SGECluster,
    config,
)
from tidemill.cluster.backends.pbs_answers import parse_records, statuses_in
from tidemill.cluster.core.job_status import TooMany, Uncertain
from tidemill.cluster.core.job_table import UNLIMITED, JobTable, Submit, Traits
from tidemill.cluster.core.plan import JobShape, Seat

BASE = {"cores": 1, "memory": "1GB"}
BASE["scheduler_options"] = {"host": "127.0.0.1", "dashboard_address": None}
ALL = [PBSCluster, LSFCluster, SGECluster, HTCondorCluster, FluxCluster]


def header_and_expected(cls, **options):
    with cls(**{**BASE, **options}) as cluster:
        return cluster.job_header, cluster.new_spec["options"]["request"].expected


@contextlib.contextmanager
def answering(cls, *answers, **options):
    """A back end whose commands give these answers in turn: (status, stdout, stderr)."""
    with cls(**{**BASE, **options}) as cluster:
        backend, left, calls = pickle.loads(pickle.dumps(cluster._backend)), list(answers), []

        def run(*command, **_):
            calls.append(command)
            return subprocess.CompletedProcess(command, *left.pop(0))

        backend.run = run
        (script := cluster._folder / "job-0.sh").write_text(cluster.job_script())
        yield backend, JobRequest(("a",), str(script)), calls
    assert not left


@pytest.mark.parametrize(
    ("cls", "options", "seconds", "gpus", "cores"),
    [
        (PBSCluster, {}, 1800, 0, 1),
        (PBSCluster, {"walltime": "2h", "job_cpu": 3}, 7200, 0, 3),
        (PBSCluster, {"walltime": "1-00:00:00"}, 86400, 0, 1),
        (PBSCluster, {"resource_spec": "select=1:ncpus=36:ngpus=4,walltime=10:00"}, 600, 4, 36),
        (PBSCluster, {"resource_spec": "nodes=1:ppn=24:gpus=2 -l walltime=90"}, 90, 2, 24),
        (PBSCluster, {"job_script_prologue": ["#PBS -lwalltime=5:00", "true"]}, 300, 0, 1),
        (PBSCluster, {"job_directives_skip": ["walltime"]}, math.inf, 0, 1),
        (LSFCluster, {"walltime": "01:30", "ncpus": 4}, 5400, 0, 4),
        (LSFCluster, {"walltime": "01:30:01"}, 5460, 0, 1),
        (LSFCluster, {"walltime": 45, "job_extra_directives": ["-gpu -"]}, 2700, 1, 1),
        (LSFCluster, {"cores": 2, "job_extra_directives": ["-W 5", "-gpu num=2/task"]}, 300, 4, 2),
        (LSFCluster, {"job_extra_directives": ['-R "rusage[ngpus_physical=3]"']}, 1800, 3, 1),
        (SGECluster, {"resource_spec": "h_rt=600,gpu=2"}, 600, 2, 0),
        (SGECluster, {"resource_spec": "h_rt=600 -pe smp 2", "walltime": "2h"}, 7200, 0, 2),
        (PBSCluster, {"job_cpu": 2, "job_extra_directives": ["-l mem=1gb,ngpus=1"]}, 1800, 1, 2),
        (SGECluster, {"job_extra_directives": ["-pe smp 4-8", "-l s_rt=0:5:0"]}, 300, 0, 4),
        (SGECluster, {"resource_spec": "gpu_mem=8G", "walltime": "90 minutes"}, 5400, 0, 0),
        (HTCondorCluster, {}, math.inf, 0, 1),
        (HTCondorCluster, {"job_extra_directives": ["+MaxRuntime=70", "RequestGPUs=2"]}, 70, 2, 1),
        (
            HTCondorCluster,
            {"walltime": "1h", "job_extra_directives": {"request_cpus": 3}},
            3600,
            0,
            3,
        ),
        (FluxCluster, {"walltime": 5, "job_extra_directives": ["-g 2"]}, 300, 2, 1),
        (FluxCluster, {"job_extra_directives": ["-t1.5h", "--cores-per-slot=4"]}, 5400, 0, 4),
    ],
)
def test_what_a_job_can_be_expected_to_get(cls, options, seconds, gpus, cores):
    _, expected = header_and_expected(cls, **options)
    assert (expected.seconds, expected.gpus, expected.cores) == (seconds, gpus, cores)


def test_our_request_makes_way_since_pbs_would_keep_the_first():
    directives = ["-l walltime=04:00:00", "#PBS -l select=1:ncpus=2", "-l place=excl"]
    header, _ = header_and_expected(PBSCluster, job_extra_directives=directives)
    asked = [line.removeprefix("#PBS -l ") for line in header.splitlines() if " -l " in line]
    assert asked == ["walltime=04:00:00", "select=1:ncpus=2", "place=excl"]


@pytest.mark.parametrize(
    ("cls", "lines"),
    [
        (PBSCluster, ["-l select=3:ncpus=4:mem=954MB", "-l place=scatter"]),
        (LSFCluster, ["-n 12", '-R "span[ptile=4]"']),
        (FluxCluster, ["--nodes=3", "--nslots=3", "--cores-per-slot=4"]),
    ],
)
def test_a_job_of_several_nodes(cls, lines):
    header, _ = header_and_expected(cls, cores=4, nodes=3)
    assert {line.partition(" ")[2] for line in header.splitlines()} >= set(lines)


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (SGECluster, {"nodes": 2}, "one node here"),
        (HTCondorCluster, {"nodes": 2}, "one node here"),
        (PBSCluster, {"nodes": 2, "resource_spec": "select=1:ncpus=1"}, "asked for only 1"),
        (SGECluster, {"log_directory": "/tmp/a#b"}, "cannot hold the '#'"),
        (SGECluster, {"log_directory": "/tmp/a:b"}, "another log_directory"),
        (SGECluster, {"job_name": "my run"}, "job_name"),
        (HTCondorCluster, {"shared_temp_directory": "a,b"}, "comma"),
        (SGECluster, {"walltime": "01:30"}, "hours, minutes and seconds"),
        (LSFCluster, {"account": 'a"b'}, "cannot hold"),
        (LSFCluster, {"lsf_units": "words"}, "Give a unit"),
        (HTCondorCluster, {"job_extra_directives": {"Executable": "x"}}, "python="),
        (HTCondorCluster, {"job_extra_directives": {"a": "b\nqueue"}}, "control character"),
        (FluxCluster, {"resource_spec": "a=1"}, "resource_spec"),
        (PBSCluster, {"disk": "1GB"}, "disk"),
    ],
)
def test_what_cannot_be_asked_for_is_refused(cls, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((ValueError, NotImplementedError), match=message):
        cls(**{**BASE, **options})


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (SGECluster, {"cores": 4}, "one slot"),
        (SGECluster, {"job_mem": "4G"}, "no effect"),
        (FluxCluster, {"job_mem": "4G"}, "no effect"),
        (HTCondorCluster, {"queue": "long"}, "no queues"),
        (PBSCluster, {"resource_spec": "select=2:ncpus=1"}, "2 chunks"),
        (PBSCluster, {"resource_spec": "select=1:mem=100mb"}, "limits are lowered"),
        (PBSCluster, {"use_stdin": True}, "no effect"),
        (PBSCluster, {"walltime": "2h", "resource_spec": "walltime=600"}, "asks for 10m"),
        (PBSCluster, {"job_cpu": 2, "resource_spec": "select=1"}, "beside resource_spec"),
        (LSFCluster, {"walltime": "2h", "job_extra_directives": ["-W 10"]}, "asks for 10m"),
    ],
)
def test_no_option_is_dropped_in_silence(cls, options, message):
    with pytest.warns(UserWarning, match=message):
        header_and_expected(cls, **options)


def test_settings_are_read_as_dask_jobqueue_writes_them(tmp_path, monkeypatch):
    (tmp_path / "lsf.conf").write_text("LSF_UNIT_FOR_LIMITS=KB\n  LSF_UNIT_FOR_LIMITS = 'GB'\n")
    (tmp_path / "jobqueue.yaml").write_text("""
jobqueue:
  pbs: {resource-spec: "select=1:ncpus=2", walltime: 01:30:00, project: null, job-extra: null}
  lsf: {project: p1, walltime: 1:30, ncpus: 2, mem: null, use-stdin: True, lsf-units: null}
  sge: {project: p2, resource-spec: null, name: dask-worker, worker-extra-args: []}
  htcondor:
    disk: 1 GiB
    submit-command-extra: []
    job-extra-directives: {+JobFlavour: '"espresso"', MY.SendCredential: True, request_gpus: 1}
""")
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path))
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))
    wanted = {
        PBSCluster: {"#PBS -l select=1:ncpus=2", "#PBS -l walltime=01:30:00"},
        LSFCluster: {"#BSUB -P p1", "#BSUB -W 1:30", "#BSUB -n 2", "#BSUB -M 1"},
        SGECluster: {"#$ -P p2", "#$ -N dask-worker"},
        HTCondorCluster: {
            *("RequestDisk = 1048576", '+JobFlavour = "espresso"'),
            *("MY.SendCredential = True", "request_gpus = 1"),
        },
    }
    for cls, lines in wanted.items():
        assert set(header_and_expected(cls)[0].splitlines()) >= lines
    with config.set({"jobqueue.htcondor.log-directory": "/tmp/$(a)"}):
        assert "/tmp/$(DOLLAR)(a)/" in header_and_expected(HTCondorCluster)[0]


@pytest.mark.parametrize(
    ("cls", "said", "kind"),
    [
        (PBSCluster, "qsub: Unknown queue", JobRefused),
        (PBSCluster, "qsub: Job violates queue and/or server resource limits", JobRefused),
        (PBSCluster, "qsub: Invalid Account", JobRefused),
        (PBSCluster, "qsub: Queue is not enabled", JobDeferred),
        (
            PBSCluster,
            "Connection refused\nqsub: cannot connect to server p (errno=111)",
            JobDeferred,
        ),
        (PBSCluster, "qsub: would exceed queue generic's per-user limit", TooMany),
        (PBSCluster, "qsub: Array job exceeds server or queue size limit", TooMany),
        (PBSCluster, "qsub: End of File", Uncertain),
        (
            LSFCluster,
            "RUNLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.",
            JobRefused,
        ),
        (LSFCluster, "User <a>: Pending job threshold reached. Job not submitted.", TooMany),
        (LSFCluster, "normal: Queue has been closed. Job not submitted.", JobDeferred),
        (LSFCluster, "LSF is down. Please wait ...", JobDeferred),
        (SGECluster, 'Unable to run job: unknown resource "foo"\nExiting.', JobRefused),
        (SGECluster, "Unable to run job: job rejected: Only 5 jobs are allowed per user", TooMany),
        (
            SGECluster,
            "Unable to run job: unable to send message to qmaster using port",
            JobDeferred,
        ),
        (SGECluster, "Unable to run job: failed receiving gdi request response", Uncertain),
        (HTCondorCluster, "ERROR: Can't find address of local schedd", JobDeferred),
        (HTCondorCluster, "ERROR: Submit requirement Group evaluated to non-boolean", JobRefused),
        (HTCondorCluster, "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER", TooMany),
        (
            FluxCluster,
            "flux-batch: ERROR: job submission to batch is disabled: repairs",
            JobDeferred,
        ),
        (FluxCluster, "flux-batch: ERROR: requested duration exceeds policy limit", JobRefused),
    ],
)
def test_a_refusal_that_passes_is_told_from_one_that_will_not(cls, said, kind):
    with answering(cls, (1, "", said)) as (backend, request, _), pytest.raises(Exception) as raised:
        backend._submit(request)
    assert type(raised.value) is kind and said in str(raised.value)


@pytest.mark.parametrize(
    ("cls", "over", "broken"),
    [
        (
            PBSCluster,
            (35, "", "qdel: Job has finished 1.p\nqdel: Unknown Job Id 2.p\n"),
            "no server",
        ),
        (LSFCluster, (255, "", "Job <1>: Job has already finished\n"), "LSF is down"),
        (SGECluster, (1, 'a has deleted job 1\ndenied: job "2" does not exist\n', ""), "commlib"),
        (HTCondorCluster, (1, "", "\nJob 1.0 not found\n"), "Can't find address"),
        (FluxCluster, (1, "", "flux-cancel: ERROR: f1: job is inactive\n"), "Broken pipe"),
    ],
)
def test_cancelling_a_job_that_is_over_is_no_fault_but_other_failures_are(cls, over, broken):
    with answering(cls, over, (1, "", broken)) as (backend, _, _):
        backend.cancel(["1", "2"])
        with pytest.raises(OSError, match=broken):
            backend.cancel(["1"])


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.parametrize(
    "answer", [(1, "", "the server is down"), (0, "Welcome to the site\n", "")]
)
def test_a_listing_that_fails_is_not_taken_for_an_empty_one(cls, answer):
    with answering(cls, answer) as (backend, _, _):
        backend.has_submitted = True
        with pytest.raises((OSError, ValueError)):
            backend.poll(["1"])


def test_torque_gets_no_arrays_and_its_records_are_read():
    record = """Job Id: 7.head
    job_state = C
    Resource_List.walltime = 01:00:00
    resources_used.walltime = 00:10:00
    exit_status = 271
    submit_args = -W depend=afterany:6.head /home/a b/tidemill-run-1/job
\t-3.sh
"""
    (job,) = statuses_in(parse_records(record), time.time())
    assert (job.phase, job.cause, job.seconds_left) == (JobPhase.ENDED, EndCause.OUTSIDE, 3000)
    assert job.script == "/home/a b/tidemill-run-1/job-3.sh"
    torque = answering(PBSCluster, (0, "", "Version: 6.1.3"))
    with torque as (backend, request, _), pytest.raises(TooMany):
        backend._submit(JobRequest(("a", "b"), request.script))


@pytest.mark.parametrize(("began_ago", "used"), [(700, 700), (4300, 600), (-3000, 600)])
def test_pbss_start_time_counts_only_if_it_agrees_with_the_time_used(began_ago, used):
    now = float(int(time.time()))
    record = {"job_state": "R", "stime": time.ctime(now - began_ago)}
    (job,) = statuses_in({"1.p": {**record, "resources_used.walltime": "00:10:00"}}, now)
    assert job.seconds_used == used


@pytest.mark.parametrize(
    ("used", "limit"),
    [("90 second(s)", "10.0"), ("90 second(s)", "10.0/h1"), ("00:01:30", "00:10:00")],
)
def test_lsfs_times_are_read_in_each_form(used, limit):
    records = [
        {"JOBID": "1", "JOBINDEX": "2", "STAT": "RUN", "RUN_TIME": used, "RUNTIMELIMIT": limit},
        {"JOBID": "2", "STAT": "EXIT", "EXIT_REASON": "TERM_MEMLIMIT: job killed"},
        {"JOBID": "3", "ERROR": "Job <3> is not found"},
    ]
    with answering(LSFCluster, (255, json.dumps({"RECORDS": records}), "")) as (backend, _, _):
        running, ended = backend.poll(["1[2]", "2", "3"])
    assert (running.id, running.index, running.seconds_left) == ("1[2]", 1, 510)
    assert (ended.phase, ended.state) == (JobPhase.ENDED, "OUT_OF_MEMORY")


def test_jobs_at_another_schedd_are_listed_and_cancelled_there():
    answers = [(0, "1 job(s) submitted to cluster 5.", ""), (0, "", ""), (0, "", "")]
    there = ["-name", "s2", "-pool", "cm"]
    with answering(HTCondorCluster, *answers, submit_command_extra=there) as (backend, job, calls):
        assert backend._submit(job) == ["5.0"]
        backend.poll([])
        backend.cancel(["5.0"])
    assert [list(call[1:5]) for call in calls] == [there] * 3


@pytest.mark.parametrize(("seats", "waits"), [("a", True), ("ab", False)])
def test_a_successor_waits_in_the_queue_only_for_a_job_that_can_be_named(seats, waits):
    traits = Traits("PBS", has_arrays=True, has_dependencies=True, waits_for_array_jobs=False)
    table = JobTable(UNLIMITED, traits, "/run")
    table.add_pool("p", 100)
    plan = {name: Seat(name, "p", (name,), JobShape(None, 1), {}) for name in seats}
    (first,) = table.orders(0, plan, 0)
    table.submitted(first, list(seats), 0)
    table.connected(first.jobs[0].token)
    successors = [each.after for each in table.orders(90, plan, 0) if isinstance(each, Submit)]
    assert successors == ([("a",)] if waits else [])
