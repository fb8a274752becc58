"""What the batch system says of a pool's jobs, in plain sentences. No I/O and no clock."""

from collections import Counter

from tidemill.cluster.core.job_table import JobTable
from tidemill.config.units import format_duration
from tidemill.model.wording import counted


def remarks(ledger: JobTable, pool: str, system: str, seats: set[str], now: float) -> list[str]:
    health, jobs = ledger.pools[pool], [job for job in ledger.jobs.values() if job.pool == pool]
    coming = [job for job in jobs if not job.has_connected and not job.spent]
    lines = []
    for (state, reason), count in Counter((job.state, job.reason) for job in coming).items():
        why = f", and {system} gives the reason {reason}" if reason else ""
        lines.append(f"{counted(count, 'job')} {'is' if count == 1 else 'are'} {state}{why}.")
    if health.stopped:
        return [*lines, f"It has stopped. {health.stopped}"]
    if unfilled := seats - {job.seat for job in jobs if not job.spent}:
        if unfilled <= ledger.dormant:
            why = "ended jobs are replaced only when there is work"
        elif now < health.resume_at:
            why = (
                f"the last try failed, and the next is in {format_duration(health.resume_at - now)}"
            )
        elif sum(job.is_waiting for job in ledger.jobs.values()) >= ledger.limits.max_pending:
            why = f"max-pending is {ledger.limits.max_pending}"
        else:
            why = "that is about to happen"
        lines.append(f"{counted(len(unfilled), 'job')} not yet submitted: {why}.")
    return [*lines, *filter(None, [health.last_fault])]
