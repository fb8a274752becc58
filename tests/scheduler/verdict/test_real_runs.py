"""Runs that are made slow in one known way each, and the verdicts on them."""

import json
import os
import time

import pytest

from tests.dashboard.support import story_of
from tests.support import run_python, wait_until
from tests.tasks import held, slow_inc
from tidemill import Client, LocalCluster, wait

pytestmark = pytest.mark.long


def start(**options):
    return Client(**{"n_workers": 2, "dashboard_address": None, **options})


def verdict_of(cluster):
    return cluster.sync(cluster.scheduler._history.verdict)


def only_advice(cluster):
    [advice] = verdict_of(cluster)["advice"]
    return advice["cause"], advice["text"]


def nap(seconds, *_inputs):
    time.sleep(seconds)


def naps(client, seconds, count, **options):
    client.gather(client.map(nap, [seconds] * count, pure=False, **options))


class SlowToLoad:
    def __getstate__(self):
        return bytes(100_000)

    def __setstate__(self, state):
        time.sleep(0.1)


def test_a_healthy_run_gets_no_advice_and_its_time_adds_up(tmp_path):
    with start() as client:
        began = time.monotonic()
        first = client.map(nap, [0.1, 0.15, 0.2, 0.3] * 8, pure=False)
        client.submit(len, [client.submit(nap, 0.05, each) for each in first]).result()
        elapsed = time.monotonic() - began
        time.sleep(0.5)  # The pause between two cells of a notebook.
        naps(client, 0, 1)
    verdict = story_of(client.cluster, tmp_path)["verdict"]
    assert verdict["advice"] == []
    assert sum(verdict["time"].values()) == pytest.approx(verdict["seconds"], abs=0.01)
    assert verdict["time"]["running"] >= 7.6 / 2 - 0.05 and verdict["without_tasks"] >= 0.5
    assert 3.8 <= verdict["seconds"] <= elapsed + 1
    assert [(k["name"], k["tasks"]) for k in verdict["critical_path"]["kinds"]] == [
        ("nap", 2),
        ("len", 1),
    ]


def test_a_straggler_is_named_while_it_runs_and_in_the_status(gate):
    with start() as client:
        quick = client.map(held, [gate.parent] * 199, range(199))
        slow = client.submit(held, gate, key="held-1")
        wait(quick)
        wait_until(lambda: verdict_of(client.cluster)["advice"], pause=0.2)
        assert "'held-1' has run for" in only_advice(client.cluster)[1]
        gate.touch()
        slow.result()
        command = ("-m", "tidemill", "status", client.cluster.scheduler_address)
        text, data = run_python(*command).stdout, json.loads(run_python(*command, "--json").stdout)
    assert "\nAdvice:  A straggler held up the run: 'held-1' took" in text
    assert "199 other tasks of held" in text and "% idle\nPath:    the critical path" in text
    assert [each["cause"] for each in data["verdict"]["advice"]] == ["stragglers"]


@pytest.mark.parametrize("ending", ["raises", "is cancelled", "is left"])
def test_a_straggler_that_gives_no_result_is_still_named_in_the_report(ending, gate, tmp_path):
    def step(number):
        if number == 7:
            held(gate)
            raise TimeoutError

    with start(n_workers=1, threads_per_worker=4) as client:
        futures = client.map(step, range(40))
        wait_until(lambda: verdict_of(client.cluster)["advice"], pause=0.2)
        seconds = verdict_of(client.cluster)["seconds"]
        if ending != "is left":
            gate.touch() if ending == "raises" else futures[7].cancel()
            wait_until(lambda: len(client.get_task_stream()) == 40)
    verdict = story_of(client.cluster, tmp_path)["verdict"]
    assert [each["cause"] for each in verdict["advice"]] == ["stragglers"]
    assert verdict["critical_path"]["longest"]["key"] == futures[7].key
    assert verdict["time"]["running"] > 0.2 * seconds


def test_long_tasks_that_keep_every_thread_busy_are_no_stragglers():
    with start() as client:
        client.gather(client.map(nap, [3, 3, *[0.01] * 40], pure=False))
        assert verdict_of(client.cluster)["advice"] == []


