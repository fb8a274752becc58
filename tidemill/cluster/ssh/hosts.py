"""Which host the next job goes to, and when one that has failed is tried again. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tidemill.cluster.ssh.faults import Fault
from tidemill.cluster.ssh.logins import Login

_FIRST_REST_SECONDS = 1.0
_LONGEST_REST_SECONDS = 30.0
_LONG_REST_SECONDS = 300.0  # Many servers ban an address whose logins keep failing.
_OUTAGE_SECONDS = 60.0  # How long work waits for a host that has worked before.


@dataclass(eq=False)
class Host:
    login: Login
    is_taken: bool = False
    is_up: bool = False
    has_worked: bool = False
    fault: Fault | None = None  # Of the last try, until one succeeds.
    failures: int = 0
    failing_since: float = math.inf
    rests_until: float = -math.inf

    def is_hopeless(self, now: float) -> bool:
        if self.fault is None:
            return False
        is_outage = self.has_worked and self.fault.may_pass
        return not is_outage or now > self.failing_since + _OUTAGE_SECONDS


class HostTable:
    def __init__(self, logins: Sequence[Login]) -> None:
        self.hosts = [Host(login) for login in logins]

    def take(self, now: float) -> Host | None:
        """The first in the user's list that is free. Those that have failed come last."""
        free = (host for host in self.hosts if not host.is_taken and now >= host.rests_until)
        if host := min(free, key=lambda host: host.failures, default=None):
            host.is_taken = True
        return host

    def came_up(self, host: Host) -> None:
        host.is_up = host.has_worked = True
        host.fault, host.failures, host.failing_since = None, 0, math.inf

    def failed(self, host: Host, fault: Fault, now: float) -> None:
        rest = min(_FIRST_REST_SECONDS * 2 ** min(host.failures, 10), _LONGEST_REST_SECONDS)
        host.rests_until = now + (rest if fault.may_pass else _LONG_REST_SECONDS)
        host.fault, host.failures = fault, host.failures + 1
        host.failing_since = min(host.failing_since, now)

    def give_back(self, host: Host) -> None:
        host.is_taken = host.is_up = False

    def forgive(self) -> None:
        """The user has asked for workers again, and may have mended something first."""
        for host in self.hosts:
            if not host.is_taken:
                host.fault, host.rests_until = None, -math.inf

    def sharers(self, host: Host) -> int:
        """How often its machine is listed."""
        return sum(each.login == host.login for each in self.hosts)

    def next_try(self, now: float) -> float:
        rests = (each.rests_until for each in self.hosts if not each.is_taken)
        return min((each for each in rests if each > now), default=math.inf)

    def breakdown(self, now: float) -> str:
        """Why no worker can be expected from any host, or else nothing."""
        if not all(host.is_hopeless(now) for host in self.hosts):
            return ""
        return "\n".join(["No host can run workers.", *self.faults])

    def falls_short_of(self, jobs: int) -> bool:
        """Whether every host that works is up, and these are some but not enough."""
        is_known = all(host.is_up or host.fault for host in self.hosts)
        return is_known and 0 < sum(host.is_up for host in self.hosts) < jobs

    @property
    def faults(self) -> list[str]:
        return list(dict.fromkeys(host.fault.text for host in self.hosts if host.fault))
