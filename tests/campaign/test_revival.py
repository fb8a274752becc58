"""The scheduler is killed, and its files are harmed."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.campaign.terminal import Terminal, held
from tests.machine import UNSHARE, require_mounts
from tests.support import ROOT, is_running, run_python, wait_until
from tests.tasks import notes

long = pytest.mark.long


def job_of(camp):
    (job,) = camp.json("status")["jobs"]
    return psutil.Process(int(job["id"]))


def submit_held(camp, count, *options):
    line = f"echo {{}} >> starts; {held('gate-{}')}; echo {{}} >> ends"
    camp.run("submit", "--array", f"1-{count}", "--name", "t", *options, "--", line)


def release(*numbers):
    for number in numbers:
        Path(f"gate-{number}").touch()


def starts():
    return sorted(map(int, notes(Path("starts"))))


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=long)])
def test_workers_finish_their_tasks_meanwhile_and_hand_over(camp, number):
    submit_held(camp, 4)
    camp.until(running=2)
    wait_until(lambda: len(starts()) == 2)
    job, (ends_alone, goes_on) = job_of(camp), starts()
    camp.kill(number)
    assert camp.json("status")["state"] == "dead"
    release(ends_alone)
    wait_until(lambda: notes(Path("ends")))
    assert "takes over 1 job" in camp.run("start")
    camp.until(finished=1, running=2)
    assert job_of(camp) == job
    release(1, 2, 3, 4)
    camp.run("wait")
    assert starts() == [1, 2, 3, 4]
    assert camp.attempts(f"t-{ends_alone}") == camp.attempts(f"t-{goes_on}") == ["finished"]
    assert "is waiting" not in (camp.folder / "scheduler.log").read_text()


@long
def test_cores_that_a_running_task_has_are_not_given_out_again(camp):
    submit_held(camp, 1, "--cores", 2)
    wait_until(starts)
    camp.run("submit", "--name", "next", "--", "test", "-e", "ends")
    camp.kill()
    camp.run("start")
    camp.until(running=1)
    wait_until(lambda: len(camp.json("status")["workers"]) == 2, pause=0.02)
    release(1)
    camp.run("wait")


@long
def test_workers_that_wait_in_vain_leave_and_what_they_did_counts(unstarted):
    camp = unstarted
    camp.run("start", "--cores", 1, "--death-timeout", "0.5s")
    submit_held(camp, 2)
    wait_until(starts)
    job = job_of(camp)
    camp.kill()
    release(1, 2)
    wait_until(lambda: not is_running(job))
    assert len(notes(Path("ends"))) == 1
    camp.run("start")
    camp.run("wait")
    assert starts() == [1, 2]


@long
def test_stopping_a_dead_campaign_ends_the_jobs_that_it_left(camp):
    submit_held(camp, 3)
    wait_until(lambda: len(starts()) == 2)
    processes = [job := job_of(camp), *job.children(recursive=True)]
    camp.kill()
    assert camp.json("stop")["state"] == "stopped"
    wait_until(lambda: not any(map(is_running, processes)))
    assert set(camp.states().values()) == {"waiting"} and len(starts()) == 2


@long
@pytest.mark.parametrize("is_moved", [False, True])
def test_a_campaign_whose_folder_goes_ends_itself_and_spares_its_successor(camp, is_moved):
    submit_held(camp, 3)
    wait_until(lambda: len(starts()) == 2)
    processes, moved = [job_of(camp), psutil.Process(camp.json("status")["pid"])], Path("moved")
    camp.folder.rename(moved) if is_moved else shutil.rmtree(camp.folder)
    camp.run("start", "--cores", 1)
    camp.run("submit", "--", held("gate-1"))
    wait_until(lambda: not any(map(is_running, processes)))
    release(1, 2, 3)
    camp.run("wait")
    assert camp.attempts(1) == ["finished"]
    if is_moved:
        camp.close()
        camp.__init__(moved.absolute())
        assert "was moved while it ran" in camp.run("start")
        assert camp.json("wait")["finished"] == 3


@long
def test_a_frozen_scheduler_is_given_up_in_the_time_that_was_asked(camp):
    scheduler = psutil.Process(camp.json("status")["pid"])
    scheduler.suspend()
    try:
        assert "does not answer" in camp.run("status", "--timeout", "0.2s", status=1)
        assert "does not answer" in camp.run("wait", "--timeout", "0.2s", status=3)
    finally:
        scheduler.resume()


@long
@pytest.mark.parametrize("harm", ["cut", "zeros", "garbage"])
def test_a_torn_journal_loses_nothing_and_says_so(camp, harm):
    submit_held(camp, 6)
    log = camp.folder / "journal.sqlite-wal"
    camp.until(running=2)
    synced = log.stat().st_size
    release(1, 2, 3, 4, 5, 6)
    camp.run("wait")
    camp.kill()
    whole = log.read_bytes()
    kept = whole[: synced + 1000]
    rest = {"cut": b"", "zeros": bytes(len(whole) - len(kept)), "garbage": os.urandom(5000)}
    log.write_bytes(kept + rest[harm])
    assert "torn" in camp.run("start")
    assert camp.json("wait")["finished"] == 6
    assert starts() == [1, 2, 3, 4, 5, 6]


@long
def test_a_damaged_journal_is_kept_and_what_can_be_read_goes_on(camp):
    camp.run("submit", "--array", "1-300", "--", "echo {} >> starts")
    camp.run("wait")
    camp.run("stop")
    journal = camp.folder / "journal.sqlite"
    os.truncate(journal, journal.stat().st_size - 5000)
    assert "The journal was damaged, and is kept as" in camp.run("start")
    assert camp.json("wait")["finished"] > 200
    assert len(list(camp.folder.glob("journal.damaged-*"))) == 1


@long
def test_of_several_starts_at_once_one_wins_and_the_others_say_so(unstarted):
    command = [sys.executable, "-m", "tidemill", "start", "camp", "--cores", "1"]
    for _ in range(2):
        starters = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
        said = [each.communicate()[0] for each in starters]
        assert [each.returncode for each in starters] == [0] * 4
        assert sorted("is already running" in each for each in said) == [False, True, True, True]
        assert all(f"process {unstarted.json('status')['pid']} " in each for each in said)
        unstarted.kill()


@long
def test_a_full_disk_holds_the_work_and_loses_none(tmp_path):
    require_mounts()
    (tmp_path / "small").mkdir()
    mount = ["sh", "-c", 'mount -t tmpfs -o size=4m,mode=755 none small && exec "$@"', "sh"]
    program = f"from {__name__} import on_a_small_disk; on_a_small_disk()"
    done = subprocess.run(
        [*UNSHARE, *mount, sys.executable, "-c", program],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def on_a_small_disk():
    camp, filler = Terminal(Path("small/camp").absolute()), Path("small/filler")
    try:
        camp.run("start", "--cores", 2, "--memory", "2GB", "--death-timeout", "2s")
        submit_held(camp, 6)
        camp.until(running=2)
        wait_until(lambda: len(starts()) == 2)
        with pytest.raises(OSError):
            filler.write_bytes(bytes(5 * 2**20))
        assert "Nothing was changed" in camp.run("submit", "--array", "1-9999", "true", status=1)
        release(*starts())
        wait_until(lambda: "No task is started. Cannot write" in camp.run("status"), pause=0.05)
        release(1, 2, 3, 4, 5, 6)
        wait_until(lambda: not camp.json("status")["workers"], pause=0.05)
        filler.unlink()
        assert camp.json("wait")["total"] == 6
        assert starts() == [1, 2, 3, 4, 5, 6]
        wait_until(lambda: "can be written again" in camp.run("status"), pause=0.05)
    finally:
        filler.unlink(missing_ok=True)
        camp.close()


@long
def test_a_run_directory_of_the_first_format_becomes_a_campaign_whole(unstarted):
    release = ROOT / "tests" / "released" / "965c005"
    shutil.copytree(release / "run", unstarted.folder)
    for path in (unstarted.folder, *unstarted.folder.rglob("*")):
        path.chmod(0o700)
    unstarted.run("start")
    unstarted.run("stop")
    done = run_python("-c", (release / "program.txt").read_text(), unstarted.folder)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "Reused 25 results" in done.stderr
