"""What the test's jobs ask for: the nodes' shape from Slurm, and the rest from the settings."""

import math
import os
from pathlib import Path
from typing import Any

from tidemill.cluster.core.job_table import Limits
from tidemill.cluster.options.directives import directive_value
from tidemill.cluster.options.request import Request, parse_request
from tidemill.cluster.options.slurm_dialect import SlurmDialect
from tidemill.cluster.options.sources import Options
from tidemill.config.settings import load, load_site
from tidemill.config.units import parse_duration
from tidemill.protocol.wire.connection_file import state_folder
from tidemill.stress.slurm import Partition

_POLL_SECONDS = 2.0
_LEAST_POLL_SECONDS = 0.2
_MEMORY_SHARE = 0.9  # A cloud node often boots with a little less than slurm.conf says.
_LEAST_REAL_MEMORY = 2**27  # Slurm says 1 MiB if it was told nothing.


class Site:
    def __init__(self) -> None:
        self._settings, self._dialect = load(), SlurmDialect(os.environ)
        take = Options(self._settings, "slurm", {}).take
        least = Options(load_site(), "slurm", {}).take("poll_interval", parse_duration, 0.0)
        chosen = take("poll_interval", parse_duration, _POLL_SECONDS)
        self.poll_interval: float = max(chosen, least, _LEAST_POLL_SECONDS)
        self.timeout: float = take("command_timeout", parse_duration, Limits.command_timeout)
        self.shared: str | Path = take("shared_temp_directory", str) or state_folder() / "runs"
        self.mpi_launcher: str = self._settings["worker.mpi-launcher"]
        self._configured = self.request(_shape(1, 1, 1, 1))

    @property
    def queue(self) -> str:
        return self._dialect.asked(self._configured).get("partition", "")

    def arguments(
        self, partition: Partition, nodes: int, slots: int, seconds: float, logs: Path
    ) -> dict[str, Any]:
        """``SlurmCluster``'s arguments for a job that has ``slots`` on each of its nodes."""
        has_memory = partition.memory >= _LEAST_REAL_MEMORY
        memory = partition.memory * _MEMORY_SHARE / partition.slots if has_memory else 2**30
        megabytes = max(1, int(memory * slots / 2**20))
        minutes = math.ceil(min(seconds, partition.time_limit) / 60)
        # Last, since the verdict needs the logs wherever a directive would send them.
        log = directive_value(f"{str(logs).replace('%', '%%')}/tidemill-%j_0.out")
        return {
            **_shape(nodes, slots, megabytes * 2**20, megabytes),
            "walltime": self._configured.walltime or str(minutes),
            "log_directory": str(logs),
            "job_extra_directives": [*self._configured.directives, f"-o {log}", f"-e {log}"],
            "job_directives_skip": [*self._configured.skip, *["--mem="] * (not has_memory)],
        }

    def request(self, arguments: dict[str, Any]) -> Request:
        options = Options(self._settings, "slurm", arguments)
        return parse_request(options, self._settings, self._dialect)


def _shape(nodes: int, slots: int, memory: int, megabytes: int) -> dict[str, Any]:
    return {
        "nodes": nodes,
        "cores": slots,
        "job_cpu": slots,
        "processes": 1,
        "memory": memory,
        "job_mem": f"{megabytes}M",
    }
