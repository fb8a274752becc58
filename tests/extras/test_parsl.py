"""Importing Parsl changes how a whole process pickles exceptions, so each test has its own."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from tests.machine import require_mounts
from tests.support import ROOT, in_a_process, is_running, run_python, wait_until
from tidemill import Client, LocalCluster, Status, Unschedulable


@contextlib.contextmanager
def loaded(folder, *arguments, retries=0, **options):
    import parsl

    from tidemill.integrations.parsl import TidemillExecutor

    os.chdir(folder)
    executor = TidemillExecutor(*arguments, **options)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, retries=retries)):
        yield executor


def local(workers, **options):
    return LocalCluster(n_workers=workers, dashboard_address=None, **options)


def shell(line, **keywords):
    from parsl import bash_app

    @bash_app
    def run(line, **_):
        return line

    return run(line, **keywords)


def needs(**specification):
    return {"parsl_resource_specification": specification}


@in_a_process
def test_python_apps_run_each_time_and_raise_their_own_errors(tmp_path):
    from parsl import join_app, python_app
    from parsl.dataflow.errors import DependencyError

    class Picky(Exception):
        def __init__(self, one, two):
            super().__init__(one + two)

    @python_app
    def echo(*args, **kwargs):
        return args, kwargs

    @python_app
    def fail():
        with open("attempts", "a") as file:
            file.write("x")
        raise Picky("a", "b")

    noise = python_app(lambda size: os.urandom(size))
    with loaded(tmp_path, retries=1, bulk_mode=True) as executor:
        assert len({future.result() for future in [noise(8) for _ in range(100)]}) == 100
        assert len(echo(noise(10**6)).result()[0][0]) == 10**6
        keywords = {"key": 1, "priority": 2, "func": 3, "resources": 4}
        assert join_app(lambda: echo(**keywords))().result() == ((), keywords)
        failed = fail()
        assert isinstance(echo(failed).exception(), DependencyError)
        with pytest.raises(Picky, match="ab") as caught:
            failed.result()
        assert caught.traceback[-1].name == "fail"
        assert Path("attempts").read_text() == "xx"
        assert "could not be pickled" in str(echo(threading.Lock()).exception())
    assert executor.cluster.status is Status.closed


@in_a_process
def test_bash_apps_have_parsls_streams_and_errors(tmp_path):
    from parsl import AUTO_LOGNAME, File, bash_app
    from parsl.app import errors

    with local(1) as cluster:
        with loaded(tmp_path, cluster):
            for stdout, text in [
                ("logs/out", "a\n"),
                (Path("logs/out"), "a\na\n"),
                (("logs/out", "w"), "a\n"),
                (("logs/out", "a+"), "a\na\n"),
                (File("logs/out"), "a\n"),
            ]:
                assert shell("echo a", stdout=stdout).result() == 0
                assert Path("logs/out").read_text() == text
            future = shell("pwd >&2; exit 3", stderr=AUTO_LOGNAME)
            error = future.exception()
            assert (type(error), error.app_name, error.exitcode) == (
                errors.BashExitFailure,
                "run",
                3,
            )
            assert Path(future.stderr).read_text() == f"{tmp_path}\n"
            assert "oh no" in str(shell("echo 'oh' 'no' >&2; false").exception().__cause__)
            error = shell("touch a", outputs=[File("a"), File("b")]).exception()
            assert type(error) is errors.MissingOutputs
            assert [file.filename for file in error.outputs] == ["b"]
            for bad in ("a/below a file", ("out", "r"), ("out", "w", "extra"), 3):
                assert type(shell("true", stdout=bad).exception()) is errors.BadStdStreamFile
            assert type(bash_app(lambda: [][0])().exception()) is errors.AppBadFormatting
            assert type(shell(None).exception()) is ValueError
        assert cluster.status is Status.running


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "apart"])
def test_files_flow_between_apps(tmp_path, is_shared):
    if not is_shared:
        require_mounts()
    files_flow_between_apps(home=tmp_path, is_shared=is_shared)


@in_a_process
def files_flow_between_apps(home, is_shared):
    import functools
    import http.server

    from parsl import File, bash_app, python_app
    from parsl.app.errors import MissingOutputs

    @bash_app
    def join(first, inputs=(), outputs=(), stdout=None):
        return f"cat {first} {inputs[0]} | tee {outputs[0]}"

    @python_app
    def shout(source, outputs=()):
        Path(outputs[0]).write_text(Path(source).read_text().upper())
        return source.filepath, outputs[0]

    (home / "one").write_text("one ")
    (home / "two").write_text("two")
    (home / "log").write_text("log ")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=home)
    web = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    with local(0) as cluster, contextlib.ExitStack() as stack:
        command = [sys.executable, "-m", "tidemill", "worker", cluster.scheduler_address]
        if not is_shared:
            hide = 'mount -t tmpfs none "$0" && exec "$@"'
            command = ["unshare", "-rm", "sh", "-c", hide, home, *command]
        node = stack.enter_context(subprocess.Popen([*command, "--nworkers=1", "--nthreads=1"]))
        stack.callback(node.terminate)
        stack.enter_context(loaded(home, cluster, working_dir=home / "downloads"))
        page = File(f"http://127.0.0.1:{web.server_port}/two")
        joined = join(File("one"), inputs=[page], outputs=[File("new/both")], stdout="log")
        seen, returned = shout(joined.outputs[0], outputs=[File("loud")]).result()
        assert Path(returned).read_text() == (home / "loud").read_text() == "ONE TWO"
        assert (home / "log").read_text() == "log one two"
        assert (seen == str(home / "new" / "both")) == is_shared
        assert type(shell("true", outputs=[File("never")]).exception()) is MissingOutputs


@in_a_process
def test_walltime_stops_an_app_and_its_children(tmp_path):
    from parsl import python_app
    from parsl.app.errors import AppTimeout

    @python_app
    def wait(walltime=None):
        subprocess.run(["bash", "-c", "echo $$ > python; exec sleep 1000"], cwd=tmp_path)

    @python_app
    def give_up(walltime=None):
        raise TimeoutError("Its own.")

    with local(1) as cluster, loaded(tmp_path, cluster):
        assert type(give_up(walltime=100).exception()) is TimeoutError
        for future in (wait(walltime=1), shell("sleep 1000 & echo $! > bash; wait", walltime=1)):
            assert type(future.exception()) is AppTimeout
        for name in ("python", "bash"):
            with contextlib.suppress(psutil.NoSuchProcess):
                assert not is_running(psutil.Process(int(Path(name).read_text())))
        assert shell("true", walltime=100).result() == 0


@in_a_process
def test_resources_in_both_spellings(tmp_path, gate):
    from parsl import python_app
    from parsl.executors.errors import InvalidResourceSpecification

    @python_app
    def look(parsl_resource_specification=None):
        return os.environ["OMP_NUM_THREADS"], os.environ["CUDA_VISIBLE_DEVICES"]

    options = {"resources": {"gpus": 1}, "memory_limit": "500MB"}
    with local(2, **options) as cluster, loaded(tmp_path, cluster) as executor:
        for keywords in (
            needs(cores=2, gpus=1, memory=100, disk=1),
            needs(ranks=1, cores_per_rank=2, gpus_per_rank=1, mem_per_rank=100, lfs_per_rank=1),
        ):
            threads, devices = look(**keywords).result()
            assert (threads, len(devices)) == ("2", 1)
        assert type(look(**needs(mem_per_rank=10**9)).exception()) is Unschedulable
        with pytest.warns(UserWarning, match="'core'.*Did you mean 'cores'"):
            shell("true", **needs(core=1)).result()
        for bad in (
            needs(cores="many"),
            needs(cores=1, cores_per_rank=2),
            needs(ranks=0),
            needs(ranks=1.5),
            needs(mode="task.service"),
            needs(num_ranks=2, launcher_options="--bind-to core"),
            needs(num_ranks=2, num_nodes=2, ranks_per_node=2),
            {"walltime": -1},
        ):
            assert type(shell("true", **bad).exception()) is InvalidResourceSpecification
        shell(f"touch held; until test -e {gate}; do sleep 0.01; done", **needs(cores=2))
        wait_until(Path("held").exists)
        futures = [shell(f"echo {n} >> order", **needs(cores=2, priority=n)) for n in (None, 7, 2)]
        wait_until(lambda: all(future.task_status() == "launched" for future in futures))
        executor._client.nthreads()  # The scheduler answers after it has read what came before.
        gate.touch()
        assert [future.result() for future in futures] == [0, 0, 0]
        assert Path("order").read_text().split() == ["2", "7", "None"]


@in_a_process
def test_mpi_apps(tmp_path):
    from parsl import python_app

    @python_app
    def total(failing, comm=None, parsl_resource_specification=None):
        if comm.rank == failing:
            raise KeyError(comm.rank)
        return comm.rank, comm.allreduce(1)

    def lines(line, **specification):
        shell(line, stdout=("out", "w"), **needs(**specification)).result()
        return Path("out").read_text().split()

    with local(2) as cluster, loaded(tmp_path, cluster):
        assert total(None, **needs(ranks=2)).result() == [(0, 2), (1, 2)]
        assert repr(total(1, **needs(num_ranks=2)).exception()) == "KeyError(1)"
        line = "echo once; $PARSL_MPI_PREFIX echo each"
        assert lines(line, num_nodes=1, ranks_per_node=2) == ["once", "each", "each"]
        assert lines("echo $PARSL_NUM_RANKS $PARSL_NUM_NODES", num_ranks=2) == ["2", "1"]
        assert lines("echo each", ranks=2, mode="task.executable") == ["each", "each"]
        with pytest.warns(UserWarning, match="may not be 1 on each of 2 nodes"):
            assert lines("echo $PARSL_NUM_NODES", num_nodes=2) == ["1"]


@in_a_process
def test_open_futures_fail_with_the_cause_when_the_cluster_has_gone(tmp_path):
    from parsl.executors.errors import BadStateException

    with local(1) as cluster, Client(cluster) as client, loaded(tmp_path, cluster):
        futures = [shell("touch started; sleep 1000") for _ in range(3)]
        wait_until(Path("started").exists)
        client.shutdown()
        for future in (*futures, shell("true")):
            assert type(future.exception()) is BadStateException
            assert "closed" in str(future.exception()), future.exception()


@in_a_process
def test_a_local_provider_is_translated_or_refused(tmp_path):
    from parsl.launchers import SrunLauncher
    from parsl.providers import LocalProvider

    from tidemill.integrations.parsl import TidemillExecutor

    provider = LocalProvider(init_blocks=0, worker_init="echo hello\nexport GREETING='a b'")
    with loaded(tmp_path, provider=provider) as executor:
        assert not executor.cluster.observed
        assert shell('test "$GREETING" = "a b"').result() == 0
    assert executor.cluster.status is Status.closed
    for options, error, text in [
        ({"nodes_per_block": 2}, NotImplementedError, "this machine only"),
        ({"launcher": SrunLauncher(overrides="-G1")}, NotImplementedError, "overrides"),
        ({"max_blocks": 0}, ValueError, "Raise max_blocks"),
        ({"worker_init": "cd /"}, NotImplementedError, "changes the folder"),
        ({"worker_init": "unset HOME"}, NotImplementedError, "unsets HOME"),
        ({"worker_init": "echo broken; exit 1"}, RuntimeError, "broken"),
    ]:
        with pytest.raises(error, match=text):
            TidemillExecutor(provider=LocalProvider(**options)).start()
    with pytest.warns(UserWarning, match="parallelism"):
        TidemillExecutor(provider=LocalProvider(parallelism=0.5))
    with pytest.raises(ValueError, match="cluster= or provider="):
        TidemillExecutor(executor.cluster, provider=provider)
    with pytest.raises(TypeError, match="SlurmProvider or a LocalProvider"):
        TidemillExecutor(provider=object())


def test_parsl_perf_runs_with_the_example(tmp_path):
    options = ["--config", ROOT / "examples" / "parsl_config.py", "--iterate", "50"]
    done = run_python("-m", "parsl.benchmark.perf", *options, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Tasks per second" in done.stdout


def test_a_missing_parsl_gives_the_command_that_installs_it():
    program = "import sys; sys.modules['parsl'] = None; import tidemill.integrations.parsl"
    assert "pip install '.[parsl]'" in run_python("-c", program).stderr
