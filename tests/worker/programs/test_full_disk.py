"""A node whose scratch folder is a real, small file system."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.machine import UNSHARE, require_mounts, require_mpi4py
from tidemill import Client, CommandFailed, File, StagingError

MB = 10**6


@pytest.fixture
def small(tmp_path):
    (tmp_path / "small").mkdir()
    return tmp_path / "small"


@pytest.fixture
def client(small):
    require_mounts()
    mount = ["sh", "-c", 'mount -t tmpfs -o size=4m,mode=755 none "$0" && exec "$@"', small]
    with Client(n_workers=0, dashboard_address=None) as client:
        worker = [sys.executable, "-m", "tidemill", "worker", client.cluster.scheduler_address]
        options = ["--nworkers=1", "--nthreads=1", f"--local-directory={small}"]
        with subprocess.Popen([*UNSHARE, *mount, *worker, *options]) as node:
            try:
                client.wait_for_workers(1)
                yield client
            finally:
                node.terminate()


def used(client, small):
    return client.submit(shutil.disk_usage, small, pure=False).result().used


def is_full(small):
    return f"No space left on device in {small}.* Make room"


def test_a_failed_input_names_the_folder_and_leaves_nothing(client, small, web):
    big, half = web.folder / "big", web.folder / "half"
    big.write_bytes(bytes(5 * MB))
    half.write_bytes(bytes(3 * MB))
    for inputs in [
        {"a": big},
        {"a": web.folder},
        {"a": half, "b": half},
        {"a": f"{web.url}/big"},
        {"a": f"{web.url}/half"},  # It fits in the node's cache, but not a second time.
    ]:
        with pytest.raises(StagingError, match=is_full(small)):
            client.shell("true", inputs=inputs).result()
        assert used(client, small) < MB
    with pytest.raises(StagingError, match=is_full(small)):
        client.submit(os.path.getsize, File(big)).result()


def test_a_failed_input_spares_what_was_in_the_cwd(client, small, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / "big").write_bytes(bytes(5 * MB))
    client.shell("mkdir own; echo old > own/a", cwd=small).result()
    for inputs in ({"a": tmp_path / "tree" / "big"}, {"new": tmp_path / "tree"}):
        with pytest.raises(StagingError, match=is_full(small / "own")):
            client.shell("true", inputs=inputs, cwd=small / "own").result()
    assert client.shell("ls -A; cat a", cwd=small / "own").result().stdout == "a\nold\n"


def test_an_mpi_task_names_the_full_folder(client, small):
    require_mpi4py()

    def fill(folder):
        subprocess.run(f"cat /dev/zero > {folder}/filler", shell=True, capture_output=True)

    ranks = {"resources": {"ranks": 1}}
    with pytest.raises(OSError, match=is_full(small)):
        client.submit(bytes, 5 * MB, **ranks).result()
    with pytest.raises(CommandFailed, match=is_full(small)):  # Not even its error can be written.
        client.submit(fill, small, **ranks).result()
    client.submit(fill, small).result()
    for future in (client.submit(abs, 1, **ranks), client.shell("$TIDEMILL_MPIEXEC true", **ranks)):
        with pytest.raises(OSError, match=is_full(small)):
            future.result()
