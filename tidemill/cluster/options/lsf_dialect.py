"""How LSF is asked for a job."""

import contextlib
import math
import os
import re
from pathlib import Path
from typing import Any

from tidemill.cluster.options.directives import DirectiveDialect, warn_if_overruled
from tidemill.cluster.options.request import Expected, Request
from tidemill.cluster.options.values import as_clock, clock_seconds, count, text
from tidemill.config.units import parse_size

_UNITS = "kmgtpez"
_TIME = re.compile(r"(?:(\d+):)?(\d+)(?:/\S+)?")  # A host's name may follow, to scale it by.


def lsf_unit(value: Any) -> str:
    if not re.fullmatch(rf"[{_UNITS}](i?b)?", unit := text(value).strip().lower()):
        raise ValueError("Give a unit such as 'kb', 'mb' or 'gb'.")
    return unit[0]


def sites_unit() -> str:
    """The unit that the site has chosen for limits. LSF's own is the kilobyte."""
    folder = os.environ.get("LSF_ENVDIR") or os.environ.get("LSF_CONFDIR") or "/etc"
    with contextlib.suppress(OSError):
        settings = Path(folder, "lsf.conf").read_text(errors="replace")
        pattern = rf"""^\s*LSF_UNIT_FOR_LIMITS\s*=\s*["']?([{_UNITS}])"""
        if found := re.findall(pattern, settings, re.MULTILINE | re.IGNORECASE):
            return str(found[-1]).lower()
    return "k"


class LSFDialect(DirectiveDialect):
    prefix = "#BSUB"
    options = {"ncpus": count, "mem": parse_size}  # noqa: RUF012
    says_project = True

    def __init__(self, unit: str) -> None:
        self._unit_bytes = 1000 ** (1 + _UNITS.index(unit))

    def walltime(self, value: Any) -> str:
        """LSF's own form is hours and minutes, or minutes alone."""
        if isinstance(value, str | int) and _TIME.fullmatch(str(value).strip()):
            return str(value).strip()
        minutes = math.ceil((clock_seconds(as_clock(value)) or 0) / 60)
        return f"{minutes // 60:02}:{minutes % 60:02}"

    def generated(self, request: Request) -> list[tuple[str, object]]:
        own = self.asked_by_user(request)
        cores = request.own["ncpus"] or request.job_cpu
        memory = request.asked_memory if request.own["mem"] is None else request.own["mem"]
        span = f"ptile={cores}" if request.nodes > 1 else "hosts=1" * (cores > 1)
        has_span = any("span[" in value for _, value in own)
        log = request.log_directory and f"{request.log_directory}/tidemill-%J_%I"
        ours = {
            "-J": request.job_name,
            "-e": log and f"{log}.err",
            "-o": log and f"{log}.out",
            "-q": request.queue.replace(",", " "),
            "-P": request.account,
            "-n": cores * request.nodes,
            "-M": math.ceil(memory / self._unit_bytes),
            "-W": request.walltime or "00:30",
        }
        lines = [(f"{flag} ", value) for flag, value in ours.items() if flag not in dict(own)]
        return [*lines, ("-R ", span and not has_span and f"span[{span}]")]

    def expect(self, request: Request) -> Expected:
        pairs = self.asked(request)
        asked, wishes = dict(pairs), " ".join(value for flag, value in pairs if flag == "-R")
        seconds, slots = (
            _seconds(asked.get("-W", "")) or math.inf,
            re.match(r"\d+", asked.get("-n", "")),
        )
        warn_if_overruled(request, seconds, _seconds(request.walltime or ""))
        cores = int(slots[0]) // request.nodes if slots else 0
        gpus = 0
        if found := re.search(r"\bnum=(\d+)(/task)?", asked.get("-gpu", "")):
            gpus = int(found[1]) * (cores if found[2] else 1)
        elif found := re.search(r"\bngpus\w*=(\d+)", wishes):
            gpus = int(found[1])
        return Expected(seconds=seconds, gpus=gpus or int("-gpu" in asked), cores=cores)


def _seconds(limit: str) -> int | None:
    time = _TIME.fullmatch(limit)
    return 3600 * int(time[1] or 0) + 60 * int(time[2]) if time else None
