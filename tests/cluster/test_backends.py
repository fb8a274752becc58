"""A batch system that is added with public names alone, and the test kit for it."""

import asyncio
import runpy

import pytest

from tests.support import PATIENCE, ROOT, run_python, wait_until
from tests.tasks import inc
from tidemill import (
    BatchCluster,
    Client,
    JobBackend,
    JobDeferred,
    JobPhase,
    JobStatus,
    LocalCluster,
    SlurmCluster,
)
from tidemill.testing import check_backend

EXAMPLE = ROOT / "examples" / "process_backend.py"
ProcessBackend = runpy.run_path(str(EXAMPLE))["ProcessBackend"]
OPTIONS = {"cores": 1, "memory": "1GB", "poll_interval": 0.1, "cancel_interval": 0.1}
OPTIONS["scheduler_options"] = {"host": "127.0.0.1", "dashboard_address": None}


def cluster_on(backend, **options):
    return BatchCluster(backend=backend, **OPTIONS, **options)


def test_the_example_runs():
    done = run_python(EXAMPLE)
    assert (done.returncode, done.stdout) == (0, "328350\n"), done.stderr


class Coroutines(ProcessBackend):
    async def submit(self, request):
        await asyncio.sleep(0)
        return super().submit(request)

    async def poll(self, expected):
        return super().poll(expected)


@pytest.mark.parametrize("cls", [ProcessBackend, Coroutines])
def test_the_example_conforms_and_leaves_no_job(cls):
    with cluster_on(backend := cls()) as cluster:
        check_backend(cluster, PATIENCE)
        cluster.scale(1)
        wait_until(lambda: cluster.observed)
        assert f"Job {cluster.workers['default-2'].job_id}" in cluster.get_logs()
    assert all(each.poll() is not None for each in backend.processes.values())


def test_local_workers_conform(processes):
    with LocalCluster(n_workers=0, processes=processes, dashboard_address=None) as cluster:
        check_backend(cluster, PATIENCE)


class CannotCancelTwice(ProcessBackend):
    def cancel(self, ids):
        if self.processes[ids[0]].poll() is not None:
            raise OSError("no such job")
        super().cancel(ids)


class ListsInItsOwnWords(ProcessBackend):
    def poll(self, expected):
        return [JobStatus(each, "R") for each in self.processes]


class GivesNumbers(ProcessBackend):
    def log(self, job_id):
        return 7


@pytest.mark.parametrize(
    ("cls", "complaint"),
    [
        (CannotCancelTwice, "cancel of a job that has ended failed"),
        (ListsInItsOwnWords, "phase must be of type JobPhase"),
        (GivesNumbers, "log must return text or None"),
    ],
)
def test_the_kit_names_the_rule_that_is_broken(cls, complaint):
    with cluster_on(backend := cls()) as cluster:
        with pytest.raises(AssertionError, match=complaint):
            check_backend(cluster, PATIENCE)
        backend.cancel = lambda ids: ProcessBackend.cancel(backend, ids)


def test_the_kit_gives_up_on_a_job_that_never_starts():
    class NeverStarts(JobBackend):
        def submit(self, request):
            return "1"

        def poll(self, expected):
            return [JobStatus("1", JobPhase.PENDING, reason="Holiday")]

        def cancel(self, ids):
            pass

    with cluster_on(NeverStarts()) as cluster, pytest.raises(AssertionError) as error:
        check_backend(cluster, timeout=0.3)
    assert "did not connect" in str(error.value) or "gave no id" in str(error.value)


@pytest.mark.parametrize("error", [StopIteration, TimeoutError])
def test_a_job_whose_submission_got_no_answer_is_found_and_cancelled(error):
    class Mute(ProcessBackend):
        def submit(self, request):
            super().submit(request)
            raise error

    with cluster_on(backend := Mute(), n_workers=1, job_script_prologue=["sleep 1000"]):
        assert len(backend.processes) == 1
    assert all(each.poll() is not None for each in backend.processes.values())


def test_a_submission_that_is_deferred_is_made_again_and_a_refusal_reaches_the_caller():
    class Busy(ProcessBackend):
        is_busy = True

        def submit(self, request):
            was_busy, self.is_busy = self.is_busy, False
            if was_busy:
                raise JobDeferred("The queue is full.")
            return super().submit(request)

    with cluster_on(Busy(), n_workers=1) as cluster, Client(cluster) as client:
        assert client.submit(inc, 1).result(PATIENCE) == 2
    with pytest.raises(RuntimeError, match="There is only one node"):
        cluster_on(ProcessBackend(), n_workers=2, nodes=2)


@pytest.mark.parametrize(
    ("cls", "backend"),
    [(BatchCluster, None), (BatchCluster, ProcessBackend), (SlurmCluster, ProcessBackend())],
)
def test_a_back_end_that_cannot_be_used_is_refused(cls, backend):
    with pytest.raises(TypeError, match="subclass of JobBackend"):
        cls(backend=backend, **OPTIONS)
