import asyncio
import logging
from collections import Counter
from pathlib import Path

import pytest

from tests.campaign.terminal import held as shell_held
from tests.support import run_python, wait_until, write_script
from tests.tasks import divide, held, identity, inc, large, noted, notes
from tidemill import Campaign, Client, CommandFailed, fire_and_forget, get_client, wait

long = pytest.mark.long


def test_a_later_client_collects_what_an_earlier_one_left(camp, tmp_path, gate):
    (tmp_path / "project").mkdir()
    write_script(tmp_path / "project", "def double(x): return 2 * x", "model.py")
    source = f"""
        import os, time, model
        from tidemill import Client

        def slowly(x, table):
            while not os.path.exists({str(gate)!r}):
                time.sleep(0.01)
            print("This must not wait for a scheduler.")
            return model.double(x) + len(table)

        client = Client("camp")
        parts = client.map(slowly, range(5), table=client.scatter(bytes(10**6)), key="part")
        client.submit(sum, parts, key="total")
        client.submit(lambda: 1 / 0, key="broken")
    """
    done = run_python(write_script(tmp_path / "project", source))
    assert (done.returncode, done.stderr) == (0, "")
    camp.until(running=2)
    camp.kill()
    gate.touch()
    camp.run("start")
    with Client("camp") as client:
        (total,) = client.find(key="total")
        assert total.result() == 5_000_020
        assert client.gather(client.find(name="part")) == [10**6 + 2 * n for n in range(5)]
        assert client.submit(inc, total).result() == 5_000_021
        wait(client.find())
        (broken,) = client.find(state="failed")
        assert isinstance(broken.exception(), ZeroDivisionError)
        assert client.find(key="absent") == []
    with Client("camp") as client:
        assert Counter(each.status for each in client.find()) == {"finished": 7, "error": 1}
        client.cluster.adapt(maximum_jobs=0)
    assert "ZeroDivisionError" in camp.run("log", "broken")


MODEL = """
    from tidemill import get_client

    def version(how):
        from parts import VERSION

        return get_client().submit(version, "").result() if how == "nested" else VERSION
"""
SUBMIT = """
    import sys, model
    from tidemill import Client

    with Client(sys.argv[1]) as client:
        for how, resources in [("", None), ("nested", None), ("apart", {"cores": 2})]:
            client.submit(model.version, how, resources=resources)
"""


@long
@pytest.mark.parametrize("processes", [1, 2])
def test_each_task_runs_with_the_modules_that_it_was_submitted_with(unstarted, tmp_path, processes):
    def submit(project, version):
        (folder := tmp_path / project).mkdir(exist_ok=True)
        write_script(folder, f"VERSION = {version}", "parts.py")
        write_script(folder, MODEL, "model.py")
        done = run_python("-B", write_script(folder, SUBMIT), unstarted.folder)
        assert done.returncode == 0, done.stderr

    campaign = unstarted.campaign.start(cores=2, processes=processes, maximum_jobs=0)
    for project, version in [("a", 1), ("a", 2), ("b", 3)]:
        submit(project, version)
    campaign.adapt(minimum_jobs=1, maximum_jobs=1)
    unstarted.run("wait")
    submit("b", 4)
    with Client(campaign) as client:
        assert client.gather(client.find()) == sorted([1, 2, 3, 4] * 3)


@long
def test_results_outlast_a_stop_and_are_not_computed_again(camp, tmp_path):
    log = tmp_path / "log"
    for _ in range(2):
        with Client(camp.campaign.start()) as client:
            futures = [client.submit(large, log, 1), client.submit(noted, log, 2)]
            assert client.gather(futures) == [b"\1" * 200_000, 2]
            assert client.submit(len, futures[0], pure=False).result() == 200_000
        camp.campaign.stop()
    assert sorted(notes(log)) == ["1", "2"]
    with pytest.raises(ConnectionError, match="Start it with"):
        Client(camp.folder)


@long
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_client_carries_on_with_a_new_scheduler(camp, tmp_path, gate, asynchronous):
    async def ready(answer):
        return await answer if asynchronous else answer

    log, client = tmp_path / "log", await ready(Client("camp", asynchronous=asynchronous))
    try:
        big = client.submit(large, log, 1)
        running = client.submit(held, gate, 2, log)
        assert await ready(client.submit(len, big).result()) == 200_000
        await asyncio.to_thread(wait_until, lambda: "2" in notes(log))
        camp.kill()
        meanwhile = client.submit(noted, log, 3, running, big)
        await asyncio.to_thread(camp.campaign.start)
        gate.touch()
        assert await ready(client.gather([running, meanwhile, big])) == [2, 3, b"\1" * 200_000]
    finally:
        await ready(client.close())
    assert sorted(notes(log)) == ["1", "2", "3"]


