"""Running tasks again locally, and reading stacks, profiles, the task stream and logs."""

import asyncio
import logging
import os
import re
import sys
import threading
import time
import traceback

import pytest

import tidemill
from tests.dashboard.support import story_in
from tests.support import wait_until
from tests.tasks import divide, held, identity, inc, note, notes
from tidemill import Client, get_task_stream, performance_report, wait
from tidemill.client.debugging import recreating
from tidemill.client.submission.commands import name_of_program


def ratio(values, divisor):
    total = sum(values)
    return total / divisor


def innermost_locals(error):
    return list(traceback.walk_tb(error.__traceback__))[-1][0].f_locals


def test_the_first_failure_is_raised_here_with_its_locals(client):
    large = client.submit(list, range(50_000))
    failed = client.submit(ratio, large, divisor=client.submit(inc, -1), key="the-ratio")
    last = client.submit(inc, client.submit(inc, failed, key="middle"), key="last")
    del large, failed
    wait(last)
    wait_until(lambda: not client.cluster.scheduler._state.replicas.blobs)
    with pytest.raises(ZeroDivisionError) as caught:
        client.recreate_error_locally([client.submit(inc, 1), last])
    seen = innermost_locals(caught.value)
    assert (seen["total"], seen["divisor"], len(seen["values"])) == (sum(range(50_000)), 0, 50_000)
    assert last.exception().__notes__ == [
        "Task 'last' did not run: it depends on 'the-ratio', which failed."
    ]
    assert "its input 'middle' did. The first to fail was 'the-ratio': ZeroDiv" in last.explain()


def test_only_a_dependant_says_which_input_failed(client):
    failed = client.submit(divide, 1, 0, key=("x", 1))
    assert not hasattr(failed.exception(), "__notes__")
    late = client.submit(inc, failed)
    assert str(late.exception()) == "division by zero"
    assert "depends on ('x', 1)," in late.exception().__notes__[0]
    assert "because its input ('x', 1) did: ZeroDivisionError" in late.explain()


def test_any_task_is_run_again_here(client, gate):
    async def coroutine(x):
        await asyncio.sleep(0)
        return x, os.getpid()

    table = client.scatter([list(range(50_000))])[0]
    futures = [
        client.submit(os.getpid),
        client.submit(lambda x, y: (x + y, os.getpid()), client.submit(inc, 1), y=5),
        client.submit(coroutine, "x" * 5000),
        client.submit(identity, table),
        client.submit(len, table),
    ]
    wait(futures)
    here = os.getpid()
    expected = [here, (7, here), ("x" * 5000, here), list(range(50_000)), 50_000]
    assert list(map(client.recreate_task_locally, futures)) == expected
    assert client.recreate_task_locally(client.submit(inc, 1, workers="absent", pure=False)) == 2


def test_a_key_will_do_and_an_error_that_does_not_recur_is_remarked_on(client, caplog):
    caplog.set_level("WARNING", "tidemill")
    here = os.getpid()
    wait(future := client.submit(lambda: 1 / (os.getpid() == here), key=("only", 1)))
    assert (
        client.recreate_error_locally(future.key) == client.recreate_task_locally(future.key) == 1
    )
    assert caplog.text.count("failed on its worker, but not here") == 1
    with pytest.raises(ValueError, match="'absent' was cancelled, or has been released"):
        client.recreate_error_locally("absent")


@pytest.mark.parametrize(
    "line",
    [
        "./sim 1",
        'PASSWORD="my secret" sim',
        "PASSWORD=$(echo secret) TOKEN=`cat secret` OTHER=a\\ secret sim",
        "cd /data/run && env A=1 /opt/sim; cat out",
        "set -e\nmodule load gcc\nexport A=1; $PREFIX sim",
        ["env", "A=my secret", "sim"],
    ],
)
def test_a_command_is_named_for_its_program_and_never_for_a_value(line):
    assert name_of_program(line) == "sim"


def test_what_cannot_be_run_here_says_why(client):
    done = client.submit(len, client.submit(bytes, 100_000, key="large"))
    done.result()
    wait_until(lambda: "large" not in client.cluster.scheduler.tasks)
    for future, why in [
        (done, "its large input 'large' has been released"),
        (client.scatter(5), "scattered data"),
        (client.shell("true"), "is a command"),
    ]:
        with pytest.raises(ValueError, match=why):
            client.recreate_task_locally(future)
    with pytest.raises(ValueError, match="No errored futures"):
        client.recreate_error_locally(done)


