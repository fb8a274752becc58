"""A campaign's cluster, in its own process: built from its settings, and changed on order."""

import asyncio
import contextlib
import dataclasses
import importlib
import logging
import math
import os
import socket
import time
from typing import Any, assert_never

from tidemill.adaptive.limits import bounds
from tidemill.campaign.job_journal import JobJournal
from tidemill.campaign.local_jobs import LocalJobs
from tidemill.campaign.settings import KINDS, LOCAL, MAIN_POOL, CampaignSettings
from tidemill.cluster.batch.cluster import BatchCluster
from tidemill.cluster.core.events import Refresh, Revive, Suspend
from tidemill.cluster.core.job_status import JobDeferred
from tidemill.cluster.specs import shape_of
from tidemill.config.settings import load
from tidemill.model import campaigns
from tidemill.model.errors import Refused
from tidemill.model.wording import counted
from tidemill.protocol.connections.campaign import AdaptPool, AddPoolTo, Order, StopCampaign
from tidemill.protocol.wire import liveness
from tidemill.protocol.wire.address import LOOPBACK
from tidemill.runtime.machine import core_count, memory_bytes
from tidemill.scheduler.keeping.journal import Journal
from tidemill.scheduler.keeping.keeping import next_generation
from tidemill.scheduler.recording.run_directory import RunDirectory

logger = logging.getLogger("tidemill.cluster")

_NOT_FOR_CAMPAIGNS = (
    "n_workers",
    "run_directory",
    "shared_temp_directory",
    "backend",
    "use_allocation",
)
_BUDGET_FROM = "budget_from"  # The core-seconds that were spent before its budget was set.
_LOCAL_POLL_SECONDS = 0.5
_LOOK_SECONDS = 0.05
_LONGEST_STOP_SECONDS = 600.0


