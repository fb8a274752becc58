"""Reading a system from YAML, and its prices from CSV."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from tidemill.config.entries import Entry
from tidemill.config.exhaustion import refusing_excess
from tidemill.config.text import printable, quote, read_text
from tidemill.config.units import parse_duration, parse_size
from tidemill.config.yaml_entries import parse_yaml
from tidemill.geo.system import DataCentre, Server, System
from tidemill.model.price_files import read_prices
from tidemill.model.prices import PriceTable

T = TypeVar("T")

DEFAULT_SYSTEM = Path(__file__).with_name("default_system.yaml")
VERSION = 1
MAX_VMS = 4096
_MAX_FILE_SIZE = 2**20
_REQUIRED: Any = object()


def load_system(
    path: str | os.PathLike[str] | None = None, prices: str | os.PathLike[str] | None = None
) -> System:
    """Read a description of data centres, their servers and their prices.

    See "The price study" in the reference for the formats of both files.

    Parameters
    ----------
    path
        A YAML file. The default system has 4 data centres, each with 12 servers of 4 VMs.
    prices
        A CSV file of hourly prices to use in place of the system's own. Each data centre gets the
        column of its ``zone``, or else of its name.

    Returns
    -------
    System
        It has ``centres``; the arrays ``speed``, ``power``, ``server_of`` and ``centre_of``, with
        an entry for each VM; and ``seconds_per_byte[server, vm]``.

    Raises
    ------
    ValueError
        If a file cannot be used. The message names the file, the line and the fix.
    """
    file = Path(DEFAULT_SYSTEM if path is None else path)
    system = _read_system(file)
    if prices is None:
        return system
    columns = read_prices(prices)
    return system.with_prices([columns.per_kwh(centre.zone) for centre in system.centres])


@refusing_excess(ValueError)
def _read_system(path: Path) -> System:
    entries = parse_yaml(read_text(path, _MAX_FILE_SIZE), str(path))
    return _system(_Section(entries, str(path), "the file"), path.parent)


class _Section:
    """A mapping in the file. Its keys are read in any case, with hyphens or underscores."""

    def __init__(self, entries: Iterable[Entry], origin: str, name: str) -> None:
        self._origin = origin
        self.name = name
        self._entries: dict[str, list[Entry]] = {}
        self._asked: list[str] = []
        for entry in entries:
            if entry.names:
                self._entries.setdefault(_key(entry.names[0]), []).append(entry)
            elif entry.value not in (None, {}):
                raise _error(entry.origin, f"{name} is {quote(entry.value)}. Make it a mapping.")

    def value(self, key: str, parse: Callable[[Any], T], default: T = _REQUIRED) -> T:
        entries = self._take(key)
        if not entries:
            if default is _REQUIRED:
                raise _error(self._origin, f"{self.name} has no {key!r}. Add it.")
            return default
        last = entries[-1]
        if len(last.names) > 1 or len(entries) > 1:
            raise _error(last.origin, f"{key!r} of {self.name} has several values. Give it one.")
        try:
            return parse(last.value)
        except ValueError as error:
            raise _error(last.origin, f"{key!r} of {self.name}: {error}") from None

    def section(self, key: str) -> "_Section":
        entries = self._take(key)
        return _Section(
            [entry._replace(names=entry.names[1:]) for entry in entries],
            entries[0].origin if entries else self._origin,
            entries[0].names[0] if entries else key,
        )

    def sections(self) -> list["_Section"]:
        if not self._entries:
            raise _error(self._origin, f"{self.name!r} is missing or empty. Name at least one.")
        return [self.section(key) for key in list(self._entries)]

    def refuse_the_rest(self) -> None:
        for entry, *_ in self._entries.values():
            known = ", ".join(self._asked)
            raise _error(entry.origin, f"unknown key {quote(entry.names[0])}. Use one of {known}.")

    def _take(self, key: str) -> list[Entry]:
        self._asked.append(key)
        return self._entries.pop(key, [])


def _error(origin: str, fault: str) -> ValueError:
    return ValueError(printable(f"{origin}: {fault}"))


def _key(name: object) -> str:
    return str(name).strip().lower().replace("_", "-").replace("center", "centre")


def _system(top: _Section, folder: Path) -> System:
    top.value("version", _version, VERSION)
    slot = top.value("slot", lambda value: _positive(parse_duration(value)), 600.0)
    frequencies: tuple[float, ...] = top.value("frequencies", _frequencies, (1.0,))
    links, kinds, places = map(top.section, ("bandwidth", "server-types", "data-centres"))
    top.refuse_the_rest()
    local = links.value("local", _bandwidth, 1.25e9)
    remote = links.value("remote", _bandwidth, 1.25e8)
    links.refuse_the_rest()
    types = {_key(each.name): _server(each) for each in kinds.sections()}
    centres = []
    room = MAX_VMS
    for section in places.sections():
        centres.append(_centre(section, types, folder, room))
        room -= sum(server.vms for server in centres[-1].servers)
    return System(tuple(centres), local, remote, slot, frequencies)


def _server(section: _Section) -> Server:
    speed, power = section.value("speed", _positive), section.value("power", _positive)
    server = Server(speed, power, section.value("vms", _count, 1))
    section.refuse_the_rest()
    return server


def _centre(section: _Section, types: dict[str, Server], folder: Path, room: int) -> DataCentre:
    def servers_of(names: Any) -> tuple[Server, ...]:
        names = names if isinstance(names, list) and names else [names]
        for name in names:
            if _key(name) not in types:
                raise ValueError(f"{quote(name)} is no server type. Use {', '.join(types)}.")
        if sum(types[_key(name)].vms for name in names) > room:
            raise ValueError(f"the system would have over {MAX_VMS:,} VMs. List fewer.")
        return tuple(types[_key(name)] for name in names)

    def prices_of(value: Any) -> PriceTable:
        if isinstance(value, str) and value.lower().endswith((".csv", ".tsv", ".txt")):
            file = read_prices(folder / os.path.expanduser(value))
            column = zone or (section.name if len(file.zones) > 1 else None)
            return file.per_kwh(column)
        return PriceTable(map(_finite, value) if isinstance(value, list) else _finite(value))

    servers = section.value("servers", servers_of)
    zone = section.value("zone", str, "")
    prices = section.value("prices", prices_of)
    prices = prices.scaled(section.value("price-factor", _positive, 1.0))
    prices = prices.starting_at(section.value("hour-offset", _whole, 0))
    section.refuse_the_rest()
    return DataCentre(section.name, servers, prices, zone or section.name)


def _version(value: Any) -> int:
    if _whole(value) != VERSION:
        raise ValueError(f"only version {VERSION} can be read. Upgrade Tidemill.")
    return VERSION


def _finite(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    raise ValueError(f"{quote(value)} is not a number. Write it plainly, such as 1.5.")


def _positive(value: Any) -> float:
    if not 1e-6 <= (number := _finite(value)) <= 1e15:
        raise ValueError(f"{quote(value)} is out of range. Give a number from 1e-6 to 1e15.")
    return number


def _whole(value: Any) -> int:
    if not (number := _finite(value)).is_integer():
        raise ValueError(f"{quote(value)} has a fraction. Give a whole number.")
    return int(number)


def _count(value: Any) -> int:
    return _whole(_positive(value))


def _bandwidth(value: Any) -> float:
    return _positive(parse_size(value.removesuffix("/s") if isinstance(value, str) else value))


def _frequencies(values: Any) -> tuple[float, ...]:
    shares = {1.0, *map(_positive, values if isinstance(values, list) else [values])}
    if max(shares) > 1:
        raise ValueError(f"{max(shares):g} is above full speed. Give shares of at most 1.")
    return tuple(sorted(shares, reverse=True))
