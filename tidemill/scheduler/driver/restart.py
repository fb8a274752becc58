"""Starting afresh within the same jobs."""

from tidemill.scheduler.driver.driver import SchedulerDriver


async def restart(driver: SchedulerDriver, wait_for_workers: bool) -> str:
    """Cancel every task, and have each supervisor replace its workers' processes.

    Returns why they do not come back, if they do not.
    """
    state = driver.state
    state.cancel(state.graph.keeper, list(state.graph.tasks), True, "the cluster was restarted")
    driver.locks.release_all()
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
