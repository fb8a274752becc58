"""Count primes in Slurm jobs that come with the work and go after it. Run it on a login node."""

import math
import socket
import sys
import time

from tidemill import Client, SlurmCluster

LIMIT, PIECES = 100_000_000, 50
PRIMES_BELOW_LIMIT = 5_761_455


def count_primes(start: int, stop: int) -> tuple[int, str]:
    sieve = bytearray([1]) * (stop - start)
    for factor in range(2, math.isqrt(stop) + 1):
        first = max(factor * factor, -(-start // factor) * factor) - start
        sieve[first::factor] = bytes(len(range(first, len(sieve), factor)))
    return sum(sieve[max(0, 2 - start) :]), socket.gethostname()


with SlurmCluster(cores=4, processes=2, memory="2GB", walltime="00:10:00") as cluster:
    cluster.adapt(maximum_jobs=2)
    with Client(cluster) as client:
        edges = range(0, LIMIT + 1, LIMIT // PIECES)
        counts, hosts = zip(*client.gather(client.map(count_primes, edges, edges[1:])), strict=True)
        print(
            f"{sum(counts):,} primes below {LIMIT:,}, counted on {', '.join(sorted(set(hosts)))}."
        )
        while cluster.workers:
            time.sleep(0.1)
        print("All jobs have been given back.")

sys.exit(sum(counts) != PRIMES_BELOW_LIMIT)
