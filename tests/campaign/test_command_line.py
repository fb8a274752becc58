import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.campaign.terminal import Terminal, held
from tests.support import cli_runner, run_python, wait_until, write_script
from tests.tasks import notes
from tidemill.cli import main
from tidemill.workflows.traces import read_trace

long = pytest.mark.long
AWKWARD = ["two words", "it's", '"q"', "$(touch hacked)", "`touch hacked`", "a;b", "*", "é\\", "{}"]


def test_failures_are_counted_listed_read_and_run_again(camp, tmp_path):
    script = (
        "echo out {}; echo {} >> starts; test -e mended -o {} -ne 3 || { echo why >&2; exit 7; }"
    )
    added = camp.json("submit", "--array", "1-4", "--name", "sim", "--retries", 1, "--", script)
    assert added == {"name": "sim", "tasks": 4, "first_id": 1}
    camp.run("submit", "--name", "sum", "--after", "sim", "--", "touch", "summed")
    assert camp.json("wait", status=1)["failed"] == 2
    text = camp.run("status")
    assert "3 of 5 finished, 2 failed" in text and "1 exited with status 7 (such as sim-3)" in text
    failed, blocked = camp.json("tasks", "--failed")
    assert blocked["error"] == "It never ran, since 'sim-3' failed."
    for number, attempt in enumerate(failed["attempts"], 1):
        assert (attempt["attempt"], attempt["exit_status"]) == (number, 7)
        assert attempt["host"] == socket.gethostname() and attempt["job"]
        assert attempt["started"] <= attempt["ended"]
        assert Path(attempt["stderr"]).read_text() == "why\n"
    assert camp.run("log", 3).count("out 3\n") == 2

    (tmp_path / "mended").touch()
    assert camp.json("retry", "--failed") == {"retried": 2}
    camp.run("wait")
    assert sorted(notes(tmp_path / "starts")) == list("123334") and (tmp_path / "summed").exists()
    camp.run("stop")
    assert camp.attempts("sim-3") == ["failed", "failed", "finished"]
    assert camp.run("log", "sim-3", "--attempt", 1, "--stderr") == "why\n"
    assert camp.json("status")["state"] == "stopped"
    assert "tidemill start" in camp.run("submit", "--", "true", status=1)


@long
def test_values_stay_single_words(camp, tmp_path):
    (tmp_path / "values").write_text("\n".join(AWKWARD))
    forms = [
        ["printf", "[%s]", "{}"],
        ["printf [%s] {}"],
        ['printf [%s] "{}"'],
        ["printf [%s] '{}'"],
        ['printf %s "$(printf [%s] {})"'],
        ["sh", "-c", "printf [%s] {}"],
        ["bash", "-c", "--", "printf [%s] {}"],
        ["# it's a comment\nprintf [%s] {}"],
        ["""sh -c 'printf [%s] "$1"' sh {}"""],
    ]
    for form in forms:
        camp.run("submit", "--each-line", "values", "--", *form)
    camp.run("wait")
    printed = [Path(task["attempts"][0]["stdout"]).read_text() for task in camp.json("tasks")]
    assert printed == [f"[{value}]" for value in AWKWARD] * len(forms)
    assert not (tmp_path / "hacked").exists()


