"""How PBS is asked for a job: OpenPBS, PBS Professional and Torque."""

import math
import os
from collections.abc import Iterable
from typing import Any

from tidemill.cluster.options.directives import DirectiveDialect, Verbatim, warn_if_overruled
from tidemill.cluster.options.request import Expected, Request, warn_of_less_memory
from tidemill.cluster.options.values import as_clock, binary_size, clock_seconds, text
from tidemill.model.arguments import warn

_SIZES = ("select", "nodes", "ncpus")  # Each says in its own way how large a job is.
_OF_A_CHUNK = ("mem", "vmem", "ngpus", "host", "arch")


class PBSDialect(DirectiveDialect):
    prefix = "#PBS"
    options = {"resource_spec": text}  # noqa: RUF012

    def walltime(self, value: Any) -> str:
        return as_clock(value)

    def generated(self, request: Request) -> list[tuple[str, object]]:
        # Of two values for one resource PBS keeps the first, so ours must make way.
        own = self._own_resources(request)
        memory = f":mem={_size(request.asked_memory)}" if request.asked_memory else ""
        ours = {
            "select": f"{request.nodes}:ncpus={request.job_cpu}{memory}",
            "place": "scatter" if request.nodes > 1 and "nodes" not in own else "",
            "walltime": request.walltime or "00:30:00",
        }
        if request.own["resource_spec"] or own.keys() & _SIZES:
            del ours["select"]
        elif own.keys() & _OF_A_CHUNK and request.nodes == 1:  # PBS refuses these beside select.
            del ours["select"]
            ours |= {"ncpus": str(request.job_cpu), "mem": memory.removeprefix(":mem=")}
        return [
            ("-N ", request.job_name),
            ("-q ", request.queue),
            ("-A ", request.account or os.environ.get("PBS_ACCOUNT")),
            ("-l ", Verbatim(request.own["resource_spec"] or "")),
            *((f"-l {name}=", value) for name, value in ours.items() if name not in own),
            ("-e ", request.log_directory and f"{request.log_directory}/"),
            ("-o ", request.log_directory and f"{request.log_directory}/"),
        ]

    def expect(self, request: Request) -> Expected:
        asked = _resources(self.asked(request))
        chunks = [_chunk(each) for each in asked.get("select", asked.get("nodes", "1")).split("+")]
        nodes = sum(count for count, _ in chunks)
        if nodes < request.nodes and asked.keys() & {"select", "nodes"}:
            raise ValueError(
                f"nodes={request.nodes}, but PBS is asked for only {nodes}. Make them agree."
            )
        if nodes > request.nodes:
            warn(f"PBS is asked for {nodes} chunks, but nodes={request.nodes} uses only that many.")
        first = {**asked, **chunks[0][1]}
        cores, memory = (
            first.get("ncpus") or first.get("ppn", ""),
            binary_size(first.get("mem", "")),
        )
        warn_of_less_memory(request, memory or math.inf, f"mem={first.get('mem')}")
        seconds = clock_seconds(asked.get("walltime", "")) or math.inf
        warn_if_overruled(request, seconds, clock_seconds(request.walltime or ""))
        is_resized = request.job_mem is not None or request.job_cpu != request.cores
        if is_resized and request.own["resource_spec"]:
            warn("job_cpu and job_mem have no effect beside resource_spec. Remove them.")
        gpus = first.get("ngpus") or first.get("gpus", "")
        return Expected(
            seconds=seconds,
            memory=memory or math.inf,
            gpus=int(gpus) if gpus.isdigit() else 0,
            cores=int(cores) if cores.isdigit() else 0,
        )

    def _own_resources(self, request: Request) -> dict[str, str]:
        spec = self.read([f"-l {request.own['resource_spec'] or ''}"])
        return _resources([*spec, *self.asked_by_user(request)])


def _resources(asked: Iterable[tuple[str, str]]) -> dict[str, str]:
    lists = (f"{flag[2:]}{value}" for flag, value in asked if flag.startswith("-l"))
    items = [item.strip().partition("=") for each in lists for item in each.split(",")]
    return {name: value for name, _, value in reversed(items)}


def _chunk(spec: str) -> tuple[int, dict[str, str]]:
    """Such as ``2:ncpus=36:mem=109GB``."""
    parts = spec.split(":")
    resources = {name: value for name, _, value in (each.partition("=") for each in parts)}
    return int(parts[0]) if parts[0].isdigit() else 1, resources


def _size(size: int) -> str:
    unit, each = ("GB", 2**30) if size >= 10 * 2**30 else ("MB", 2**20)
    return f"{math.ceil(size / each)}{unit}"
