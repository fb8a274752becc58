"""Restarting, plugins, uploads, preloads, and what tasks print."""

import asyncio
import os
import subprocess
import sys
import zipfile

import pytest

import tidemill
from tests.support import PATIENCE, run_python, until, wait_until, write_script
from tests.tasks import held, inc, note, notes
from tidemill import CancelledError, Client, Lock, WorkerPlugin, get_worker


class Marker(WorkerPlugin):
    def __init__(self, log, label="a"):
        self.log, self.label = log, label

    async def setup(self, worker):
        worker.label = self.label
        note(self.log, f"+{self.label}")

    def teardown(self, worker):
        note(self.log, f"-{self.label}")


def label():
    return get_worker().label


async def test_a_plugin_reaches_later_workers_before_their_first_task(make_cluster, tmp_path):
    log, cluster = tmp_path / "log", await make_cluster(threads_per_worker=1)
    async with Client(cluster) as client:
        assert await client.register_plugin(Marker(log), name="m") == {}
        first = client.submit(label)
        cluster.scale(1)
        assert await first == "a"
        await client.register_plugin(Marker(log, "ignored"), name="m", idempotent=True)
        (status,) = (await client.register_plugin(Marker(log, "b"), name="m")).values()
        assert status == {"status": "OK"}
        await client.unregister_worker_plugin("m")
        with pytest.raises(ValueError, match="does not exist"):
            await client.unregister_worker_plugin("m")
        await client.register_worker_plugin(Marker(log, "c"))
    await cluster.close()
    assert notes(log) == ["+a", "-a", "+b", "-b", "+c", "-c"]


class Faulty(WorkerPlugin):
    def __init__(self, fault):
        self.fault = fault

    def setup(self, worker):
        self.fault()


def test_plugins_that_fail(caplog):
    with Client(n_workers=0, dashboard_address=None) as client:
        client.register_plugin(Faulty(lambda: 1 / 0))
        client.register_plugin(Faulty(lambda: os._exit(1)))
        client.cluster.scale(1)
        assert client.submit(inc, 1).result() == 2
        assert "failed to set up" in caplog.text and "ZeroDivisionError" in caplog.text
        assert "keep dying while they set up" in caplog.text
        with pytest.raises(KeyError):
            client.register_plugin(Faulty(lambda: {}[0]))
        with pytest.raises(TypeError, match="an instance"):
            client.register_plugin(Faulty)


class Stuck(Marker):
    def __init__(self, log, gate):
        super().__init__(log, "stuck")
        self.gate = gate

    def setup(self, worker):
        held(self.gate, "+stuck", self.log)


async def test_an_interrupted_setup_is_removed(make_cluster, tmp_path, gate, caplog):
    log, cluster = tmp_path / "log", await make_cluster(n_workers=1, threads_per_worker=1)
    async with Client(cluster) as client:
        await client.register_plugin(Marker(log), name="m")
        waiting = asyncio.create_task(client.register_plugin(Stuck(log, gate), name="m"))
        await until(lambda: "+stuck" in notes(log))
        waiting.cancel()
        assert await client.submit(label).result(PATIENCE) == "a"
        assert "'m' was interrupted" in caplog.text
        gate.touch()
        await until(lambda: notes(log) == ["+a", "-a", "+stuck", "+a", "-stuck"])


async def test_a_plugin_that_is_stuck_can_be_unregistered(make_cluster, tmp_path, gate):
    log, cluster = tmp_path / "log", await make_cluster(threads_per_worker=1)
    async with Client(cluster) as client, asyncio.timeout(PATIENCE):
        await client.register_plugin(Stuck(log, gate), name="m")
        cluster.scale(1)
        await until(lambda: notes(log))
        await client.unregister_worker_plugin("m")
        assert await client.submit(inc, 1) == 2
        gate.touch()
        await until(lambda: notes(log) == ["+stuck", "-stuck"])


def answer():
    import uploaded

    return uploaded.N


