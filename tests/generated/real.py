"""A cluster of real processes with two clients, and the mishaps that a program may ask for."""

import contextlib
import faulthandler
import os
import subprocess
import sys
import threading
import time
import traceback

import psutil

from tidemill import Client, LocalCluster, as_completed, get_client

__all__ = ["Stage", "as_completed", "get_client"]

_PATIENCE = float(os.environ.get("PROGRAM_PATIENCE", 60))


class Stage(contextlib.ExitStack):
    def __init__(self, workers, threads, nodes, records):
        """With ``nodes``, each is started by hand and has that many workers."""
        super().__init__()
        self._workers, self._threads, self._node_count = workers, threads, nodes
        self._run_directory = "run" if records else None
        self._nodes = []

    def __enter__(self):
        faulthandler.dump_traceback_later(_PATIENCE + 5, exit=True)
        watchdog = threading.Timer(_PATIENCE, self._report_hang)
        watchdog.daemon = True
        watchdog.start()
        self._cluster = cluster = LocalCluster(
            n_workers=0 if self._node_count else self._workers,
            threads_per_worker=self._threads,
            resources={"gpus": 1},
            dashboard_address=None,
            run_directory=self._run_directory,
        )
        self.callback(self._end_nodes)
        self.enter_context(cluster)
        cluster.scheduler.allowed_failures = 100  # No task is to blame for a kill.
        self.clients = [
            self.enter_context(Client(to)) for to in (cluster, cluster.scheduler_address)
        ]
        self._nodes += [self._start_node() for _ in range(self._node_count)]
        self.clients[0].wait_for_workers(self._workers * max(1, self._node_count))
        return self

    def kill_worker(self, number):
        pids = sorted(each["pid"] for each in self.clients[0].scheduler_info()["workers"].values())
        ours = [each for each in psutil.Process().children(recursive=True) if each.pid in pids]
        with contextlib.suppress(psutil.NoSuchProcess):
            if ours:
                ours[number % len(ours)].kill()

    def kill_node(self, number):
        node = self._nodes.pop(number % len(self._nodes))
        node.kill()
        node.wait()
        self._nodes.append(self._start_node())

    def restart(self, number):
        self.clients[number].restart()

    def pause(self, seconds):
        time.sleep(seconds)

    def _start_node(self):
        shape = [f"--nworkers={self._workers}", f"--nthreads={self._threads}", "--resources=gpus=1"]
        command = [sys.executable, "-m", "tidemill", "worker", self._cluster.scheduler_address]
        return subprocess.Popen([*command, *shape], stdout=sys.stderr)

    def _end_nodes(self):
        for node in self._nodes:
            node.terminate()
            node.wait()

    def _report_hang(self):
        print(f"It hangs. The script is at:\n{stacks()}", file=sys.stderr, flush=True)
        tasks = list(self._cluster.scheduler.tasks.values())
        print("Unfinished:", [each for each in tasks if each.state != "memory"], file=sys.stderr)
        for address, text in self.clients[0].run(stacks).items():
            print(f"The worker {address} is at:\n{text}", file=sys.stderr, flush=True)
        os._exit(1)


def stacks():
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return "\n".join("".join(traceback.format_stack(each, limit=12)) for each in frames.values())
