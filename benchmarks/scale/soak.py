"""Scales a cluster up and down for a long time. Memory, descriptors and threads must stay flat."""

import gc
import os
import statistics
import sys
import time

import psutil

from tidemill import Client, LocalCluster, wait

MEMORY_BAR = 1.05


def round_of_work(client: Client) -> None:
    naps = client.map(time.sleep, [0.1] * 40, pure=False)
    large = client.map(os.urandom, [200_000] * 20, pure=False)
    small = client.map(abs, range(2000), pure=False)
    failing, command = (
        client.submit(int, "x", pure=False),
        client.shell("echo a > a", outputs=["a"]),
    )
    client.submit(time.sleep, 1000, pure=False).cancel()
    if (
        sum(client.gather(client.map(len, large))) != 4_000_000
        or sum(client.gather(small)) != 1_999_000
    ):
        sys.exit("The results are wrong.")
    wait([*naps, failing, command])


def measure() -> tuple[float, int, int]:
    """Of this process, the supervisor and the fork server, while there is no worker."""
    gc.collect()
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    memory = sum(each.memory_info().rss for each in family) / 2**20
    return (
        memory,
        sum(each.num_fds() for each in family),
        sum(each.num_threads() for each in family),
    )


def main(minutes: float) -> bool:
    samples, deadline = [], time.monotonic() + 60 * minutes
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster, Client(cluster) as client:
        cluster.adapt(maximum=6)
        while time.monotonic() < deadline:
            round_of_work(client)
            while cluster.workers:
                time.sleep(0.05)
            samples.append(measure())
    fifth = len(samples) // 5
    print(f"{len(samples)} rounds from 0 workers and back. Medians of each fifth:")
    print("| MiB | Descriptors | Threads |\n|---|---|---|")
    parts = [samples[n * fifth : (n + 1) * fifth] for n in range(5)]
    rows = [list(map(statistics.median, zip(*part, strict=True))) for part in parts]
    for row in rows:
        print("| {:.1f} | {:g} | {:g} |".format(*row))
    early, late = rows[1], rows[-1]  # The first fifth is for warming up.
    return late[0] <= MEMORY_BAR * early[0] and late[1] <= early[1] and late[2] <= early[2]


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else 20))
