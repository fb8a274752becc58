import contextlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.machine import UNSHARE, require_mounts
from tests.support import wait_until
from tests.tasks import notes
from tidemill import Client, File, StagingError


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture(params=["local", "shared", "apart"])
def client(request, home):
    """Local workers; workers started by hand; and such workers that cannot see ``home``."""
    local = request.param == "local"
    with (
        Client(n_workers=2 * local, dashboard_address=None) as client,
        contextlib.ExitStack() as stack,
    ):
        if not local:
            command = [sys.executable, "-m", "tidemill", "worker", client.cluster.scheduler_address]
            if request.param == "apart":
                require_mounts()
                hide = 'mount -t tmpfs none "$0" && exec "$@"'
                command = [*UNSHARE, "sh", "-c", hide, home, *command]
            node = stack.enter_context(subprocess.Popen([*command, "--nworkers=2", "--nthreads=1"]))
            stack.callback(node.terminate)
        client.wait_for_workers(2)
        yield client


def shout(source, target):
    Path(target).write_text(Path(source).read_text().upper())
    return target


def test_files_flow_between_commands_and_functions(client, home, web):
    (home / "tree" / "deep").mkdir(parents=True)
    (home / "tree" / "deep" / "a b").write_text("tree ")
    (home / "run.sh").write_text("#!/bin/sh\nprintf 'script '\n")
    (home / "run.sh").chmod(0o755)
    (home / "by url").write_text("url ")
    (web.folder / "page").write_text("web ")
    with zipfile.ZipFile(web.folder / "all.zip", "w") as archive:
        archive.writestr("member", "zip ")
    inputs = {
        "tree": home / "tree",
        "bin/run": home / "run.sh",
        "u": (home / "by url").as_uri(),
        "w": f"{web.url}/page",
        "z": f"zip://member::{web.folder}/all.zip",
        "b": b"bytes",
    }
    first = client.shell(
        "{ bin/run; cat tree/*/* u w z b; } > all; echo spoilt > u; cp -r tree out; echo log",
        inputs=inputs,
        outputs={"all": None, "out": home / "new" / "tree"},
        stdout=home / "log",
    )
    second = client.submit(shout, first.outputs["all"], File(home / "loud", output=True))
    third = client.shell(
        "cat x y > xy", inputs={"x": second, "y": first.outputs["all"]}, outputs={"xy": f"{home}/"}
    )
    last = client.shell(["cat", "in"], inputs={"in": third})
    text = "script tree url web zip bytes"
    assert last.result().stdout == (home / "xy").read_text() == text.upper() + text
    assert (third.result().outputs, os.fspath(second.result())) == (
        {"xy": f"{home}/xy"},
        f"{home}/loud",
    )
    assert (home / "new" / "tree" / "deep" / "a b").read_text() == "tree "
    assert ((home / "by url").read_text(), (home / "log").read_text()) == ("url ", "log\n")
    assert not list(home.rglob(".tidemill*"))


def test_a_failed_copy_fails_the_task_after_its_retries_and_publishes_nothing(
    client, home, tmp_path, web, gate
):
    (home / "blocked").write_text("a file, not a folder")
    (home / "old").write_text("old")
    log = tmp_path / "log"
    outputs = {"a": home / "old", "b": home / "blocked" / "b"}
    with pytest.raises(StagingError, match="blocked"):
        client.shell(f"echo early >> {log}", outputs=outputs).result()
    late, outputs["b"] = home / "late", home / "late" / "b"
    line = f"echo ran >> {log}; echo new | tee a > b; until [ -e {gate} ]; do sleep 0.01; done"
    failing = client.shell(line, outputs=outputs, retries=1)
    wait_until(lambda: notes(log))
    shutil.rmtree(late, ignore_errors=True)
    late.write_text("a file, since the destination was checked")
    gate.touch()
    with pytest.raises(StagingError, match="late"):
        client.shell(f"echo dependant >> {log}", after=[failing]).result()
    assert (notes(log), (home / "old").read_text()) == (["ran"], "old")
    for options, message in [
        ({"outputs": {"a": home / "a"}}, "did not write its output 'a'"),
        ({"inputs": {"a": home / "absent"}}, "input 'a'.*No such file"),
        ({"inputs": {"a": f"{web.url}/absent?token=secret"}}, r"/absent: .*404"),
        ({"inputs": {"a": f"{web.url}/short"}}, "9 of 100 bytes"),
        ({"inputs": {"a": "novel://x"}}, "novel"),
        ({"inputs": {"a": client.shell("true").outputs["x"]}}, "no output 'x'"),
        ({"inputs": {"a": client.submit(abs, 1)}}, "is a int"),
    ]:
        with pytest.raises(StagingError, match=message):
            client.shell("true", **options).result()
    (home / "mkdir" / "inside").mkdir(parents=True)
    for line, message in (("mkdir b", "holds files already"), ("mkfifo b", "neither a file")):
        outputs = {"a": home / "old", "b": home / line.split()[0]}
        with pytest.raises(StagingError, match=message):
            client.shell(f"echo new > a; {line}", outputs=outputs).result()
        assert (home / "old").read_text() == "old"
    with pytest.raises(StagingError, match="did not write"):
        client.submit(lambda outputs: None, outputs=[File(home / "forgotten")]).result()


def test_a_shared_input_is_fetched_once_for_the_node(client, web):
    (web.folder / "data").write_text("data")
    futures = [client.shell("cat a; : > a", inputs={"a": f"{web.url}/data"}) for _ in range(8)]
    assert [each.stdout for each in client.gather(futures)] == ["data"] * 8
    assert web.requests == ["/data"]


def test_a_task_whose_file_was_edited_is_another_task(client, home):
    def read(file):
        return Path(file).read_text()

    futures = []
    for text in ("one", "other"):
        (home / "a").write_text(text)
        futures.append(client.submit(read, File(home / "a")))
        assert futures[-1].result() == text
    assert client.submit(read, File(home / "a")).key == futures[-1].key


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")
def test_a_big_file_streams_in_bounded_memory(client, home):
    with open(home / "big", "wb") as file:
        file.truncate(300 * 2**20)
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    client.shell("mv a b", inputs={"a": home / "big"}, outputs={"b": home / "copy"}).result()
    assert (home / "copy").stat().st_size == 300 * 2**20
    for worker in workers:
        status = Path(f"/proc/{worker.pid}/status").read_text()
        assert int(status.split("VmHWM:")[1].split()[0]) < 100_000


def test_a_device_as_a_destination_is_written_and_not_replaced(client):
    client.shell("echo a | tee a", outputs={"a": os.devnull}, stderr=os.devnull).result()
    assert Path(os.devnull).is_char_device()
