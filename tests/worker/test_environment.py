import importlib
import locale
import os
import subprocess
import sys
import time

import psutil
import pytest

import tidemill
from tests.support import PATIENCE, run_python
from tidemill import Client, LocalCluster


def hashes(client):
    return set(client.run(hash, "tide").values())


def hash_with(seed):
    done = run_python("-c", "print(hash('tide'))", env={**os.environ, "PYTHONHASHSEED": seed})
    return int(done.stdout)


def was_forked():
    return psutil.Process().cmdline() == psutil.Process().parent().cmdline()


@pytest.fixture(autouse=True)
def no_seed(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


def test_workers_hash_alike_however_they_were_started(pytestconfig, caplog, capsys):
    with Client(n_workers=1, env={"PLAIN": 1}, dashboard_address=None) as client:
        first = hashes(client)
        command = [sys.executable, "-m", "tidemill", "worker", client.cluster.scheduler_address]
        with subprocess.Popen([*command, "--nthreads", "1"], stderr=subprocess.DEVNULL) as node:
            try:
                client.wait_for_workers(2, PATIENCE)
                is_forking = sys.platform == "linux" and not pytestconfig.getoption("--spawn")
                assert set(client.run(was_forked).values()) == {is_forking}
                client.cluster.add_pool("spawned", minimum=1, env={"TZ": "UTC"})
                client.wait_for_workers(3, PATIENCE)
                assert hashes(client) == first
                assert "different hash seeds" not in caplog.text + capsys.readouterr().err
                client.cluster.add_pool("odd", minimum=1, env={"PYTHONHASHSEED": 5})
                client.wait_for_workers(4, PATIENCE)
                assert "different hash seeds (5 and" in caplog.text + capsys.readouterr().err
                client.cluster.add_pool("odder", minimum=1, env={"PYTHONHASHSEED": 6})
                client.wait_for_workers(5, PATIENCE)
                assert "6 and" not in (said := caplog.text + capsys.readouterr().err)
                assert "and 6)" not in said
            finally:
                node.terminate()


def test_the_users_own_seed_is_kept(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "11")
    with Client(n_workers=1, dashboard_address=None) as client:
        assert hashes(client) == {hash_with("11")}


def read_at_start():
    importlib.import_module("only_on_the_path")

    return time.strftime("%Z"), sys.flags.optimize, locale.setlocale(locale.LC_CTYPE)


def test_variables_that_are_read_at_the_start_take_effect(tmp_path, monkeypatch):
    (tmp_path / "only_on_the_path.py").touch()
    with tidemill.config.set({"nanny.environ": {"PYTHONOPTIMIZE": 1}}):
        env = {"PYTHONPATH": tmp_path, "LC_ALL": "C"}
        cluster = LocalCluster(n_workers=0, env=env, dashboard_address=None)
    with cluster, Client(cluster) as client:
        for zone in ("AAA", "BBB"):
            monkeypatch.setenv("TZ", f"{zone}-3")
            client.restart()
            cluster.scale(1)
            assert client.submit(read_at_start).result() == (zone, 1, "C")


def test_a_variable_that_stops_python_is_reported():
    with pytest.raises(RuntimeError, match="PYTHONHASHSEED must be"):
        LocalCluster(n_workers=1, env={"PYTHONHASHSEED": "tide"}, dashboard_address=None)
