"""Where code comes from: whether workers import it, and which version of it this is."""

import itertools
import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from xxhash import xxh3_128_hexdigest

from tidemill.client.provenance import first_release
from tidemill.client.provenance.packages import Packages
from tidemill.client.provenance.sources import Sources, is_installed_at
from tidemill.protocol import classes
from tidemill.protocol.pickling import is_found_by_name, travels_by_value

logger = logging.getLogger("tidemill.client")

_HEAP_TYPE = 1 << 9
_stamps: dict[str, tuple[object, str]] = {}
_ordinals: WeakKeyDictionary[type, int] = WeakKeyDictionary()
_counters: dict[tuple[str, str], Iterator[int]] = defaultdict(lambda: itertools.count(1))
sources = Sources()
packages = Packages(sources)


def home_of(definition: Any) -> ModuleType | None:
    """The module from which workers will import a function or class, if they will."""
    name = getattr(definition, "__module__", None)
    if not isinstance(name, str) or travels_by_value(name):
        return None
    # Types such as that of None have no name to import, and never change either.
    is_built_in = (
        name == "builtins" and isinstance(definition, type) and not _is_heap_type(definition)
    )
    return sys.modules[name] if is_found_by_name(definition) or is_built_in else None


def ordinal_of(cls: type) -> int | bytes:
    """What tells apart equal classes that one function has made. 0 for those at the top level."""
    if arrived_as := classes.name_on_arrival(cls):  # Each process would count in its own order.
        return arrived_as
    if cls not in _ordinals:
        name = (cls.__module__, cls.__qualname__)
        _ordinals[cls] = 0 if is_found_by_name(cls) else next(_counters[name])
    return _ordinals[cls]


def _is_heap_type(cls: type) -> bool:
    return bool(cls.__flags__ & _HEAP_TYPE)


def is_installed(module: ModuleType) -> bool:
    """Whether it is part of Python or of an installed package, which nobody edits."""
    file = vars(module).get("__file__")
    if not isinstance(file, str):
        return module.__name__.partition(".")[0] in sys.stdlib_module_names
    return is_installed_at(file)


def stamp(module: ModuleType) -> str:
    """The module's package version, or a hash of the code that it can reach."""
    spec = vars(module).get("__spec__")
    known = _stamps.get(module.__name__)
    if known is None or known[0] is not spec:
        if known is not None:  # It was reloaded.
            sources.forget()
            packages.forget()
        fresh = _fresh_stamp(module)
        if known is not None and known[1] != fresh:
            logger.warning(
                "The module %s was edited and reloaded. Workers that have imported it keep the "
                "old version until you call client.restart().",
                module.__name__,
            )
        known = _stamps[module.__name__] = (spec, fresh)
    return known[1]


def forget() -> None:
    _stamps.clear()
    sources.forget()
    packages.forget()


def _fresh_stamp(module: ModuleType) -> str:
    package = module.__name__.partition(".")[0]
    if first_release.is_tidemills(package):
        return first_release.VERSION
    if is_installed(module):
        if package in sys.stdlib_module_names:
            return ".".join(map(str, sys.version_info[:2]))
        version = vars(sys.modules.get(package, module)).get("__version__")
        if isinstance(version, str):
            return version
    elif vars(module).get("__spec__") is not None:
        return sources.stamp((module.__name__,))
    try:
        with open(vars(module).get("__file__") or "", "rb") as source:
            return xxh3_128_hexdigest(source.read())
    except OSError:
        return ""
