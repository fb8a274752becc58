"""A scratch folder that is in memory."""

import os
import tempfile

import pytest

from tests.support import wait_until
from tidemill import Client, config, wait
from tidemill.protocol.storage.in_memory import is_in_memory
from tidemill.scheduler import server
from tidemill.worker.supervisor.pressure import StorePause

MB = 10**6


@pytest.fixture
def ram():
    if not os.path.ismount("/dev/shm"):
        pytest.skip("needs /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield folder


def test_only_folders_in_memory_are_taken_for_such(ram):
    assert is_in_memory(ram)
    assert not is_in_memory("/proc")
    assert not is_in_memory(f"{ram}/absent")


def test_results_in_memory_count_pause_and_warn_and_yet_all_work_ends(ram, caplog):
    def worker():
        return next(iter(client.scheduler_info()["workers"].values()))

    with (
        config.set({"worker.memory.pause": 0.2, "worker.memory.terminate": 0.25}),
        Client(
            n_workers=1, memory_limit="300MB", local_directory=ram, dashboard_address=None
        ) as client,
    ):
        pid = client.submit(os.getpid).result()
        futures = client.map(os.urandom, [2 * MB] * 26, pure=False)
        wait_until(lambda: worker()["status"] == "paused")
        wait(futures)
        assert client.submit(lambda parts: len(parts[0]), futures[:1]).result() == 2 * MB
        wait_until(lambda: worker()["metrics"]["memory"] > 60 * MB)
        assert worker()["pid"] == pid
    (warning,) = [text for text in caplog.messages if "is in memory" in text]
    assert f"in {ram}, " in warning and "local_directory" in warning


def test_a_little_in_memory_troubles_nobody(ram, caplog):
    with Client(
        n_workers=1, memory_limit="1GB", local_directory=ram, dashboard_address=None
    ) as client:
        (before,) = client.run(lambda: __import__("psutil").Process().memory_info().rss).values()
        futures = client.map(os.urandom, [MB] * 30, pure=False)
        wait(futures)
        workers = client.scheduler_info
        wait_until(
            lambda: all(
                w["metrics"]["memory"] > before + 29 * MB for w in workers()["workers"].values()
            )
        )
    assert not caplog.messages


def test_the_schedulers_own_folder_is_watched_too(ram, monkeypatch, caplog):
    monkeypatch.setattr(server, "memory_bytes", lambda: 10 * MB)
    monkeypatch.setattr(server, "_STORE_LOOK_SECONDS", 0.01)
    with (
        config.set({"scheduler.spill-directory": ram}),
        Client(n_workers=0, processes=False, dashboard_address=None) as client,
    ):
        value = client.scatter(os.urandom(2 * MB))
        wait_until(lambda: "scheduler.spill-directory" in caplog.text)
        assert value.done()


def test_a_pause_lasts_while_results_are_used_up_and_no_longer():
    pause = StorePause()
    assert not pause.holds(70, False, now=0)
    assert pause.holds(85, True, now=1)
    assert pause.holds(95, True, now=2)  # What was running has ended.
    assert all(pause.holds(94 - second, True, now=2.5 + second) for second in range(8))
    assert not pause.holds(87, True, now=20)
    assert not pause.holds(86, True, now=21)  # Or each step of the work would wait.
    assert not pause.holds(70, False, now=22)
    assert pause.holds(85, True, now=23)
