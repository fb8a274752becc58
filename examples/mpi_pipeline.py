"""A download, a shell step, an MPI program, an mpi4py function and a reduction, in one pilot.

Run it on a login node that has ``mpicc``, or under ``tools/with-slurm``.
"""

import functools
import http.server
import math
import os
import socket
import sys
import threading
from pathlib import Path

from tidemill import Client, SlurmCluster

RANKS = 4
INTERVALS = 1_000_000
# The address at which compute nodes reach this machine.
HOST = os.environ.get("MINI_SLURM_LOGIN_ADDR") or socket.gethostname()


def zeta_of_two(comm):
    """Each rank sums its share of 1/n^2, and says where it ran."""
    terms = range(comm.rank + 1, INTERVALS + 1, comm.size)
    return comm.allreduce(math.fsum(1 / n**2 for n in terms)), socket.gethostname()


def compare(program, ranks):
    pi, sums = float(program.stdout.split()[0]), {total for total, _ in ranks}
    return pi, math.sqrt(6 * min(sums)), sorted({host for _, host in ranks})


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def main():
    handler = functools.partial(Quiet, directory=Path(__file__).parent)
    with (
        http.server.ThreadingHTTPServer((HOST, 0), handler) as server,
        SlurmCluster(nodes=2, cores=2, memory="2GB", scheduler_options={"host": HOST}) as cluster,
        Client(cluster) as client,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.adapt(maximum_jobs=1)
        source = f"http://{HOST}:{server.server_port}/pi.c"
        built = client.shell("mpicc -O2 pi.c -o pi", inputs={"pi.c": source}, outputs=["pi"])
        program = client.shell(
            ["./pi", INTERVALS], inputs={"pi": built.outputs["pi"]}, resources={"ranks": RANKS}
        )
        series = client.submit(zeta_of_two, resources={"ranks": RANKS})
        by_integral, by_series, hosts = client.submit(compare, program, series).result()
        print(f"{program.result().stdout.strip()}; {by_series:.6f} by the series, on {hosts}")
        is_right = abs(by_integral - math.pi) < 1e-9 and abs(by_series - math.pi) < 1e-5
        if not is_right or len(hosts) != 2 or f"{RANKS} ranks" not in program.result().stdout:
            sys.exit("That is wrong.")


if __name__ == "__main__":
    main()
