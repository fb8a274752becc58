"""Whole programs: what they print, and what they leave behind."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import ROOT, is_running, run_python, wait_until, write_script


@pytest.fixture
def surroundings(tmp_path):
    """An environment with its own home and temporary folder, and a way to list their files."""
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    env = {**os.environ, "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    return env, lambda: [*(tmp_path / "tmp").iterdir(), *(tmp_path / "home").rglob("*.json")]


def test_a_script_without_a_guard_or_a_close(tmp_path, surroundings):
    env, files = surroundings
    source = """
        from tidemill import Client, LocalCluster
        cluster = LocalCluster()
        client = Client(cluster)
        print(client.submit(lambda x: x + 1, 41).result())
    """
    done = run_python("-X", "dev", write_script(tmp_path, source), env=env)
    assert (done.stdout, done.stderr, done.returncode, files()) == ("42\n", "", 0, [])


@pytest.mark.parametrize("form", ["blocking", "asynchronous"])
def test_close_leaves_no_process_thread_socket_or_file(tmp_path, surroundings, processes, form):
    env, _ = surroundings
    source = f"""
        import asyncio, os, tempfile, threading, psutil
        from tidemill import Client, LocalCluster

        def work(client):
            future = client.submit(bytes, 10**6)
            future.add_done_callback(id)
            return client.submit(len, future)

        def check():
            me = psutil.Process()
            assert threading.active_count() == 1, threading.enumerate()
            sockets = me.net_connections if psutil.version_info >= (6,) else me.connections
            assert not me.children() and not sockets("inet")
            assert not os.listdir(tempfile.gettempdir())
            return me.num_fds()

        async def asynchronous():
            asyncio.get_running_loop().slow_callback_duration = 60  # A busy machine is no leak.
            async with LocalCluster(processes={processes}) as cluster, Client(cluster) as client:
                await work(client)
            return check()

        def blocking():
            with LocalCluster(processes={processes}) as cluster, Client(cluster) as client:
                work(client).result()
            return check()

        once = blocking if {form!r} == "blocking" else lambda: asyncio.run(asynchronous())
        counts = [once() for _ in range(3)]
        assert len(set(counts)) == 1, counts
    """
    done = run_python("-X", "dev", write_script(tmp_path, source), env=env)
    assert (done.stderr, done.returncode) == ("", 0)


BLOCKING = """
    client = Client(n_workers=2)
    client.gather([client.submit(bytes, 10**6), client.submit(stuck)])
"""
ASYNCHRONOUS = """
    async def main():
        async with Client(n_workers=2) as client:
            await client.gather([client.submit(bytes, 10**6), client.submit(stuck)])
    asyncio.run(main())
"""


@pytest.mark.parametrize("body", [BLOCKING, ASYNCHRONOUS], ids=["blocking", "asynchronous"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_a_signal_leaves_nothing(tmp_path, surroundings, body, number):
    env, files = surroundings
    source = """
    import asyncio, ctypes, signal, subprocess
    from tidemill import Client
    signal.signal(signal.SIGINT, signal.default_int_handler)
    def stuck():
        subprocess.Popen(["sleep", "100"])
        print("running")
        ctypes.PyDLL(None).sleep(100)
    """
    command = [sys.executable, write_script(tmp_path, source + body)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, start_new_session=True, **pipes) as script:
        assert script.stdout.readline() == "running\n"
        family = psutil.Process(script.pid).children(recursive=True)
        assert len(family) == 5
        os.killpg(script.pid, number)
        wait_until(lambda: not any(map(is_running, family)), seconds=5)
        errors = script.communicate()[1]
    assert errors.endswith("KeyboardInterrupt\n") if number == signal.SIGINT else errors == ""
    assert files() == []


def test_importing_loads_nothing_heavy():
    source = "import sys, tidemill; print({'asyncio', 'yaml', 'numpy', 'dask'} & set(sys.modules))"
    assert run_python("-c", source).stdout == "set()\n"


def test_the_asynchronous_example():
    done = run_python(ROOT / "examples" / "async_squares.py")
    assert (done.stdout, done.stderr) == ("The squares below 100 add up to 328350.\n", "")


@pytest.mark.parametrize("ending", ["pass", "cluster.close()", "cluster.scale(3)"])
def test_the_end_of_the_loop_closes_what_lives_on_it(tmp_path, processes, ending):
    source = f"""
        import asyncio, psutil
        from tidemill import Client, LocalCluster
        async def main():
            cluster = await LocalCluster(n_workers=1, processes={processes})
            await (await Client(cluster)).submit(abs, 1)
            {ending}
            return cluster
        print(asyncio.run(main()).status.value, psutil.Process().children())
    """
    done = run_python(write_script(tmp_path, source))
    assert (done.stdout, done.stderr) == ("closed []\n", "")


def test_a_loop_that_runs_one_call_at_a_time(tmp_path):
    source = """
        import asyncio, psutil
        from tidemill import Client
        async def start():
            return await Client(n_workers=1)
        run = asyncio.new_event_loop().run_until_complete
        client = run(start())
        print(run(client.submit(abs, -1).result()), len(run(client.nthreads())))
        run(client.close())
        print(psutil.Process().children())
    """
    done = run_python(write_script(tmp_path, source))
    assert (done.stdout, done.stderr) == ("1 1\n[]\n", "")
