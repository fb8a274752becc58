"""The signatures of clusters and controllers show the options that are really taken."""

import inspect
import pydoc

import pytest

import tidemill
from tidemill import (
    Adaptive,
    BatchCluster,
    Cluster,
    FluxCluster,
    LocalCluster,
    LSFCluster,
    PBSCluster,
    SlurmCluster,
    SpecCluster,
)
from tidemill.cluster.batch.cluster import _MOOT_ELSEWHERE, _NOT_SETTINGS, _REFUSED_ELSEWHERE
from tidemill.cluster.controller import BOUNDS
from tidemill.cluster.options.keywords import keywords_of
from tidemill.cluster.options.sources import Options

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None}
OF_EVERY_POOL = set(keywords_of(SpecCluster.add_pool))
BATCH_CLUSTERS = [SlurmCluster, PBSCluster, LSFCluster, FluxCluster]


def slurm(**options):
    return SlurmCluster(**{"cores": 2, "memory": "1GB", "scheduler_options": LOOPBACK, **options})


def local(**options):
    return LocalCluster(n_workers=0, dashboard_address=None, **options)


def options_of_pool(cluster, name):
    return cluster._provisioner.pools.added[name].template["options"]


def test_the_batch_signatures_name_every_option_that_is_read(monkeypatch):
    read, take = set(), Options.take

    def record(self, name, *rest, **named):
        read.add(name)
        return take(self, name, *rest, **named)

    monkeypatch.setattr(Options, "take", record)
    of_others = {*_MOOT_ELSEWHERE, *_REFUSED_ELSEWHERE}
    with slurm() as cluster:
        named = {*keywords_of(SlurmCluster.__init__)} - {*_NOT_SETTINGS}
        assert read - {"worker_command"} == named - of_others
        read.clear()
        cluster.add_pool("other")
        named = {*keywords_of(SlurmCluster.add_pool)} - OF_EVERY_POOL
        assert read - {"worker_command"} == named - of_others


@pytest.mark.parametrize("cls", [LocalCluster, BatchCluster])
def test_a_pool_types_its_options_as_its_cluster_does(cls):
    of_pool = inspect.signature(cls.add_pool).parameters
    of_cluster = inspect.signature(cls).parameters
    of_base = inspect.signature(SpecCluster.add_pool).parameters
    assert {name: of_pool[name] for name in of_base} == of_base
    for name in of_pool.keys() - of_base.keys():
        assert of_pool[name].annotation == of_cluster[name].annotation, name


def test_adapt_names_the_bounds_and_the_controllers_options():
    of_controller = set(inspect.signature(Adaptive).parameters) - {"cluster", "options"}
    assert set(keywords_of(Cluster.adapt)) == {"Adaptive", *BOUNDS, *of_controller}


@pytest.mark.parametrize("cls", BATCH_CLUSTERS)
def test_a_batch_cluster_inherits_its_options_and_their_help(cls):
    assert cls.__init__ is BatchCluster.__init__
    lines = inspect.getdoc(cls).splitlines()
    explained = {name for line in lines for name in line.split(", ")}
    assert explained >= set(keywords_of(cls.__init__))
    assert f">>> cluster = {cls.__name__}(" in pydoc.render_doc(cls)


def test_a_controller_gets_only_what_was_given():
    class Spare(Adaptive):
        def __init__(self, cluster, spare=0, interval="7s", maximum=5):
            super().__init__(cluster, interval, maximum=maximum)
            self.spare = spare

    assert list(inspect.signature(Spare).parameters) == ["cluster", "spare", "interval", "maximum"]
    with local(processes=False, threads_per_worker=2) as cluster:
        plain = cluster.adapt(Spare, minimum=None)
        assert (plain.spare, plain.interval, plain.maximum) == (0, 7, 5)
        chosen = cluster.adapt(Spare, spare=1, interval=None, maximum_cores=6)
        assert (chosen.spare, chosen.interval, chosen.maximum) == (1, 0.25, 3)


def test_a_batch_pool_keeps_what_it_is_not_given_and_none_drops_it():
    settings = tidemill.config.set({"jobqueue.slurm.queue": "usual"})
    with settings, slurm(queue="long", account="ours", processes=1) as cluster:
        cluster.add_pool("same")
        cluster.add_pool("plain", queue=None, account=None, cores=4)
        same, plain = (options_of_pool(cluster, name)["request"] for name in ("same", "plain"))
    assert (same.queue, same.account, same.processes) == ("long", "ours", 1)
    assert (plain.queue, plain.account, plain.processes) == ("usual", "", 4)


def test_a_local_pool_takes_each_of_its_options_and_keeps_the_rest():
    with local(processes=False, threads_per_worker=3, memory_limit="1GB") as cluster:
        cluster.add_pool("same")
        cluster.add_pool("free", memory_limit=None, threads_per_worker=1, resources={"gpus": 1})
        cluster.add_pool("dask", nthreads=2)
        same, free, dask = (options_of_pool(cluster, name) for name in ("same", "free", "dask"))
        for name in ("env", "environment"):
            with pytest.raises(ValueError, match="processes=True"):
                cluster.add_pool("other", **{name: {}})
    assert same == cluster.new_spec["options"]
    assert free == same | {"memory_limit": None, "nthreads": 1, "resources": {"gpus": 1}}
    assert dask == same | {"nthreads": 2}


@pytest.mark.parametrize(
    ("build", "mistake", "meant"),
    [
        (LocalCluster, "nworkers", "n_workers"),
        (LocalCluster, "threads", "threads_per_worker"),
        (SpecCluster, "run_dir", "run_directory"),
        (SlurmCluster, "core", "cores"),
        (SlurmCluster, "partition", "queue"),
        (PBSCluster, "wall_time", "walltime"),
    ],
)
def test_a_constructor_guesses_what_was_meant(build, mistake, meant):
    with pytest.raises(TypeError, match=f"{build.__name__} .* '{mistake}'. Did you mean '{meant}'"):
        build(**{mistake: 1})


def test_adapt_and_add_pool_guess_what_was_meant():
    with slurm() as batch, local(processes=False) as here:
        for call, mistake, advice in [
            (batch.adapt, "max_jobs", "Did you mean 'maximum_jobs', which cluster.adapt() takes?"),
            (batch.adapt, "max_workers", "Did you mean 'maximum'?"),
            (lambda **kw: Adaptive(batch, **kw), "maximum_jobs", "Give it to cluster.adapt()."),
            (lambda **kw: batch.add_pool("a", **kw), "qeue", "Did you mean 'queue'?"),
            (lambda **kw: batch.add_pool("a", **kw), "max_pending", "the cluster's constructor."),
            (lambda **kw: here.add_pool("a", **kw), "resource", "Did you mean 'resources'?"),
            (lambda **kw: here.add_pool("a", **kw), "xyz", "unexpected keyword argument 'xyz'."),
        ]:
            with pytest.raises(TypeError) as caught:
                call(**{mistake: 1})
            assert str(caught.value).endswith(advice)


def test_only_slurm_takes_use_allocation():
    with pytest.raises(TypeError, match="use_allocation"):
        PBSCluster(cores=1, memory="1GB", use_allocation=True)
