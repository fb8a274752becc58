import multiprocessing
import os
import threading

import pytest

from tests.support import PATIENCE, in_a_process, wait_until
from tests.tasks import held, inc
from tidemill import Client, Lock, as_completed, get_client, wait
from tidemill.client.session.states import LOCK

FORK = multiprocessing.get_context("fork")


@in_a_process
def test_what_a_child_inherits_raises_at_once_and_leaves_the_parent_alone(gate):
    def in_the_child():
        for use in (
            pending.result,
            standard.result,
            lambda: wait([pending]),
            lambda: next(arrivals),
            lambda: client.gather([pending]),
            lambda: client.submit(inc, 1),
            lambda: executor.submit(inc, 1),
            client.nthreads,
            client.shutdown,
            lock.acquire,
            lock.release,
            lambda: client.cluster.scale(3),
            client.cluster.get_logs,
            lambda: Client(client.cluster),
        ):
            with pytest.raises(RuntimeError, match="inherited through a fork"):
                use()
        with pytest.raises(ValueError, match="Start a Client"):
            get_client()
        assert (done.result(), pending.done()) == (2, True)
        with Client(client.cluster.scheduler_address) as own:
            assert own.submit(inc, 5).result() == 6
        executor.shutdown()
        client.close()
        client.cluster.close()

    def hold_the_ledger():
        with LOCK:
            taken.set()
            forked.wait()

    with Client(n_workers=2, dashboard_address=None) as client:
        executor, lock = client.get_executor(), Lock("mine", client)
        done, pending = client.submit(inc, 1), client.submit(held, gate, 7)
        standard, arrivals = executor.submit(inc, pending), as_completed([pending])
        wait(done)
        lock.acquire()
        taken, forked = threading.Event(), threading.Event()
        threading.Thread(target=hold_the_ledger).start()
        taken.wait()
        (child := FORK.Process(target=in_the_child, daemon=True)).start()
        forked.set()
        child.join(PATIENCE)
        assert child.exitcode == 0
        gate.touch()
        assert (pending.result(), standard.result(), lock.locked()) == (7, 8, True)


@in_a_process
def test_a_child_does_not_keep_a_closed_clients_lock():
    with Client(n_workers=0, processes=False, dashboard_address=None) as client:
        with Client(client.cluster.scheduler_address) as other:
            Lock("theirs", other).acquire()
            FORK.Process(target=os.read, args=(os.pipe()[0], 1), daemon=True).start()
        wait_until(lambda: not Lock("theirs", client).locked())
