"""A task that needs several workers of a local cluster either runs or says why it cannot."""

import pytest

from tests.machine import require_mpi
from tests.support import PATIENCE, wait_until
from tests.tasks import inc
from tidemill import Client, Unschedulable


@pytest.fixture
def client():
    with Client(n_workers=0, dashboard_address=None) as client:
        yield client


@pytest.mark.parametrize("needs", [{"cores": 4}, {"ranks": 3}, {"cores": 3, "gpus": 1}])
def test_the_maximums_of_pools_do_not_add_up(client, needs):
    client.cluster.adapt(maximum=2)
    client.cluster.add_pool("more", maximum=2, resources={"gpus": 1})
    with pytest.raises(Unschedulable, match=r"is 2\. .* one pool a size or a maximum"):
        client.shell("true", resources=needs).result(PATIENCE)


def test_the_first_pool_that_can_be_wide_enough_grows(client):
    main = client.cluster.adapt(maximum=1)
    client.cluster.add_pool("more", maximum=3)
    assert client.submit(inc, 1, resources={"cores": 3}).result(PATIENCE) == 2
    assert not main.log


@pytest.mark.parametrize("kept", ["fixed", "minimum"])
def test_the_workers_that_other_pools_keep_count(client, kept):
    if kept == "fixed":
        client.cluster.scale(1)
    else:
        client.cluster.adapt(minimum=1, maximum=1)
    client.cluster.add_pool("more", maximum=2)
    assert client.submit(inc, 1, resources={"cores": 3}).result(PATIENCE) == 2


@pytest.mark.parametrize("target_duration", [None, 5])
def test_a_pool_grows_for_the_devices_of_all_ranks(target_duration):
    require_mpi()
    each = {"threads_per_worker": 4, "resources": {"gpus": 1}}
    with Client(n_workers=0, dashboard_address=None, **each) as client:
        client.cluster.adapt(maximum=2, target_duration=target_duration)
        with pytest.raises(Unschedulable, match="ranks=3"):
            client.shell("true", resources={"ranks": 3, "gpus": 1}).result(PATIENCE)
        client.shell("true", resources={"ranks": 2, "gpus": 1}).result(PATIENCE)


def test_a_task_for_a_pool_that_may_have_no_workers_says_so_and_keeps_none(client):
    main = client.cluster.adapt(maximum=2)
    client.cluster.add_pool("off", resources={"z": 1}, maximum=0)
    future = client.submit(inc, 1, resources={"z": 1})
    assert "'off' could run tasks that need z=1, but its maximum is 0" in future.explain()
    assert client.submit(inc, 2).result() == 3
    wait_until(lambda: not client.cluster.workers)
    assert "'off' could run" in main.explain()


def test_such_a_task_is_announced_while_there_are_other_workers(client, caplog):
    client.cluster.scale(1)
    client.cluster.add_pool("off", resources={"z": 1}, maximum=0)
    future = client.submit(inc, 1, resources={"z": 1})
    wait_until(lambda: "its maximum is 0" in caplog.text)
    assert not future.done()
