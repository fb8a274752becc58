"""The user's own source files that some modules can reach by imports, found without importing."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from importlib import machinery
from types import ModuleType
from typing import NamedTuple

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# Far quicker than parsing. What it finds in comments and strings only makes it more careful.
_IMPORT = re.compile(
    r"(?:\bfrom\b *([\w.]+) *)?\bimport\b *(\([^)]*\)|[\w., \t*]+)"
    r"|(?:import_module|__import__)\(\s*['\"]([\w.]+)['\"]"
)
_FUTURES = re.compile(r"\b(?:await|dask|tidemill)\b|\.(?:result|exception|done|cancel|gather)\b")


class Version(NamedTuple):
    """Tells whether a file has been written since it was read."""

    path: str
    changed: int
    size: int

    @classmethod
    def of(cls, path: str) -> "Version":
        status = os.stat(path)
        return cls(path, status.st_mtime_ns, status.st_size)


class _Source(NamedTuple):
    digest: bytes
    imports: list[str]
    mentions_futures: bool = False
    file: tuple[str, bytes] | None = None  # Its path and content, if it is Python text.


class Sources:
    def __init__(self) -> None:
        self.read: list[Version] = []  # Only ever added to.
        self.uploaded: dict[str, bytes] = {}  # A hash of each file that workers were sent.
        self._path: list[str] = []
        self._specs: dict[str, machinery.ModuleSpec | None] = {}
        self._sources: dict[str, _Source] = {}
        self._stamps: dict[tuple[str, ...], str] = {}

    def forget(self) -> None:
        self._specs, self._sources, self._stamps = {}, {}, {}

    def stamp(self, names: tuple[str, ...]) -> str:
        """One hash of these modules, and of all of the user's that they import."""
        self._follow_path()
        if (known := self._stamps.get(names)) is not None:
            return known
        digests = {name: each.digest for name, each in self._reach(names).items() if each.digest}
        stamp = self._stamps[names] = xxh3_128_hexdigest(repr(sorted(digests.items())).encode())
        return stamp

    def installed_behind(self, names: Iterable[str]) -> set[str]:
        """The top-level modules that these reach by imports, other than the user's own."""
        self._follow_path()
        return {name for name in self._reach(names) if "." not in name and not self._spec(name)}

    def own_modules(self) -> dict[str, tuple[str, bytes]]:
        """The path and text of each that has been imported or read, or that those reach."""
        self._follow_path()
        loaded = (
            name
            for name, module in list(sys.modules.items())
            if isinstance(module, ModuleType)
            and isinstance(file := vars(module).get("__file__"), str)
            and not is_installed_at(file)
        )
        found = self._reach([*loaded, *(name for name, each in self._sources.items() if each.file)])
        return {name: each.file for name, each in found.items() if each.file}

    def mention_futures(self, names: Iterable[str]) -> bool:
        return any(each.mentions_futures for each in self._reach(names).values())

    def submodules(self, package: str, attributes: Collection[str]) -> list[str]:
        """Those that code which uses these attributes may reach, as in ``package.model.run``."""
        found = [package]
        for parent in found:  # It grows.
            if (spec := self._spec(parent)) and spec.submodule_search_locations:
                found += filter(self._spec, (f"{parent}.{name}" for name in attributes))
        return found[1:]

    def _follow_path(self) -> None:
        if self._path != sys.path:
            self._path, self._specs, self._stamps = sys.path.copy(), {}, {}
            self._sources = {name: each for name, each in self._sources.items() if each.digest}

    def _reach(self, names: Iterable[str]) -> dict[str, _Source]:
        pending, found = list(names), dict[str, _Source]()
        while pending:
            if (name := pending.pop()) and name not in found:
                found[name] = source = self._source(name)
                pending += (name.rpartition(".")[0], *source.imports)
        return found

    def _source(self, name: str) -> _Source:
        if (source := self._sources.get(name)) is not None:
            return source
        source, spec = _Source(b"", []), self._spec(name)
        if spec is not None and spec.has_location and spec.origin:
            try:
                self.read.append(Version.of(spec.origin))
                with open(spec.origin, "rb") as file:
                    content = file.read()
            except OSError:
                content = b""
            text = content.decode(errors="replace") if spec.origin.endswith(".py") else ""
            imports = list(_imports(text, spec.parent or ""))
            is_plain = type(spec.loader) is machinery.SourceFileLoader and os.path.isfile(
                spec.origin
            )
            kept = (os.path.abspath(spec.origin), content) if is_plain else None
            source = _Source(xxh3_128_digest(content), imports, bool(_FUTURES.search(text)), kept)
        self._sources[name] = source
        return source

    def _spec(self, name: str) -> machinery.ModuleSpec | None:
        if name not in self._specs:
            spec = self._find(name)
            places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
            is_own = places and not all(map(is_installed_at, filter(None, places)))
            self._specs[name] = spec if is_own else None
        return self._specs[name]

    def _find(self, name: str) -> machinery.ModuleSpec | None:
        package = name.rpartition(".")[0]
        if name in ("__main__", "tidemill", *sys.builtin_module_names):
            return None
        parent = self._spec(package) if package else None
        if package and not (parent and parent.submodule_search_locations):
            return None
        spec: machinery.ModuleSpec | None = getattr(sys.modules.get(name), "__spec__", None)
        if spec is not None:
            return spec
        path = list(parent.submodule_search_locations or ()) if parent else None
        for finder in (machinery.PathFinder,) if parent else sys.meta_path:
            try:
                if spec := finder.find_spec(name, path):
                    return spec
            except Exception:  # A finder may insist that the parent has been imported.
                continue
        return None


def is_installed_at(path: str) -> bool:
    """Whether it is part of Python or of an installed package, which nobody edits."""
    return (
        path in ("frozen", "built-in")
        or path.startswith(_STANDARD_LIBRARY)
        or "site-packages" in path
        or "dist-packages" in path
    )


def absolute(name: str, package: str) -> str:
    """The module that ``name`` means in this package, if it begins with dots."""
    rest = name.lstrip(".")
    if not (level := len(name) - len(rest)):
        return name
    return ".".join(filter(None, (package.rsplit(".", level - 1)[0], rest)))


def _imports(text: str, package: str) -> Iterator[str]:
    text = re.sub(r"\\\r?\n", " ", text)
    # A comment may stand among the names, and a "#" may be inside a string.
    for origin, listed, dynamic in {
        *_IMPORT.findall(text),
        *_IMPORT.findall(re.sub("#.*", "", text)),
    }:
        names: Iterable[str] = re.findall(r"(?:^|[(,])\s*([\w.]+)", listed)
        if dynamic:
            yield absolute(dynamic, package)
        elif origin:
            yield (home := absolute(origin, package))
            yield from (f"{home}.{name}" for name in names)
        else:
            yield from names
