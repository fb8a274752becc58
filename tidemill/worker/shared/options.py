"""A worker's options, as users spell them, turned into its shape."""

import os
from collections.abc import Mapping
from typing import Any

from tidemill.config.settings import Settings, load
from tidemill.config.units import parse_size
from tidemill.model.arguments import whole_number
from tidemill.model.resources import parse_amounts
from tidemill.model.shape import WorkerShape
from tidemill.runtime.devices import is_denied_devices, visible_devices
from tidemill.runtime.machine import core_count, memory_bytes

# Options of dask's workers that mean nothing here, and those that would have mattered.
HARMLESS = (
    "loop",
    "dashboard",
    "dashboard_address",
    "worker_dashboard_address",
    "http_prefix",
    "services",
    "silence_logs",
    "heartbeat_interval",
    "validate",
    "profile_cycle_interval",
    "low_level_profiler",
    "memory_target_fraction",
    "memory_spill_fraction",
    "memory_pause_fraction",
    "reconnect",
    "nanny",
    "protocol",
    "port",
    "lifetime_stagger",
    "lifetime_restart",
    "security",  # A worker's connections are encrypted if its scheduler's are.
)
UNSUPPORTED = (
    "preload_argv",
    "plugins",
    "lifetime",
    "executor",
    "data",
    "contact_address",
)
_IN_A_JOB = (
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "SGE_JOB_SPOOL_DIR",
    "_CONDOR_JOB_AD",
    "FLUX_JOB_ID",
    "FLUX_ENCLOSING_ID",
)


def worker_shape(
    settings: Settings,
    nthreads: Any,
    memory_limit: Any,
    resources: Any,
    environment: Mapping[str, str] = os.environ,
) -> WorkerShape:
    threads = whole_number(nthreads, "The number of threads", 1) if nthreads else core_count()
    declared = parse_amounts(settings["worker.resources"] if resources is None else resources)
    if is_denied_devices(environment) and any(name in environment for name in _IN_A_JOB):
        # Whatever devices the machine has belong to other jobs.
        declared = {name: amount for name, amount in declared.items() if name != "gpus"}
    limit, found = _memory_limit(memory_limit, threads), len(visible_devices(environment))
    return WorkerShape(threads, limit, memory_bytes(), declared, found_gpus=found)


def shape_from_options(options: Mapping[str, Any], settings: Settings | None = None) -> WorkerShape:
    """What a worker that is built with these keyword arguments will be like."""
    memory_limit, resources = options.get("memory_limit", "auto"), options.get("resources")
    own = {name: str(value) for name, value in (options.get("env") or {}).items()}
    return worker_shape(
        settings or load(), options.get("nthreads"), memory_limit, resources, {**os.environ, **own}
    )


def parse_resource_pairs(text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    pairs = [item.partition("=") for item in text.replace(",", " ").split()]
    if not all(name and amount for name, _, amount in pairs):
        raise ValueError(f'--resources takes NAME=AMOUNT pairs such as "GPU=2", not {text!r}.')
    return {name: amount for name, _, amount in pairs}


def _memory_limit(limit: Any, nthreads: int) -> int:
    if limit == "auto":
        return int(memory_bytes() * min(1, nthreads / core_count()))
    if not limit:
        return 0
    try:
        fraction = float(limit)
    except (TypeError, ValueError):
        fraction = 0
    if 0 < fraction <= 1:
        return int(fraction * memory_bytes())
    try:
        return parse_size(limit)
    except ValueError as error:
        raise ValueError(
            f"memory_limit must be 'auto', a size, a fraction, or 0 for none. {error}"
        ) from None