@long
def test_commands_run_where_they_were_submitted_with_what_they_ask_for(camp, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    Path("cases.csv").write_text("case,mach\na,0.5\nb,0.8\n")
    options = ["--cores", 2, "--env", "MACH={mach}", "--stdout", "{case}.out", "--name", "solve"]
    camp.run("submit", "--csv", "cases.csv", *options, "--", "echo $MACH $OMP_NUM_THREADS")
    camp.run("submit", "--array", "1-2", "--after", "solve-{}", "--", "cp b.out {}.copy || true")
    camp.run("submit", "--name", "slow", "--walltime", "0.2s", "--", "sleep", 60)
    assert "Nothing was submitted" in camp.run("submit", "--cores", 3, "--", "true", status=2)
    clash = ["--csv", "cases.csv", "--stdout", "same", "--", "echo {case}"]
    assert "would write over" in camp.run("submit", *clash, status=2)
    assert "No task has" in camp.run("submit", "--after", "typo", "--", "true", status=2)
    assert camp.json("wait", status=1)["failed"] == 1
    assert [Path(name).read_text() for name in ("a.out", "2.copy")] == ["0.5 2\n", "0.8 2\n"]
    assert "walltime" in camp.json("tasks", "slow")[0]["error"]


@long
def test_cancelling_stops_a_command_and_its_dependants_until_they_are_retried(camp, gate):
    tidy = "trap 'sleep 1; touch tidied; exit 1' TERM"
    camp.run("submit", "--name", "first", "--", f"{tidy}; echo begun; {held(gate)}")
    camp.run("submit", "--name", "second", "--after", "first", "--", "true")
    camp.until(running=1)
    wait_until(lambda: "begun" in camp.run("log", "first", "--stdout"), pause=0.02)
    camp.run("wait", "--timeout", "0.05s", status=3)
    assert camp.json("cancel", "first") == {"cancelled": 2}
    wait_until(lambda: camp.attempts("first") == ["stopped"], pause=0.02)
    assert Path("tidied").exists()
    gate.touch()
    camp.run("retry", "first")
    assert camp.json("wait")["finished"] == 2


@long
def test_bounds_and_pools_are_remembered(camp):
    assert camp.json("adapt", "--maximum-jobs", 0)["maximum_jobs"] == 0
    camp.run("add-pool", "side", "--cores", 1, "--maximum-jobs", 1)
    camp.run("stop")
    camp.run("start")
    camp.run("submit", "--name", "main", "--", "true")
    camp.run("submit", "--name", "side", "--pool", "side", "--", "true")
    camp.run("wait", "side")
    assert camp.json("tasks", "side")[0]["attempts"][0]["worker"].startswith("side-")
    assert "There is no pool 'x'" in camp.run("adapt", "--pool", "x", "--maximum-jobs", 1, status=2)
    assert "stop it first" in camp.run("start", "--cores", 1, status=2)
    camp.run("adapt", "--maximum-jobs", 1)
    camp.run("wait")
    (listed,) = json.loads(cli_runner().invoke(main, ["list", "--json"]).stdout)
    assert (listed["folder"], listed["state"]) == (str(camp.folder), "running")


@long
def test_a_restartable_command_saves_its_state_when_the_campaign_stops(camp, tmp_path, gate):
    line = f"trap 'echo saved >> log; exit 1' USR1; echo begun >> log; {held(gate)}"
    camp.run("submit", "--name", "md", "--restartable", "--signal", "USR1", "--", line)
    wait_until(lambda: notes(tmp_path / "log"))
    camp.run("stop")
    assert (notes(tmp_path / "log"), camp.states()) == (["begun", "saved"], {"md-1": "waiting"})
    gate.touch()
    camp.run("start")
    camp.run("wait")
    assert camp.attempts("md-1") == ["stopped", "finished"]


@long
def test_jobs_that_cannot_start_fail_the_tasks_until_they_are_retried(unstarted, tmp_path):
    unstarted.run("start", "--cores", 1, "--prologue", "ls mended || exit 1")
    unstarted.run("submit", "--", "true")
    unstarted.run("wait", status=1)
    assert "No such file" in unstarted.json("tasks")[0]["error"]
    (tmp_path / "mended").touch()
    unstarted.run("retry", "--failed")
    unstarted.run("wait")


def test_a_folder_that_is_no_campaign_is_left_alone(unstarted):
    assert "There is no campaign" in unstarted.run("tasks", status=1)
    unstarted.folder.mkdir()
    (unstarted.folder / "thesis.tex").touch()
    assert "holds other files" in unstarted.run("start", status=2)
    assert os.listdir(unstarted.folder) == ["thesis.tex"]


@long
def test_a_start_with_bad_options_can_be_made_again(unstarted):
    assert "colour" in unstarted.run("start", "--option", "colour=red", status=2)
    assert "lots" in unstarted.run("start", "--memory", "lots", status=2)
    assert unstarted.json("start")["started"]


@pytest.fixture
def run_file(unstarted, tmp_path):
    unstarted.__init__(tmp_path / "jobs.txt.tidemill")
    return unstarted


@long
def test_run_carries_on_where_it_left_off(run_file, tmp_path):
    lines = ["echo a >> log", "# a comment", "test -e mended && echo b >> log", "echo a >> log"]
    write_script(tmp_path, "\n".join(lines), "jobs.txt")
    first = run_python("-m", "tidemill", "run", "jobs.txt")
    assert first.returncode == 1 and "2 of 3 finished, 1 failed" in first.stdout
    assert "test -e mended" in first.stdout
    (tmp_path / "mended").touch()
    write_script(tmp_path, "\n".join(["echo c >> log", *lines]), "jobs.txt")
    second = run_python("-m", "tidemill", "run", "jobs.txt", "--json")
    assert second.returncode == 0 and json.loads(second.stdout)["finished"] == 4
    assert sorted(notes(tmp_path / "log")) == list("aabc")
    assert run_file.json("status")["state"] == "stopped"
    (tmp_path / "other").mkdir()
    run_python("-m", "tidemill", "run", "../jobs.txt", cwd="other")
    assert sorted(notes(tmp_path / "other" / "log")) == list("aac")


@long
@pytest.mark.parametrize(("number", "state"), [("SIGINT", "stopped"), ("SIGHUP", "running")])
def test_run_shows_a_bar_and_only_ctrl_c_stops_its_work(run_file, tmp_path, gate, number, state):
    write_script(tmp_path, f"echo a >> log\n{held(gate)}", "jobs.txt")
    ours, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "tidemill", "run", "jobs.txt"], b""
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        command, stderr=theirs, env=environment, preexec_fn=_obey_signals
    ) as running:
        os.close(theirs)
        while b"1 of 2 finished" not in shown:
            shown += os.read(ours, 4096)
        running.send_signal(getattr(signal, number))
    os.close(ours)
    assert Terminal(run_file.folder).json("status")["state"] == state
    gate.touch()
    assert run_python("-m", "tidemill", "run", "jobs.txt").returncode == 0
    assert notes(tmp_path / "log") == ["a"]


