"""Under which identity a result is recorded, and whether it may be. No I/O."""

import functools
from collections.abc import Iterable

from xxhash import xxh3_128_digest

from tidemill.model.keys import Key
from tidemill.protocol.messages import Lineage, Package
from tidemill.scheduler.core.entities import Task


def with_inputs(own: Lineage, inputs: Iterable[Task | None]) -> Lineage:
    """A task's key covers its inputs' keys. What those leave out, or leave unknown, it inherits."""
    packages = frozenset(own.packages or ())
    for each in inputs:
        theirs = None if each is None else each.options.lineage.packages
        if theirs is None:
            return own._replace(packages=None)
        if not packages.issuperset(theirs):
            packages = _union(packages, frozenset(theirs))
    return own if packages == own.packages else own._replace(packages=packages)


def identity_of(key: Key, lineage: Lineage) -> bytes:
    origin, packages = lineage
    identity = (
        key.encode()
        if isinstance(key, str) and key.isascii() and not origin
        else b"\0" + origin + ascii(key).encode()
    )
    return identity + _digest(frozenset(packages)) if packages else identity


def installed_before(when: float, lineage: Lineage) -> bool:
    return all(package.installed < when for package in lineage.packages or ())


@functools.lru_cache(maxsize=1024)
def _union(one: frozenset[Package], other: frozenset[Package]) -> frozenset[Package]:
    """So that tasks with equal packages share one set."""
    return one | other


@functools.lru_cache(maxsize=1024)
def _digest(packages: frozenset[Package]) -> bytes:
    return b"\1" + xxh3_128_digest(ascii(sorted({each.release for each in packages})).encode())
