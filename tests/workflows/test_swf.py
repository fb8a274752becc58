"""The status field of the Standard Workload Format."""

import pytest

from tidemill.workflows.swf import read_job_log


def runtimes(tmp_path, *jobs):
    """Each job is its number, submit time, run time and status."""
    lines = ("{} {} 0 {} 1 -1 -1 1 -1 -1 {} 7 1 2 -1 -1 -1 -1\n".format(*job) for job in jobs)
    (tmp_path / "log.swf").write_text("".join(lines))
    return [task.runtime for task in read_job_log(tmp_path / "log.swf").tasks]


@pytest.mark.parametrize("later", [0, -1], ids=["repeated submit time", "none"])
@pytest.mark.parametrize("last", [3, 4])
@pytest.mark.parametrize("summary", [[(1, 0, 100, 1)], []], ids=["summary", "parts only"])
def test_a_job_that_ran_in_parts_counts_once(tmp_path, summary, last, later):
    parts = [(1, 0, 60, 2), (1, later, 40, last)]
    assert runtimes(tmp_path, *summary, *parts, (2, 5, 7, 1)) == [100, 7]


def test_jobs_that_failed_or_were_cancelled_count_for_the_time_that_they_ran(tmp_path):
    jobs = [(1, 0, 10, 0), (2, 1, 20, 5), (3, 2, -1, 5), (4, 3, 30, -1)]
    assert runtimes(tmp_path, *jobs) == [10, 20, 30]
