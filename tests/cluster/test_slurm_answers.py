"""Slurm's back end against commands that give set answers, such as one machine cannot."""

import errno
import os
import subprocess

import pytest

from tests.support import wait_until
from tidemill import JobDeferred, JobPhase, JobRefused, JobRequest, SlurmCluster
from tidemill.cluster.backends.commands import SiteCommands
from tidemill.cluster.backends.slurm_commands import SlurmCommands

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None}
FAILED = "sbatch: error: Batch job submission failed:"
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
OVER_LIMIT = f"sbatch: error: {{}}\n{FAILED} {POLICY}"


class Site:
    def __init__(self, folder):
        self.folder, self.script = folder, folder / "job-0.sh"
        self.script.write_text("#!/bin/sh\n")
        for name in ("sbatch", "squeue", "scancel", "scontrol"):
            self.answer(name, "")
        self.backend = SlurmCommands(folder, SiteCommands(("sbatch",), ("scancel",), 60))

    def answer(self, command, shell):
        (path := self.folder / command).write_text(
            f'#!/bin/sh\necho {command} "$@" >> {self.folder}/calls\n{shell}\n'
        )
        path.chmod(0o755)

    def refuse(self, text):
        self.answer("sbatch", f'cat >&2 <<"END"\n{text}\nEND\nexit 1')

    def submit(self, **fields):
        return self.backend.submit(JobRequest(("seat",), str(self.script), **fields))

    def row(self, number, state="PENDING", script=None):
        return f"echo '{number}|{state}|None|30:00|30:00|0:00|1|{script or self.script}'"

    def calls(self, command):
        path = self.folder / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.split()[1:] for line in lines if line.split()[0] == command]

    def cluster(self, **options):
        defaults = {"cores": 1, "memory": "1GB", "scheduler_options": LOOPBACK}
        return SlurmCluster(**{**defaults, "silence_logs": "error", **options})


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in [each for each in os.environ if each.startswith(("SLURM", "SBATCH"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    site = Site(tmp_path)
    yield site
    site.backend.close()


def test_a_job_on_another_cluster_is_followed_and_cancelled_there_alone(site):
    site.answer("sbatch", "echo '7;east'")
    at_home = site.row(7, "RUNNING", "/home/user/thesis.sh")
    site.answer("squeue", f'case "$1" in --clusters=east) {site.row(7)};; *) {at_home};; esac')
    assert site.submit() == ["7;east"]
    assert [(each.id, each.state) for each in site.backend.poll()] == [("7;east", "PENDING")]
    site.submit(after=("7;east",))
    assert site.calls("sbatch")[1][1:3] == ["--dependency=afterany:7", "--clusters=east"]
    site.backend.log("7;east")
    site.backend.cancel_what_is_left()
    assert site.calls("scontrol") == [["--clusters=east", "show", "job", "7"]]
    assert site.calls("scancel") == [["--clusters=east", "7"]]


@pytest.mark.parametrize("how", ["directive", "variable"])
def test_a_job_that_got_no_answer_is_found_on_any_cluster_that_was_named(site, monkeypatch, how):
    site.answer("squeue", f'[ "$1" = --clusters=west ] && {site.row(9)}')
    if how == "variable":
        monkeypatch.setenv("SBATCH_CLUSTERS", "east,west")
    directives = ["-M east,west"] if how == "directive" else []
    with site.cluster(job_extra_directives=directives) as cluster:
        assert [each.id for each in cluster._backend.poll()] == ["9;west"]


def test_a_job_that_two_clusters_list_is_one_job(site):
    site.answer("sbatch", "echo 7")
    site.answer("squeue", site.row(7))
    with site.cluster(job_extra_directives=["--clusters=home"], n_workers=1) as cluster:
        assert [each.id for each in cluster._backend.poll()] == ["7"]


@pytest.mark.parametrize(
    "words",
    [
        "Required partition not available (inactive or drain)",
        "Required node not available (down, drained or reserved)",
        "Rate limit exceeded, please retry later",
        "Invalid authentication credential",
        "Protocol authentication error",
        "Invalid user id",
        "Requested partition configuration not available now",
        "Requested reservation is not usable now",
        "Requested operation is presently disabled",
        "Controller is in standby mode",
        "Unable to contact slurm controller (connect failure)",
        "Resource temporarily unavailable",
    ],
)
def test_a_refusal_that_passes_is_tried_again(site, words):
    site.refuse(f"{FAILED} {words}")
    with pytest.raises(JobDeferred):
        site.submit()


@pytest.mark.parametrize(
    "words",
    [
        "Invalid account or account/partition combination specified",
        "Requested node configuration is not available",
        "Invalid generic resource (gres) specification",
        "Invalid qos specification",
        "Access/permission denied",
        POLICY,
    ],
)
def test_a_refusal_that_stays_is_final(site, words):
    site.refuse(f"{FAILED} {words}")
    with pytest.raises(JobRefused):
        site.submit()


@pytest.mark.parametrize("limit", ["AssocMaxSubmitJobLimit", "AssocGrpSubmitJobsLimit"])
def test_a_limit_on_jobs_is_final_if_there_is_no_job_to_end(site, monkeypatch, limit):
    site.refuse(OVER_LIMIT.format(limit))
    site.answer("squeue", site.row(3, "RUNNING", "notebook.sh"))
    for _ in range(3):
        with pytest.raises(JobDeferred):
            site.submit()
    monkeypatch.setenv("SLURM_JOB_ID", "3")  # The program's own job will not end before it does.
    with pytest.raises(JobDeferred):
        site.submit()
    with pytest.raises(JobRefused, match=f"(?s){limit}.*no job in the queue.*account="):
        site.submit()


def test_colleagues_who_fill_a_groups_limit_stop_nothing(site):
    site.answer("sbatch", "echo 7")
    site.submit()
    site.refuse(OVER_LIMIT.format("AssocGrpSubmitJobsLimit"))
    for _ in range(3):
        with pytest.raises(JobDeferred):
            site.submit()


def test_a_shortage_of_open_files_stops_no_pool(site, monkeypatch):
    site.answer("sbatch", "echo 7")
    faults, run = [OSError(errno.EMFILE, "Too many open files")], subprocess.run

    def run_after_a_fault(*args, **options):
        if faults:
            raise faults.pop()
        return run(*args, **options)

    with site.cluster() as cluster:
        monkeypatch.setattr(subprocess, "run", run_after_a_fault)
        cluster.scale(jobs=1)
        wait_until(lambda: [seat.job_id for seat in cluster.workers.values()] == ["7"])
    assert not faults


def test_a_job_gets_the_users_settings_but_not_the_enclosing_jobs_facts(site, monkeypatch):
    settings = ["SLURM_MPI_TYPE", "SLURM_HINT", "PMIX_MCA_gds", "PMIX_INSTALL_PREFIX", "SBATCH_QOS"]
    others = ["SLURM_JOB_ID", "SLURM_MEM_PER_NODE", "SLURM_EXPORT_ENV", "PMIX_RANK", "SBATCH_WAIT"]
    others += ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"]
    for name in (*settings, *others):
        monkeypatch.setenv(name, "1")
    site.answer("sbatch", f"env > {site.folder}/variables; echo 7")
    site.submit()
    names = {line.partition("=")[0] for line in (site.folder / "variables").read_text().split("\n")}
    assert names >= set(settings) and names.isdisjoint(others)


@pytest.mark.parametrize("way", ["argument", "attribute", "subclass"])
def test_a_sites_own_commands_are_run(site, monkeypatch, way):
    site.answer("site-cancel", "")
    commands = {"submit_command": "site-submit --fast", "cancel_command": "site-cancel"}
    options = commands if way == "argument" else {}
    if way == "subclass":
        options = {"job_cls": type("Job", (SlurmCluster.job_cls,), commands)}
    for name, command in commands.items() if way == "attribute" else ():
        monkeypatch.setattr(SlurmCluster.job_cls, name, command)
    site.answer("site-submit", f'cp "$2" {site.script}; echo Checking your budget; echo 7')
    site.cluster(n_workers=2, cancel_command_extra=["--quiet"], **options).close()
    assert [(first, len(rest)) for first, *rest in site.calls("site-submit")] == [("--fast", 1)]
    assert "\n#SBATCH --array=0-1\nexec " in site.script.read_text()
    assert site.calls("site-cancel") == [["--quiet", "7_0"], ["--quiet", "7_1"]]
    assert not site.calls("sbatch") and not site.calls("scancel")


def test_the_cores_of_a_job_that_is_giving_them_back_are_not_taken_for_all(site):
    site.answer("squeue", f"{site.row(1, 'RUNNING')}; {site.row(2, 'COMPLETING')}")
    listed = [(each.phase, each.cores) for each in site.backend.poll()]
    assert listed == [(JobPhase.RUNNING, 1), (JobPhase.ENDING, None)]


def test_sbatch_sees_only_the_variables_that_overrule_no_directive(site, monkeypatch):
    kept = ["SBATCH_QOS", "SBATCH_TIMELIMIT"]
    for name in (*kept, "SBATCH_ACCOUNT", "SBATCH_MEM_PER_CPU", "SBATCH_GRES", "SLURM_CLUSTERS"):
        monkeypatch.setenv(name, "1")
    site.answer("sbatch", f"env > {site.script}; echo 7")
    options = {"job_extra_directives": ["--gres=gpu", "-M b"], "submit_command_extra": ["-t", "5"]}
    site.cluster(n_workers=1, account="new", **options).close()
    seen = [line.partition("=")[0] for line in site.script.read_text().splitlines()]
    assert sorted(name for name in seen if name.startswith(("SBATCH", "SLURM"))) == kept
    assert site.calls("sbatch")[0][:-1] == ["-t", "5", "--parsable"]
