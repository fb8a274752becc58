"""The installed packages that some modules can reach. A recorded result holds while they stay."""

import contextlib
import csv
import logging
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import machinery
from pathlib import Path
from typing import TYPE_CHECKING

from xxhash import xxh3_64_hexdigest

from tidemill.client.provenance.sources import Sources
from tidemill.protocol.messages import Package

if TYPE_CHECKING:
    from importlib.metadata import Distribution

logger = logging.getLogger("tidemill.client")

_NO_PACKAGES = frozenset({"tidemill", "__main__"})  # Results outlast an upgrade of Tidemill.
_REQUIRED_NAME = re.compile(r"[\w.-]+")
_IS_OPTIONAL = re.compile(r";.*\bextra\b")


class Packages:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._path: list[str] = []
        self.forget()

    def forget(self) -> None:
        self._behind: dict[frozenset[str], tuple[Package, ...] | None] = {}
        self._of_module: dict[str, set[Package]] = {}
        self._index: _Index | None = None

    def behind(self, modules: frozenset[str]) -> tuple[Package, ...] | None:
        """Those that these modules reach by imports, and all that those need. None if unknown."""
        if self._path != sys.path:
            self._path = sys.path.copy()
            self.forget()
        if modules not in self._behind:
            self._behind[modules] = self._find(modules)
        return self._behind[modules]

    def _find(self, modules: frozenset[str]) -> tuple[Package, ...] | None:
        tops = self._sources.installed_behind(modules) - sys.stdlib_module_names - _NO_PACKAGES
        try:
            return tuple(sorted(set[Package]().union(*map(self._of, tops))))
        except (OSError, ValueError, LookupError, csv.Error) as error:
            logger.warning(
                "Results of tasks that use %s are not recorded, since the installed packages "
                "cannot be read: %r. Install the package again.",
                ", ".join(sorted(tops)),
                error,
            )
            return None

    def _of(self, module: str) -> set[Package]:
        if (known := self._of_module.get(module)) is None:
            index = self._index = self._index or _Index()
            known = self._of_module[module] = index.with_needs(module) or set(_unlisted(module))
        return known


class _Index:
    """Reads little of each distribution, since an environment has hundreds."""

    def __init__(self) -> None:
        from importlib import metadata

        self._by_name: dict[str, Distribution] = {}
        self._providers: defaultdict[str, list[str]] = defaultdict(list)
        for each in metadata.distributions():
            name = _normal(_folder_of(each).name.partition("-")[0].removesuffix(".egg"))
            if self._by_name.setdefault(name, each) is each:  # The first on the path is imported.
                for module in _modules_of(each):
                    self._providers[module].append(name)

    def with_needs(self, module: str) -> set[Package]:
        found: dict[str, Package] = {}
        pending = list(self._providers.get(module, ()))
        while pending:
            name = pending.pop()
            if name not in found and name != "tidemill" and name in self._by_name:
                found[name] = _describe(name, self._by_name[name])
                for line in self._by_name[name].requires or ():
                    if not _IS_OPTIONAL.search(line) and (match := _REQUIRED_NAME.match(line)):
                        pending.append(_normal(match[0]))
        return set(found.values())


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _folder_of(distribution: "Distribution") -> Path:
    return Path(str(getattr(distribution, "_path", "")))


def _files_of(distribution: "Distribution") -> list[list[str]]:
    """Each one's path and hash, without those that differ from one installation to the next."""
    return [
        row[:2]
        for row in csv.reader((distribution.read_text("RECORD") or "").splitlines())
        if row and not re.match(r"\.\./|/|[^/]*-info/|.*\.pyc$", row[0])
    ]


def _modules_of(distribution: "Distribution") -> Iterable[str]:
    if listed := distribution.read_text("top_level.txt"):
        return set(listed.split())
    return set(re.findall(r"^\w+(?=[/.])", distribution.read_text("RECORD") or "", re.MULTILINE))


def _describe(name: str, distribution: "Distribution") -> Package:
    # People install their own package again and again without a new version number.
    contents = xxh3_64_hexdigest(repr(sorted(_files_of(distribution))).encode())
    folder = _folder_of(distribution)
    installed = _last_change([folder, folder / "METADATA", folder / "RECORD"])
    return Package(f"{name} {distribution.version} {contents}", installed)


def _unlisted(module: str) -> Iterator[Package]:
    """A module that was put among the installed ones by hand counts by its files."""
    spec = machinery.PathFinder.find_spec(module) if module.isidentifier() else None
    if spec is None:
        return
    places = spec.submodule_search_locations
    files = [Path(spec.origin)] if spec.origin and not places else []
    for place in places or ():
        files += (each for each in Path(place).rglob("*") if each.suffix in (".py", ".so"))
    versions = sorted((each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files)
    yield Package(f"{module} {xxh3_64_hexdigest(ascii(versions).encode())}", _last_change(files))


def _last_change(paths: Iterable[Path]) -> float:
    latest = 0.0
    for path in paths:
        with contextlib.suppress(OSError):
            latest = max(latest, os.stat(path).st_ctime)
    return latest
