"""Work that is longer than a job, and the choice of a pool."""

import pytest

from tests.adaptive.simulated import Run
from tests.tasks import where
from tidemill import Client, LocalCluster
from tidemill.adaptive.pools import MAIN
from tidemill.model.notice import notice_for
from tidemill.simulation.batch_system import Partition


def test_a_task_that_outlasts_a_job_moves_to_ever_longer_pools():
    pools = {
        name: Partition(1, 1, 30, walltime=hours * 3600) for name, hours in (("4h", 4), ("day", 24))
    }
    run = Run(pools=pools, walltime=3600)
    (key,) = run.stage("long", 1, seconds=5 * 3600)
    run.finish([key])
    assert run.sim.value(key) is not None and run.sim.run_counts[key] == 3
    assert run.jobs_of(MAIN) and len(run.jobs_of("day")) == 1


def test_notice_is_a_tenth_of_the_job_within_bounds():
    assert [notice_for(0, 5, life) for life in (8, 30, 600, 86400)] == [4, 5, 60, 300]
    assert [notice_for(900, 5, life) for life in (600, 86400)] == [300, 900]
    assert notice_for(None, 20, 86400) == 20


def test_a_task_runs_in_the_pool_that_it_names():
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster, Client(cluster) as client:
        cluster.add_pool("side", maximum_jobs=1)
        names = client.gather(client.map(where, range(5), pool="side"))
        assert set(names) == {"side-0"}
        assert client.submit(where, pool="default").result() == 0
        assert client.submit(lambda pool: pool, pool="mine").result() == "mine"
        assert client.shell("true", pool="side").result().returncode == 0
        with pytest.raises(Exception, match=r"'sde'.*'side'"):
            client.shell("true", pool="sde").result()
