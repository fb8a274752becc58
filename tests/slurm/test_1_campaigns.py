import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.campaign.terminal import Terminal, held
from tests.slurm.conftest import wait_until
from tests.support import ROOT, run_python, write_script
from tests.tasks import notes
from tidemill import Client

pytestmark = pytest.mark.timeout(420)

CASES = ROOT.parent / "shared" / "cases" / "campaigns"
QUICK_CASES = ["pool_maximum_jobs", "resume_commands", "retry_loses_log", "status_hides_failures"]
SLOW_CASES = ["checkpoint_across_jobs", "grace_period_at_walltime", "long_task_ignores_long_pool"]

SIM = """\
    #!/bin/bash
    echo $1 >> starts
    until [ -e gate-$(($1 / 75)) ]; do sleep 0.2; done
    if (($1 % 50 == 0)) && [ ! -e mended ]; then echo "no mesh for $1" >&2; exit 3; fi
    if (($1 % 7 == 0)) && mkdir tried-$1; then echo "no licence" >&2; exit 75; fi
    sleep 0.2
"""
CHECKPOINTS = """\
    #!/bin/bash
    jobs=$(cat checkpoint 2>/dev/null || echo 0)
    trap 'sleep 8; echo $((jobs + 1)) > checkpoint; exit 1' USR1
    echo "$SLURM_JOB_ID:$jobs" >> log
    while ((jobs < 3)); do sleep 0.5; done
"""


@pytest.fixture
def camp(idle_slurm, tmp_path):
    terminal = Terminal(tmp_path / "camp")
    yield terminal
    terminal.close()


def start(camp, *options):
    where = ["--cluster", "slurm", "--host", os.environ["MINI_SLURM_LOGIN_ADDR"]]
    camp.run("start", *where, "--memory", "1GB", "--option", "poll_interval=1", *options)


def test_a_program_that_checkpoints_finishes_across_four_jobs(idle_slurm, camp, tmp_path):
    slurm = idle_slurm.up()
    write_script(tmp_path, CHECKPOINTS, "md").chmod(0o755)
    start(camp, "--queue", "short", "--cores", 1, "--walltime", "00:01:00", "--maximum-jobs", 1)
    camp.run("submit", "--restartable", "--signal", "USR1", "--notice", "25s", "--", "./md")
    wait_until(lambda: len(notes(tmp_path / "log")) == 2)
    camp.kill()  # The second job gives its notice with no scheduler.
    wait_until(lambda: notes(tmp_path / "checkpoint") == ["2"])
    camp.run("start")
    camp.run("wait")
    jobs, steps = zip(*(line.split(":") for line in notes(tmp_path / "log")), strict=True)
    assert len(set(jobs)) == 4 and steps == ("0", "1", "2", "3")
    assert camp.attempts("md-1") == ["stopped"] * 3 + ["finished"]
    assert "TIMEOUT" not in slurm.every_job("%T")


@pytest.mark.also_on_old_slurm
def test_three_kills_lose_and_repeat_no_job_and_no_command(idle_slurm, camp, tmp_path):
    slurm = idle_slurm.up("--nodes", 1)  # It has room for two jobs, so the third is pending.
    write_script(tmp_path, SIM, "sim").chmod(0o755)
    start(camp, "--queue", "debug", "--cores", 2, "--minimum-jobs", 3, "--maximum-jobs", 3)
    camp.run("submit", "--array", "1-300", "--retries", 1, "--", "./sim", "{}")
    wait_until(lambda: sorted(slurm.jobs(field="%t")) == ["PD", "R", "R"])
    jobs = sorted(slurm.jobs())
    for stage in range(3):
        Path(f"gate-{stage}").touch()
        wait_until(lambda stage=stage: len(notes(Path("starts"))) > 75 * stage + 30)
        camp.kill()
        assert "takes over 3 jobs" in camp.run("start")
    Path("gate-3").touch(), Path("gate-4").touch()
    camp.run("wait", status=1)
    assert sorted(slurm.jobs()) == sorted(slurm.every_job()) == jobs
    expected = {str(n): 1 + (n % 50 == 0 or n % 7 == 0) for n in range(1, 301)}
    assert Counter(notes(Path("starts"))) == expected
    tasks = camp.json("tasks")
    assert {task["key"][4:]: len(task["attempts"]) for task in tasks} == expected
    assert {each["job"] for task in tasks for each in task["attempts"]} < set(jobs)

    assert [task["id"] for task in camp.json("tasks", "--failed")] == list(range(50, 301, 50))
    assert camp.run("log", 150).count("no mesh for 150") == 2
    assert "no licence" in camp.run("log", "sim-14")
    Path("mended").touch()
    camp.run("retry", "--failed")
    assert camp.json("wait")["finished"] == 300
    camp.run("stop")
    wait_until(lambda: not slurm.jobs())