def _obey_signals():
    """A test that is run in the background has inherited their being ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.long
def test_a_campaign_can_be_rehearsed_while_it_runs_and_after(camp):
    assert "no task has finished yet" in camp.run("simulate", status=2)
    camp.run("submit", "--name", "first", "--array", "1-3", "--", "sleep", "0.2{}")
    camp.run("submit", "--name", "last", "--after", "first", "--cores", 2, "--", "sleep", "0.1")
    camp.run("submit", "--name", "bad", "--", "false")
    camp.until(finished=4, failed=1)
    running = camp.json("simulate", "--launch", 0)
    camp.run("stop")
    assert camp.json("simulate", "--launch", 0) == running
    tasks = read_trace(camp.folder).tasks
    assert [task.kind for task in tasks if task.runtime] == ["first"] * 3 + ["last"]
    longest = max(task.runtime for task in tasks[:3]) + tasks[-1].runtime
    assert running["cases"][0]["lower_bounds"]["makespan_s"] == pytest.approx(longest)
    assert longest > 0.33 and tasks[-1].cores == 2


@pytest.mark.long
def test_a_campaigns_budget_outlasts_a_change_of_bounds_and_a_restart(unstarted):
    def used():
        return int(re.search(r"used (\d+) core-second", camp.run("status"))[1])

    camp = unstarted
    camp.run("start", "--cores", 2, "--memory", "2GB", "--option", "budget=1 core-hour")
    camp.run("submit", "--", "sleep", "1")
    camp.until(finished=1)
    before = used()
    camp.run("adapt", "--maximum-jobs", 2, "--prefer", "cost")
    assert used() >= before >= 2
    camp.run("stop")
    camp.run("start")
    assert used() >= before
