"""Pools beside a cluster's main one: each has its own shape, bounds and controller."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

from tidemill.adaptive.limits import bounds
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster.controller import Adaptive
from tidemill.cluster.core.costs import Terms
from tidemill.cluster.specs import Spec, shape_of, worker_names

if TYPE_CHECKING:
    from tidemill.cluster.spec import SpecCluster


class ExtraPool:
    def __init__(
        self, cluster: SpecCluster, template: Spec, terms: Terms, limits: dict[str, Any]
    ) -> None:
        self.name: str = template["pool"]
        self.template = template
        self.terms = terms
        shape = shape_of(template)
        if shape is None:
            raise ValueError("A pool needs a worker class whose cores and memory are known.")
        self._numbers = itertools.count()
        least, most = bounds.tightest(limits, lambda: shape, len(worker_names("", template)))
        self.controller = _PoolController(
            cluster,
            self,
            minimum=least or 0,
            maximum=math.inf if most is None else most,
            patience=limits["patience"],
        )

    def new_job(self) -> dict[Any, Spec]:
        return {f"{self.name}-{next(self._numbers)}": self.template}


class _PoolController(Adaptive):
    def __init__(self, cluster: SpecCluster, pool: ExtraPool, **options: Any) -> None:
        self._pool = pool
        super().__init__(cluster, **options)

    @property
    def plan(self) -> set[Any]:
        plan: set[Any] = self.cluster._pool_plan(self._pool.name)
        return plan

    async def scale_up(self, n: int) -> None:
        self.cluster._change_plan(lambda: self.cluster._plan_for(n, self._pool))

    def _attach(self, cluster: Any) -> PoolScaler:
        cluster._controllers.add(self)
        view = PoolView(self._pool.name, cluster._new_arrivals())
        view.tariff, view.speed = self._pool.terms
        cluster._planner.pools[view.name] = view
        return PoolScaler(cluster._planner, view)
