"""The size of a worker, and conversions between workers, cores and memory."""

import math
from dataclasses import dataclass, field

from tidemill.config.units import parse_size
from tidemill.model.resources import Offer, worker_offer


@dataclass(frozen=True)
class WorkerShape:
    nthreads: int
    memory_limit: int  # Zero means no limit.
    machine_memory: int
    resources: Offer = field(default_factory=dict)

    @property
    def offer(self) -> dict[str, float]:
        return worker_offer(self.nthreads, self.memory_limit or self.machine_memory, self.resources)

    def workers_for_cores(self, cores: float) -> float:
        return cores / self.nthreads

    def workers_for_memory(self, memory: object) -> float:
        if not self.memory_limit:
            raise ValueError(
                "Scaling by memory needs workers with a memory limit. Set memory_limit, "
                "or scale by workers or cores."
            )
        return math.inf if memory == math.inf else parse_size(memory) / self.memory_limit
