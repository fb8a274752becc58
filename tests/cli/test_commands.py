import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT, run_python, wait_until
from tests.tasks import held, large, notes, where
from tidemill import Client, wait
from tidemill.workflows.wfformat import read_workflow

TRACES = ROOT.parent / "shared" / "data" / "workflows"


def tidemill(*arguments):
    return run_python("-m", "tidemill", *arguments)


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "tidemill", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        try:
            yield it
        finally:
            it.kill()


@pytest.fixture
def scheduler():
    with serving("scheduler", "--port", 0, "--no-dashboard") as process:
        process.address = process.stdout.readline().split()[-1]
        yield process
        process.terminate()
        process.wait()


def test_workers_restart_after_a_crash_and_leave_with_their_scheduler(scheduler):
    options = ["--nworkers", 2, "--name", "w", "--resources", "GPU=1,disk=2GB"]
    with (
        serving("worker", scheduler.address, *options) as node,
        Client(scheduler.address) as client,
    ):
        client.wait_for_workers(2)
        ((address, pid),) = client.run(os.getpid, workers="w-0").items()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: address not in client.nthreads())
        assert client.submit(where, workers="w-0", resources={"GPU": 1}).result() == "w-0"
        scheduler.send_signal(signal.SIGINT)
        assert (scheduler.wait(30), node.wait(30)) == (0, 0)


def test_sigterm_finishes_tasks_and_hands_results_over(scheduler, gate, tmp_path):
    log = tmp_path / "log"
    with serving("worker", scheduler.address) as node, Client(scheduler.address) as client:
        big = client.submit(large, log, 1)
        wait(big)
        running = client.submit(held, gate, "held", log)
        wait_until(lambda: "held" in notes(log))
        node.terminate()
        wait_until(lambda: "closing" in str(client.scheduler_info()))
        gate.touch()
        assert node.wait(30) == 0
        assert (running.result(), len(big.result())) == ("held", 200_000)
    assert notes(log) == ["1", "held"]


def test_a_worker_whose_scheduler_is_killed_exits_and_says_so(tmp_path):
    file = tmp_path / "scheduler.json"
    with (
        serving("worker", "--scheduler-file", file) as node,
        serving("scheduler", "--port", 0, "--no-dashboard", "--scheduler-file", file) as scheduler,
        Client(scheduler_file=file) as client,
    ):
        client.wait_for_workers(1)
        scheduler.kill()
        assert node.wait(30) == 1
        assert "lost its connection with the scheduler" in node.stderr.read()


@pytest.mark.parametrize(
    "arguments",
    [
        ["worker", "127.0.0.1:1", "--resources", "GPU"],
        ["worker", "127.0.0.1:1", "--memory-limit", "lots"],
        ["worker", "127.0.0.1:port"],
        ["scheduler", "--interface", "no-such-interface"],
        ["replay", "absent.json"],
        ["replay", "absent.json", "--time-scale", "-1"],
    ],
)
def test_bad_input_gets_one_line(arguments):
    done = tidemill(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr


def write_trace(path, parents, command="true"):
    specification = [{"id": name, "name": name, "parents": parents[name]} for name in parents]
    execution = [
        {"id": name, "runtimeInSeconds": 1, "command": {"program": command}} for name in parents
    ]
    workflow = {"specification": {"tasks": specification}, "execution": {"tasks": execution}}
    path.write_text(json.dumps({"name": "[red]a", "schemaVersion": "1.6", "workflow": workflow}))
    return path


@pytest.mark.parametrize(
    ("parents", "cause"), [({"a": ["b"], "b": ["a"]}, "cycle"), ({"a": ["ghost"]}, "ghost")]
)
def test_replay_refuses_a_broken_graph(tmp_path, parents, cause):
    done = tidemill("replay", write_trace(tmp_path / "trace.json", parents))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_replay_shows_its_outcome_and_runs_no_command(tmp_path):
    command = f"touch {tmp_path / 'ran'}"
    trace = write_trace(tmp_path / "trace.json", {"a": [], "b": ["a"]}, command)
    done = tidemill("replay", trace, "--time-scale", 0.01)
    assert all(text in done.stdout for text in ("[red]a", "2 of 2", "0 now, peak 1"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["1000genome", "blast", "cutandrun", "epigenomics", "montage"])
def test_real_traces_replay_from_zero_to_zero(name):
    if not TRACES.exists():
        pytest.skip("the recorded workflows are not beside this checkout")
    (trace,) = TRACES.glob(f"{name}*.json")
    tasks = read_workflow(trace).tasks
    work = sum(task.runtime for task in tasks)
    done = tidemill("replay", trace, "--time-scale", 3 / work, "--maximum", 6, "--json")
    outcome = json.loads(done.stdout)
    assert outcome["tasks"] == outcome["completed"] == outcome["executions"] == len(tasks)
    assert outcome["workers_over_time"][0][1] == outcome["final_workers"] == 0
    assert 1 < outcome["peak_workers"] <= 6
    assert 3 <= outcome["busy_seconds"] <= outcome["worker_seconds"]
    runs = outcome["runs"]
    assert all(runs[parent][1] <= runs[task.id][0] for task in tasks for parent in task.parents)
