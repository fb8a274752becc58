"""Data centres, their servers, and the VMs on those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tidemill.geo.arrays import Floats, Indices
from tidemill.model.prices import PriceTable


@dataclass(frozen=True)
class Server:
    speed: float  # Reference seconds of work that a VM does in a second.
    power: float  # Watts for each busy VM.
    vms: int


@dataclass(frozen=True)
class DataCentre:
    name: str
    servers: tuple[Server, ...]
    prices: PriceTable  # For a kWh.
    zone: str  # Its column in a file of prices.


@dataclass(frozen=True)
class System:
    """Servers and VMs are numbered in nesting order. The arrays have an entry for each VM."""

    centres: tuple[DataCentre, ...]
    local_bandwidth: float  # Bytes a second, between servers of one data centre.
    remote_bandwidth: float
    slot: float  # Seconds between the moments at which the planner is asked.
    frequencies: tuple[float, ...]  # Shares of full speed at which a task may run, descending.

    def with_prices(self, tables: Sequence[PriceTable]) -> "System":
        pairs = zip(self.centres, tables, strict=True)
        return replace(self, centres=tuple(replace(old, prices=new) for old, new in pairs))

    @cached_property
    def servers(self) -> tuple[Server, ...]:
        return tuple(server for centre in self.centres for server in centre.servers)

    @cached_property
    def centre_of_server(self) -> Indices:
        return np.repeat(np.arange(len(self.centres)), [len(c.servers) for c in self.centres])

    @cached_property
    def server_of(self) -> Indices:
        return np.repeat(np.arange(len(self.servers)), [server.vms for server in self.servers])

    @cached_property
    def first_vms(self) -> Indices:
        """For each server."""
        return np.unique(self.server_of, return_index=True)[1]

    @cached_property
    def centre_of(self) -> Indices:
        return self.centre_of_server[self.server_of]

    @cached_property
    def speed(self) -> Floats:
        return np.array([server.speed for server in self.servers], float)[self.server_of]

    @cached_property
    def power(self) -> Floats:
        return np.array([server.power for server in self.servers], float)[self.server_of]

    @cached_property
    def seconds_per_byte(self) -> Floats:
        """From each server (rows) to each VM."""
        is_local = self.centre_of_server[:, None] == self.centre_of
        seconds = np.where(is_local, 1 / self.local_bandwidth, 1 / self.remote_bandwidth)
        seconds[self.server_of, np.arange(len(self.server_of))] = 0.0
        return seconds


def power_share(frequency: Floats | float) -> Floats | float:
    """Of a VM's full power, at this share of its full speed."""
    return 0.3 + 0.7 * frequency**3
