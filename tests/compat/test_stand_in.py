"""The stand-in. These run without dask too, since it must work whether or not that is installed."""

import pytest

from tests.support import ROOT, run_python, write_script

PROGRAM = """
    import sys
    from dask.distributed import Client, Variable
    from dask_jobqueue import SLURMCluster
    from distributed.diagnostics.plugin import WorkerPlugin

    def in_a_task():
        from distributed import get_worker, worker_client
        with worker_client() as client:
            worker = get_worker()
            assert (worker.client, worker.loop) == (client, client.loop)
            assert worker.scheduler.address == client.scheduler.address
            return type(client).__module__.split(".")[0], worker.state.nthreads, worker.ip

    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        print(__name__, sys.argv[1:], SLURMCluster.__name__, client.submit(in_a_task).result())
"""
PRINTED = "__main__ ['--size', '3'] SlurmCluster ('tidemill', 2, '127.0.0.1')\n"


def output_of(source, folder, *before):
    done = run_python(*before, write_script(folder, source), "--size", "3", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_script_runs_unchanged(tmp_path):
    assert output_of(PROGRAM, tmp_path, "-m", "tidemill.compat") == PRINTED


def test_a_module_runs_unchanged(tmp_path):
    write_script(tmp_path, PROGRAM, "survey.py")
    done = run_python("-m", "tidemill.compat", "-m", "survey", "--size", "3", cwd=tmp_path)
    assert done.stdout == PRINTED


def test_a_script_installs_it_itself(tmp_path):
    program = f"\n    import tidemill.compat; tidemill.compat.install()\n{PROGRAM}"
    assert output_of(program, tmp_path) == PRINTED


def test_it_reaches_workers_that_were_started_without_it(tmp_path):
    program = """
        import tidemill

        def home_of_client():
            import distributed
            return distributed.Client.__module__.split(".")[0]

        with tidemill.Client(n_workers=1, dashboard_address=None) as client:
            client.submit(int).result()
            tidemill.compat.install()
            print(client.submit(home_of_client).result())
            print(client.submit(home_of_client, resources={"walltime": 60}, pure=False).result())
    """
    assert output_of(program, tmp_path) == "tidemill\ntidemill\n"


def test_it_reaches_child_processes_that_never_import_tidemill(tmp_path):
    program = """
        import multiprocessing, os, subprocess, sys

        def home_of_client():
            from distributed import Client
            return Client.__module__.split(".")[0]

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(home_of_client), flush=True)
            for names in ("dask_jobqueue.slurm import SLURMCluster", "distributed import Client"):
                line = f"from {names} as C; print(C.__module__[:8])"
                subprocess.run([sys.executable, "-c", line])
            other = [sys.executable, "-S", "-c", "import distributed"]  # It finds no packages.
            first = {"PYTHONPATH": os.environ["PYTHONPATH"].split(os.pathsep)[0]}
            print(subprocess.run(other, capture_output=True, text=True, env=first).stderr.strip())
    """
    lines = output_of(program, tmp_path, "-m", "tidemill.compat").splitlines()
    assert lines[:3] == ["tidemill"] * 3
    assert lines[-1].startswith("ModuleNotFoundError: No module named 'distributed'")


def test_a_library_draws_its_own_progress_bar(tmp_path):
    program = """
        from dask.distributed.diagnostics.progressbar import ProgressBar
        from distributed import Client
        from distributed.core import clean_exception
        from distributed.utils import LoopRunner

        class Bar(ProgressBar):
            def _draw_stop(self, remaining, all, status, exception=None):
                print(remaining, all, status, exception and clean_exception(exception)[0].__name__)

        with Client(n_workers=1, dashboard_address=None) as client:
            for divisors in ([1, 2], [0]):
                LoopRunner().run_sync(Bar(client.map(divmod, [1, 1], divisors)).listen)
    """
    printed = output_of(program, tmp_path, "-m", "tidemill.compat")
    assert printed == "0 2 finished None\n1 1 error ZeroDivisionError\n"


def test_it_is_never_on_by_default(tmp_path):
    program = """
        import importlib.util, tidemill.compat
        with tidemill.Client(n_workers=0, dashboard_address=None):
            spec = importlib.util.find_spec("distributed")
            print(spec is not None and spec.origin == "tidemill.compat")
    """
    assert output_of(program, tmp_path) == "False\n"


def test_every_name_that_it_offers_resolves_and_the_absent_say_what_to_use(tmp_path):
    program = """
        import importlib, pytest
        from tidemill.compat.modules import _Missing
        from tidemill.compat.names import MODULES
        from tidemill.model import absent

        for module, names in MODULES.items():
            for name in {*names} - {"dask"}:
                if isinstance(value := getattr(importlib.import_module(module), name), _Missing):
                    with pytest.raises(NotImplementedError, match=f"does not have dask's {name}"):
                        value()
                    assert name in {*absent.NAMES, *absent.OF_JOBQUEUE, *absent.OF_SUBMODULES}, name
        with pytest.raises(ImportError, match="dask's distributed.stealing. It is one of"):
            import distributed.stealing
        with pytest.raises(ImportError, match="dask's distributed.protocol.serialize. It is"):
            from distributed.protocol import serialize
    """
    assert output_of(program, tmp_path, "-m", "tidemill.compat") == ""


def test_the_scripts_exit_status_and_neighbours_are_its_own(tmp_path):
    write_script(tmp_path, "STATUS = 7", "neighbour.py")
    script = write_script(tmp_path, "import neighbour; raise SystemExit(neighbour.STATUS)")
    assert run_python("-m", "tidemill.compat", script, cwd=ROOT).returncode == 7


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "Usage:"), (["missing.py"], "there is no script missing.py")]
)
def test_a_wrong_command_line_is_explained(arguments, message):
    done = run_python("-m", "tidemill.compat", *arguments)
    assert done.returncode == 1
    assert message in done.stderr
