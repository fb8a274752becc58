"""All layers of configuration, merged and parsed."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from tidemill.config import files
from tidemill.config.dask_layers import dask_layers
from tidemill.config.entries import Entry
from tidemill.config.environment import environment_layer
from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.files import default_layer, file_layers
from tidemill.config.forms import Form
from tidemill.config.keys import locate
from tidemill.config.overrides import override_layer
from tidemill.config.schema import FORMS
from tidemill.config.text import quote

_Node: TypeAlias = "Entry | dict[str, _Node]"
_REQUIRED: Any = object()


class _BadEntry(ConfigError):
    def __init__(self, message: str, entry: Entry) -> None:
        super().__init__(message)
        self.entry = entry


class Settings:
    """The configuration at one moment. Building it checks every value that is in effect."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._root: dict[str, _Node] = {}
        for entry in entries:
            self._insert(entry)
        self._parsed = {key: _parse_node(key, form, self._find(key)) for key, form in FORMS.items()}

    def __getitem__(self, key: str) -> Any:
        """Return the parsed value of a key in its standard spelling."""
        return copy.copy(self._parsed[key])

    def resolve(self, key: str, argument: object, name: str) -> Any:
        """Parse the argument called `name` as `key` is parsed. If it is None, use the setting."""
        if argument is None:
            return self[key]
        return _parse(f"The argument {name}", FORMS[key], argument)

    def written(self, key: str) -> Any:
        """Return a value as the user wrote it, or a section as nested dicts."""
        return _unwrap(self._find(key))

    def entries(self, key: str | None = None) -> Iterator[Entry]:
        """List the entries in effect at or beneath a key, or all of them."""
        return _leaves(self._root if key is None else self._find(key))

    def _insert(self, entry: Entry) -> None:
        *sections, name = entry.place.path
        holder = self._root
        for section in sections:
            inner = holder.get(section)
            if not isinstance(inner, dict):
                inner = holder[section] = {}
            holder = inner
        adds_nothing = entry.is_empty_mapping and isinstance(holder.get(name), dict)
        if entry.replaces or not adds_nothing:
            holder[name] = entry

    def _find(self, key: str) -> _Node:
        node: _Node | None = self._root
        for name in locate((key,)).path:
            node = _child(node, name)
        if node is None:
            raise KeyError(key)
        return node


def load() -> Settings:
    """Take a snapshot of all layers. Raises ConfigError if a source or a value is bad."""
    dasks = dask_layers()
    layers = [default_layer(), *dasks, *file_layers(), environment_layer(), override_layer()]
    for layer in layers:
        for warning in layer.warnings:
            _warn(warning)
    entries = [entry for layer in layers for entry in layer.entries]
    while True:
        try:
            return Settings(entries)
        except _BadEntry as error:
            # dask looks at a value only when it needs it, and a site may have set this one.
            if not any(error.entry is each for layer in dasks for each in layer.entries):
                raise ConfigError(str(error)) from None
            _warn(ConfigWarning(f"{error} Until then it has no effect."))
            entries = [each for each in entries if each is not error.entry]


def _warn(warning: Warning) -> None:
    # Attributed to this line, so that Python shows it once however many callers load.
    warnings.warn(warning, stacklevel=1)


def load_site() -> Settings:
    """The defaults and the system's files alone, which hold what a site has laid down."""
    entries = (entry for layer in file_layers() for entry in layer.entries)
    system = (entry for entry in entries if entry.origin.startswith(tuple(files.SYSTEM_FOLDERS)))
    return Settings([*default_layer().entries, *system])


def get(key: str, default: Any = _REQUIRED) -> Any:
    """Return a setting as it was written, or a whole section as nested dicts.

    Parameters
    ----------
    key
        A dotted name, such as ``"adaptive.interval"`` or ``"adaptive"``. Hyphens and underscores
        are the same, and dask's prefix ``distributed.`` is optional.
    default
        What to return if the key is not set. Without it, that is an error.

    Returns
    -------
    object
        The value from the source that wins. See "Settings" in the reference.

    Raises
    ------
    KeyError
        If the key is not set and there is no default.
    ValueError
        If a configuration file, or any value in effect, cannot be read.

    Examples
    --------
    >>> import tidemill
    >>> tidemill.config.get("adaptive.interval")
    '250ms'
    >>> tidemill.config.get("jobqueue.slurm.queue", "debug")
    'debug'
    """
    settings = load()
    try:
        return settings.written(key)
    except KeyError:
        if default is _REQUIRED:
            raise
        return default


def _child(node: "_Node | None", name: str) -> "_Node | None":
    if not isinstance(node, dict):
        return None
    if name in node:
        return node[name]
    for other, child in node.items():
        if other.replace("_", "-") == name.replace("_", "-"):
            return child
    # A dot in a user's name may be part of that name, as tried above, or a separator.
    head, dot, rest = name.partition(".")
    return _child(_child(node, head), rest) if dot else None


def _leaves(node: _Node) -> Iterator[Entry]:
    if isinstance(node, dict):
        for child in node.values():
            yield from _leaves(child)
    else:
        yield node


def _unwrap(node: _Node) -> Any:
    if isinstance(node, dict):
        return {name: _unwrap(child) for name, child in node.items()}
    # Parsed files are cached, so the caller must not be handed their lists.
    return copy.deepcopy(node.value) if isinstance(node.value, list | dict) else node.value


def _parse_node(key: str, form: Form, node: _Node) -> Any:
    if isinstance(node, dict):
        single = form._replace(by_name=False)
        return {
            name: _parse_node(f"{key}.{name}", single, child)
            for name, child in node.items()
            if _unwrap(child) is not None
        }
    as_typed = form.verbatim and node.text is not None and node.value is not None
    try:
        return _parse(f"{node.origin}: {key}", form, node.text if as_typed else node.value)
    except ConfigError as error:
        raise _BadEntry(str(error), node) from None


def _parse(subject: str, form: Form, value: object) -> Any:
    if form.by_name:
        if not isinstance(value, Mapping):
            raise ConfigError(
                f"{subject} cannot be {quote(value)}. "
                f"Give a mapping in which each name has {form.accepts}."
            )
        single = form._replace(by_name=False)
        return {
            str(name): _parse(f"{subject}[{quote(name)}]", single, inner)
            for name, inner in value.items()
            if inner is not None
        }
    try:
        return form.parse(value)
    except ValueError:
        shown = "empty" if value is None else quote(value)
        raise ConfigError(f"{subject} cannot be {shown}. Give {form.accepts}.") from None
