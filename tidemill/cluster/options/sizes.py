"""``min_cores``: requests for a part of a pool's job, or for a part of its walltime."""

import dataclasses
import math
import warnings

from tidemill.cluster.options.request import Dialect, Request
from tidemill.model.arguments import warn
from tidemill.model.wording import counted

_SOME_SECONDS = 600


def with_sizes(request: Request, dialect: Dialect) -> Request:
    """Work out how far the request can shrink, and say if that is less than was asked."""
    if request.min_cores is None:
        return request
    workers = min(request.processes, math.ceil(request.min_cores / request.threads))
    with warnings.catch_warnings(action="ignore"):  # The whole job has given them already.
        obstacle = _obstacle(request, workers, dialect) if request.min_cores < request.cores else ""
        shorter = dialect.expect(shortened(request, _SOME_SECONDS, dialect))
    if obstacle:
        warn(f"Jobs stay whole in spite of min_cores={request.min_cores}, because {obstacle}.")
    elif request.min_cores < request.cores and workers * request.threads > request.min_cores:
        warn(
            f"A worker has {counted(request.threads, 'thread')}, so the smallest job has "
            f"{workers * request.threads} cores and not min_cores={request.min_cores}. Raise "
            "processes=, or leave it out."
        )
    return dataclasses.replace(
        request,
        fewest_workers=request.processes * request.nodes if obstacle else workers * request.nodes,
        # The default walltime may be more than the queue allows, and so may any part of it.
        may_be_shortened=request.walltime is not None and shorter.seconds == _SOME_SECONDS,
    )


def resized(request: Request, workers: int) -> Request:
    """For so many of its workers, with its cores and memory in proportion."""
    share, flags, expected = workers / request.processes, request.flags, request.expected

    def part(amount: float) -> int:
        return math.ceil(round(amount * share, 6))

    limit = flags.memory_limit
    if limit is not None and 0 < limit <= 1:  # A share of the job's memory.
        limit = min(1.0, limit / share)
    own = {name: part(request.own[name]) for name in ("ncpus", "mem") if request.own.get(name)}
    return dataclasses.replace(
        request,
        cores=part(request.cores),
        memory=part(request.memory),
        processes=workers,
        job_cpu=part(request.job_cpu),
        job_mem=request.job_mem and f"{part(request.asked_memory / 2**20)}M",
        flags=dataclasses.replace(flags, nthreads=request.threads, memory_limit=limit),
        own={**request.own, **own},
        expected=expected._replace(memory=expected.memory * share, cores=part(expected.cores)),
        is_part=True,
    )


def shortened(request: Request, seconds: float, dialect: Dialect) -> Request:
    walltime, expected = dialect.walltime(f"{seconds:.0f}s"), request.expected
    return dataclasses.replace(
        request, walltime=walltime, expected=expected._replace(seconds=seconds)
    )


def _obstacle(request: Request, workers: int, dialect: Dialect) -> str:
    if request.nodes > 1:
        return f"they have nodes={request.nodes}"
    if request.expected.gpus:
        return "each of them asks for GPUs"
    if not (request.memory and request.asked_memory):
        return "each of them asks for all of a node's memory"
    if request.own.get("resource_spec"):
        return "resource_spec says how large they are"
    whole, part = request.expected, dialect.expect(resized(request, workers))
    is_fixed = 0 < part.cores == whole.cores or part.memory == whole.memory < math.inf
    if dialect.fixes_size(request) or (is_fixed and workers < request.processes):
        return "a directive says how large they are"
    return ""
