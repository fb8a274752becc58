"""What each batch system is asked for when a job is smaller or shorter than its pool's."""

import contextlib
import math

import pytest

from tidemill import (
    FluxCluster,
    HTCondorCluster,
    LSFCluster,
    PBSCluster,
    SGECluster,
    SlurmCluster,
)
from tidemill.cluster.backends.slurm_answers import parse_listing
from tidemill.cluster.options.sizes import resized, shortened

BASE = {"cores": 8, "min_cores": 1, "memory": "8GiB", "walltime": "4h"}
BASE["scheduler_options"] = {"host": "127.0.0.1", "dashboard_address": None}


@contextlib.contextmanager
def pool(cls=SlurmCluster, **options):
    with cls(**{**BASE, **options}) as cluster:
        yield cluster, cluster.new_spec["options"]["request"]


@pytest.mark.parametrize(
    ("cls", "options", "lines"),
    [
        (SlurmCluster, {}, ["--cpus-per-task=2\n", "--mem=2048M\n", "-t 00:20:00\n"]),
        (SlurmCluster, {"job_cpu": 16, "job_mem": "12G"}, ["-per-task=4\n", "--mem=3072M\n"]),
        (PBSCluster, {}, ["select=1:ncpus=2:mem=2048MB\n", "walltime=00:20:00\n"]),
        (LSFCluster, {"ncpus": 12, "lsf_units": "mb"}, ["-n 3\n", "-M 2148\n", "-W 00:20\n"]),
        (HTCondorCluster, {}, ["RequestCpus = 2\n", "RequestMemory = 2048\n", "duration = 1200\n"]),
        (FluxCluster, {}, ["--cores-per-slot=2\n", "--time-limit=1200s\n"]),
    ],
)
def test_cores_and_memory_shrink_in_proportion(cls, options, lines):
    with pool(cls, **options) as (cluster, whole):
        assert (whole.fewest_workers, whole.may_be_shortened) == (1, True)
        part = shortened(resized(whole, 2), 1200, cluster._dialect)
        header, script = "\n".join([*cluster._header(part), ""]), cluster._script_for(part)
    assert [line for line in lines if line not in header] == []
    assert f"--nworkers 2 --nthreads 1 --memory-limit {2**30} " in script


@pytest.mark.parametrize(("least", "threads"), [(1, 1), (2, 2), (6, 2), (8, 4), (16, 4)])
def test_workers_are_as_large_as_the_smallest_job_allows(least, threads):
    with pool(cores=16, min_cores=least) as (_, whole):
        assert (whole.threads, whole.fewest_workers * threads) == (threads, least)


def test_workers_that_are_larger_than_min_cores_draw_a_warning():
    with pytest.warns(match="smallest job has 4 cores"), pool(processes=2) as (_, whole):
        assert (resized(whole, whole.fewest_workers).job_cpu, whole.threads) == (4, 4)


@pytest.mark.parametrize(
    ("cls", "options", "why"),
    [
        (SlurmCluster, {"nodes": 2}, "nodes=2"),
        (SlurmCluster, {"job_extra_directives": ["--gpus=1"]}, "GPUs"),
        (SlurmCluster, {"job_extra_directives": ["--exclusive"]}, "a directive"),
        (SlurmCluster, {"job_extra_directives": ["-c 8"]}, "a directive"),
        (SlurmCluster, {"job_extra_directives": ["--mem=8G"]}, "a directive"),
        (SlurmCluster, {"memory": 0}, "all of a node's memory"),
        (PBSCluster, {"resource_spec": "select=1:ncpus=8"}, "resource_spec"),
        (SGECluster, {"job_extra_directives": ["-pe smp 8"]}, "a directive"),
    ],
)
def test_jobs_whose_size_is_fixed_otherwise_stay_whole_and_say_so(cls, options, why):
    with pytest.warns(match=f"stay whole.*{why}"), pool(cls, **options) as (cluster, whole):
        assert whole.fewest_workers == cluster._workers_per_job


def test_memory_for_each_core_needs_no_help():
    with pool(job_extra_directives=["--mem-per-cpu=1G"]) as (_, whole):
        assert resized(whole, whole.fewest_workers).memory_limit == 2**30


@pytest.mark.parametrize(
    "options",
    [{"walltime": None}, {"job_extra_directives": ["--time=4:00:00"]}, {"min_cores": None}],
)
def test_a_walltime_is_shortened_only_if_it_is_ours_to_set(options):
    with pool(**options) as (_, whole):
        assert not whole.may_be_shortened


@pytest.mark.parametrize("value", [9, 0, "some"])
def test_a_bad_min_cores_is_refused(value):
    with pytest.raises(ValueError, match="min_cores"):
        SlurmCluster(**{**BASE, "min_cores": value})


def test_bounds_need_not_be_whole_jobs():
    with pool(min_cores=2) as (cluster, _):
        assert cluster.adapt(maximum_jobs=3).maximum * 2 == 24
        assert cluster.adapt(maximum_cores=11).maximum * 2 == 10
        with pytest.raises(ValueError, match="less than one job of 1 worker"):
            cluster.adapt(maximum_cores=1)


def test_a_pool_with_its_own_cores_does_not_inherit_min_cores():
    with pool() as (cluster, _):
        cluster.add_pool("same", queue="other")
        cluster.add_pool("whole", cores=4)
        cluster.add_pool("own", cores=4, min_cores=2, maximum=3)
        fewest = map(cluster._provisioner.pools.fewest_workers, ["same", "whole", "own"])
        assert list(fewest) == [1, None, 2]


@pytest.mark.parametrize(("start", "known"), [("2031-01-01T00:00:00", True), ("N/A", False)])
def test_slurms_estimate_of_the_start_is_read(start, known):
    status = parse_listing(f"7|PENDING|Resources|30:00|30:00|0:00|4|{start}|/a|b/job.sh", "", 1.9e9)
    assert (status.script, status.cores) == ("/a|b/job.sh", 4)
    assert math.isclose(status.seconds_to_start or 0, known * 2.5e7, rel_tol=0.01)
