"""SSHCluster against real sshd, logging in as an ordinary user."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.support import until, wait_until
from tests.tasks import held
from tidemill import Client, get_client
from tidemill.runtime.machine import core_count

LARGE = 6_000_000  # More than a tunnel lets one connection have under way.
GATE = "/dev/shm/gate"


def workers_by_machine(client):
    names = client.run(socket.gethostname)
    return {names[address]: address for address in names}


def test_each_machine_brings_its_own_size_and_none_is_told_the_secret_in_the_open(lab, tmp_path):
    def report(*_):
        print("a line for the log")
        nested = get_client().submit(abs, -3).result()
        return os.getuid() != 0, os.path.exists(tmp_path), os.environ["COLOUR"], nested

    secrets = tmp_path / "scheduler.json"
    options = {
        "worker_options": {"env": {"COLOUR": "teal; $HOME"}},
        "scheduler_options": {"scheduler_file": secrets},
    }
    with lab.cluster("m1", "m2", **options) as cluster, Client(cluster) as client:
        on, workers = workers_by_machine(client), client.scheduler_info()["workers"]
        assert {name: workers[on[name]]["nthreads"] for name in on} == {"m1": 1, "m2": core_count()}
        assert on["m1"].startswith(f"tls://{lab.address('m1')}:")
        assert sorted(job.host for job in cluster.workers.values()) == ["m1", "m2"]

        made = client.submit(os.urandom, LARGE, workers=[on["m1"]])
        sent = client.scatter(b"x" * LARGE)
        joined = client.submit(bytes.__add__, made, sent, workers=[on["m2"]])
        assert joined.result() == made.result() + b"x" * LARGE
        seen = client.submit(report, workers=[on["m2"]]).result()
        assert seen == (True, False, "teal; $HOME", 3)
        wait_until(lambda: "a line for the log" in cluster.get_logs()["Host m2"])

        secret = re.search(r'"secret": "(\w+)"', secrets.read_text())[1]
        processes = [*lab.processes("m1"), *psutil.Process().children()]
        shown = [repr((each.cmdline(), each.environ())).encode() for each in processes]
        stored = [each.read_bytes() for each in lab.files("m1") if each.is_file()]
        for form in (secret.encode(), bytes.fromhex(secret), b"PRIVATE KEY"):
            assert not any(form in text for text in (*shown, *stored))
    assert "joined" in cluster.get_logs()["Host m1"]


async def test_it_adapts_from_nothing_to_every_machine_and_back(lab):
    options = {"n_workers": 0, "worker_options": {"nthreads": 1}, "asynchronous": True}
    async with (
        lab.cluster("m1", "m2", "m3", **options) as cluster,
        Client(cluster, asynchronous=True) as client,
    ):
        assert cluster.adapt(maximum=50, wait_count=1, target_duration="10ms").maximum == 3
        assert lab.leftovers() == []
        waiting = client.map(lambda n: held(GATE, bytes([n]) * 100_000), range(6))
        await client.wait_for_workers(3)
        names = await client.run(lambda: open(GATE, "w").close() or socket.gethostname())
        assert sorted(names.values()) == ["m1", "m2", "m3"]
        await until(lambda: not cluster.workers)
        assert lab.leftovers() == []
        assert await client.gather(waiting) == [bytes([n]) * 100_000 for n in range(6)]
        assert not cluster.workers  # The results were handed over, and not computed again.


def test_results_cross_between_machines_that_let_in_nothing_but_ssh(lab):
    for machine in ("m1", "m2"):
        lab.tool("wall", machine)
    try:
        with lab.cluster("m1", "m2") as cluster, Client(cluster) as client:
            on = workers_by_machine(client)
            made = client.submit(os.urandom, LARGE, workers=[on["m1"]])
            doubled = client.submit(bytes.__mul__, made, 2, workers=[on["m2"]])
            assert doubled.result() == 2 * made.result()
            wait_until(lambda: "its results come over ssh" in cluster.get_logs()["Host m2"])
    finally:
        for machine in ("m1", "m2"):
            lab.tool("mend", machine)


def test_workers_that_are_killed_from_outside_are_replaced(lab):
    def whoever_is_left(n, victim):
        return n * n if os.getpid() != victim else held("/never")

    with lab.cluster("m1") as cluster, Client(cluster) as client:
        for generations_up, number in [
            (0, signal.SIGKILL),
            (2, signal.SIGKILL),
            (2, signal.SIGTERM),
        ]:
            (pid,) = client.run(os.getpid).values()
            squares = client.map(whoever_is_left, range(10), victim=pid)
            total = client.submit(sum, squares)
            wait_until(lambda: any(client.processing().values()))
            worker = psutil.Process(pid)
            [worker, *worker.parents()][generations_up].send_signal(number)
            assert total.result() == 285


def test_the_other_hosts_carry_on_and_each_fault_is_told_with_its_fix(lab, tmp_path, caplog):
    ours = {"config": lab.config}
    (empty := tmp_path / "known hosts, 100%").touch()
    cases = [
        (
            "m1",
            {**ours, "port": 23},
            None,
            r"cannot be reached:\s+ssh: .*Connection refused\nCheck",
        ),
        ("nobody@m1", ours, None, r"refused the login:\s+nobody@.*Permission denied.*\n.*copy-id"),
        ("m2", {**ours, "known_hosts": empty}, None, r"not trust:[^`]*verification failed.*\nRun"),
        ("lab@m2", ours, "/opt/python", r"lacks that Python:\s+.*/opt/python.*\nSet remote_python"),
        ("lab@m1", ours, f"{sys.executable} -IS", r"lacks Tidemill:\s+.*No module.*\nInstall"),
        ("ssh://m2", ours, "echo Tidemill is ready for orders in protocol 1 #", "another release"),
    ]
    hosts, options, pythons, messages = zip(*cases, strict=True)
    with pytest.raises(RuntimeError, match="No host can run workers") as error:
        lab.cluster(*hosts, connect_options=[{}, *options], remote_python=[None, *pythons])
    for host, message in zip(hosts, messages, strict=True):
        assert re.search(rf"^{host} [^\n]*{message}", str(error.value), re.MULTILINE), host

    caplog.clear()
    with lab.cluster("nobody@m1", "m3") as cluster, Client(cluster) as client:
        assert "nobody@m1 refused the login" in caplog.text
        assert client.submit(socket.gethostname).result() == "m3"
        cluster.scale(0)
        wait_until(lambda: not cluster.workers)
        cluster.adapt(maximum=1)  # Its one job must pass the first host over.
        assert client.submit(socket.gethostname, pure=False).result() == "m3"


def test_tasks_get_the_error_if_no_host_works(lab):
    options = {"n_workers": 0, "worker_options": {"local_directory": "/proc/nowhere"}}
    with lab.cluster("m1", **options) as cluster, Client(cluster) as client:
        cluster.adapt()
        with pytest.raises(RuntimeError, match=r"(?s)m1 could not start.*folder in /proc/nowhere"):
            client.submit(abs, -1).result()


def test_the_users_own_settings_are_used_but_cannot_get_in_the_way(lab, tmp_path):
    """m2 is behind a gateway, and m3 can be entered only through a master connection."""
    taken = socket.create_server(("127.0.0.1", 0))
    master = f"/tmp/tidemill-master-{os.getpid()}"  # The path of a socket must be short.
    config = tmp_path / "config"
    config.write_text(f"""
        Host inner
            HostName {lab.address("m2")}
            ProxyJump m1
            RequestTTY force
            RemoteCommand tmux attach
            LocalForward 127.0.0.1:{taken.getsockname()[1]} 127.0.0.1:22
            ExitOnForwardFailure yes
        Host m3
            ControlPath {master}
            PubkeyAuthentication no
        {lab.config.read_text()}
    """)
    login = ["ssh", "-F", lab.config, "-MNS", master, "m3"]
    talkative = "echo Welcome; printf 'no newline'; " + sys.executable
    with taken, subprocess.Popen(login, stdin=subprocess.DEVNULL) as held_open:
        try:
            wait_until(lambda: os.path.exists(master))
            with (
                lab.cluster(
                    "inner",
                    "m3",
                    connect_options={"config": config},
                    worker_options={"n_workers": 2},
                    remote_python=talkative,
                ) as cluster,
                Client(cluster) as client,
            ):
                names = client.run(socket.gethostname).values()
                assert sorted(names) == ["m2", "m2", "m3", "m3"]
                assert set(client.nthreads().values()) == {max(1, core_count() // 2)}
            assert held_open.poll() is None
        finally:
            held_open.terminate()


def test_asyncsshs_options_are_enough_without_a_configuration_file(lab, tmp_path):
    (key := tmp_path / "my key, 100%").write_bytes((lab.folder / "key").read_bytes())
    key.chmod(0o600)
    options = {"username": "lab", "port": 22, "client_keys": [key], "known_hosts": None}
    with lab.cluster(lab.address("m1"), connect_options={**options, "config": None}) as cluster:
        assert len(cluster.observed) == 1


def test_nothing_is_left_once_an_ordinary_users_program_is_killed(lab):
    """The program runs on m1, with the settings in that user's own ~/.ssh."""
    program = """
        import os, subprocess, time
        from tidemill import Client, SSHCluster

        client = Client(SSHCluster(["localhost", "m2"], None, None, {"dashboard_address": None}))
        stored = client.submit(bytes, 10**6)
        running = client.submit(lambda _: subprocess.run(["sleep", "600"]), stored)
        if not (child := os.fork()):  # As multiprocessing would. It must not keep ssh's input open.
            time.sleep(600)
        print(os.getpid(), child, flush=True)
        time.sleep(600)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    private = "HOME=/dev/shm TMPDIR=/dev/shm"  # What a killed scheduler leaves is not at issue.
    with subprocess.Popen(lab.ssh("m1", private, sys.executable, "-"), **pipes) as driver:
        with driver.stdin:
            driver.stdin.write(textwrap.dedent(program))
        pid, child = map(int, driver.stdout.readline().split())
        try:
            wait_until(lambda: "sleep" in [each.name() for each in lab.processes("m2")], pause=0.1)
            assert lab.files("m2")
            os.kill(pid, signal.SIGKILL)
            lab.until_clean("m2")
            wait_until(lambda: [each.pid for each in lab.processes("m1")] == [child], pause=0.1)
        finally:
            for each in (pid, child):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(each, signal.SIGKILL)
    lab.until_clean("m1")


def test_a_machine_that_loses_the_network_clears_up_and_is_used_again_later(lab):
    def chatter():
        while not os.path.exists("/dev/shm/mended"):
            print("x" * 10_000, file=sys.stderr)
        return socket.gethostname()

    options = {"config": lab.config, "connect_timeout": 2}
    quick = {"scheduler_options": {"worker_ttl": "3s"}, "connect_options": options}
    with lab.cluster("m2", **quick) as cluster, Client(cluster) as client:
        answer = client.submit(chatter)
        wait_until(lambda: "xxx" in cluster.get_logs()["Host m2"])
        lab.tool("cut", "m2")
        try:
            (process, *_) = lab.processes("m2")
            with open(f"/proc/{process.pid}/root/dev/shm/mended", "w"):
                pass
            lab.until_clean("m2")
            wait_until(lambda: not cluster.observed)
        finally:
            lab.tool("mend", "m2")
        assert answer.result() == "m2"