def test_tasks_that_wait_for_a_resource():
    with start(n_workers=1, threads_per_worker=4, resources={"licence": 1}) as client:
        naps(client, 0.2, 16, resources={"licence": 1})
        assert only_advice(client.cluster)[0] == "scarce resource"


def test_an_input_that_is_loaded_again_and_again():
    with start() as client:
        [table] = client.scatter({"table": SlowToLoad()}).values()
        client.gather(client.map(nap, [0.01] * 60, [table] * 60, pure=False))
        cause, text = only_advice(client.cluster)
        assert verdict_of(client.cluster)["time"]["loading"] >= 2.9
    assert cause == "reloading" and "'table'" in text and "shared=True" in text


def test_memory_that_is_asked_for_and_not_used():
    with start(n_workers=1, threads_per_worker=4, memory_limit="2 GiB") as client:
        naps(client, 0.25, 16, resources={"memory": "1.5 GiB"})
        cause, text = only_advice(client.cluster)
    assert cause == "unused memory" and "nap ask for 1.5 GiB" in text


def test_a_worker_that_is_paused_while_one_task_holds_its_memory(gate):
    def hoard():
        block = b"x" * 400_000_000
        held(gate)
        return len(block)

    with start(n_workers=1, threads_per_worker=4, memory_limit="500 MB") as client:
        hoarder = client.submit(hoard)
        [worker] = client.cluster.scheduler._driver.state.roster.workers.values()
        wait_until(lambda: worker.is_paused)
        others = client.map(nap, [0.01] * 20, pure=False)
        wait_until(lambda: verdict_of(client.cluster)["advice"], pause=0.2)
        assert only_advice(client.cluster)[0] == "short of memory"
        gate.touch()
        wait([hoarder, *others])


def test_threads_that_take_turns_are_told_from_those_that_wait():
    def spin():
        while True:
            pass

    with start(n_workers=1, threads_per_worker=4) as client:
        [worker] = client.cluster.scheduler._driver.state.roster.workers.values()
        futures = [*client.map(time.sleep, [60] * 2, pure=False), client.submit(spin, pure=False)]
        wait_until(lambda: worker.busy_slots == 3 and worker.cpu > 0.1 and not worker.contending)
        futures.append(client.submit(spin, pure=False))
        wait_until(lambda: worker.contending == 2)
        client.cancel(futures)


def test_a_maximum_that_was_the_limit():
    with start(n_workers=0) as client:
        client.cluster.adapt(maximum=2)
        naps(client, 0.5, 24)
        cause, text = only_advice(client.cluster)
    assert cause == "maximum" and "its maximum of 2 workers" in text


def test_a_chain():
    with start() as client:
        future = 0
        for _ in range(20):
            future = client.submit(slow_inc, future, 0.25)
        future.result()
        cause, text = only_advice(client.cluster)
        assert verdict_of(client.cluster)["critical_path"]["seconds"] >= 5
    assert cause == "critical path" and "a chain of 20 tasks" in text


def test_a_program_that_waits_for_each_task():
    with start() as client:
        for _ in range(20):
            naps(client, 0.2, 1)
        assert only_advice(client.cluster)[0] == "one at a time"


def test_tasks_that_name_their_worker():
    with start(n_workers=3) as client:
        naps(client, 0.2, 20, workers=[0])
        cause, text = only_advice(client.cluster)
    assert cause == "named workers" and "only run on 0" in text


def test_workers_that_are_slow_to_start(tmp_path):
    (preload := tmp_path / "slow.py").write_text("import time; time.sleep(4)")
    options = {"n_workers": 0, "dashboard_address": None, "preload": [str(preload)]}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(maximum=2)
        naps(client, 0.1, 2)
        assert only_advice(cluster)[0] == "start-up"
        assert verdict_of(cluster)["time"]["start_up"] > 3


def test_work_that_was_done_twice(tmp_path):
    def unreliable(path):
        time.sleep(0 if path.exists() else 2)
        if not path.exists():
            path.touch()
            os._exit(1) if path.name == "0" else 1 / 0

    with start() as client:
        client.gather(client.map(unreliable, [tmp_path / str(n) for n in range(4)], retries=1))
        advice = verdict_of(client.cluster)["advice"][0]
    assert advice["cause"] == "repeated work" and "4 runs" in advice["text"]
