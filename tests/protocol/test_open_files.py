"""Clusters with more connections than the limit on open files first allows."""

import json

import pytest

from tests.support import ROOT, run_python

PREAMBLE = """
import json, resource, select, socket, subprocess, sys
from tidemill import Client, LocalCluster

resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[1]), int(sys.argv[2])))
soft_limit = lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0]
local = lambda **options: LocalCluster(dashboard_address=None, **options)
"""


def run(soft, hard, program):
    done = run_python("-c", PREAMBLE + program, soft, hard, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("workers", "threads", "processes"),
    [(2, 150, True), (2, 150, False), (32, 1, True)],
    ids=["wide workers", "threads", "many workers"],
)
def test_the_soft_limit_holds_no_cluster_back(workers, threads, processes):
    program = f"""
with local(n_workers={workers}, threads_per_worker={threads}, processes={processes}) as cluster:
    with Client(cluster) as client:
        print(sum(client.nthreads().values()))
"""
    assert run(100, 4096, program) == (workers * threads, "")


def test_a_small_cluster_leaves_the_limit_alone():
    program = """
with local(n_workers=1) as cluster, Client(cluster) as client:
    print([soft_limit(), client.submit(soft_limit).result()])
"""
    assert run(1024, 4096, program) == ([1024, 1024], "")


def test_the_users_select_still_works_beside_many_connections():
    program = """
with local(n_workers=3, threads_per_worker=350) as cluster, Client(cluster) as client:
    ours, theirs = socket.socketpair()
    writable = select.select([], [ours], [])[1]
    print([len(writable), sum(client.nthreads().values())])
"""
    assert run(1024, 4096, program) == ([1, 1050], "")


def test_at_the_hard_limit_workers_are_refused_in_plain_words_and_work_goes_on():
    program = """
with local(n_workers=1, threads_per_worker=100) as cluster, Client(cluster) as client:
    command = ["-m", "tidemill", "worker", cluster.scheduler_address, "--nthreads", "100"]
    refused = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    with Client(cluster.scheduler_address) as second:
        print(json.dumps([second.submit(abs, -1).result(), refused.stderr]))
"""
    (result, workers_log), told = run(128, 256, program)
    assert result == 1
    for text in (told, workers_log):
        assert "The scheduler on " in text
        assert "limit of 256 open files" in text and "ulimit -Hn" in text


def test_a_node_at_its_hard_limit_says_so():
    program = """
with local(n_workers=0) as cluster:
    worker = f"ulimit -n 64; exec $0 -m tidemill worker {cluster.scheduler_address} --nthreads 99"
    done = subprocess.run(["sh", "-c", worker, sys.executable], capture_output=True, text=True)
    print(json.dumps(done.stderr))
"""
    log, _ = run(1024, 1024, program)
    assert "limit of 64 open files" in log and "ulimit -Hn" in log
