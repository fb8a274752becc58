"""Waiting for conditions, and running programs."""

import asyncio
import functools
import inspect
import pickle
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
PATIENCE = 30


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.002)


def wait_until(condition, seconds=PATIENCE, pause=0.002):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition did not come true."
        time.sleep(pause)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write_script(folder, source, name="script.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source))
    return path


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, **options)


def cli_runner():
    """One that keeps stderr apart, which click does unasked only from 8.2."""
    from click.testing import CliRunner

    mixes = "mix_stderr" in inspect.signature(CliRunner).parameters
    return CliRunner(mix_stderr=False) if mixes else CliRunner()


def in_a_process(test):
    """For a test of a library that leaves threads, sockets or settings behind it.

    Its fixtures' values must be picklable.
    """

    @functools.wraps(test)
    def outside(**fixtures):
        program = (
            f"import asyncio, inspect, pickle, {test.__module__} as module\n"
            f"done = module.{test.__name__}.inside(**pickle.loads({pickle.dumps(fixtures)!r}))\n"
            "inspect.iscoroutine(done) and asyncio.run(done)"
        )
        done = run_python("-c", program, cwd=ROOT)
        assert done.returncode == 0, done.stderr[-6000:]
        assert "encountered an error" not in done.stderr, done.stderr[-6000:]

    outside.inside = test
    outside.__signature__ = inspect.signature(test)
    del outside.__wrapped__
    return outside
