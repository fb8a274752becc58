"""Which key a spelling means."""

from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from tidemill.config.dask_keys import ALIASES, UNUSED_DISTRIBUTED_KEYS, UNUSED_TOP_LEVEL_KEYS
from tidemill.config.schema import FORMS

_UNUSED = UNUSED_DISTRIBUTED_KEYS | UNUSED_TOP_LEVEL_KEYS
_SECTIONS = {"", "jobqueue"} | {
    key[:end] for key in (*FORMS, *_UNUSED) for end, char in enumerate(key) if char == "."
}
_BATCH_SYSTEMS = ("slurm", "pbs", "sge", "lsf", "flux", "moab", "oar", "htcondor")


class Role(Enum):
    SETTING = auto()
    JOBQUEUE = auto()  # Kept as written.
    UNUSED = auto()  # A key of dask's that has no effect here.
    SECTION = auto()
    UNKNOWN = auto()


class Place(NamedTuple):
    key: str  # In standard spelling, without "distributed.".
    inner: tuple[str, ...]  # The user's own names beneath the key, untouched.
    role: Role
    prefixed: bool  # It was written under "distributed".
    aliased: bool  # It was written with a deprecated name.

    @property
    def path(self) -> tuple[str, ...]:
        return (*self.key.split("."), *self.inner) if self.key else ()


def standard_spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


@lru_cache(maxsize=4096)
def locate(names: tuple[str, ...]) -> Place:
    """Find the key at nested `names`, each of which may be dotted."""
    pending = list(names)
    key, role = "", Role.SECTION
    prefixed = aliased = False
    while pending and role in (Role.SECTION, Role.UNKNOWN):
        head, dot, rest = pending.pop(0).partition(".")
        if dot:
            pending.insert(0, rest)
        part = standard_spelling(head) or '""'
        if key:
            key = f"{key}.{part}"
        elif part == "distributed" and not prefixed:
            prefixed = True
        elif part in ALIASES and not prefixed and not aliased:
            pending.insert(0, ALIASES[part])
            aliased = True
        else:
            key = part
        role = _role(key)
    return Place(key, tuple(pending), role, prefixed, aliased)


def _role(key: str) -> Role:
    if key in FORMS:
        return Role.SETTING
    if key in _UNUSED:
        return Role.UNUSED
    if key.startswith("jobqueue."):
        return Role.SECTION if key.count(".") == 1 else Role.JOBQUEUE
    return Role.SECTION if key in _SECTIONS else Role.UNKNOWN


def nearest_key(key: str) -> str:
    """Return the known key that the author of an unknown one most likely meant."""
    from difflib import SequenceMatcher

    parts = key[:200].split(".")
    if parts[0] in _BATCH_SYSTEMS:
        return f"jobqueue.{key}"
    if len(parts) > 2 and SequenceMatcher(None, parts[0], "jobqueue").ratio() > 0.7:
        return ".".join(["jobqueue", *parts[1:]])

    def likeness(known: str) -> float:
        # The last name counts by itself, to find a key that is in the wrong section.
        whole = SequenceMatcher(None, ".".join(parts), known).ratio()
        last = SequenceMatcher(None, parts[-1], known.rpartition(".")[2]).ratio()
        return whole + last**2

    return max([*FORMS, *sorted(_UNUSED | _SECTIONS - {""})], key=likeness)
