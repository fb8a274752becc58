import os
import zipfile

import pytest

from tests.support import until


@pytest.fixture
def own(api):
    """A cluster for a test that changes its workers for good."""
    with api.Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        yield client


def imported(name, attribute):
    return getattr(__import__(name, fromlist=[attribute]), attribute)


def test_the_environment_and_uploads_reach_present_and_later_workers(api, own, tmp_path):
    (tmp_path / "lone.py").write_text("MILE = 1609")
    (package := tmp_path / "survey").mkdir()
    (package / "units.py").write_text("FOOT = 0.3")
    (package / "tests").mkdir()
    (package / "tests" / "left_out.py").touch()
    own.register_plugin(api.Environ({"SURVEY": 2031}))
    own.register_plugin(api.UploadFile(str(tmp_path / "lone.py")))
    own.register_plugin(api.UploadDirectory(str(package), restart_workers=True, update_path=True))
    own.cluster.scale(2)
    own.wait_for_workers(2)
    assert list(own.run(os.getenv, "SURVEY").values()) == ["2031"] * 2
    assert list(own.run(imported, "lone", "MILE").values()) == [1609] * 2
    assert list(own.run(imported, "units", "FOOT").values()) == [0.3] * 2
    with pytest.raises(ImportError):
        own.run(imported, "tests.left_out", "x")


def test_pip_installs_a_package(api, own, tmp_path):
    with zipfile.ZipFile(wheel := tmp_path / "furlong-1-py3-none-any.whl", "w") as archive:
        archive.writestr("furlong.py", "METRES = 201")
        archive.writestr(
            "furlong-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: furlong\nVersion: 1\n"
        )
        archive.writestr("furlong-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("furlong-1.dist-info/RECORD", "")
    options = ["--no-index", "--disable-pip-version-check", "--target", str(tmp_path / "site")]
    own.register_plugin(api.PipInstall([str(wheel)], pip_options=options))
    assert (tmp_path / "site" / "furlong.py").read_text() == "METRES = 201"
    with pytest.raises(RuntimeError, match="pip install failed"):
        own.register_plugin(api.PipInstall(["no-such-package"], pip_options=options))


async def test_setup_callbacks_run_in_later_workers_too(api, awaited, scheduler):
    def prepare(dask_worker):
        dask_worker.prepared = True

    await awaited.register_worker_callbacks(prepare)
    async with api.Worker(scheduler.address, nthreads=1):
        prepared = await awaited.run(lambda dask_worker: dask_worker.prepared)
    assert list(prepared.values()) == [True] * 3


async def test_a_plugin_is_added_to_the_scheduler_itself(api, scheduler):
    class Arrivals(api.SchedulerPlugin):
        def add_worker(self, scheduler, worker):
            arrived.append(worker)

    arrived = []
    scheduler.add_plugin(Arrivals(), name="arrivals")
    async with api.Worker(scheduler.address, nthreads=1) as worker:
        await until(lambda: arrived == [worker.address])
    scheduler.remove_plugin("arrivals")
    assert "arrivals" not in scheduler.plugins


async def test_a_scheduler_plugin_follows_workers_and_events(api, awaited, scheduler):
    class Diary(api.SchedulerPlugin):
        def __init__(self):
            self.entries = []

        async def start(self, scheduler):
            self.entries.append("start")

        def add_worker(self, scheduler, worker):
            self.entries.append(("joined", worker))

        def remove_worker(self, scheduler, worker, **kwargs):
            self.entries.append(("left", worker))

        def log_event(self, topic, msg):
            if topic == "news":
                self.entries.append(msg)

    await awaited.register_plugin(Diary(), name="diary")
    entries = scheduler.plugins["diary"].entries
    async with api.Worker(scheduler.address, nthreads=1) as worker:
        await awaited.log_event("news", "hello")
    await until(lambda: len(entries) == 4)
    assert entries == ["start", ("joined", worker.address), "hello", ("left", worker.address)]
    await awaited.unregister_scheduler_plugin("diary")
    assert "diary" not in scheduler.plugins
    with pytest.raises(ValueError, match="Could not find plugin 'diary'"):
        await awaited.unregister_scheduler_plugin("diary")


async def test_a_scheduler_starts_and_closes_the_plugins_that_it_is_given(api):
    class Diary(api.SchedulerPlugin):
        async def start(self, scheduler):
            scheduler.log_event("diary", "start")

        def restart(self, scheduler):
            entries.append("restart")

        async def before_close(self):
            entries.append("before close")

        async def close(self):
            entries.append("close")

    entries, quiet = [], {"host": "127.0.0.1", "dashboard_address": None}
    async with (
        api.Scheduler(plugins=[Diary()], **quiet) as scheduler,
        api.Client(scheduler.address, asynchronous=True) as client,
    ):
        assert [message for _, message in scheduler.get_events("diary")] == ["start"]
        await client.restart()
    assert entries == ["restart", "before close", "close"]


def test_nanny_and_install_plugins_can_restart_the_workers(api, own, tmp_path):
    class Site(api.NannyPlugin):
        restart = True

        def setup(self, nanny):
            (tmp_path / "set up").touch()

    [before] = own.run(os.getpid).values()
    own.register_plugin(Site())
    own.wait_for_workers(1)
    assert own.submit(os.getpid, pure=False).result() != before
    own.register_plugin(api.InstallPlugin((tmp_path / "installed").touch, restart_workers=False))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["installed", "set up"]


async def test_a_handler_on_the_scheduler_is_called_through_the_client(awaited):
    def install(dask_scheduler):
        dask_scheduler.handlers["double"] = lambda n: 2 * n

    await awaited.run_on_scheduler(install)
    assert await awaited.scheduler.double(n=4) == 8
    threads = await awaited.scheduler.ncores()
    assert (await awaited.scheduler.has_what()).keys() == threads.keys()
    assert (await awaited.scheduler.processing()).keys() == threads.keys()
    assert await awaited.scheduler.who_has() == {}
