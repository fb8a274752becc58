import os
import shutil

import pytest

import tidemill
from tests.support import wait_until, write_script
from tidemill import Client, wait
from tidemill.protocol.storage import blobs, store
from tidemill.protocol.wire.connection_file import state_folder
from tidemill.runtime import scratch

LARGE = 100_000


@pytest.fixture
def folder(tmp_path):
    with tidemill.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield tmp_path / "scratch"


def test_work_goes_on_after_each_purge(folder, tmp_path, processes, monkeypatch):
    monkeypatch.setattr(store, "_MOST_HELD_OPEN", 1)
    with Client(n_workers=1, processes=processes, dashboard_address=None) as client:
        fetched, *needed = client.map(bytes, range(LARGE, LARGE + 7))
        oldest, latest = client.scatter([bytes(2 * LARGE), bytes(3 * LARGE)])
        wait([fetched, *needed])
        shutil.rmtree(folder, ignore_errors=True)
        assert len(fetched.result()) == LARGE
        assert client.submit(lambda parts: len(parts[-1]), needed).result() == LARGE + 6
        assert client.submit(len, latest).result() == len(latest.result()) == 3 * LARGE
        for lost in (oldest, client.submit(len, oldest)):
            with pytest.raises(OSError, match="its file was deleted"):
                lost.result()
        for work, expected in (
            (lambda: client.submit(len, bytes(LARGE + 3)).result(), LARGE + 3),
            (lambda: client.shell("echo a > f; cat f", outputs=["f"]).result().stdout, "a\n"),
            (lambda: len(client.upload_file(write_script(tmp_path, "", "notes.txt"))), 1),
            (lambda: client.restart() or len(client.submit(bytes, LARGE).result()), LARGE),
        ):
            shutil.rmtree(folder, ignore_errors=True)
            assert work() == expected
    assert not os.listdir(folder)


def test_the_connection_file_and_the_workers_folder_come_back_unasked(folder):
    with Client(n_workers=1, processes=False, dashboard_address=None) as client:
        workers_own = client.submit(lambda: tidemill.get_worker().local_directory).result()
        shutil.rmtree(folder, ignore_errors=True)
        shutil.rmtree(state_folder())
        wait_until(lambda: os.path.isdir(workers_own))
        wait_until(lambda: any(state_folder().glob("connections/*.json")))
        Client(client.cluster.scheduler_address).close()


def test_a_value_whose_folder_goes_as_it_is_written_is_written_again(folder):
    class Purging(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            if self.passes == 2:  # The first only measures it.
                shutil.rmtree(folder, ignore_errors=True)
            return super().__iter__()

    own = scratch.Scratch("node", folder)
    path = blobs.blob_path(own.path, "a")
    assert blobs.write_blob(path, Purging([b"abc"])) == os.path.getsize(path)
    scratch._sweep(str(folder))  # As another program would, which finds no lock on it.
    assert os.path.exists(path)
    own.remove()
    with pytest.raises(FileNotFoundError):
        blobs.write_blob(path, [b"abc"])
