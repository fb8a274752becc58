"""All that a cluster's clients and tasks share by name."""

from tidemill.model.keys import Key
from tidemill.scheduler.core.coordination.deposits import Deposits
from tidemill.scheduler.core.coordination.leases import Leases
from tidemill.scheduler.core.coordination.metadata import Metadata
from tidemill.scheduler.core.graph import TaskGraph
from tidemill.scheduler.driver.lines import Lines


class Shared:
    def __init__(self, graph: TaskGraph) -> None:
        self.leases = Leases()
        self.flags: set[Key] = set()  # The events that are set.
        self.deposits = Deposits(graph)
        self.metadata = Metadata(graph)
        self.lines = Lines()
