"""The common shape of all sources: single values, each with its key and its origin."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.keys import Place, Role, locate, nearest_key
from tidemill.config.schema import FORMS
from tidemill.config.text import printable, quote

MAX_DEPTH = 32


class Entry(NamedTuple):
    names: tuple[str, ...]  # As the source nests and spells them.
    value: Any
    origin: str
    text: str | None = None  # The characters typed, where the value was inferred from them.
    replaces: bool = False  # An empty mapping that discards what earlier layers put there.

    @property
    def place(self) -> Place:
        return locate(self.names)

    @property
    def spelling(self) -> str:
        return ".".join(self.names)

    @property
    def is_empty_mapping(self) -> bool:
        return isinstance(self.value, Mapping) and not self.value


class Layer(NamedTuple):
    entries: tuple[Entry, ...]
    warnings: tuple[Warning, ...] = ()


def flatten(
    names: tuple[str, ...], value: object, origin: str, *, replace: bool = False
) -> Iterator[Entry]:
    """Take nested mappings apart. With `replace`, the mapping given for a key is all it holds."""
    if len(names) > MAX_DEPTH:
        raise ConfigError(f"{origin}: nested more than {MAX_DEPTH} levels deep. Flatten it.")
    if not isinstance(value, Mapping):
        yield Entry(names, value, origin, replaces=replace)
        return
    if not value or (replace and locate(names).role not in (Role.SECTION, Role.UNKNOWN)):
        yield Entry(names, {}, origin, replaces=replace)
    for name, inner in list(value.items()):
        yield from flatten((*names, str(name)), inner, origin, replace=replace)


def settle(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Drop empty sections, and refuse a value that stands where a section or mapping belongs."""
    kept = []
    for entry in entries:
        place = entry.place
        blank = entry.value is None or entry.is_empty_mapping
        if place.role is Role.SECTION:
            if blank:
                continue
            raise ConfigError(
                f"{entry.origin}: {entry.spelling or 'the top level'} is {quote(entry.value)}, "
                "but must hold keys. Write them as 'key: value' lines, indented under a section."
            )
        if place.role is Role.SETTING:
            form = FORMS[place.key]
            if len(place.inner) > form.by_name:
                holder = ".".join([place.key, *place.inner[: form.by_name]])
                raise ConfigError(
                    f"{entry.origin}: {holder} holds the key {quote(place.inner[form.by_name])}, "
                    f"but must be one value. Give {form.accepts}."
                )
            if form.by_name and not place.inner and blank:
                entry = entry._replace(value={})
        kept.append(entry)
    # Later entries win, and a current name must beat its deprecated alias.
    return tuple(sorted(kept, key=lambda entry: not entry.place.aliased))


def own_layer(entries: Iterable[Entry]) -> Layer:
    """Read a source that is Tidemill's alone, where an unknown key must be a mistake."""
    kept = settle(entries)
    warnings: list[Warning] = []
    for entry in kept:
        place = entry.place
        if place.role is Role.UNKNOWN and len(warnings) < 20:  # More would not be read.
            warnings.append(
                ConfigWarning(
                    f"{entry.origin}: unknown key {quote(entry.spelling)} has no effect. "
                    f"Did you mean {nearest_key(place.key)!r}?"
                )
            )
        elif place.aliased and place.role is Role.SETTING:
            message = f"{entry.origin}: {entry.spelling!r} is deprecated. Use {place.key!r}."
            warnings.append(FutureWarning(printable(message)))
    return Layer(kept, tuple(warnings))


def contradictions(entries: Iterable[Entry]) -> Iterator[str]:
    """Describe each key that one source sets twice, in any spelling, to different values."""
    seen: dict[tuple[tuple[str, ...], bool], Entry] = {}
    for entry in entries:
        place = entry.place
        first = seen.setdefault((place.path, place.aliased), entry)
        if first is not entry and first.value != entry.value:
            yield (
                f"{entry.origin}: {'.'.join(place.path)} is set twice, to {quote(entry.value)} "
                f"here and to {quote(first.value)} at {first.origin}. Remove one of them."
            )
