"""What dask does not promise of actors. The rest is in tests/parity."""

import ctypes
import os
import signal
import threading

import pytest

from tests.support import until, wait_until
from tests.tasks import held, inc, note, notes
from tidemill import Client, LocalCluster, Lock, get_client, get_worker


class Tally:
    def __init__(self, ballast=0):
        self.seen = []
        self.ballast = bytes(ballast)

    def add(self, item):
        self.seen.append(item)
        return len(self.seen)

    def where(self):
        return get_worker().address

    def pid(self):
        return os.getpid()

    def hold(self, gate, log):
        return self.add(held(gate, "held", log))

    def start(self, n):
        self.future = get_client().submit(inc, n)

    def outcome(self):
        return self.future.result()


class Rooted(Tally):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def test_actors_spread_over_the_workers(client):
    tallies = client.gather([client.submit(Tally, actor=True) for _ in range(4)])
    homes = [each.where().result() for each in tallies]
    assert sorted(homes) == sorted([*client.nthreads()] * 2)


def test_attributes_of_the_instance_can_be_read(client):
    tally = client.submit(Tally, actor=True).result()
    tally.add("a").result()
    assert tally.seen == ["a"]
    with pytest.raises(AttributeError, match="unseen"):
        _ = tally.unseen


def test_a_function_that_names_the_keyword_gets_it(client):
    def cast(actor, fifo_timeout=None):
        return actor, fifo_timeout

    assert client.submit(cast, actor=True, fifo_timeout=3).result() == (True, 3)
    assert client.gather(client.map(lambda _, actor: actor, [1], actor="Ann")) == ["Ann"]


async def test_an_actor_keeps_its_worker_and_no_other(make_cluster):
    cluster = await make_cluster(n_workers=3)
    async with Client(cluster) as client:
        await client.wait_for_workers(3)
        tally = await client.submit(Tally, actor=True)
        home = await tally.where()
        cluster.adapt(minimum=0, maximum=3, interval="10 ms", wait_count=1)
        await until(lambda: list(cluster.scheduler.workers) == [home])
        assert await tally.where() == home
        del tally
        await until(lambda: not cluster.scheduler.workers)


@pytest.mark.parametrize("ballast", [0, 1_000_000])
def test_an_actor_moves_with_its_state_and_loses_no_call(client, gate, tmp_path, ballast):
    tally = client.submit(Tally, ballast, actor=True).result()
    home = tally.where().result()
    tally.start(41).result()
    calls = [tally.hold(gate, tmp_path / "log")]
    wait_until((tmp_path / "log").exists)
    retiring = threading.Thread(target=client.retire_workers, args=[home])
    retiring.start()
    wait_until(lambda: client.scheduler_info()["workers"][home]["status"] != "running")
    calls += map(tally.add, range(20))
    gate.touch()
    retiring.join()
    assert [each.result() for each in calls] == list(range(1, 22))
    assert tally.seen == ["held", *range(20)]
    assert list(client.nthreads()) == [tally.where().result()] != [home]
    assert (len(tally.ballast), tally.outcome().result()) == (ballast, 42)


def test_an_actor_keeps_alive_the_actors_that_it_is_given(client):
    class Keeper:
        def __init__(self, first):
            self.kept = [first]

        def keep(self, other):
            self.kept.append(other)

        def add_to_all(self):
            return [each.add("item").result() for each in self.kept]

    keeper = client.submit(Keeper, client.submit(Tally, actor=True), actor=True).result()
    for _ in range(10):
        keeper.keep(client.submit(Tally, actor=True).result()).result()
    assert keeper.add_to_all().result() == [1] * 11


def test_an_actor_waits_in_the_scheduler_while_there_is_no_worker():
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster, Client(cluster) as client:
        tally = client.submit(Tally, 1_000_000, actor=True).result()
        tally.add("before").result()
        cluster.scale(0)
        wait_until(lambda: not cluster.scheduler.workers)
        call = tally.add("after")
        cluster.adapt(maximum=1)
        assert call.result() == 2


def test_an_actor_that_cannot_be_pickled_keeps_its_worker_from_retiring(client):
    rooted = client.submit(Rooted, actor=True).result()
    home = rooted.where().result()
    assert client.retire_workers(home) == {}
    assert rooted.add("still here").result() == 1


def test_an_actor_does_not_move_while_it_holds_a_lease(client):
    class Holder(Tally):
        def take(self):
            self.lock = Lock("door")
            self.lock.acquire()

        def give(self):
            self.lock.release()

    holder = client.submit(Holder, actor=True).result()
    home = holder.where().result()
    holder.take().result()
    assert client.retire_workers(home) == {}
    assert Lock("door").locked()
    holder.give().result()
    assert list(client.retire_workers(home)) == [home]


def test_the_calls_of_a_lost_actor_fail_and_say_so(client, gate, tmp_path):
    future = client.submit(Tally, actor=True)
    tally = future.result()
    pid = tally.pid().result()
    calls = [tally.hold(gate, tmp_path / "log"), tally.add("queued")]
    wait_until((tmp_path / "log").exists)
    os.kill(pid, signal.SIGKILL)
    for call in calls:
        with pytest.raises(RuntimeError, match="Worker holding Actor was lost"):
            call.result()
    wait_until(lambda: future.status == "error")
    with pytest.raises(RuntimeError, match=r"Worker holding Actor was lost.*Create it again"):
        tally.add("late").result()
    with pytest.raises(RuntimeError, match="Worker holding Actor was lost"):
        client.submit(lambda handle: handle.add("by a task").result(), future).result()


def test_an_actor_may_wait_for_tasks_while_tasks_wait_for_it():
    with Client(n_workers=1, dashboard_address=None) as client:
        tally = client.submit(Tally, actor=True).result()

        def use(n):
            tally.start(n).result()
            return tally.outcome().result()

        assert client.submit(use, 1).result() == 2


def test_what_cannot_be_pickled_fails_the_call_alone(client):
    rooted = client.submit(Rooted, actor=True).result()
    with pytest.raises(TypeError, match="The result could not be pickled"):
        _ = rooted.lock
    with pytest.raises(TypeError, match="The call of add could not be pickled"):
        rooted.add(threading.Lock())
    assert rooted.add(1).result() == 1


def test_cancelling_a_task_that_cannot_be_interrupted_spares_the_actor_beside_it(tmp_path):
    def stubborn(log):
        note(log, "asleep")
        ctypes.CDLL(None).sleep(2)

    with Client(n_workers=1, dashboard_address=None) as client:
        tally = client.submit(Tally, actor=True).result()
        sleeper = client.submit(stubborn, tmp_path / "log")
        wait_until(lambda: notes(tmp_path / "log"))
        sleeper.cancel()
        assert client.submit(os.getpid).result() == tally.pid().result()


def test_a_restart_ends_every_actor(client):
    tally = client.submit(Tally, actor=True).result()
    client.restart()
    with pytest.raises(RuntimeError, match="Worker holding Actor was lost"):
        tally.add(1).result()
