"""Pools beside a cluster's main one: each has its own shape, bounds and controller."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tidemill.adaptive import bounds
from tidemill.adaptive.controller import Adaptive
from tidemill.cluster.specs import Spec, shape_of, worker_names
from tidemill.model.resources import Offer, fits
from tidemill.scheduler.state import SchedulerState

if TYPE_CHECKING:
    from tidemill.cluster.spec import SpecCluster


class ExtraPool:
    def __init__(
        self, cluster: SpecCluster, template: Spec, minimum: Any, maximum: Any, price: Any
    ) -> None:
        self.name: str = template["pool"]
        self.template = template
        self.price = price
        shape = shape_of(template)
        if shape is None:
            raise ValueError("A pool needs a worker class whose cores and memory are known.")
        self.shape = shape
        self._cluster = weakref.ref(cluster)
        self._numbers = itertools.count()
        given = {"minimum": minimum, "maximum": math.inf if maximum is None else maximum}
        least, most = bounds.tightest(given, lambda: shape, len(worker_names("", template)))
        self.controller = _PoolController(cluster, self, minimum=least, maximum=most)

    @property
    def plan(self) -> set[Any]:
        cluster = self._cluster()
        return cluster._pool_plan(self.name) if cluster else set()

    def new_job(self) -> dict[Any, Spec]:
        return {f"{self.name}-{next(self._numbers)}": self.template}


class _PoolController(Adaptive):
    """Wants a slot for each task that is the pool's to run."""

    def __init__(self, cluster: SpecCluster, pool: ExtraPool, **options: Any) -> None:
        super().__init__(cluster, **options)
        self._pool = pool

    @property
    def plan(self) -> set[Any]:
        return self._pool.plan

    async def target(self) -> int:
        cluster, pool = self.cluster, self._pool
        tasks, offer = cluster._tasks_by_pool()[pool.name], pool.shape.offer
        at_once = pool.shape.nthreads
        for constraint in cluster._scheduler._state.placement.queues:
            if fits(constraint.needs, offer):
                limits = (offer[name] / n for name, n in constraint.needs if name != "walltime")
                at_once = max(1, int(min([at_once, *limits])))
        wanted: int = math.ceil(tasks / at_once)
        return (
            min(wanted, cluster._machine_limit(pool.shape)) if self.maximum == math.inf else wanted
        )

    async def scale_up(self, n: int) -> None:
        self.cluster._change_plan(lambda: self.cluster._plan_for(n, self._pool))


def share_out(
    state: SchedulerState, main: Offer | None, pools: Mapping[str, ExtraPool]
) -> dict[str, int]:
    """For each extra pool: the tasks that it runs, and queued ones that no earlier pool can."""
    live = state.roster.by_name
    shares = {
        name: sum(live[worker].live_runs for worker in pool.plan if worker in live)
        for name, pool in pools.items()
    }
    for constraint, queue in state.placement.queues.items():
        if main is None or not fits(constraint.needs, main):
            for name, pool in pools.items():
                if pool.controller.maximum and fits(constraint.needs, pool.shape.offer):
                    shares[name] += queue.count
                    break
    return shares
