"""How Flux is asked for a job."""

import math
import re
from typing import Any

from tidemill.cluster.options.directives import DirectiveDialect
from tidemill.cluster.options.request import Expected, Request
from tidemill.cluster.options.slurm_dialect import SlurmDialect, slurm_seconds
from tidemill.model.arguments import warn

_DURATION = re.compile(r"([\d.]+)(ms|[smhd])?")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONG_NAMES = {"-c": "--cores-per-slot", "-g": "--gpus-per-slot", "-t": "--time-limit"}


class FluxDialect(DirectiveDialect):
    prefix = "#flux:"

    def walltime(self, value: Any) -> str:
        """Flux has no form with colons, so those are Slurm's. In both, a number is minutes."""
        seconds = slurm_seconds(SlurmDialect({}).walltime(value))
        return f"{seconds}s" if seconds else "inf"

    def generated(self, request: Request) -> list[tuple[str, object]]:
        log = request.log_directory and f"{request.log_directory}/tidemill-{{{{id}}}}.out"
        return [
            ("--job-name=", request.job_name),
            ("--queue=", request.queue),
            ("--bank=", request.account),
            ("--nodes=", request.nodes),
            ("--nslots=", request.nodes),  # Without it, Flux would give whole nodes.
            ("--cores-per-slot=", request.job_cpu),
            ("--time-limit=", request.walltime or "30m"),
            ("--output=", log),
        ]

    def expect(self, request: Request) -> Expected:
        if request.job_mem is not None:
            warn("job_mem has no effect, since Flux does not share out memory.")
        asked = {
            _LONG_NAMES.get(flag[:2], flag): value or flag[2:]
            for flag, value in self.asked(request)
        }
        time = _DURATION.fullmatch(asked.get("--time-limit", ""))
        cores, gpus = asked.get("--cores-per-slot", ""), asked.get("--gpus-per-slot", "")
        is_whole = "--exclusive" in asked or "-x" in asked
        return Expected(
            seconds=(float(time[1]) * _SECONDS[time[2] or "m"] if time else 0) or math.inf,
            gpus=math.inf if is_whole else int(gpus) if gpus.isdigit() else 0,
            cores=int(cores) if cores.isdigit() else 0,
        )
