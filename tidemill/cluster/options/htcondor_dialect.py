"""How HTCondor is asked for a job: the lines of a submit description."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tidemill.cluster.options.request import Dialect, Expected, Request, warn_of_less_memory
from tidemill.cluster.options.values import as_clock, binary_size, clock_seconds, lines, text
from tidemill.config.units import parse_size
from tidemill.model.arguments import warn

_OURS = ("executable", "arguments", "queue")
_LIMITS = ("allowedexecuteduration", "allowedjobduration", "my.maxruntime")


class HTCondorDialect(Dialect):
    options = {"disk": parse_size}  # noqa: RUF012

    def walltime(self, value: Any) -> str:
        return as_clock(value)

    def directives(self, value: Any) -> tuple[str, ...]:
        if isinstance(value, Mapping):
            value = [f"{key} = {item}" for key, item in value.items() if item is not None]
        for line in (given := tuple(map(text, lines(value)))):
            if key_of(line) in _OURS:
                raise ValueError(f"Tidemill writes {key_of(line)} itself. Use python= instead.")
            if "=" not in line:
                raise ValueError("Give a dict, such as {'request_gpus': 1}.")
        return given

    def header(self, request: Request) -> list[str]:
        folder = literal(request.log_directory)
        log = f"{folder}/tidemill-$(ClusterId).$(ProcId)"
        ours = {
            "batch_name": literal(request.job_name),
            "accounting_group": literal(request.account),
            "RequestCpus": request.job_cpu,
            "RequestMemory": math.ceil(request.asked_memory / 2**20),
            "RequestDisk": math.ceil((request.own["disk"] or 0) / 2**10),
            "allowed_execute_duration": clock_seconds(request.walltime or ""),
            "Output": folder and f"{log}.out",
            "Error": folder and f"{log}.err",
        }
        taken = {*map(key_of, (*request.skip, *request.directives))}
        kept = (f"{key} = {value}" for key, value in ours.items() if value)
        return [*(line for line in kept if key_of(line) not in taken), *request.directives]

    def expect(self, request: Request) -> Expected:
        request.require_one_node("HTCondor")
        if request.queue:
            warn(f"queue={request.queue!r} has no effect, since HTCondor has no queues.")
        asked = settings_in(self.header(request))
        size = asked.get("requestmemory", "")
        memory = binary_size(size, "M") or math.inf
        warn_of_less_memory(request, memory, f"request_memory={size}")
        cores, gpus = asked.get("requestcpus", ""), asked.get("requestgpus", "0")
        limits = [int(asked[name]) for name in _LIMITS if asked.get(name, "").isdigit()]
        return Expected(
            seconds=min(limits, default=math.inf),
            memory=memory,
            gpus=int(gpus) if gpus.isdigit() else math.inf,
            cores=int(cores) if cores.isdigit() else 0,
        )


def key_of(line: str) -> str:
    """One for all the spellings of a setting, such as RequestCpus and request_cpus."""
    name = re.split(r"[\s=]", line.strip(), maxsplit=1)[0].lower()
    return name.replace("+", "my.").replace("_", "")


def settings_in(description: Iterable[str]) -> dict[str, str]:
    return {key_of(line): line.partition("=")[2].strip() for line in description}


def literal(value: str) -> str:
    """So that condor_submit takes nothing in it for a macro."""
    return value.replace("$", "$(DOLLAR)")