def test_a_job_whose_submission_outlives_its_scheduler_is_found(idle_slurm, camp, gate):
    slurm = idle_slurm.up()
    calls = slurm.wrap("sbatch", f'[[ "$*" == *--test-only* ]] || {{ {held(gate)}; }}')
    start(camp, "--cores", 1, "--maximum-jobs", 1)
    camp.run("submit", "--", "true")
    wait_until(lambda: any("--test-only" not in call for call in calls()))
    camp.kill()
    gate.touch()
    wait_until(slurm.jobs)
    camp.run("start")
    camp.run("wait")
    assert len(slurm.every_job()) == 1


def test_a_notebook_submits_and_a_later_one_collects(idle_slurm, camp, tmp_path, gate):
    slurm = idle_slurm.up()
    source = f"""
        import os, time, numpy
        from tidemill import Campaign, Client

        def simulate(seed):
            while not os.path.exists({str(gate)!r}):
                time.sleep(0.1)
            return numpy.full(100_000, seed)

        where = {{"host": os.environ["MINI_SLURM_LOGIN_ADDR"]}}
        campaign = Campaign("camp").start(
            "slurm", cores=2, memory="1GB", maximum_jobs=2, poll_interval=1, scheduler_options=where
        )
        client = Client(campaign)
        runs = client.map(simulate, range(20), key="run")
        client.submit(lambda runs: int(sum(runs).sum()), runs, key="total")
    """
    done = run_python(write_script(tmp_path, source))
    assert done.returncode == 0, done.stderr
    gate.touch()
    camp.run("wait")
    wait_until(lambda: not slurm.jobs())
    with Client("camp") as client:
        assert client.gather(client.find(key="total")) == [19_000_000]
        assert [run[0] for run in client.gather(client.find(name="run"))] == list(range(20))
    on_a_node = "from tidemill import Client; print(Client('camp').find(key='total')[0].result())"
    assert slurm.run("srun", sys.executable, "-c", on_a_node) == "19000000\n"

    another = slurm.admin("sh", "-c", f"{sys.executable} -m tidemill tasks {camp.folder} 2>&1; :")
    assert "only its owner" in another
    assert camp.folder.stat().st_mode & 0o077 == 0


def test_a_program_on_two_nodes_goes_on_through_a_kill(idle_slurm, camp, gate):
    idle_slurm.up()
    line = f"hostname >> ranks; {held(gate)}"
    start(camp, "--cores", 2, "--nodes", 2, "--maximum-jobs", 1)
    camp.run("submit", "--ranks", 4, "--name", "mpi", "--", "sh", "-c", line)
    wait_until(lambda: len(notes(Path("ranks"))) == 4)
    camp.run("submit", "--name", "next", "--", "test", "-e", gate)
    camp.kill()
    camp.run("start")
    wait_until(lambda: len(camp.json("status")["workers"]) == 4)
    assert camp.states() == {"mpi-1": "running", "next-1": "waiting"}
    gate.touch()
    camp.run("wait")
    assert sorted(Counter(notes(Path("ranks"))).values()) == [2, 2]


@pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared/cases/campaigns")
@pytest.mark.parametrize(
    "names", [QUICK_CASES, *(pytest.param([name], marks=pytest.mark.long) for name in SLOW_CASES)]
)
def test_the_shared_cases_are_right(slurm, tmp_path, monkeypatch, names):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for name in names:
        assert slurm.run(sys.executable, CASES / f"{name}.py", timeout=300).startswith("RIGHT")
