"""Starting afresh within the same jobs."""

from tidemill.scheduler.hub import Hub


async def restart(hub: Hub, wait_for_workers: bool) -> None:
    """Cancel every task, and have each supervisor replace its workers' processes."""
    state = hub.state
    state.cancel(state.graph.keeper, list(state.graph.tasks), True, "the cluster was restarted")
    hub.locks.release_all()
    answers = {}
    for worker in state.roster.workers.values():
        state.prepare(worker, True)
        answers[worker] = hub.ask_about(worker, "restart")
    hub.settle()
    names = []
    for worker, answer in answers.items():
        if await answer is None:
            names += [] if worker.retiring else [worker.name]
        elif worker.address in state.roster.workers:  # Threads of the user's process stay.
            state.prepare(worker, False)
    hub.settle()
    if wait_for_workers:
        # One that had no name comes back under another, so they are counted.
        fewest = len(answers) - len(names)
        await hub.until(
            lambda: (
                len(state.roster.workers) >= fewest + sum(map(hub.is_planned, names))
                or state.supply.breakdown
            )
        )
