"""One big workload through the blocking client, with the scheduler in the same process."""

import asyncio
import json
import resource
import sys
import time

from tidemill import Client

PROBE_SECONDS = 0.005


def inc(x: int) -> int:
    return x + 1


def by_map(client: Client, count: int) -> bool:
    return client.gather(client.map(inc, range(count))) == list(range(1, count + 1))


def by_submit(client: Client, count: int) -> bool:
    return client.gather([client.submit(inc, n) for n in range(count)]) == list(range(1, count + 1))


def chain(client: Client, count: int) -> bool:
    link = client.submit(inc, 0)
    for _ in range(count - 1):
        link = client.submit(inc, link)
    return link.result() == count


def fan_in(client: Client, count: int) -> bool:
    return client.submit(sum, client.map(inc, range(count))).result() == count * (count + 1) // 2


class StallProbe:
    """The longest time for which a timer on the scheduler's loop was overdue."""

    longest = 0.0

    async def run(self) -> None:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(PROBE_SECONDS)
            self.longest = max(self.longest, time.perf_counter() - before - PROBE_SECONDS)


def main(name: str, count: int) -> None:
    workload = {"map": by_map, "submit": by_submit, "chain": chain, "fan_in": fan_in}[name]
    with Client(n_workers=2) as client:
        client.gather(client.map(inc, range(-100, 0)))
        probe = StallProbe()
        probing = asyncio.run_coroutine_threadsafe(probe.run(), client.loop.asyncio_loop)
        began = time.perf_counter()
        if not workload(client, count):
            sys.exit("The results are wrong.")
        while client.cluster.scheduler.tasks:  # Releasing the tasks is part of the work.
            time.sleep(PROBE_SECONDS)
        seconds = time.perf_counter() - began
        probing.cancel()
    figures = {
        "task_us": seconds / count * 1e6,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "stall_ms": probe.longest * 1e3,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
