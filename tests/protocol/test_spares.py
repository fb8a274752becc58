"""A file is written over only when nothing can still see its old contents."""

import os

import numpy as np
import pytest

from tidemill.protocol.pickling import serialize
from tidemill.protocol.storage import spares
from tidemill.protocol.storage.blobs import lay_out, read_blob, write_blob
from tidemill.protocol.storage.store import Store
from tidemill.protocol.wire.handshake import Credentials

ITEMS = 200_000


@pytest.fixture
async def store(tmp_path):
    store = Store("node", str(tmp_path), Credentials.generate())
    store.spares.most_bytes = 10**9
    yield store
    await store.close()


def put(store, name, number, items=ITEMS):
    path = os.path.join(store.folder, name)
    assert write_blob(path, lay_out(serialize(np.full(items, number)))) == os.path.getsize(path)
    return path


def get(path):
    with open(path, "rb") as file:
        return read_blob(file, map_from=0)


@pytest.mark.parametrize("items", [ITEMS // 2, ITEMS, ITEMS * 2])
def test_a_new_value_takes_over_a_deleted_ones_file(store, items):
    path = put(store, "a", 1)
    mark = os.open(path, os.O_PATH)  # It keeps the inode's number from being given out again.
    store.delete(["a"])
    assert not os.path.exists(path)
    newer = put(store, "b", 2, items)
    assert os.path.samestat(os.stat(newer), os.fstat(mark))
    assert np.array_equal(get(newer), np.full(items, 2))
    os.close(mark)


def test_a_file_that_is_mapped_open_or_linked_keeps_its_contents(store, tmp_path):
    mapped, opened, linked, target = (put(store, name, 1) for name in "abcd")
    os.link(linked, tmp_path / "link")
    os.symlink(target, os.path.join(store.folder, "e"))
    array = get(mapped)
    with open(opened, "rb") as file:
        store.delete("abce")
        for name in "fghi":
            put(store, name, 2)
        for kept in (array, read_blob(file), get(tmp_path / "link"), get(target)):
            assert (kept == 1).all()
    assert sorted(os.listdir(store.folder)) == list("dfghi")


def test_spare_files_stay_within_their_limit_and_soon_go(store, monkeypatch):
    store.spares.most_bytes = 8 * ITEMS * 3 + 1000
    for name in "abcdef":
        put(store, name, 1)
    store.delete("abcdef")
    store.spares.expire()
    assert len(os.listdir(os.path.join(store.folder, ".spare"))) == 3
    monkeypatch.setattr(spares, "_KEPT_SECONDS", 0)
    store.spares.expire()
    assert not os.listdir(store.folder)
