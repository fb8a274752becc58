"""The size of a worker, and conversions between workers, cores and memory."""

import math
from dataclasses import dataclass, field

from tidemill.config.units import parse_size
from tidemill.model.resources import NODE_GPUS, NODE_MEMORY, NODES, Offer, worker_offer


@dataclass(frozen=True)
class WorkerShape:
    nthreads: int
    memory_limit: int  # Zero means no limit.
    machine_memory: float
    resources: Offer = field(default_factory=dict)
    siblings: float = 1  # The workers on its node, itself included; infinite if they come and go.
    nodes: int = 1  # In its job.
    shares_memory: bool = False  # A task may use more than its own worker's limit.
    found_gpus: float = 0  # The devices that its node is known to have.

    @property
    def offer(self) -> dict[str, float]:
        """The most that one task can be given."""
        whole = min(self.machine_memory, (self.memory_limit or math.inf) * self.siblings)
        memory = whole if self.shares_memory or not self.memory_limit else self.memory_limit
        declared = {**({"gpus": self.found_gpus} if self.found_gpus else {}), **self.resources}
        gpus = declared.get("gpus", 0)
        node_gpus = gpus and min(gpus * self.siblings, self.found_gpus or math.inf)
        offer = worker_offer(self.nthreads * self.siblings, memory, declared)
        if gpus:
            offer["gpus"] = min(gpus, node_gpus)
        whole = (
            max(whole, memory) if "memory" not in declared else declared["memory"] * self.siblings
        )
        return {**offer, NODE_MEMORY: whole, NODE_GPUS: node_gpus, NODES: self.nodes}

    def pooled(self, free_disk: int) -> dict[str, tuple[float, float]]:
        """What it adds to its node's resources, and the most that the node can have."""
        offer, declared = self.offer, self.resources
        memory = (
            declared.get("memory") or (not self.shares_memory and self.memory_limit) or math.inf
        )
        return {
            "memory": (memory, math.inf if memory < math.inf else offer[NODE_MEMORY]),
            "gpus": (offer.get("gpus", 0), offer[NODE_GPUS]),
            "disk": (math.inf, declared.get("disk", free_disk)),
        }

    def workers_for_cores(self, cores: float) -> float:
        return cores / self.nthreads

    def workers_for_memory(self, memory: object) -> float:
        if not self.memory_limit:
            raise ValueError(
                "Scaling by memory needs workers with a memory limit. Set memory_limit, "
                "or scale by workers or cores."
            )
        return math.inf if memory == math.inf else parse_size(memory) / self.memory_limit
