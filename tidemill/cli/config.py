"""`tidemill config`: the values in effect, and where each came from."""

import json
import math
import warnings
from typing import Any

import click

from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Command
from tidemill.config.entries import Entry
from tidemill.config.errors import ConfigError
from tidemill.config.keys import Role, locate, nearest_key
from tidemill.config.settings import Settings, load
from tidemill.config.text import printable, quote

_MAX_PADDING = 44


@click.command("config", cls=Command)
@click.argument("key", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def command(key: str | None, as_json: bool) -> None:
    """Show the settings in effect, and where each came from.

    KEY is one setting, such as ``adaptive.maximum``, or a section, such as ``adaptive``. Without
    it, all settings are shown. One that only dask uses is marked "no effect".

    Examples::

        tidemill config
        tidemill config scheduler.allowed-failures
    """
    entries = _entries_at(key, _load())
    if as_json:
        report = {
            _name(entry): {
                "value": _for_json(entry.value),
                "source": entry.origin,
                "used": _is_used(entry),
            }
            for entry in entries
        }
        click.echo(json.dumps(report, indent=2))
    else:
        _print_table(entries)


def _load() -> Settings:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            settings = load()
        except ConfigError as error:
            raise BadInput(str(error)) from None
    for warning in caught:
        click.echo(f"Warning: {warning.message}", err=True)
    return settings


def _entries_at(key: str | None, settings: Settings) -> list[Entry]:
    if not key:
        return list(settings.entries())
    key = key.removesuffix(".")
    try:
        return list(settings.entries(key))
    except KeyError:
        place = locate((key,))
        if place.role is not Role.UNKNOWN:
            return []
        raise BadInput(
            f"Unknown key {quote(key)}. Did you mean {quote(nearest_key(place.key))}?"
        ) from None


def _print_table(entries: list[Entry]) -> None:
    names = [printable(_name(entry)) for entry in entries]
    values = [printable(_for_table(entry.value)) for entry in entries]
    for entry, name, value in zip(entries, _pad(names), _pad(values), strict=True):
        note = "" if _is_used(entry) else " (no effect)"
        click.echo(f"{name}  {value}  {printable(entry.origin)}{note}")


def _pad(cells: list[str]) -> list[str]:
    width = min(max(map(len, cells), default=0), _MAX_PADDING)
    return [cell.ljust(width) for cell in cells]


def _name(entry: Entry) -> str:
    return ".".join(entry.place.path)


def _is_used(entry: Entry) -> bool:
    return entry.place.role in (Role.SETTING, Role.JOBQUEUE)


def _for_table(value: object) -> str:
    plain = _for_json(value)
    return plain if plain and isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _for_json(value: object) -> Any:
    if isinstance(value, dict):
        return {str(name): _for_json(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    # JSON has no infinity.
    return value if isinstance(value, float) and math.isfinite(value) else str(value)
