"""Starting afresh within the same jobs."""

import asyncio
import contextlib
from collections.abc import Container, Sequence

from tidemill.model.errors import Refused
from tidemill.scheduler.core.entities import Task, WorkerState
from tidemill.scheduler.driver.driver import SchedulerDriver


async def restart(driver: SchedulerDriver, wait_for_workers: bool) -> str:
    """Cancel every task, and have each supervisor replace its workers' processes.

    Returns why they do not come back, if they do not.
    """
    state = driver.state
    # A campaign's kept tasks go on, with all that they are made from.
    kept, tasks = state.runs.attempts.kept, state.graph.tasks
    doomed = [key for key, task in tasks.items() if not _is_for_kept(task, kept)] if kept else tasks
    state.cancel(state.graph.keeper, list(doomed), True, "the cluster was restarted")
    driver.shared.leases.release_all()
    driver.shared.metadata.clear()
    answers = {}
    for worker in (each for each in state.roster.workers.values() if not each.retiring):
        state.prepare(worker, True)
        answers[worker] = driver.restart_worker(worker)
    driver.settle()
    names = []
    for worker, answer in answers.items():
        if await answer is None:
            names.append(worker.name)
        elif worker.address in state.roster.workers:  # Threads of the user's process stay.
            state.prepare(worker, False)
    driver.settle()
    supply = state.supply

    def are_back() -> bool:  # One that had no name comes back under another, so they are counted.
        planned = supply.members.keys() & names if driver.provider else names
        return len(state.roster.workers) >= len(planned)

    if not wait_for_workers or not names:
        return ""
    await driver.until(lambda: are_back() or (supply.breakdown and supply.expected < len(answers)))
    return "" if are_back() else supply.breakdown


def _is_for_kept(task: Task, kept: Container[Task]) -> bool:
    return task in kept or any(each in kept for each in task.dependents or ())


async def restart_workers(
    driver: SchedulerDriver, workers: Sequence[WorkerState], seconds: float | None
) -> set[WorkerState]:
    """Replace only their processes; their tasks run again. Returns those that came back in time."""
    state, present = driver.state, set(driver.state.roster.workers)
    supply = state.supply
    for worker in workers:
        state.prepare(worker, True)
    answers = {worker: driver.restart_worker(worker) for worker in workers}
    driver.settle()

    def successors() -> set[WorkerState]:
        """One that had no name comes back under another, so newcomers stand for those."""
        new = [each for address, each in state.roster.workers.items() if address not in present]
        names = {each.name for each in new}
        unnamed = [each for each in workers if each.name == each.address]
        nameless = sum(each.name == each.address for each in new)
        return {each for each in workers if each.name in names} | set(unnamed[:nameless])

    def expected() -> int:
        """A cluster may have let some of them go meanwhile."""
        return sum(each.pool is None or each.name in supply.members for each in workers)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            outcomes = {worker: await asyncio.shield(each) for worker, each in answers.items()}
            if threads := [worker for worker, outcome in outcomes.items() if outcome is not None]:
                for worker in threads:
                    state.prepare(worker, False)
                raise Refused(
                    ValueError,
                    f"Restarting workers requires a nanny or worker processes, and "
                    f"{threads[0].address} is threads of your program. Use processes=True.",
                )
            await driver.until(lambda: len(successors()) >= expected() or supply.breakdown)
    return successors()
