"""What the user has configured for dask, read without importing it."""

import os
import site
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from tidemill.config.dask_keys import UNUSED_DISTRIBUTED_KEYS
from tidemill.config.entries import Entry, Layer, contradictions, flatten, settle
from tidemill.config.environment import variable_entries, variables
from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.files import find_files, read_trusted
from tidemill.config.keys import Place, Role

_SET = "dask.config.set"


def dask_layers() -> list[Layer]:
    """Read dask's files, its variables, and changes made in this process, the weakest first."""
    layers = list(map(_read, _files()))
    layers.append(_select(_variable_entries()))
    live = sys.modules.get("dask.config")
    if hasattr(live, "config") and hasattr(live, "defaults"):
        layers.append(_changes(vars(live)["config"], vars(live)["defaults"], layers))
    return layers


def _files() -> list[str]:
    locations = [
        os.environ.get("DASK_ROOT_CONFIG", "/etc/dask"),
        *(os.path.join(prefix, "etc", "dask") for prefix in (sys.prefix, *site.PREFIXES)),
        os.path.expanduser("~/.config/dask"),  # dask does not look at $XDG_CONFIG_HOME.
        os.environ.get("DASK_CONFIG", ""),
    ]
    paths = find_files(locations, (".yaml", ".yml", ".json"))
    # dask passes over what it cannot open, so such files are not part of the user's settings.
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]


def _read(path: str) -> Layer:
    try:
        text = read_trusted(path)
    except ConfigError as error:
        if os.lstat(path).st_uid == os.geteuid():
            raise
        return Layer((), (ConfigWarning(f"{error} Until then it has no effect."),))
    return _parse(text, path)


@lru_cache(maxsize=64)
def _parse(text: str, path: str) -> Layer:
    if all(line.lstrip()[:1] in "#" for line in text.splitlines()):
        return Layer(())  # dask-jobqueue leaves such a file, and importing yaml slows every start.
    from tidemill.config.yaml_entries import parse_yaml

    entries, warnings = _select(parse_yaml(text, path))
    # Only a warning: dask takes the last value, and the file may not be this user's to mend.
    return Layer(entries, (*warnings, *map(ConfigWarning, contradictions(entries))))


def _variable_entries() -> Iterator[Entry]:
    for variable, names in variables("DASK_"):
        # dask lowers the whole name, so RESOURCES__GPU gives the resource "gpu".
        yield from variable_entries(variable, tuple(name.lower() for name in names))


def _select(entries: Iterable[Entry]) -> Layer:
    """Keep what dask would give to a cluster. Other keys belong to other libraries."""
    kept = []
    misplaced: dict[str, Warning] = {}
    for entry in entries:
        place = entry.place
        if _concerns_clusters(place):
            kept.append(entry)
        elif place.role is Role.SETTING or place.key in UNUSED_DISTRIBUTED_KEYS:
            warning = ConfigWarning(
                f"{entry.origin}: misplaced key {entry.spelling!r} has no effect. In dask's "
                f"configuration it belongs under 'distributed', as 'distributed.{place.key}'."
            )
            misplaced.setdefault(place.path[0], warning)
    entries, unusable = _usable(kept)
    return Layer(entries, (*misplaced.values(), *unusable))


def _usable(entries: Iterable[Entry]) -> Layer:
    """Leave out values of the wrong shape, with which dask runs until it needs them."""
    kept, warnings = list[Entry](), []
    for entry in entries:
        try:
            kept += settle([entry])
        except ConfigError as error:
            warnings.append(ConfigWarning(f"{error} Until then it has no effect."))
    return Layer(settle(kept), tuple(warnings))


def _concerns_clusters(place: Place) -> bool:
    if place.prefixed or place.aliased:
        return True
    return place.key.partition(".")[0] in ("jobqueue", "temporary-directory")


def _changes(
    config: Mapping[str, Any], defaults: list[Mapping[str, Any]], loaded: list[Layer]
) -> Layer:
    """dask keeps no record of `set`, so find the values that nothing else accounts for."""
    registered: dict[tuple[str, ...], list[object]] = {}
    for mapping in defaults:
        for entry in _cluster_entries(mapping):
            registered.setdefault(entry.place.path, []).append(entry.value)
    written = {entry.place.path: entry for layer in loaded for entry in layer.entries}
    changed = []
    for entry in _cluster_entries(config):
        path = entry.place.path
        if any(_is_default(entry.value, default) for default in registered.get(path, ())):
            continue
        if path not in written or not _was_read_from(entry.value, written[path]):
            changed.append(entry._replace(replaces=entry.is_empty_mapping))
    return _usable(changed)


def _cluster_entries(config: Mapping[str, Any]) -> list[Entry]:
    return [entry for entry in flatten((), config, _SET) if _concerns_clusters(entry.place)]


def _is_default(value: object, default: object) -> bool:
    # dask shares the default's own string, so an equal copy ("5s") was set on purpose.
    return value is default if isinstance(value, str) else value == default


def _was_read_from(value: object, entry: Entry) -> bool:
    from tidemill.config.yaml_entries import read_as_dask_does

    if value == entry.value or (value is None and entry.is_empty_mapping):
        return True
    if isinstance(value, list) and isinstance(entry.value, list):
        return len(value) == len(entry.value) and all(
            ours == theirs or read_as_dask_does(str(ours)) == theirs
            for ours, theirs in zip(entry.value, value, strict=True)
        )
    # Without this, dask's 43200 for 12:00:00 would pass for a change and beat the real text.
    return entry.text is not None and value == read_as_dask_does(entry.text)