def test_uploads_are_reloaded_and_reach_later_workers(client, tmp_path):
    module, archive = tmp_path / "uploaded.py", tmp_path / "bundle.zip"
    futures = []
    for n in (1, 2):
        module.write_text(f"N = {n}")
        client.upload_file(module)
        futures.append(client.submit(lambda: __import__("uploaded").N))
        futures.append(client.submit(answer))
        assert client.gather(futures[-2:]) == [n, n]
    module.write_text("N = = 3")
    with pytest.raises(SyntaxError):  # The last good one stays.
        client.upload_file(module)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("bundled/__init__.py", "from uploaded import N")
    client.upload_file(archive)
    client.cluster.scale(3)
    client.wait_for_workers(3)
    assert list(client.run(lambda: __import__("bundled").N).values()) == [2, 2, 2]
    with pytest.raises(IsADirectoryError, match="zip"):
        client.upload_file(tmp_path)


def test_a_script_that_cannot_be_imported_can_be_copied(client, tmp_path):
    script = write_script(tmp_path, "", "my-script.v2.py")
    with pytest.raises(ValueError, match=r"my_script_v2\.py, or pass load=False"):
        client.upload_file(script)
    assert len(client.upload_file(script, load=False)) == 2


def test_restart_gives_fresh_processes_and_cancels_everything(gate, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module, log = tmp_path / "uploaded.py", tmp_path / "log"
    module.write_text("N = 1")
    with Client(n_workers=2, dashboard_address=None) as client:
        client.register_plugin(Marker(tmp_path / "plugin"))
        assert set(client.run(answer).values()) == {1}
        done, running = client.submit(answer), client.submit(held, gate, "held", log)
        before = set(client.run(os.getpid).values())
        assert Lock("x").acquire()
        wait_until(lambda: done.done() and notes(log))
        module.write_text("N = 22")
        client.restart()
        after = set(client.run(os.getpid).values())
        assert len(after) == 2 and not after & before
        assert done.cancelled() and not Lock("x").locked()
        with pytest.raises(CancelledError, match="restarted"):
            running.result()
        assert client.gather([client.submit(answer), client.submit(label)]) == [22, "a"]


async def test_restart_of_an_adaptive_cluster(make_cluster):
    cluster = await make_cluster(threads_per_worker=1)
    cluster.adapt(maximum=2, interval="1 ms", wait_count=1)
    async with Client(cluster) as client:
        for n in range(3):
            assert await client.submit(inc, n) == n + 1
            await client.restart(timeout=30)


async def test_preloads(make_cluster, tmp_path):
    script = write_script(tmp_path, "def dask_setup(worker): worker.label = 'script'")
    code = "def dask_setup(worker): worker.label += ' code'"
    async with Client(await make_cluster(n_workers=1, preload=["json", script, code])) as client:
        assert await client.submit(label) == "script code"
    with pytest.raises(RuntimeError, match=r"preload.*no_such_module"):
        await make_cluster(n_workers=1, preload="no_such_module")


def test_output_comes_before_the_result_and_once(client, capsys):
    def talk(n):
        print(f"out {n}", end="")
        print(f"err {n}", file=sys.stderr)
        tidemill.get_client()

    with Client(client.cluster):
        for n in range(20):
            client.submit(talk, n).result()
            assert capsys.readouterr() == (f"out {n}", f"err {n}\n")
    client.submit(lambda: sys.stdout.buffer.write(b"raw")).result()
    assert capsys.readouterr().out == "raw"
    client.submit(subprocess.call, ["echo", "child"]).result()
    seen = []
    wait_until(lambda: seen.append(capsys.readouterr().out) or "child" in "".join(seen))


def test_a_flood_is_cut_short_and_says_so(client, capsys, caplog):
    client.submit(lambda: [print(n) for n in range(50_000)] and None).result()
    lines = capsys.readouterr().out.split()
    assert lines[:1000] == list(map(str, range(1000))) and len(lines) < 20_000
    assert "worker.output-rate" in caplog.text


def test_logs_and_warnings_follow_the_users_settings(tmp_path):
    source = """
        import logging, warnings
        from tidemill import Client

        def work():
            logging.getLogger("mine").info("seen %d%%", 100)
            logging.getLogger("mine").debug("unseen")
            warnings.warn("careful")

        with Client(n_workers=1, dashboard_address=None) as client:
            logging.basicConfig(level=logging.INFO, format="[%(name)s] %(message)s")
            client.submit(work).result()
    """
    said = run_python(write_script(tmp_path, source)).stderr
    assert said.count("[mine] seen 100%\n") == 1 and "unseen" not in said
    assert "UserWarning: careful" in said