def test_a_task_that_finishes_while_its_inputs_are_being_asked_for(client, gate, monkeypatch):
    future = client.submit(inc, client.submit(held, gate, 1))

    def only_once_it_has_finished(*args):
        gate.touch()
        wait(future)
        return tidemill.Future(*args)

    monkeypatch.setattr(recreating, "Future", only_once_it_has_finished)
    assert client.recreate_task_locally(future) == 2


def test_the_calls_of_finished_tasks_are_kept_within_a_limit(client):
    futures = [client.submit(len, os.urandom(30_000)) for _ in range(700)]
    wait(futures)
    assert client.recreate_task_locally(futures[-1]) == 30_000
    with pytest.raises(ValueError, match="finished long ago"):
        client.recreate_task_locally(futures[0])
    client.cancel(futures)
    client.submit(len, os.urandom(30_000)).result()
    assert len(client.cluster.scheduler._state.graph.recipes._latest) == 1


async def test_the_asynchronous_forms(make_cluster, gate, tmp_path):
    async with Client(await make_cluster(n_workers=1, threads_per_worker=2)) as client:
        with pytest.raises(ZeroDivisionError):
            await client.recreate_error_locally(client.submit(divide, 1, 0))
        assert await client.recreate_task_locally(client.submit(asyncio.sleep, 0, "x")) == "x"
        async with get_task_stream() as stream, performance_report(tmp_path / "run.html"):
            future = client.submit(held, gate)
            while "in held" not in str(await client.call_stack(future)):
                await asyncio.sleep(0.01)
            while not (await client.profile("held"))["count"]:
                await asyncio.sleep(0.01)
            gate.touch()
            await future
        assert future.key in [run["key"] for run in stream.data]
        assert "held" in [box[3] for box in story_in(tmp_path / "run.html")["flame_graph"]]
        assert "ZeroDivisionError" in str(await client.get_worker_logs())


def hold_the_gil(log):
    note(log, "began")
    re.match("(a+)+$", "a" * 60 + "b")


async def await_for_ever(log):
    note(log, "began")
    await asyncio.Event().wait()


async def block_the_loop(log):
    held(log.with_name("never"), "began", log)


def wait_for_another(log):
    tidemill.get_client().submit(held, log.with_name("never"), "began", log).result()


def deadlock(log):
    with (lock := threading.Lock()):
        note(log, "began")
        lock.acquire()


def stack_of(client, future):
    [stacks] = client.call_stack(future).values()
    return stacks[future.key]


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "line", "resources"),
    [
        (hold_the_gil, "re.match(", None),
        (hold_the_gil, "re.match(", {"walltime": 100}),  # In a process of its own.
        (deadlock, "lock.acquire()", None),
        (await_for_ever, "await asyncio.Event()", None),
        (block_the_loop, "held(log", None),
        (wait_for_another, ".result()", None),
    ],
)
def test_a_stuck_task_shows_its_line(function, line, resources, tmp_path):
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        future = client.submit(function, log := tmp_path / "log", resources=resources)
        wait_until(lambda: notes(log))

        def first_frame():
            return next(frame for frame in stack_of(client, future) if "File" in frame)

        wait_until(lambda: line in first_frame())
        assert f"in {function.__name__}\n" in first_frame() and future.status == "pending"


def test_stacks_are_chosen_by_future_or_key_and_list_a_commands_processes(client, gate, tmp_path):
    assert client.call_stack() == {}
    running = client.submit(held, gate, "began", log := tmp_path / "log")
    waiting, command = client.submit(inc, running), client.shell("sleep 1000 | cat")
    wait_until(lambda: notes(log) and "sleeping: sleep 1000)" in str(client.call_stack(command)))

    def keys(*futures, **options):
        return {key for each in client.call_stack(*futures, **options).values() for key in each}

    assert keys() == {running.key, command.key}
    assert keys(waiting) == keys(keys=[running.key]) == {running.key}
    assert keys([]) == set()


def spin_until(gate):
    while not os.path.exists(gate):
        sum(range(1000))


def names_in(tree):
    return {tree["description"]["name"]}.union(*map(names_in, tree["children"].values()))


def samplers(client):
    found = client.run(lambda: [each.name for each in threading.enumerate()]).values()
    return sum("tidemill-sampler" in names for names in found)


