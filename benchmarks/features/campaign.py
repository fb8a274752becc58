"""A campaign's short commands beside HyperQueue's, and a campaign of a million tasks.

Both run on this machine's cores, keep each command's output as they do by default, and are timed
from the submission until all has ended. HyperQueue's package has only its Python interface, so it
runs without a journal, and does not pay for starting a command line as Tidemill does.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

from tidemill.runtime.machine import core_count

COMMANDS, RUNS = 10_000, 3
MILLION, BROKEN, LONGEST_SECONDS = 1_000_000, 1000, 10.0


def tidemill(*words: object) -> Any:
    command = [sys.executable, "-m", "tidemill", str(words[0]), "camp", "--json", *words[1:]]
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE).stdout)


def timed(*words: object) -> tuple[float, Any]:
    began = time.perf_counter()
    answer = tidemill(*words)
    return time.perf_counter() - began, answer


@contextlib.contextmanager
def scratch() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_STATE_HOME"] = folder
        yield


@contextlib.contextmanager
def campaign() -> Iterator[None]:
    with scratch():
        tidemill("start", "--minimum-jobs", 1)
        try:
            while not tidemill("status")["workers"]:
                pass
            yield
        finally:
            tidemill("stop")


def by_tidemill(program: str) -> float:
    with campaign():
        began = time.perf_counter()
        tidemill("submit", "--array", f"1-{COMMANDS}", "--", program, "{}")
        if tidemill("wait")["finished"] != COMMANDS:
            sys.exit("A command failed.")
        return time.perf_counter() - began


def by_hyperqueue(program: str) -> float:
    """In a new process each time, since its worker forks the one that it runs in."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(_by_hyperqueue, program).result()


def _by_hyperqueue(program: str) -> float:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    for stream in (1, 2):  # It prints a table and a progress bar.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with scratch(), LocalCluster(None, WorkerConfig()) as cluster:
        client, job = cluster.client(), Job()
        for number in range(COMMANDS):
            job.program([program, str(number)])
        began = time.perf_counter()
        client.wait_for_jobs([client.submit(job)])
        return time.perf_counter() - began


def by_xargs(program: str) -> float:
    """It keeps nothing, so no scheduler can be much faster."""
    command, began = ["xargs", f"-P{core_count()}", "-n1", program], time.perf_counter()
    subprocess.run(command, input=b"1\n" * COMMANDS, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def short_commands(program: str) -> bool:
    runs = [[by(program) for by in (by_tidemill, by_hyperqueue, by_xargs)] for _ in range(RUNS)]
    ours, theirs, least = map(statistics.median, zip(*runs, strict=True))
    print(
        f"{COMMANDS:,} of {program}: Tidemill {ours:.1f} s, HyperQueue {theirs:.1f} s, "
        f"xargs {least:.1f} s."
    )
    return ours <= theirs


def a_million_tasks() -> bool:
    with campaign():
        tidemill("submit", "--array", f"1-{BROKEN}", "--", "false")
        tidemill("wait")
        submitting, _ = timed("submit", "--array", f"1-{MILLION}", "--", "sleep", 1)
        os.kill(tidemill("status")["pid"], signal.SIGKILL)
        reading, failed = timed("tasks", "--failed")
        starting, status = timed("start")
        listing, failed_again = timed("tasks", "--failed")
        if not len(failed) == len(failed_again) == BROKEN or status["tasks"]["total"] < MILLION:
            sys.exit("Tasks were lost.")
        memory = psutil.Process(status["pid"]).memory_info().rss
        size = sum(each.stat().st_size for each in Path("camp").glob("journal*"))
    print(
        f"{MILLION:,} tasks are submitted in {submitting:.1f} s, and restart in {starting:.1f} s.\n"
        f"{BROKEN:,} failures are listed in {listing:.2f} s, or {reading:.2f} s with no scheduler."
        f"\nThe scheduler takes {memory / 1e6:.0f} MB, and the journal {size / 1e6:.0f} MB."
    )
    return max(starting, listing, reading) < LONGEST_SECONDS


if __name__ == "__main__":
    sys.exit(not all([short_commands("echo"), a_million_tasks()]))
