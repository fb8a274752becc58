import os
import signal
import sys
import threading
import traceback

import pytest

import tidemill
from tests.support import wait_until
from tests.tasks import divide, held, identity, inc, note, noted, notes
from tidemill import CancelledError, Client, KilledWorker, wait


def explode():
    raise ValueError("cannot be rebuilt")


class Unloadable:
    def __call__(self):
        pass

    def __reduce__(self):
        return explode, ()


class Picky(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


class Halt(BaseException):
    pass


def throw(make_error):
    raise make_error()


def fail_until_noted(log, times):
    note(log, "attempt")
    return divide(1, len(notes(log)) >= times)


def test_an_exception_keeps_its_type_and_traceback_and_reaches_dependants(client):
    future = client.submit(divide, 1, 0)
    dependant = client.submit(inc, client.submit(inc, future))
    with pytest.raises(ZeroDivisionError) as caught:
        dependant.result()
    assert traceback.extract_tb(caught.tb)[-1].name == "divide"
    assert future.status == "error"
    assert isinstance(future.exception(), ZeroDivisionError)
    assert [frame.name for frame in traceback.extract_tb(future.traceback())] == ["divide"]


def test_awkward_exceptions_arrive_whole(client):
    def recurse():
        recurse()

    def chained():
        raise KeyError("outer") from OSError(2, "inner")

    assert client.submit(throw, lambda: Picky(7, "no")).exception().code == 7
    assert client.submit(b"\xff".decode).exception().encoding == "utf-8"
    assert client.submit(chained).exception().__cause__.errno == 2
    assert isinstance(client.submit(recurse).exception(), RecursionError)
    assert len(str(client.submit(throw, lambda: ValueError("x" * 10**6)).exception())) == 10**6
    assert isinstance(client.submit(throw, Halt).exception(), Halt)


LOCK_TEXT = "cannot pickle '_thread.lock'"


def closing_over_a_lock():
    lock = threading.Lock()
    return lambda: lock


@pytest.mark.parametrize(
    ("call", "where", "cause"),
    [
        (lambda: (closing_over_a_lock(),), "function lambda could not be pickled", LOCK_TEXT),
        (lambda: (identity, [threading.Lock()]), "arguments .* could not be pickled", LOCK_TEXT),
        (lambda: (threading.Lock,), "result, of type lock, could not be pickled", LOCK_TEXT),
        (lambda: (Unloadable(),), "function could not be unpickled", "rebuilt"),
        (lambda: (identity, Unloadable()), "arguments could not be unpickled", "rebuilt"),
        (lambda: (Unloadable,), "could not be unpickled", "rebuilt"),
        (lambda: (sys.exit, 3), r"sys\.exit\(3\)", "SystemExit"),
        (lambda: (throw, KeyboardInterrupt), "raised", "KeyboardInterrupt"),
    ],
)
def test_what_cannot_travel_or_exits_fails_one_future(processes, call, where, cause):
    with Client(n_workers=1, processes=processes, dashboard_address=None) as client:
        workers = client.nthreads()
        future = client.submit(*call())
        for each in (future, client.submit(identity, future)):
            with pytest.raises(Exception, match=where) as caught:
                each.result()
            assert cause in str(caught.value)
            assert each.status == "error"
        assert client.submit(inc, 1).result() == 2
        assert client.nthreads() == workers


def test_retries(client, tmp_path):
    assert client.submit(fail_until_noted, tmp_path / "a", 3, retries=2).result() == 1
    assert client.submit(fail_until_noted, tmp_path / "b", 3, retries=1).exception()
    assert len(notes(tmp_path / "b")) == 2


def test_retry_reruns_the_failure_that_caused_this_one(client, tmp_path):
    future = client.submit(inc, client.submit(fail_until_noted, tmp_path / "log", 2))
    assert future.exception()
    future.retry()
    assert future.result() == 2


def test_cancel_reaches_dependants_and_frees_the_key(client, gate, tmp_path):
    log = tmp_path / "log"
    first = client.submit(held, gate)
    second = client.submit(noted, log, "second", first)
    third = client.submit(noted, log, "third", second)
    second.cancel()
    assert (first.status, second.cancelled(), third.cancelled()) == ("pending", True, True)
    for future in (second, third, client.submit(inc, second)):
        with pytest.raises(CancelledError):
            future.result()
    again = client.submit(noted, log, "second", first)
    gate.touch()
    assert again.result() == "second"
    assert notes(log) == ["second"]


def test_one_client_cannot_cancel_or_release_for_another(client, gate):
    with Client(client.cluster.scheduler_address) as other:
        mine, theirs = client.submit(held, gate, 1), other.submit(held, gate, 1)
        borrowed = other.submit(inc, client.submit(inc, 10))
        assert borrowed.result() == 12
        mine.cancel()
        gate.touch()
        assert theirs.result() == 1


def crash(n):
    if n == 50:
        os.kill(os.getpid(), signal.SIGKILL)
    return n


def test_a_crashing_task_fails_alone_and_its_neighbours_run_once(tmp_path):
    log = tmp_path / "log"
    with tidemill.config.set({"scheduler.allowed-failures": 1}):
        client = Client(n_workers=2, dashboard_address=None)
    with client:
        futures = client.map(lambda n: noted(log, crash(n)), range(100))
        wait(futures)
        with pytest.raises(KilledWorker, match="SIGKILL") as caught:
            futures[50].result()
        assert caught.value.task == futures[50].key
        assert client.gather(futures, errors="skip") == [n for n in range(100) if n != 50]
        assert len(notes(log)) == 99
        client.wait_for_workers(2)


def test_closing_the_cluster_ends_every_wait(client, gate):
    done, pending = client.submit(inc, 1), client.submit(held, gate)
    wait(done)
    closer = threading.Thread(target=client.cluster.close)
    closer.start()
    with pytest.raises(CancelledError, match="scheduler has closed"):
        pending.result()
    closer.join()
    wait_until(lambda: client.status == "closed")
    assert done.result() == 2
    with pytest.raises(RuntimeError, match="closed"):
        client.submit(inc, 1)
