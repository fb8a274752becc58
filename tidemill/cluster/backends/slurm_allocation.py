"""The nodes of a Slurm allocation, shared out among the steps that run in it. No I/O.

Slurm could do that only for steps that do not overlap. But the program's own step may hold every
core, and the ranks of an MPI task must overlap the workers that start them.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tidemill.cluster.options.slurm_dialect import gpus_among
from tidemill.config.units import format_size
from tidemill.model.wording import counted
from tidemill.runtime.allocation import Portion

_DETAIL = re.compile(r"^\s*Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+)(?: GRES=(\S*))?", re.MULTILINE)


class Node(NamedTuple):
    name: str
    cores: int
    memory: int  # Zero if Slurm does not count memory.
    gpus: int


class Size(NamedTuple):
    """Of a step, on each of its nodes."""

    nodes: int
    cores: int
    memory: int
    gpus: int = 0  # Unless it asks for some, it gets those that go with its cores.


def parse_nodes(record: str, expand: Callable[[str], Sequence[str]]) -> list[Node]:
    """From ``scontrol --details show job``. ``expand`` gives the names in a list like n[1-4]."""
    nodes = list[Node]()
    for names, cpus, megabytes, gres in _DETAIL.findall(record):
        spans = (list(map(int, span.split("-"))) for span in cpus.split(","))
        cores = sum(span[-1] - span[0] + 1 for span in spans)
        gpus = gpus_among(re.sub(r"\([^)]*\)", "", gres))
        nodes += (Node(name, cores, int(megabytes) * 2**20, gpus) for name in expand(names))
    return nodes


class Allocation:
    def __init__(self, job_id: str, nodes: Sequence[Node]) -> None:
        self.job_id, self.nodes = job_id, nodes
        self._held: dict[str, tuple[Size, dict[Node, Portion]]] = {}

    def natural_size(self, cores: int | None = None) -> Size:
        """One step that spans the nodes, so that MPI tasks can, or else steps that tile them."""
        is_even = len({node[1:] for node in self.nodes}) == 1
        nodes = len(self.nodes) if is_even and not cores else 1
        cores = cores or math.gcd(*(node.cores for node in self.nodes))
        shares = (each.memory * cores // each.cores for each in self.nodes if each.cores >= cores)
        return Size(nodes, cores, min(shares, default=0))

    def room_for(self, size: Size) -> int:
        """How many such steps fit when nothing else runs."""
        empty, steps = Allocation(self.job_id, self.nodes), 0
        while empty.take(str(steps), size):
            steps += 1
        return steps

    def has_best_free(self, size: Size) -> bool:
        """Whether such a step would get as many GPUs now as in the empty allocation."""
        taken = [self.take("", size), Allocation(self.job_id, self.nodes).take("", size)]
        self.give_back("")
        now, best = (sum(len(each.devices) for each in (one or {}).values()) for one in taken)
        return now >= best

    def most_gpus(self, cores: int) -> int:
        return max(math.ceil(each.gpus * min(1, cores / each.cores)) for each in self.nodes)

    def take(self, step: str, size: Size) -> dict[Node, Portion] | None:
        portions = {}
        # What the first step gets is what the cluster takes its steps to be capable of.
        for node in sorted(self.nodes, key=lambda node: -node.gpus):
            if portion := self._free_portion(node, size):
                portions[node] = portion
            if len(portions) == size.nodes:
                portions = {each: portions[each] for each in self.nodes if each in portions}
                self._held[step] = size, portions
                return portions
        return None

    def give_back(self, step: str) -> None:
        self._held.pop(step, None)

    def check(self, size: Size) -> None:
        if not Allocation(self.job_id, self.nodes).take("", size):
            most = Size(len(self.nodes), *max(node[1:] for node in self.nodes))
            raise ValueError(
                f"A job of {_describe(size)} does not fit in the allocation {self.job_id}, which "
                f"has {_describe(most)} at most. Ask for less, or leave out cores= and memory= to "
                "use what there is."
            )

    def _free_portion(self, node: Node, size: Size) -> Portion | None:
        held = [(other.memory, its[node]) for other, its in self._held.values() if node in its]
        cores = sorted(set(range(node.cores)).difference(*(each.cores for _, each in held)))
        devices = sorted(set(range(node.gpus)).difference(*(each.devices for _, each in held)))
        memory = (node.memory or math.inf) - sum(amount for amount, _ in held)
        if len(cores) < size.cores or memory < size.memory or len(devices) < size.gpus:
            return None
        cores = cores[: size.cores]
        nearby = [each for each in devices if each * node.cores // node.gpus in cores]
        return Portion(cores, node.cores, devices[: size.gpus] or nearby)


def _describe(size: Size) -> str:
    parts = [counted(size.cores, "core")]
    parts += [format_size(size.memory)] if size.memory else []
    parts += [counted(size.gpus, "GPU")] if size.gpus else []
    return f"{counted(size.nodes, 'node')} with {', '.join(parts)}"
