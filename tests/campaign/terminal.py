"""Driving a campaign as one would from a terminal."""

import contextlib
import json
import os
import signal

import psutil

from tests.support import cli_runner, is_running, wait_until
from tidemill import Campaign
from tidemill.cli import main


class Terminal:
    def __init__(self, folder):
        self.folder, self.campaign = folder, Campaign(folder)

    def run(self, command, *words, status=0):
        """Returns what it printed."""
        done = cli_runner().invoke(main, [command, str(self.folder), *map(str, words)])
        assert isinstance(done.exception, SystemExit | None), done.exception
        assert done.exit_code == status, done.stdout + done.stderr
        return done.stdout if "--json" in words else done.stdout + done.stderr

    def json(self, command, *words, status=0):
        return json.loads(self.run(command, "--json", *words, status=status))

    def states(self, *words):
        return {task["key"]: task["state"] for task in self.json("tasks", *words)}

    def attempts(self, key):
        return [each["state"] for each in self.json("tasks", key)[0]["attempts"]]

    def until(self, **counts):
        wait_until(lambda: counts.items() <= self.campaign.status()["tasks"].items(), pause=0.02)

    def kill(self, number=signal.SIGKILL):
        scheduler = psutil.Process(self.json("status")["pid"])
        os.kill(scheduler.pid, number)
        wait_until(lambda: not is_running(scheduler))

    def close(self):
        with contextlib.suppress(FileNotFoundError):
            self.campaign.stop()


def held(gate):
    """Shell text that waits for a file."""
    return f"until [ -e {gate} ]; do sleep 0.02; done"
