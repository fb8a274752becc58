"""Shared folders on a file system that has no locks, as Lustre has none without ``flock``."""

import errno
import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import PATIENCE
from tidemill.cluster.options import environments
from tidemill.worker.programs.staging.cache import cached


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK], ids=["Lustre", "NFS"])
def no_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(fcntl, "lockf", refuse)


def twice_at_once(action):
    with ThreadPoolExecutor(2) as threads:
        return [each.result() for each in [threads.submit(action) for _ in range(2)]]


@pytest.mark.parametrize("inner", ["", "file"], ids=["file", "folder"])
def test_an_input_is_fetched_whole_and_then_shared(tmp_path, inner):
    both, drafts = threading.Barrier(2, timeout=PATIENCE), []

    def fetch(draft):
        drafts.append(draft)
        Path(draft, inner).parent.mkdir(exist_ok=True)
        Path(draft, inner).write_text("data")
        both.wait()

    def read():
        with cached(str(tmp_path), "input", fetch) as copy:
            return Path(copy, inner).read_text()

    assert [*twice_at_once(read), read()] == ["data"] * 3
    assert len(set(drafts)) == 2
    assert not list(tmp_path.glob("*.part"))


def test_builders_of_an_environment_keep_apart_and_it_is_then_shared(tmp_path, monkeypatch):
    both = threading.Barrier(2, timeout=PATIENCE)

    def install(built, wanted):
        built.folder.mkdir()
        both.wait()
        (built.folder / "complete").touch()

    def prepare():
        return environments.prepare({"pip": ["numpy"]}, tmp_path)

    monkeypatch.setattr(environments, "_install", install)
    first, second = twice_at_once(prepare)
    assert first != second and first.is_complete and second.is_complete
    assert prepare().folder.resolve() in (first.folder, second.folder)
