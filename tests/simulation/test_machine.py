"""The simulated queue of other users' jobs."""

import pytest

from tests.adaptive.simulated import Run
from tidemill.simulation.clock import Clock
from tidemill.simulation.machine import Claim, Machine
from tidemill.workflows.swf import LoggedJob, QueueLog, read_queue_log


def log_of(cores, *jobs):
    """Each job is its submit time, cores, runtime and limit."""
    return QueueLog(cores, [LoggedJob(at, 0, run, n, "", limit) for at, n, run, limit in jobs])


# Six of ten cores are taken until 1,000 s, by a job that may run until 2,000. Nine are waited for.
BUSY = log_of(10, (0, 6, 1000, 2000), (1, 9, 5000, 5000))


@pytest.mark.parametrize(
    ("cores", "limit", "starts"),
    [
        (4, 1900, 0),  # It ends before the reservation.
        (4, 2100, 5990),
        (1, 10**6, 0),  # The reservation leaves one core.
        (2, 10**6, 5990),
        (5, 10, 5990),
    ],
)
def test_a_job_passes_only_if_it_cannot_delay_the_first(cores, limit, starts):
    clock, started = Clock(), []
    Machine(BUSY, 10, clock).submit(Claim(cores, limit, on_start=lambda: started.append(clock.now)))
    clock.advance()
    assert started == [starts]


def test_our_jobs_hold_up_others_until_they_are_released():
    clock, started = Clock(), []
    machine = Machine(log_of(4, (0, 1, 1, 1), (50, 4, 100, 100)), 10, clock)
    machine.submit(first := Claim(4, 1000, on_start=lambda: None))
    clock.advance(200)
    machine.submit(second := Claim(4, 1000, on_start=lambda: started.append(clock.now)))
    assert machine.estimates()[second] == 800 + 100
    machine.release(first)
    clock.advance()
    assert started == [300]


def on_busy_machine(**options):
    site = {"queue_wait": 0, "walltime": 86400, "queue_log": BUSY, "queue_start": 10}
    run = Run({"step": 100}, cores=4, **site, **options)
    return run, run.stage("step", 3, 100)


def test_a_job_that_fits_its_work_backfills():
    run, keys = on_busy_machine(min_cores=1)
    assert run.finish(keys) < 110


def test_a_whole_job_waits_and_the_estimate_of_its_start_is_shown():
    run, keys = on_busy_machine()
    run.clock.advance(90)
    explanation = run.site.provisioner.reports.explain(run.clock.now)
    assert "The simulation expects to start it in about 1h 55m." in explanation
    assert run.finish(keys) == pytest.approx(5990 + 101, abs=1)


@pytest.mark.parametrize(("header", "cores"), [("; MaxProcs: 128\n", 128), ("", 8)])
def test_the_machine_is_as_large_as_its_log_says_or_shows(tmp_path, header, cores):
    (path := tmp_path / "log.swf").write_text(f"{header}1 500 -1 100 8 -1 -1 8 50{' -1' * 9}\n")
    size, (job,) = read_queue_log(path)
    assert (size, job.submitted, job.limit) == (cores, 0, 100)