@long
def test_a_client_gives_up_on_a_scheduler_that_does_not_come_back(unstarted, gate, caplog):
    unstarted.run("start", "--cores", 1, "--death-timeout", "0.5s")
    with Client("camp") as client:
        future = client.submit(held, gate, 1)
        unstarted.until(running=1)
        unstarted.kill()
        with pytest.raises(BaseException, match="did not come back"):
            future.result(timeout=30)
    gate.touch()
    with caplog.at_level(logging.WARNING), Client(unstarted.campaign.start()) as client:
        assert client.gather(client.find()) == [1]
    assert "Its last scheduler had died" in caplog.text


@long
def test_only_what_is_to_be_kept_goes_on(camp, tmp_path, gate):
    log = tmp_path / "log"
    with Client("camp", keep=False) as client:
        first = client.submit(held, gate, 1)
        fire_and_forget(client.submit(noted, log, "kept", first, key="kept"))
        dropped = client.submit(noted, log, "dropped", first)
        wait_until(lambda: camp.states().get("kept"), pause=0.02)
        camp.kill()
        camp.run("start")
        wait_until(dropped.cancelled)
    gate.touch()
    camp.run("wait")
    with Client("camp") as client:
        assert client.gather(client.find(key="kept")) == ["kept"]
    assert notes(log) == ["kept"]
    with pytest.raises(ValueError, match="Only a campaign can keep"):
        Client(n_workers=0, keep=True)


def fan_out(gate, log):
    client = get_client()
    return sum(client.gather([client.submit(held, gate, n, log) for n in (1, 2)]))


@long
def test_a_task_whose_subtasks_died_with_the_scheduler_runs_again(camp, tmp_path, gate):
    with Client("camp") as client:
        future = client.submit(fan_out, gate, tmp_path / "log")
        wait_until(lambda: notes(tmp_path / "log"))
        camp.kill()
        camp.run("start")
        gate.touch()
        assert future.result(timeout=30) == 3


@long
def test_futures_can_be_retried_and_cancelled_by_a_later_client(camp, tmp_path, gate):
    with Client("camp") as client:
        wait(client.shell("test -e mended", cwd=tmp_path, key="flaky"))
        client.shell(shell_held(gate), key="endless")
        client.submit(identity, client.submit(divide, 1, 0), key="dependant")
    with Client("camp") as client:
        (flaky,), (endless,) = client.find(key="flaky"), client.find(key="endless")
        assert isinstance(flaky.exception(), CommandFailed)
        (tmp_path / "mended").touch()
        flaky.retry()
        assert flaky.result().attempt == 2
        endless.cancel()
        camp.until(cancelled=1, failed=2, finished=1)
    assert [task["key"] for task in Campaign("camp").tasks(state="cancelled")] == ["endless"]


@long
def test_a_pure_command_runs_again_only_when_its_files_have_changed(camp, tmp_path):
    log, source, result = (tmp_path / name for name in ("log", "source", "result"))

    def runs():
        log.unlink(missing_ok=True)
        with Client("camp") as client:
            first = client.shell(
                f"echo first >> {log}; tr a-z A-Z < in > out",
                inputs={"in": source},
                outputs=["out"],
                key="first",
                pure=True,
            )
            files = {"inputs": {"in": first.outputs["out"]}, "outputs": {"out": result}}
            client.shell(f"echo second >> {log}; cp in out", **files, pure=True).result()
        assert result.read_text() == source.read_text().upper()
        return notes(log)

    source.write_text("a")
    assert (runs(), runs()) == (["first", "second"], [])
    camp.kill()
    camp.run("start")
    assert runs() == []
    result.unlink()
    assert runs() == ["second"]
    source.write_text("bb")
    assert (runs(), runs()) == (["first", "second"], [])


@long
def test_a_dask_collection_can_be_computed_on_a_campaign(camp):
    array = pytest.importorskip("dask.array")
    with Client("camp"):
        assert array.ones((600, 600), chunks=200).sum().compute() == 360_000
    assert Path("camp/journal.sqlite").stat().st_size < 10**6


@long
def test_a_later_client_recreates_a_failure_with_its_own_modules(camp, tmp_path):
    write_script(tmp_path, "def invert(x): return 1 / x", "model.py")
    submitting = """
        import model
        from tidemill import Client, wait

        client = Client("camp")
        first = client.submit(model.invert, client.submit(abs, 0))
        wait(client.submit(abs, first, key="broken"))
    """
    assert run_python(write_script(tmp_path, submitting)).stderr == ""
    write_script(tmp_path, "def invert(x): return f'mended for {x}'", "model.py")
    recreating = """
        from tidemill import Client

        client = Client("camp")
        print(client.recreate_error_locally(client.find(key="broken")))
    """
    done = run_python(write_script(tmp_path, recreating))
    assert done.stdout == "mended for 0\n" and "on its worker, but not here" in done.stderr
    assert "\nPath:      the critical path is " in camp.run("status")
