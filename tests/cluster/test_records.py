"""What a cluster tells of its run, and leaves for the next: history, a trace, usage, a budget."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import cli_runner, run_python, until, wait_until, write_script
from tests.tasks import divide, held, inc, slow_inc
from tidemill import Client, LocalCluster, config
from tidemill.adaptive.history import History, KindHistory
from tidemill.cli import main
from tidemill.cluster import history_file
from tidemill.cluster.history_file import HistoryFile
from tidemill.workflows.traces import read_trace

QUIET = {"dashboard_address": None, "processes": False, "threads_per_worker": 1}


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("TIDEMILL_ADAPTIVE__HISTORY")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "state" / "tidemill" / "history"


def news(*names):
    return History(dict.fromkeys(names, KindHistory(1.0, 0.0, 0.0, "")))


def run_one_task():
    """Returns what the cluster knew beforehand."""
    with LocalCluster(n_workers=1, **QUIET) as cluster, Client(cluster) as client:
        assert client.submit(slow_inc, 1, delay=0.05).result() == 2
        return cluster._provisioner.planner.estimates.history


def test_the_next_run_knows_the_durations_unless_history_is_off(state):
    with config.set({"adaptive.history": False}):
        run_one_task()
    assert not state.exists()
    assert run_one_task() == History()
    assert run_one_task().kinds["slow_inc"].seconds >= 0.05
    with config.set({"adaptive.history": False}):
        assert run_one_task() == History()


def test_an_edit_of_a_function_in_a_module_is_noticed_and_a_new_process_is_none(state, tmp_path):
    script = write_script(
        tmp_path,
        """
        from tidemill import Client
        from model import fit
        with Client(n_workers=1, processes=False, dashboard_address=None) as client:
            client.submit(fit, 1).result()
        """,
    )
    versions = []
    for body in ("x", "x", "x + 10"):
        (tmp_path / "model.py").write_text(f"def fit(x):\n    return {body}\n")
        assert run_python(script).returncode == 0
        versions.append(HistoryFile("local").read().kinds["fit"].version)
    assert versions[0] == versions[1] != versions[2]


def test_peak_memory_counts_a_commands_process(state, gate):
    wait = f"while not os.path.exists({str(gate)!r}): time.sleep(0.01)"
    hog = f"import os, time\nx = b'x' * 10**8\n{wait}"
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster, Client(cluster) as client:
        future = client.shell([sys.executable, "-c", hog], key="hog")
        wait_until(lambda: any(kind.peak_memory > 1e8 for kind in cluster._port.view.kinds))
        gate.touch()
        future.result()
    assert 1e8 < HistoryFile("local").read().kinds["hog"].peak_memory < 2e8


def test_projects_and_sites_are_kept_apart(state, tmp_path, monkeypatch):
    paths = []
    for folder in ("a", "a/.git", "a/deep/er", "b"):
        (tmp_path / folder).mkdir(parents=True)
    for folder, host in [
        ("a", "login1"),
        ("a/deep/er", "login22"),
        ("b", "login1"),
        ("a", "other"),
    ]:
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        paths.append(HistoryFile("slurm").path)
    assert paths[0] == paths[1]
    assert len({*paths, HistoryFile("local").path}) == 4


def test_runs_that_end_together_all_leave_their_news(state, monkeypatch):
    monkeypatch.setattr(history_file, "_LOCK_SECONDS", 60)
    names = [f"kind{n}" for n in range(40)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: HistoryFile("local").add(news(name)), names))
    assert HistoryFile("local").read().kinds.keys() == set(names)


def test_only_so_many_files_are_kept(state, monkeypatch):
    monkeypatch.setattr(history_file, "_MOST_FILES", 3)
    for number in range(5):
        (file := HistoryFile(f"system{number}")).add(news("kind"))
        os.utime(file.path, (number, number))
    kept = {json.loads(path.read_text())["site"].split()[0] for path in state.glob("*.json")}
    assert kept == {"system2", "system3", "system4"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1]",
        '{"kinds": {"a": 3}, "pools": {}}',
        "\xff{",
        "[" * 10**5,
        "SECONDS NaN",
        "SECONDS -1",
    ],
    ids=lambda text: repr(text[:12]),
)
def test_a_damaged_file_is_named_and_replaced(state, caplog, text):
    (file := HistoryFile("local")).add(news("old"))
    if text.startswith("SECONDS"):
        text = file.path.read_text().replace('"seconds": 1.0', f'"seconds": {text[8:]}')
    file.path.write_text(text, encoding="latin-1")
    assert run_one_task() == History()
    assert caplog.text.count(file.path.name) == 1
    assert list(HistoryFile("local").read().kinds) == ["slow_inc"]


def test_a_state_folder_that_cannot_be_written_stops_no_run(state, caplog):
    state.parent.mkdir(parents=True)
    state.touch()
    run_one_task()
    assert "adaptive.history" in caplog.text


async def test_usage_tells_what_was_held_used_and_paid(make_cluster):
    cluster = await make_cluster(n_workers=1, threads_per_worker=2, price=3600)
    cluster.add_pool("free", maximum=1)
    async with Client(cluster, asynchronous=True) as client:
        await client.gather(client.map(slow_inc, range(4), delay=0.05))
    before = await cluster.usage()
    await cluster.close()
    after = cluster.usage()
    assert 0.2 <= 3600 * after["used"] < 3600 * before["held"] < 3600 * after["held"]
    assert after["paid"] == pytest.approx(3600 * after["held"])
    assert after["pools"]["free"] == {"held": 0, "paid": None}
    assert json.loads(json.dumps(cluster.usage())) == after


def test_a_trace_holds_the_graph_and_can_be_rehearsed(tmp_path):
    path = tmp_path / "run.json"
    with (
        LocalCluster(n_workers=1, **{**QUIET, "threads_per_worker": 2}) as cluster,
        Client(cluster) as client,
    ):
        with pytest.raises(RuntimeError, match="No task has finished"):
            cluster.trace(path)
        data = client.scatter(1)
        parts = [client.submit(slow_inc, data, 0.05, key=("lö ad", n)) for n in range(3)]
        assert client.submit(sum, [*parts, parts[0]], key="total").result() == 8
        assert client.submit(divide, 1, 0).exception()
        wait_until(lambda: "total" not in cluster.scheduler._state.graph.tasks)
        assert client.submit(inc, parts[0], key="total", resources={"cores": 2}).result() == 3
    cluster.trace(path)
    tasks = {task.id: task for task in read_trace(path).tasks}
    loads = {f"l__ad-{n}" for n in range(3)}
    parents = {"total": loads, "total#2": {"l__ad-0"}, **{name: set() for name in loads}}
    assert {name: set(task.parents) for name, task in tasks.items()} == parents
    assert all(tasks[name].kind == "lö ad" and tasks[name].runtime >= 0.05 for name in loads)
    result = cli_runner().invoke(main, ["simulate", str(path), "--json"])
    assert json.loads(result.stdout)["tasks"] == 5
    assert [name for name, task in tasks.items() if task.cores == 2] == ["total#2"]
    assert (
        "Raise --cores" in cli_runner().invoke(main, ["simulate", str(path), "--cores", 1]).stderr
    )


def test_a_trace_that_is_cut_short_says_so(tmp_path):
    with LocalCluster(n_workers=1, **QUIET) as cluster, Client(cluster) as client:
        cluster._port.view.trace.room = 5
        client.gather(client.map(inc, range(20)))
        with pytest.warns(match="only the first 5 of 20 tasks"):
            cluster.trace(tmp_path / "run.json")
    assert len(read_trace(tmp_path / "run.json").tasks) == 5


@pytest.mark.parametrize("adapts_first", [False, True])
async def test_a_budget_counts_what_earlier_runs_have_used(tmp_path, adapts_first):
    folder, used = tmp_path / "run", [0]
    for _ in range(2):
        cluster = LocalCluster(n_workers=0, run_directory=folder, asynchronous=True, **QUIET)
        (cluster if adapts_first else await cluster).adapt(maximum=1, budget="100 core-seconds")
        async with cluster, Client(cluster, asynchronous=True) as client:
            await client.submit(time.sleep, 0.05, pure=False)
        used.append(int((folder / "budget-used").read_text()))
    assert used[0] < used[1] < used[2]

    (folder / "budget-used").write_text("100\r\n")
    async with (
        LocalCluster(n_workers=0, run_directory=folder, asynchronous=True, **QUIET) as cluster,
        Client(cluster, asynchronous=True) as client,
    ):
        cluster.adapt(maximum=1, budget="100 core-seconds")
        future = client.submit(inc, 1, pure=False)
        await until(lambda: "too little of the budget" in cluster.explain())
        cluster.adapt(maximum=2, budget="100 core-seconds")
        await until(lambda: "with a larger budget" in cluster.explain())
        cluster.adapt(maximum=1, budget="200 core-seconds")
        assert await future == 2


def test_a_run_that_is_killed_has_noted_what_its_jobs_were_to_use(tmp_path, gate):
    note = tmp_path / "run" / "budget-used"
    with (
        LocalCluster(n_workers=0, run_directory=note.parent, **QUIET) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(maximum=1, budget="1 core-hour")
        future = client.submit(held, gate, "done")
        wait_until(lambda: note.exists() and int(note.read_text()) >= 7)
        gate.touch()
        assert future.result() == "done"


def test_a_note_of_the_budget_that_cannot_be_written_is_reported_once(tmp_path, caplog):
    with LocalCluster(n_workers=0, run_directory=tmp_path / "run", **QUIET) as cluster:
        (tmp_path / "run" / "budget-used").mkdir()
        cluster.adapt(maximum=1, budget="1 core-hour")
        wait_until(lambda: "could not be noted" in caplog.text)
    assert caplog.text.count("could not be noted") == 1


def test_a_note_of_the_budget_that_cannot_be_read_is_refused(tmp_path):
    LocalCluster(n_workers=0, run_directory=tmp_path / "run", **QUIET).close()
    (tmp_path / "run").mkdir(exist_ok=True)
    (tmp_path / "run" / "budget-used").write_text("lots")
    with (
        pytest.raises(ValueError, match=r"budget-used.*delete it"),
        LocalCluster(n_workers=0, run_directory=tmp_path / "run", **QUIET),
    ):
        pass


def test_prefer_takes_three_words():
    with LocalCluster(n_workers=0, **QUIET) as cluster:
        cluster.adapt(prefer="cost")
        with pytest.raises(ValueError, match="'time', 'balanced', 'cost'"):
            cluster.adapt(prefer="speed")
        assert cluster._provisioner.planner.prefer == "cost"
