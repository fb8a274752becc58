"""The scheduler's CPU time for each task, with many real workers in a few other processes."""

import asyncio
import json
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from tidemill import Adaptive, Client, SpecCluster, Worker
from tidemill.runtime.fast_loop import run_on_fast_loop

HOST_PROCESSES = 4
BATCHED_TASKS = 300_000
SINGLE_TASKS = 30_000
NAPS_FOR_EACH_WORKER = 100
STEPS = 21


class Elsewhere:
    """A job whose worker another process runs, so that the cluster plans for it as usual."""

    def __init__(self, address: str, name: int) -> None:
        pass

    def __await__(self) -> Any:
        return asyncio.sleep(0).__await__()

    def close(self) -> None:
        pass


def host_workers(address: str, names: range) -> None:
    async def serve() -> None:
        workers = [await Worker(address, nthreads=1, name=name) for name in names]
        await asyncio.gather(*(worker.finished() for worker in workers))

    asyncio.run(serve())


def nap(n: int) -> int:
    time.sleep(0.01 * (1 + n * 7 % 10))
    return n


def run_tasks(address: str, function: Callable[[int], int], count: int) -> None:
    with Client(address) as client:
        if client.gather(client.map(function, range(count), pure=False)) != list(range(count)):
            sys.exit("The results are wrong.")


async def cpu_per_task(cluster: SpecCluster, function: Callable[[int], int], count: int) -> float:
    """Microseconds of this process's CPU, from submission until the tasks have been released."""
    client = multiprocessing.Process(
        target=run_tasks, args=(cluster.scheduler_address, function, count)
    )
    client.start()
    while not cluster.scheduler.tasks and client.is_alive():
        await asyncio.sleep(0.001)
    began = time.process_time()
    while client.is_alive() or cluster.scheduler.tasks:
        await asyncio.sleep(0.02)
    if client.exitcode:
        sys.exit("The client failed.")
    return (time.process_time() - began) / count * 1e6


async def step_milliseconds(cluster: SpecCluster) -> float:
    """The dearest kind of step: every worker is surplus, and none may leave yet."""
    adaptive, times = Adaptive(cluster, interval="1 hour", wait_count=10 * STEPS), []
    for _ in range(STEPS):
        began = time.perf_counter()
        await adaptive.adapt()
        times.append(time.perf_counter() - began)
        await asyncio.sleep(0.01)
    return statistics.median(times) * 1e3


async def main(count: int) -> None:
    async with SpecCluster({name: {"cls": Elsewhere} for name in range(count)}) as cluster:
        for first in range(HOST_PROCESSES):
            arguments = (cluster.scheduler_address, range(first, count, HOST_PROCESSES))
            multiprocessing.Process(target=host_workers, args=arguments, daemon=True).start()
        while len(cluster.scheduler.workers) < count:
            await asyncio.sleep(0.1)
        figures = {"batched_us": await cpu_per_task(cluster, abs, BATCHED_TASKS)}
        figures["napping_us"] = await cpu_per_task(cluster, nap, NAPS_FOR_EACH_WORKER * count)
        cluster.scheduler.WORKER_SATURATION = 1.0  # As for long tasks: a message each way.
        figures["single_us"] = await cpu_per_task(cluster, abs, SINGLE_TASKS)
        figures["step_ms"] = await step_milliseconds(cluster)
    for host in multiprocessing.active_children():
        host.join()
    print(json.dumps(figures))


if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    run_on_fast_loop(main(int(sys.argv[1])))
