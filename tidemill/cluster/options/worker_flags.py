"""``worker_extra_args``: dask's worker flags, read here so that the pool's shape is known."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from tidemill.config.units import parse_duration, parse_size
from tidemill.worker.shared.options import parse_resource_pairs

_VALUED: dict[str, Callable[[str], Any]] = {
    "resources": parse_resource_pairs,
    "lifetime": parse_duration,
    "nthreads": int,
    "nworkers": int,
    "memory_limit": lambda text: 0 if text == "auto" else _fraction_or_size(text),
    "preload": str,
    "interface": str,
    "local_directory": str,
    "death_timeout": parse_duration,
}
_HARMLESS_VALUED = (
    "worker_port",
    "lifetime_stagger",
    "dashboard_address",
    "nanny_port",
    "protocol",
)
_HARMLESS = ("nanny", "no_nanny", "dashboard", "no_dashboard", "lifetime_restart", "no_bokeh")


def _fraction_or_size(text: str) -> float:
    return float(text) if re.fullmatch(r"0?\.\d+|1\.0*", text) else parse_size(text)


def parse_worker_flags(items: Any) -> dict[str, Any]:
    words = shlex.split(items if isinstance(items, str) else " ".join(map(str, items)))
    flags: dict[str, Any] = {}
    while words:
        flag, has_value, value = words.pop(0).partition("=")
        name = flag.removeprefix("--").replace("-", "_").replace("nprocs", "nworkers")
        if name in _HARMLESS:
            continue
        if name not in _VALUED and name not in _HARMLESS_VALUED:
            known = ", ".join(f"--{each.replace('_', '-')}" for each in _VALUED)
            raise ValueError(f"The flag {flag} is not supported. These are: {known}.")
        if not has_value and not words:
            raise ValueError(f"The flag {flag} needs a value.")
        value = value if has_value else words.pop(0)
        while name == "resources" and words and not words[0].startswith("-"):
            value += f" {words.pop(0)}"
        if name == "preload":
            flags.setdefault(name, []).append(value)
        elif name in _VALUED:
            flags[name] = _VALUED[name](value)
    return flags