class Operator:
    def __init__(self, directory: RunDirectory, settings: CampaignSettings) -> None:
        """This checks the settings, and writes nothing that would make the folder a campaign's."""
        _check_bounds(settings.adapt)
        self._directory, self._folder, self.settings = directory, directory.path, settings
        self.cluster = cluster = self._build()
        self._provisioner, self._driver = cluster._provisioner, cluster._provisioning
        self.must_stop = asyncio.Event()
        for name, options in settings.pools.items():
            cluster.add_pool(name, **options)

    def take_over(self, journal: Journal, earlier: CampaignSettings) -> list[str]:
        """Call before the cluster has had a turn of the loop. Returns what the user should know."""
        self.journal, self._jobs = journal, JobJournal(journal)
        self.jobs_with_workers, unended = self._jobs.with_workers, self._jobs.unended
        if unended and earlier.cluster != self.settings.cluster:
            raise ValueError(
                f"The campaign may still have jobs on {earlier.cluster}. Run 'tidemill stop' first."
            )
        self._adapt(self.settings)
        remarks, had_died = journal.remarks(forget=True), journal.note("is_running", False)
        self.cluster._scheduler._serve_campaign(self._directory, self)
        self.generation = next_generation(journal)
        ttl = load()["scheduler.worker-ttl"] or liveness.DEFAULT_SECONDS
        are_outdated = _of_jobs(earlier) != _of_jobs(self.settings)
        self.cluster._adopt(self._jobs.adoption(self.generation, time.time(), ttl, are_outdated))
        self._driver.on_change = self._write_jobs
        self._write_jobs(must=True)
        if had_died:
            taken = f", and takes over {counted(len(unended), 'job')}" * bool(unended)
            remarks.append(
                f"Its last scheduler had died. This one goes on from the journal{taken}."
            )
        if unended and are_outdated:
            remarks.append("Since the options have changed, those jobs only finish their tasks.")
        return remarks

    def has_job(self, token: str) -> bool:
        return token in self._provisioner.table.jobs

    def revive_pools(self) -> None:
        self._driver.handle(Revive())

    def carry_out(self, order: Order) -> object:
        try:
            match order:
                case AdaptPool(pool, options):
                    return self._adapt_pool(pool, options)
                case AddPoolTo(pool, options):
                    self._add_pool(pool, options)
                case StopCampaign():
                    self.must_stop.set()
                case _:
                    assert_never(order)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise Refused(ValueError, str(error)) from None
        return None

    def describe(self) -> dict[str, Any]:
        now, accounts = time.monotonic(), self._provisioner.accounts
        core_seconds = sum(seconds for seconds, _ in accounts.totals(now).values())
        costs = [bill.cost for bill in accounts.bills.values() if bill.cost is not None]
        rows = self._provisioner.reports.rows(now)
        return {
            "state": "stopping" if self.must_stop.is_set() else "running",
            "pid": os.getpid(),
            "host": socket.gethostname(),
            "jobs": [row._asdict() for row in rows if not row.has_ended],
            "core_hours": core_seconds / 3600,
            "cost": sum(costs) if costs else None,
        }

    def cannot_write(self, seconds: float) -> None:
        """Jobs that cannot be used are given back, though not for a disk that is soon cleared."""
        is_in_vain = seconds > self.settings.patience or self.must_stop.is_set()
        if is_in_vain != self._provisioner.table.is_suspended:
            self._driver.handle(Suspend(is_in_vain))

    async def stop(self) -> None:
        """Restartable commands get their notice, so that the next start goes on from here."""
        scheduler, table = self.cluster._scheduler, self._provisioner.table
        state, deadline = scheduler._state, time.monotonic() + _LONGEST_STOP_SECONDS
        state.holds.add("stopping")
        self._driver.handle(Suspend(True))
        while time.monotonic() < deadline and not scheduler._driver.closing:
            workers = list(state.roster.workers.values())
            if not workers and state.holds <= {"stopping", "disk"}:
                break
            state.retire(workers, force=True, wait=False, grace=_LONGEST_STOP_SECONDS)
            scheduler._driver.settle()
            await asyncio.sleep(_LOOK_SECONDS)
        await self.cluster.close()
        with contextlib.suppress(OSError):
            self._jobs.follow(table, time.monotonic(), time.time())
            self.journal.put_note("is_running", False)
            self.journal.commit(sync=True)

    async def abandon(self) -> None:
        """Its folder is gone. Another campaign may be there now, so only what is known is ended."""
        scheduler = self.cluster._scheduler
        scheduler._state.holds.add("stopping")
        self._provisioner.table.may_have_strays = False
        await self._driver.close()
        with contextlib.suppress(OSError):
            self.journal.remark("Its folder was moved while it ran, so its jobs were cancelled.")
            if scheduler._keeping is not None:
                scheduler._keeping.commit()

    def _build(self) -> BatchCluster:
        settings, folder = self.settings, self._folder
        options: dict[str, Any] = {"death_timeout": settings.patience, **settings.options}
        for name in options.keys() & _NOT_FOR_CAMPAIGNS:
            raise ValueError(f"A campaign does not take the option {name}. Leave it out.")
        if settings.cluster == LOCAL:
            cores = options.setdefault("cores", core_count())
            usual = {"memory": memory_bytes(), "processes": cores, "walltime": "UNLIMITED"}
            own = {"backend": LocalJobs(folder / campaigns.JOBS), "config_name": LOCAL}
            listening = {"host": LOOPBACK, **options.get("scheduler_options", {})}
            options = {**usual, "poll_interval": _LOCAL_POLL_SECONDS, **options, **own}
            options["scheduler_options"] = listening
            options.setdefault(
                "security", listening["host"] != LOOPBACK or "interface" in listening
            )
        kind: type[BatchCluster] = getattr(
            importlib.import_module("tidemill"), KINDS[settings.cluster]
        )
        return kind(
            asynchronous=True, silence_logs=False, name=folder.name, _campaign=folder, **options
        )

    def _adapt(self, settings: CampaignSettings, is_new_budget: bool = False) -> None:
        has_most = any(name.startswith("maximum") for name in settings.adapt)
        usual = {"maximum_jobs": 1} if settings.cluster == LOCAL and not has_most else {}
        self.cluster.adapt(**usual, **settings.adapt)  # type: ignore[arg-type]
        if budget := self._provisioner.planner.budget:
            if is_new_budget:
                self.journal.put_note(_BUDGET_FROM, budget.baseline)
                self.journal.commit()
            budget.baseline = self.journal.note(_BUDGET_FROM, 0.0)

    def _adapt_pool(self, name: str, options: dict[str, Any]) -> dict[str, Any]:
        pools = self._provisioner.planner.pools
        if name not in pools:
            raise ValueError(f"There is no pool {name!r}. There is {', '.join(map(repr, pools))}.")
        changed = self.settings.adapted(name, options)
        _check_bounds(changed.adapt if name == MAIN_POOL else changed.pools[name])
        if name == MAIN_POOL:
            self._adapt(changed, "budget" in options)
        else:
            self._bound_pool(name, options, changed.pools[name])
        self._save(changed)
        scaler = self._provisioner.pools.scaler_of(pools[name])
        assert scaler is not None
        least, most, each = scaler.settings.minimum, scaler.settings.maximum, pools[name].per_job
        most_jobs = None if most == math.inf else int(most) // each
        return {"pool": name, "minimum_jobs": least // each, "maximum_jobs": most_jobs}

    def _bound_pool(self, name: str, given: dict[str, Any], options: dict[str, Any]) -> None:
        for other in given.keys() - {"minimum", "maximum", "minimum_jobs", "maximum_jobs"}:
            raise ValueError(f"Only the bounds of an added pool can be changed, and not {other}.")
        added = self._provisioner.pools.added[name]
        assert added.scaler is not None and added.template is not None
        shape = shape_of(added.template)
        assert shape is not None
        sizes = added.view.per_job, self._provisioner.pools.fewest_workers(name)
        least, most = bounds.tightest(options, lambda: shape, *sizes)
        added.scaler.settings.minimum = least or 0
        added.scaler.settings.maximum = math.inf if most is None else most
        self._driver.handle(Refresh())

    def _add_pool(self, name: str, options: dict[str, Any]) -> None:
        if self.settings.pools.get(name) != options:  # A script that is run again asks again.
            self.cluster.add_pool(name, **options)
            self._save(
                dataclasses.replace(self.settings, pools={**self.settings.pools, name: options})
            )

    def _save(self, settings: CampaignSettings) -> None:
        self.settings = settings
        try:
            settings.write(self._folder)
        except OSError as error:
            text = f"The change holds only until the campaign is started again. {error}"
            raise Refused(OSError, text) from None

    def _write_jobs(self, must: bool) -> None:
        """``must`` is for a job that is about to be submitted."""
        try:
            self._jobs.follow(self._provisioner.table, time.monotonic(), time.time())
        except OSError as error:
            if must:
                raise JobDeferred(str(error)) from None


def _check_bounds(options: dict[str, Any]) -> None:
    """A cluster would say it in workers."""
    least, most = options.get("minimum_jobs", 0), options.get("maximum_jobs", math.inf)
    if least > most:
        raise ValueError(f"The minimum of {least} jobs is above the maximum of {most}. Widen them.")


def _of_jobs(settings: CampaignSettings) -> dict[str, Any]:
    return {k: v for k, v in settings.options.items() if k not in ("scheduler_options", "price")}
