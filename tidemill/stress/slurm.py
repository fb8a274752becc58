"""What the test asks of Slurm, beyond what a cluster does."""

import math
import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tidemill.cluster.backends.commands import SiteCommands
from tidemill.cluster.backends.slurm_answers import FIELDS, parse_job_id, parse_listing
from tidemill.cluster.backends.slurm_commands import SlurmCommands
from tidemill.cluster.core.job_status import JobPhase, JobStatus
from tidemill.cluster.options.slurm_dialect import directives_in, slurm_seconds, variables_against
from tidemill.cluster.options.values import binary_size
from tidemill.config.text import quote


@dataclass(frozen=True)
class Partition:
    name: str
    nodes: frozenset[str]
    slots: int  # This and the memory are the smallest node's.
    memory: int
    time_limit: float


@dataclass(frozen=True)
class Job:
    listing: JobStatus
    nodes: frozenset[str]  # Those that it holds now.

    @property
    def has_ended(self) -> bool:
        return self.listing.phase is JobPhase.ENDED


class Slurm:
    """The test's jobs are those whose scripts lie in its folder."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self.commands = SlurmCommands(folder, SiteCommands(("sbatch",), ("scancel",), timeout))
        self.timeout = timeout
        self._prefix = f"{folder}{os.sep}"
        self._hosts: dict[str, frozenset[str]] = {}

    def partition(self, queue: str) -> Partition:
        """The default partition if ``queue`` is empty. Several count as one."""
        known = {each["PartitionName"]: each for each in self._records("partition")}
        names = [name for name, each in known.items() if each.get("Default") == "YES"]
        names = queue.split(",") if queue else names
        if not names or not known.keys() >= set(names):
            missing = f"partition {quote(queue)}" if queue else "default partition"
            raise ValueError(
                f"Slurm has no {missing}. Set jobqueue.slurm.queue to one of: {', '.join(known)}."
            )
        chosen = [known[name] for name in names]
        nodes = frozenset[str]().union(*(self._expand(each["Nodes"]) for each in chosen))
        shapes = [_shape(each) for each in self._records("node") if each["NodeName"] in nodes]
        shapes = shapes or [_mean_shape(each) for each in chosen]
        slots, memory = map(min, zip(*shapes, strict=True))
        limit = min(slurm_seconds(each["MaxTime"]) or math.inf for each in chosen)
        return Partition(",".join(names), nodes, slots, memory, limit)

    def node_states(self) -> dict[str, str]:
        output = self._ask("sinfo", "-h", "--all", "--Node", "--Format=NodeList:|,StateComplete:|")
        rows = (line.split("|") for line in output.splitlines() if "|" in line)
        return {name.strip(): state.strip().lower() for name, state, *_ in rows}

    def jobs(self) -> dict[str, Job]:
        options = ("--noheader", "--all", "--array", "--states=all", f"--format=%N|{FIELDS}")
        found = {}
        for line in self._ask("squeue", f"--user={os.getuid()}", *options).splitlines():
            hosts, _, rest = line.partition("|")
            if rest.count("|") >= 6 and (job := parse_listing(rest)).script.startswith(
                self._prefix
            ):
                found[job.id] = Job(job, self._expand("" if job.phase is JobPhase.ENDED else hosts))
        return found

    def submit(self, script: Path, options: Sequence[str] = (), argument: str = "") -> str:
        overruling = variables_against(directives_in(script.read_text(errors="surrogateescape")))
        words = ("sbatch", "--parsable", *options, str(script), argument)
        output = self._ask(*words, without=overruling)
        if job_id := parse_job_id(output):
            return str(job_id)
        raise OSError(f"sbatch gave no job id, but {quote(output)}.")

    def cancel_all(self) -> None:
        if alive := [name for name, job in self.jobs().items() if not job.has_ended]:
            self.commands.cancel(alive)

    def _expand(self, hosts: str) -> frozenset[str]:
        if "[" not in hosts:
            return frozenset(hosts.strip().split(",")) - {"", "(null)"}
        if hosts not in self._hosts:
            self._hosts[hosts] = frozenset(
                self._ask("scontrol", "show", "hostnames", hosts).split()
            )
        return self._hosts[hosts]

    def _records(self, kind: str) -> list[dict[str, str]]:
        lines = self._ask("scontrol", "--all", "--oneliner", "show", kind).splitlines()
        # Reversed, so that a comment at a line's end cannot replace a field.
        return [dict(re.findall(r"(\w+)=(\S*)", line)[::-1]) for line in lines if "Name=" in line]

    def _ask(self, *command: str, without: Collection[str] = ()) -> str:
        try:
            done = self.commands.run(*command, without=without)
        except FileNotFoundError:
            raise OSError(
                f"{command[0]} was not found. Run this on a login node of a Slurm cluster."
            ) from None
        except subprocess.TimeoutExpired:
            raise OSError(
                f"{command[0]} did not answer within {self.timeout:g} s. Try `scontrol ping`."
            ) from None
        if done.returncode:
            complaint = " ".join((done.stderr or done.stdout).split())[-500:]
            raise OSError(f"{command[0]} failed: {complaint}")
        return done.stdout


def _shape(node: Mapping[str, str]) -> tuple[int, int]:
    megabytes = int(node["RealMemory"]) - int(node.get("MemSpecLimit", 0))
    return int(node.get("CPUEfctv") or node["CPUTot"]), megabytes * 2**20


def _mean_shape(partition: Mapping[str, str]) -> tuple[int, int]:
    """For cloud nodes that Slurm hides while they are off."""
    nodes = max(1, int(partition["TotalNodes"]))
    match = re.search(r"mem=([\d.]+)([KMGT])", partition.get("TRES", ""))
    memory = float(match[1]) * (binary_size(f"1{match[2]}") or 0) if match else 0
    return int(partition["TotalCPUs"]) // nodes, int(memory / nodes)
