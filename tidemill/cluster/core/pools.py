"""A cluster's pools: resizing their part of the plan, and telling the policy how each stands."""

import math
import weakref
from collections import Counter
from collections.abc import Hashable, Sequence, Set

from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Unit
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.adaptive.sizing.units import group_into_units
from tidemill.cluster.core.events import AddPool
from tidemill.cluster.core.job_table import JobTable
from tidemill.cluster.core.plan import JobShape, Plan, pool_of, worker_names
from tidemill.model.resources import NODE_GPUS, NODE_MEMORY, Offer, job_offer, of_pool
from tidemill.scheduler.port import Member, Reach, SetSupply, round_up

_LEAST_LAUNCH_SECONDS = 1.0  # A batch system tells a job's start only in whole seconds.


class Pools:
    def __init__(self, planner: Planner, plan: Plan, table: JobTable) -> None:
        self._planner, self._plan, self._table = planner, plan, table
        self._view = planner.view
        self.added: dict[str, AddPool] = {}
        # What each batch pool's present jobs have on their nodes, or else its last ones had.
        self._given: dict[str, list[Offer]] = {}
        # Weakly, since a controller that nobody refers to stops.
        self.scalers = weakref.WeakKeyDictionary[PoolScaler, None]()

    def add(self, pool: AddPool) -> None:
        name = pool.view.name
        self.added[name], self._planner.pools[name] = pool, pool.view
        self._plan.workers.setdefault(name, set())
        shape = self._plan.shape_of(pool.template) if pool.template else None
        self._table.add_pool(name, shape.walltime if shape else math.inf)
        pool.view.label = shape.label if shape else ""
        self._planner.recall(pool.view)
        if pool.scaler is not None:
            self.scalers[pool.scaler] = None

    def scaler_of(self, pool: PoolView) -> PoolScaler | None:
        return next((each for each in reversed([*self.scalers]) if each.pool is pool), None)

    def fewest_workers(self, pool: str) -> int | None:
        """In one job, as its options have it. None if its jobs are always whole."""
        template = self.added[pool].template
        return self._plan.describe(template).fewest_workers if template else None

    def sizes(self) -> dict[str, int]:
        return {name: len(self._plan.workers[name]) for name in self.added}

    def resize(self, pool: str, workers: int) -> None:
        """To no fewer workers than these, in whole jobs unless its scaler has chosen sizes."""
        planned, view = self._plan.workers[pool], self._planner.pools[pool]
        missing, sizes, view.next_sizes = workers - len(planned), list(view.next_sizes), ()
        sizes = sizes if sum(sizes) == missing else []
        while missing > 0:  # Counted here, since a user's own jobs may repeat a name.
            for name, spec in self.added[pool].new_job().items():
                if sizes and (resized := self._plan.shape_of(spec).resized):
                    spec = resized(sizes.pop(0))
                self._plan.add(name, spec)
                missing -= len(worker_names(name, spec))
        if len(planned) > workers:
            units = group_into_units(self._plan.jobs_of(planned), self._observed, self._view)
            for unit in sorted(units, key=lambda unit: (unit.arrived, unit.pinned, unit.busy)):
                if len(planned) - len(unit.names) >= workers:
                    self.drop(set(unit.names))

    def drop(self, names: Set[Hashable]) -> None:
        for name in names:
            self._plan.remove(name)
            if seat := self._plan.seat_of.get(name):
                self._plan.remove(seat.name)

    def units(
        self, scaler: PoolScaler, names: Set[Hashable], observed: Set[Hashable] | None = None
    ) -> list[Unit]:
        is_own = scaler.is_kept_by if len(self.added) > 1 else None
        observed = self._observed if observed is None else observed
        jobs, key = self._plan.jobs_of(names), scaler.settings.worker_key
        units = group_into_units(jobs, observed, self._view, key, is_own)
        if len({each[NODE_GPUS] for each in self._given.get(scaler.pool.name, ())}) < 2:
            return units
        # A pool is sized as if its jobs were alike, so the one with the most GPUs must go last.
        best = max(units, key=self._gpus_of, default=None)
        return [each._replace(busy=True) if each is best else each for each in units]

    def _gpus_of(self, unit: Unit) -> float:
        workers = filter(None, map(self._view.workers.get, unit.names))
        return max((each.offer.get(NODE_GPUS, 0) for each in workers), default=0)

    def survey(self, requested: Set[Hashable], now: float) -> None:
        """``requested`` holds the seats that have a job."""
        present, seat_of = self._view.workers, self._plan.seat_of
        for name, pool in self._planner.pools.items():
            planned, template = self._plan.workers[name], self.added[name].template
            live = planned & present.keys()
            awaited = {worker for worker in planned - live if seat_of[worker].name in requested}
            pool.follow(planned, awaited, live, now)
            pool.has_stopped = bool(self._table.pools[name].stopped)
            if template is not None:
                shape = self._plan.shape_of(template)
                pool.per_job = len(worker_names("", template))
                pool.cores = (self._table.pools[name].cores or shape.cores) / pool.per_job
                self._survey_sizes(pool, shape, now)
                if name not in self._given:
                    pool.threads = shape.worker.nthreads if shape.worker else pool.cores
                if not self._table.traits.is_direct:
                    self._learn_from_jobs(pool)
                pool.offer = self._offers(name, shape)[0]
            if pool.offer is None and present:
                threads = sum(worker.nthreads for worker in present.values())
                pool.threads = pool.cores = threads / len(present)
            scaler = self.scaler_of(pool)
            pool.ceiling = scaler.settings.maximum if scaler else len(planned)
            pool.floor = scaler.settings.minimum if scaler else len(planned)
        self._planner.review_reach()

    def exchange_estimates(self) -> None:
        """Between the policy and the job table, at each review."""
        for name, pool in self._planner.pools.items() if not self._table.traits.is_direct else ():
            record, arrivals = self._table.pools[name], pool.arrivals
            record.walltime_needed = pool.walltime_needed if self.scaler_of(pool) else math.inf
            arrivals.estimated_start = record.estimated_start
            if record.launch is not None or arrivals.usual_launch == math.inf:
                arrivals.usual_launch = max(_LEAST_LAUNCH_SECONDS, record.launch or 0.0)

    def refused_seats(self, now: float) -> set[Hashable]:
        """Those whose jobs have yet to start, and are smaller than the site has come to want."""
        refused = set[Hashable]()
        for name, pool in self._planner.pools.items():
            template = self.added[name].template
            if template and self._table.pools[name].fewest_cores_at(now) and self.scaler_of(pool):
                fewest = self._fewest_in_job(pool, self._plan.shape_of(template), now) or 0
                seats = (each for each in self._plan.seats.values() if each.pool == name)
                refused.update(each.name for each in seats if len(each.workers) < fewest)
        jobs = self._table.jobs.values() if refused else ()
        return refused - {job.seat.name for job in jobs if not job.is_waiting}

    def supply(self) -> SetSupply:
        """After a survey."""
        plan, pools, records = self._plan, self._planner.pools, self._table.pools
        templates = [pool.template for pool in self.added.values() if pool.template]
        shapes = plan.keep_shapes_of(templates)
        offers = [offer for spec, shape in shapes for offer in self._offers(pool_of(spec), shape)]
        known = [offer for offer in offers if offer is not None]
        broken = [name for name, record in records.items() if record.stopped and plan.workers[name]]
        reported = [name for name in broken if not records[name].explaining]
        healthy = (pool for name, pool in pools.items() if pool.ceiling and name not in reported)
        members: dict[Hashable, Member] = {}
        for name, pool in pools.items():
            members.update(dict.fromkeys(plan.workers[name], Member(name, pool.speed)))
        reaches = [(pool.offer, pool.reach) for pool in pools.values()]
        reach = Reach(reaches, pools[MAIN].reach.get("cores", 0))
        return SetSupply(
            offers=known if known and len(known) == len(offers) else None,
            healthy=[pool.offer for pool in healthy if pool.offer],
            breakdown="\n".join(map(self._describe_breakdown, reported)),
            expected=sum(len(plan.workers[name]) for name in pools if name not in broken),
            members=members,
            reach=reach if self._planner.machine_cores else None,
            pool_offers=[pool.offer for pool in pools.values() if pool.offer],
            hoped_for=[
                self._as_in_a_job(shape.worker.offer, pool_of(spec))
                for spec, shape in shapes
                if shape.worker and pool_of(spec) in self._given
            ],
        )

    @property
    def _observed(self) -> Set[Hashable]:
        return self._view.workers.keys()

    def _fewest_in_job(self, pool: PoolView, shape: JobShape, now: float) -> int | None:
        if shape.fewest_workers is None:
            return None
        share = min(1.0, self._table.pools[pool.name].fewest_cores_at(now) / shape.cores)
        most = scaler.settings.maximum if (scaler := self.scaler_of(pool)) else math.inf
        return max(shape.fewest_workers, int(min(round_up(share * pool.per_job), most)))

    def _survey_sizes(self, pool: PoolView, shape: JobShape, now: float) -> None:
        pool.fewest_in_job = self._fewest_in_job(pool, shape, now)
        if pool.fewest_in_job is not None:
            seats, jobs = self._plan.seats, self._table.jobs.values()
            pool.sizes = Counter(len(s.workers) for s in seats.values() if s.pool == pool.name)
            dropped = (j for j in jobs if j.seat.pool == pool.name and not j.is_planned(seats))
            pool.leaving = sum(len(job.seat.workers) for job in dropped if job.workers)

    def _learn_from_jobs(self, pool: PoolView) -> None:
        given = list[Offer]()
        for job in self._table.jobs.values():
            is_complete = len(job.workers) == len(job.seat.workers)
            if job.seat.pool == pool.name and is_complete and not job.seat.shape.is_part:
                pool.threads = next(iter(job.workers)).nthreads
                offer = job_offer({each.node: each.offer for each in job.workers}.values())
                given += [offer] if offer not in given else []
        if given:
            self._given[pool.name] = sorted(given, key=_bounty, reverse=True)

    def _offers(self, pool: str, shape: JobShape) -> Sequence[Offer | None]:
        """The best first. Jobs that have yet to come may get more than those before them did."""
        if shape.worker is None or self._table.traits.is_direct:
            return [of_pool(shape.worker.offer, pool) if shape.worker else None]
        offers = self._given.get(pool, [])
        coming = (job for job in self._table.jobs.values() if not (job.spent or job.is_renewal))
        if not offers or any(job.seat.pool == pool and not job.workers for job in coming):
            offers = [*offers, shape.worker.offer]
        return [self._as_in_a_job(offer, pool) for offer in offers]

    def _as_in_a_job(self, offer: Offer, pool: str) -> Offer:
        return {**of_pool(offer, pool), "walltime": self._table.pools[pool].walltime}

    def _describe_breakdown(self, pool: str) -> str:
        why = self._table.pools[pool].stopped
        if not self._table.traits.is_direct:
            return f"The pool {pool!r} has stopped. {why}"
        owner = "cluster" if pool == MAIN else f"pool {pool!r}"
        return f"The {owner}'s workers keep failing to start: {why}"


def _bounty(offer: Offer) -> tuple[float, ...]:
    return offer[NODE_GPUS], offer[NODE_MEMORY], offer["cores"]
