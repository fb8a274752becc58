"""A machine whose only network is IPv6, in a network namespace."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
NETWORK = """
ip link set lo up
ip link add fabric type veth peer name other
ip address add fd00::1/64 dev fabric nodad
ip link set fabric up
ip link set other up
"""
PROGRAM = """
import asyncio, json, os, sys
from tidemill import Client, Scheduler, Worker
from tidemill.protocol.wire.address import every_interface

async def main(path):
    async with Scheduler(**eval(sys.argv[2]), scheduler_file=path) as scheduler:
        addresses = json.load(open(path))["addresses"]
        (address,) = [each for each in addresses if "[fd00::1]" in each]
        async with (
            Worker(address, nthreads=1, name="a") as a,
            Worker(address, nthreads=1, name="b", interface="fabric"),
            Client(scheduler._own_address, asynchronous=True) as client,
        ):
            large = client.submit(os.urandom, 10**6, workers="a")
            print(json.dumps([a.address, await client.submit(len, large, workers="b")]))

asyncio.run(main(sys.argv[1]))
"""


@pytest.mark.parametrize("options", ["dict(host=every_interface())", "dict(interface='fabric')"])
def test_a_cluster_works_over_ipv6_alone(tmp_path, options):
    if subprocess.run(["env", *ISOLATED, NETWORK], capture_output=True).returncode:
        pytest.skip("needs network namespaces with IPv6")
    program = [sys.executable, "-c", PROGRAM, tmp_path / "cluster.json", options]
    command = [*ISOLATED, f'{NETWORK}exec "$@"', "sh", *program]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=100)
    assert done.returncode == 0, done.stderr
    address, size = json.loads(done.stdout)
    assert address.startswith("tls://[fd00::1]:") and size == 10**6
