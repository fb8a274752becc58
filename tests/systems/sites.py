"""Each batch system as its user sees it, apart from Tidemill.

WITH_BATCH names a real one that is at hand. Without it, PBS, LSF and Flux are mocks.
"""

import os
import shlex
import subprocess
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

from tidemill import FluxCluster, HTCondorCluster, LSFCluster, PBSCluster, SGECluster

REAL = os.environ.get("WITH_BATCH")
_MOCKED = "qsub qstat qselect qdel pbsdsh bsub bjobs bkill blaunch flux"


class System(NamedTuple):
    cls: type
    hold: object  # The directives for a job that never starts.
    refused: dict
    refusal: str
    listing: str  # Shell text that prints the id of each job called NAME that is in the queue.
    brief: str = "00:00:20"


SYSTEMS = {
    "pbs": System(
        PBSCluster,
        ["-h"],
        {"queue": "nope"},
        "Unknown queue",
        r"qselect -T -N NAME -s QHRE | grep -v '\[\]'",
    ),
    "lsf": System(
        LSFCluster,
        ["-H"],
        {"queue": "nope"},
        "No such queue",
        "bjobs -noheader -J NAME -o 'jobid jobindex' | sed -E 's/ 0$//; s/ (.*)/[\\1]/'",
        "00:01",
    ),
    "flux": System(
        FluxCluster,
        ["--urgency=0"],
        {"queue": "nope"},
        "not a valid queue",
        "FLUX_F58_FORCE_ASCII=1 flux jobs --name=NAME -no '{id.f58}'",
    ),
    "sge": System(
        SGECluster,
        ["-h"],
        {"queue": "nope"},
        "unknown queue",
        """qstat -g d | awk '$3 == "NAME" {
            task = $(8 + ($8 ~ /@/) + 1); print $1 (task ? "." task : "") }'""",
    ),
    "htcondor": System(
        HTCondorCluster,
        {"hold": True},
        {"job_extra_directives": {"requirements": "nope nope"}},
        "Parse error",
        """condor_q -constraint 'JobBatchName == "NAME"' -af:j JobStatus | cut -d' ' -f1""",
    ),
}
NAMES = [REAL] if REAL else ["pbs", "lsf", "flux"]


class Site:
    def __init__(self, name, folder, monkeypatch):
        self.name, self.system, self.folder = name, SYSTEMS[name], folder
        self.job_name = f"t{uuid.uuid4().hex[:8]}"
        (folder / "bin").mkdir()
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")
        if not REAL:
            (folder / "jobs").mkdir()
            mock = shlex.join(
                [sys.executable, "-SE", str(Path(__file__).with_name("mock_commands.py"))]
            )
            for command in _MOCKED.split():
                self.program(command, f'exec {mock} {folder}/jobs {command} "$@"')
            self.program("uname", f"exec {mock} {folder}/jobs uname")

    def program(self, name, text):
        (path := self.folder / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        path.chmod(0o755)
        return str(path)

    @property
    def options(self):
        scheduler = {"dashboard_address": None, **({} if REAL else {"host": "127.0.0.1"})}
        job = {"cores": 1, "memory": "500MB", "job_name": self.job_name}
        return {**job, "poll_interval": 1, "scheduler_options": scheduler}

    def cluster(self, **options):
        return self.system.cls(**{**self.options, **options})

    def counted_submissions(self, after=""):
        """A site's own submit command, and a function that gives the arguments of each call."""
        calls = self.folder / "calls"
        calls.touch()
        usual = self.system.cls.job_cls.submit_command
        text = f'echo "$*" >> {calls}; {usual} "$@"; status=$?; {after}\nexit $status'
        return self.program("site-submit", text), lambda: calls.read_text().splitlines()

    def jobs(self):
        if REAL:
            return self.shell(self.system.listing.replace("NAME", self.job_name)).split()
        files = (self.folder / "jobs").glob("*.job")
        return [each.stem for each in files if not each.with_suffix(".end").exists()]

    def kill(self, job):
        self.shell(f"{self.system.cls.job_cls.cancel_command} {shlex.quote(job)}")

    def shell(self, line):
        return subprocess.run(["bash", "-c", line], capture_output=True, text=True).stdout