@pytest.mark.long
def test_a_profile_is_taken_only_when_asked_for_by_kind_and_on_later_workers(
    gate, tmp_path, caplog
):
    with Client(n_workers=1, threads_per_worker=3, dashboard_address=None) as client:
        client.submit(inc, 1).result()
        assert samplers(client) == 0
        assert client.profile()["count"] == 0 and "only now begun" in caplog.text
        client.cluster.scale(2)
        client.wait_for_workers(2)
        futures = [
            client.submit(held, gate, workers=[0]),
            client.submit(spin_until, gate, workers=[1]),
            client.submit(spin_until, gate, key="apart", resources={"walltime": 100}),
        ]
        kinds = {"held": "held", "spin_until": "spin_until", "apart": "spin_until"}
        wait_until(lambda: all(name in names_in(client.profile(k)) for k, name in kinds.items()))
        gate.touch()
        wait(futures)
        assert "spin_until" not in names_in(client.profile("held"))
        assert "held" not in names_in(client.profile(workers=[1]))
        assert (
            client.profile(start=time.time() + 5)["count"]
            == client.profile(stop="1h")["count"]
            == 0
        )
        by_worker = client.profile(merge_workers=False)
        assert set(by_worker) == set(client.nthreads())
        tree, figure = client.profile("held", filename=tmp_path / "flame.html", sampling=False)
        top = max(tree["children"].values(), key=lambda node: node["count"])["description"]
        assert top["filename"].endswith("tasks.py") and top["line"].strip()
        story = story_in(tmp_path / "flame.html")
        assert [box[3] for box in story["flame_graph"] if not box[0]] == ["held"]
        assert figure._repr_html_().startswith("<iframe") and story["first_page"] == "profile"
        wait_until(lambda: samplers(client) == 0)


def test_sampling_ends_with_the_block_or_the_client_that_wanted_it(client, tmp_path):
    with performance_report(tmp_path / "run.html"):
        wait_until(lambda: samplers(client) == 2)
    wait_until(lambda: samplers(client) == 0)
    with Client(client.cluster) as other:
        other.profile()
        assert samplers(client) == 2
    wait_until(lambda: samplers(client) == 0)


def test_the_task_stream_has_every_run_and_how_it_ended(client, tmp_path):
    client.cluster.scheduler.allowed_failures = 0
    client.gather(client.map(inc, range(1000)))
    began = time.time()
    with get_task_stream(plot="save", filename=tmp_path / "stream.html") as stream:
        client.submit(time.sleep, 0.1, key="slow").result()
        client.submit(bytes, 100_000, key="large").result()
        wait(client.submit(divide, 1, 0, retries=1, key="twice"))
        wait(client.submit(os._exit, 3, key="crash"))
    ended = [(run["key"], run["status"]) for run in stream.data]
    assert ended == [("slow", "OK"), ("large", "OK"), *[("twice", "error")] * 2, ("crash", "lost")]
    slow, large, twice, _, crash = stream.data
    compute = slow["startstops"][-1]
    assert began - 0.05 < compute["start"] <= compute["stop"] - 0.099 < time.time()
    assert large["nbytes"] > 100_000 and twice["cause"].startswith("ZeroDivisionError")
    assert crash["cause"] == "Its worker exited with status 3."
    assert story_in(tmp_path / "stream.html")["first_page"] == "tasks"
    assert len({run["key"] for run in client.get_task_stream()}) == 1004
    assert client.get_task_stream(count=5) == client.get_task_stream(start=began) == stream.data
    assert client.get_task_stream(start=began, count=1) == [slow]
    assert len(client.get_task_stream(stop=began)) == 1000 and not client.get_task_stream(stop="1h")


def chatter():
    print("to stdout", end="", flush=True)
    print(", and more")
    logging.getLogger("mine").warning("to the log")
    print("to stderr", file=sys.stderr)
    raise ValueError("at last")


def test_a_workers_log_outlasts_it(client):
    wait(future := client.submit(chatter, workers=[1]))
    [address] = client.nthreads([1])
    client.retire_workers([1])
    log = client.get_worker_logs()[address]
    assert {("INFO", "to stdout, and more"), ("WARNING", "to stderr")} < set(log)
    assert [level for level, text in log if text.endswith("to the log")] == ["WARNING"]
    assert log[0][1].endswith("retired") and log[-1][1].endswith("joined")
    assert log[1][0] == "ERROR" and future.key in log[1][1] and "in chatter" in log[1][1]
    assert client.get_worker_logs(1, workers=[1]) == {address: log[:1]}
    assert "to stdout" not in str(client.get_worker_logs(workers=[0]))
