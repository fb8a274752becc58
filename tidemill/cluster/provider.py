"""Answers what a scheduler, its clients and its dashboard ask about the cluster."""

import time
from collections.abc import Callable, Generator
from typing import Any, Self

from tidemill.cluster.core.events import Refresh, Survey
from tidemill.cluster.driver import ProvisionerDriver
from tidemill.model.resources import Needs
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.port import Ceiling, Deadline, JobWaits, Standing


class Usage(dict[str, Any]):
    """A dict that asynchronous code may also await."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self


class ClusterProvider:
    def __init__(
        self, driver: ProvisionerDriver, title: str, free_disk: Callable[[], float]
    ) -> None:
        self._driver, self._provisioner = driver, driver.provisioner
        self._title = title
        self.free_disk = free_disk

    def explain(self, needs: Needs | None) -> str:
        self._driver.handle(Refresh(replan=True))
        return self._provisioner.reports.explain(time.monotonic(), needs)

    def explain_lack(self, needs: Needs) -> str:
        self._driver.handle(Refresh())
        return self._provisioner.reports.explain_lack(time.monotonic(), needs)

    def explain_deadline(self, deadline: Deadline) -> str:
        self._driver.handle(Refresh(replan=True))
        return self._provisioner.deadlines.describe(deadline, time.monotonic())

    def main_pool(self) -> tuple[float, Callable[[Needs], bool] | None]:
        planner = self._provisioner.planner
        return planner.main.threads, planner.tasks_of(planner.main)

    def standing(self) -> Standing:
        provisioner = self._provisioner
        held = sum(each for each, _ in provisioner.accounts.totals(time.monotonic()).values())
        return Standing(provisioner.reports.wanted(), len(provisioner.jobs.requested()), held)

    def ceiling(self) -> Ceiling | None:
        return self._provisioner.reports.ceiling()

    def is_elastic(self) -> bool:
        return any(each.settings.maximum > 1 for each in self._provisioner.pools.scalers)

    def job_waits(self) -> JobWaits:
        return self._provisioner.reports.job_waits(time.monotonic())

    def summary(self) -> dict[str, Any]:
        self._driver.handle(Survey())
        provisioner = self._provisioner
        explanation = provisioner.reports.explain(time.monotonic(), afresh=False)
        pools = [
            {"name": name, "running": provisioner.planner.pools[name].live, **vars(bill)}
            for name, bill in provisioner.accounts.bills.items()
        ]
        return {"title": self._title, "explanation": explanation, "pools": pools}

    def usage(self, port: LivePort) -> Usage:
        accounts, used = self._provisioner.accounts, port.progress()["used"]
        held = sum(seconds for seconds, _ in accounts.totals(time.monotonic()).values())
        bills = accounts.bills
        costs = [bill.cost for bill in bills.values() if bill.cost is not None]
        return Usage(
            held=held / 3600,
            used=used / 3600,
            paid=sum(costs) if costs else None,
            pools={n: {"held": b.core_seconds / 3600, "paid": b.cost} for n, b in bills.items()},
        )

    def jobs(self) -> list[dict[str, Any]]:
        return [row._asdict() for row in self._provisioner.reports.rows(time.monotonic())]
