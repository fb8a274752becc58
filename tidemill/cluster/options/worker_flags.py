"""``worker_extra_args``: dask's worker flags, read here so that the pool's shape is known.

As in dask-jobqueue they are shell text. A value that needs the shell is left to the job.
"""

import math
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tidemill.config.units import parse_duration, parse_size
from tidemill.model.arguments import port_range
from tidemill.model.resources import parse_amounts
from tidemill.worker.shared.options import parse_resource_pairs

_DOUBLE_QUOTED = r'"(?:\\.|[^"\\])*"'
_BRACKETED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_WORD = re.compile(
    rf"""(?:\${_BRACKETED}|\$\{{[^}}]*\}}|`[^`]*`|'[^']*'|{_DOUBLE_QUOTED}|\\.|[^\s'"\\])+"""
)
_READERS: dict[str, Callable[[str], Any]] = {
    "resources": lambda text: parse_amounts(parse_resource_pairs(text)),
    "lifetime": parse_duration,
    "nthreads": int,
    "nworkers": int,
    "memory_limit": lambda text: None if text == "auto" else _fraction_or_size(text),
    "preload": str,
    "interface": str,
    "local_directory": str,
    "death_timeout": parse_duration,
    "worker_port": lambda text: port_range(text) and text,
    "host": str,
}
# These are for parts of dask's workers that ours do without, or for what the cluster provides.
_MOOT_WITH_VALUE = (
    "lifetime_stagger",
    "dashboard_address",
    "nanny_port",
    "protocol",
    "scheduler_file",
)
_MOOT = ("nanny", "no_nanny", "dashboard", "no_dashboard", "lifetime_restart", "no_bokeh")
_NEEDED_EARLY = ("nworkers", "lifetime")


@dataclass
class WorkerFlags:
    resources: dict[str, float] = field(default_factory=dict)
    lifetime: float = math.inf
    nthreads: int = 0
    nworkers: int = 0
    memory_limit: float | None = None  # Bytes, or a fraction. Zero is no limit.
    preload: list[str] = field(default_factory=list)
    interface: str = ""
    local_directory: str = ""
    death_timeout: float = 0
    worker_port: str = ""
    host: str = ""
    late: dict[str, list[str]] = field(default_factory=dict)  # What the job's shell fills in.

    @property
    def late_resources(self) -> list[str]:
        return re.findall(r"([\w.-]+)=", " ".join(self.late.get("resources", ())))

    @property
    def shell_text(self) -> str:
        pairs = ((name, value) for name, values in self.late.items() for value in values)
        return " ".join(f"--{name.replace('_', '-')}={value}" for name, value in pairs)


def parse_worker_flags(items: Any) -> WorkerFlags:
    flags = WorkerFlags()
    for name, word in _named_values(items if isinstance(items, str) else " ".join(map(str, items))):
        if not _needs_shell(name, word):
            value = _READERS[name]("".join(shlex.split(word)))
            if name == "resources":
                flags.resources |= value
            elif name == "preload":
                flags.preload.append(value)
            else:
                setattr(flags, name, value)
        elif name in _NEEDED_EARLY:
            raise ValueError(
                f"--{name} must be known before a job is submitted, so it cannot be {word}. "
                "Give the value itself."
            )
        else:
            flags.late.setdefault(name, []).append(word)
    return flags


def _named_values(line: str) -> Iterator[tuple[str, str]]:
    """Each flag that has an effect, with its value still in its quotes."""
    if _WORD.sub("", line).strip():
        raise ValueError("A quotation mark is not closed.")
    words = _WORD.findall(line)
    while words:
        flag, has_value, value = words.pop(0).partition("=")
        name = flag.removeprefix("--").replace("-", "_").replace("nprocs", "nworkers")
        if name in _MOOT:
            continue
        if name not in _READERS and name not in _MOOT_WITH_VALUE:
            known = ", ".join(f"--{each.replace('_', '-')}" for each in _READERS)
            raise ValueError(f"The flag {flag} is not supported. These are: {known}.")
        if not has_value and not words:
            raise ValueError(f"The flag {flag} needs a value.")
        values = [value if has_value else words.pop(0)]
        while name == "resources" and words and not words[0].startswith("-"):
            values.append(words.pop(0))
        yield from ((name, each) for each in values if name in _READERS)


def _needs_shell(name: str, word: str) -> bool:
    if name == "local_directory":  # Each node fills in plain variables, and sees any unset.
        word = re.sub(r"\$(\w+|\{\w+\})", "", word)
    return bool(re.search(r"[$`]", re.sub(rf"({_DOUBLE_QUOTED})|'[^']*'|\\.", r"\1", word)))


def _fraction_or_size(text: str) -> float:
    return float(text) if re.fullmatch(r"0?\.\d+|1(\.0*)?", text) else parse_size(text)
