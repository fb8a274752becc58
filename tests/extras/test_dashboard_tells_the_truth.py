"""What a user who has a slow or a failed run finds in a real browser."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from tests.browsing import PAGES, expect, figure, needs_chromium, pixels, show
from tests.support import wait_until, write_script
from tests.tasks import held, note, notes
from tidemill import Client, LocalCluster, wait

pytestmark = needs_chromium


def start(**options):
    return Client(**{"n_workers": 2, "dashboard_address": ":0", **options})


def open_report(page, cluster, folder, **options):
    cluster.report(path := folder / f"run{len(options)}.html", **options)
    page.goto(path.as_uri())
    return path.read_text()


def look_up(page, text):
    page.fill("#key", text)
    page.keyboard.press("Enter")
    return page.locator("#found tbody tr")


def test_one_slow_task_of_200_is_named_and_the_time_left_is_honest(page, gate, tmp_path):
    with start() as client:
        slow = client.submit(held, gate, workers=[1], key="held-7")
        quick = client.map(held, [tmp_path] * 199, range(199))
        after = client.submit(str, slow, key="after")
        page.goto(client.dashboard_link)
        expect(page.locator(".kind").first).to_contain_text(
            "199 / 200 · time left unknown: one has run for"
        )
        expect(page.locator("#first-advice")).to_contain_text("'held-7' has run for")
        show(page, "tasks")
        expect(page.locator("#longest tbody td").nth(0)).to_have_text("held-7")
        expect(page.locator("#longest tbody td").nth(1)).to_have_text("1")
        expect(look_up(page, "after")).to_contain_text("is waiting for its input 'held-7'")
        expect(look_up(page, quick[150].key)).to_have_text(re.compile(f"{quick[150].key}finished0"))
        gate.touch()
        after.result()
        expect(page.locator("#slowest tbody tr").first).to_have_text(re.compile("held-710:"))
    open_report(page, client.cluster, tmp_path)
    show(page, "tasks")
    expect(look_up(page, quick[3].key[:20])).to_contain_text("finished")
    look_up(page, "no such key")
    expect(page.locator("#found")).to_contain_text("No task's key contains")
    show(page, "verdict")
    expect(page.locator("#advice")).to_contain_text("A straggler held up the run")
    expect(page.locator("#critical-path")).to_contain_text(
        "a chain of 2 tasks, the longest being held-7"
    )
    expect(page.locator("#time-spent tbody tr")).to_have_count(6)


SCRIPT = """
import sys
from tidemill import Client, wait

client = Client(n_workers=1, dashboard_address=":0")
print(client.dashboard_link, flush=True)
sys.stdin.readline()
wait(client.map(int, ["one", "two", "3", "four", "five"]))
print("done", flush=True)
sys.stdin.readline()
"""


@pytest.fixture
def script(page, tmp_path):
    command, pipe = [sys.executable, write_script(tmp_path, SCRIPT)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        page.goto(f"{process.stdout.readline().strip()}#errors")
        expect(page.locator("#errors")).to_have_text("No task has failed.")
        show(page, "jobs")
        yield process


def test_a_script_that_ends_leaves_its_final_state_on_every_page(page, script):
    script.communicate("\n\n")
    expect(page.locator("#closed")).to_contain_text("Every page shows its final state")
    expect(page.locator("#connection")).to_have_text("Cluster closed")
    for name in PAGES:
        show(page, name)
        expect(page.locator("#figures")).to_contain_text("4 failed")
    expect(page.locator("#errors summary")).to_have_count(4)
    expect(page.locator(".kind")).to_contain_text("1 done, 4 failed")
    expect(page.locator("#slowest tbody tr")).to_have_count(5)


def test_a_script_that_is_killed_leaves_its_errors_and_a_notice(page, script):
    with page.expect_websocket() as opening:
        page.reload()
    with opening.value.expect_event("framereceived", lambda text: "'five'" in text):
        print(file=script.stdin)
    script.kill()
    expect(page.locator("#trouble")).to_contain_text(
        "may have been killed. This page is as it was at"
    )
    show(page, "errors")
    expect(page.locator("#errors summary")).to_have_count(4)
    page.evaluate("location.hash = 'profile'")
    expect(page.locator("#trouble")).to_contain_text("This page has not been received")


def step(number, gate):
    if number == 10:
        raise ValueError("The eleventh.")
    held(gate if number > 10 else gate.parent)


@pytest.mark.parametrize("first_to_close", ["client", "cluster"])
def test_a_run_that_is_aborted_counts_what_was_cancelled(page, gate, first_to_close):
    with LocalCluster(n_workers=1, dashboard_address=":0") as cluster:
        page.goto(cluster.dashboard_link)
        expect(page.locator("#connection")).to_have_text("Live")
        client = Client(cluster)
        futures = client.map(step, range(100), gate=gate)
        with pytest.raises(ValueError, match="eleventh"):
            client.gather(futures)
        if first_to_close == "client":
            client.close()
            expect(page.locator(".kind")).to_contain_text("10 done, 1 failed, 89 cancelled")
    client.close()
    expect(page.locator("#closed")).to_be_visible()
    expect(page.locator(".kind")).to_contain_text("10 done, 1 failed, 89 cancelled")
    expect(page.locator("#figures")).to_contain_text("0 to go, 1 failed, 89 cancelled")


def test_a_commands_memory_counts_and_its_peak_outlasts_the_worker(page, gate):
    waiting = f"while not os.path.exists('{gate}'): time.sleep(0.05)"
    program = f"import os, time\nx = b'x' * 500_000_000\n{waiting}"
    with start(n_workers=1) as client:
        page.goto(f"{client.dashboard_link}#workers")
        future = client.shell([sys.executable, "-c", program])
        about_500_mb = re.compile(r"\b(4[789]\d|5[0-4]\d) MiB")
        expect(page.locator("#workers [data-label=Memory]")).to_have_text(about_500_mb)
        gate.touch()
        future.result()
        client.cluster.scale(0)
        expect(page.locator("#departed [data-label='Peak memory']")).to_have_text(about_500_mb)


def parse(text, as_header=False):
    if as_header:
        return json.loads(text)
    return json.loads(text)


def flaky(path):
    if not path.exists():
        path.touch()
        raise ConnectionError("The server is busy.")


def test_errors_are_grouped_by_the_users_line_and_the_message(page, tmp_path):
    with start() as client:
        texts = {"a": "{", "b": "{", "c": "[1 2]"}
        futures = [client.submit(parse, text, key=key) for key, text in texts.items()]
        futures.append(client.submit(parse, "{", True, key="d"))
        futures += [
            client.shell(f"echo {why} >&2; exit 1 # {n}")
            for n, why in enumerate(["full", "full", "absent"])
        ]
        futures += client.map(int, [f"x{n}" for n in range(30)])
        wait([*futures, client.submit(flaky, tmp_path / "tried", retries=1, key="flaky")])
        page.goto(f"{client.dashboard_link}#errors")
        groups = page.locator("#errors details")
        expect(groups).to_have_count(7)

    def keys(*texts):
        found = groups
        for text in texts:
            found = found.filter(has_text=text)
        return sorted(found.locator("td .key").all_text_contents())

    first = parse.__code__.co_firstlineno
    assert keys("Expecting property name", f"line {first + 3}, in parse") == ["a", "b"]
    assert keys("Expecting property name", f"line {first + 2}, in parse") == ["d"]
    assert keys("Expecting ',' delimiter") == ["c"]
    assert keys("status 1: full") == sorted(each.key for each in futures[4:6])
    assert keys("status 1: absent") == [futures[6].key]
    assert len(keys("and similar messages", "30 tasks failed", "'x29'")) == 30
    assert keys("The server is busy", "1 run retried") == ["flaky"]


def test_a_run_whose_worker_is_killed_is_marked_as_lost(page, gate, tmp_path):
    def victim():
        note(log, os.getpid())
        held(gate)

    with start(n_workers=1) as client:
        log, history = tmp_path / "log", client.cluster.scheduler._history
        future = client.submit(victim, key="victim")
        wait_until(lambda: notes(log) and history.point().used > 0.3)
        os.kill(int(notes(log)[0]), signal.SIGKILL)
        gate.touch()
        future.result()
        page.goto(f"{client.dashboard_link}#tasks")
        expect(page.locator("#stream-chart .legend")).to_contain_text("lost with its worker")
        assert pixels(page, "stream", "--ink") > 100
        page.keyboard.press("Tab")
        page.focus("#stream-chart canvas")
        expect(page.locator("#tip")).to_contain_text(
            re.compile("victimRan for .*Lost. Its worker was killed by SIGKILL")
        )
        expect(look_up(page, "victim").locator(".pill")).to_have_text(["finished", "lost"])
        show(page, "errors")
        expect(page.locator("summary")).to_contain_text(re.compile("SIGKILL.1 run lost.*victim"))


@pytest.mark.parametrize("how", ["close", "shutdown", "scheduler"])
def test_the_report_of_an_adaptive_cluster_has_its_last_explanation(page, gate, tmp_path, how):
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster:
        cluster.adapt(maximum=1)
        client = Client(cluster)
        futures = client.map(held, [gate] * 50, range(50))
        wait_until(lambda: "At the maximum" in cluster._adaptive.explain())
        if how == "shutdown":
            client.shutdown()
        elif how == "scheduler":
            cluster.sync(cluster.scheduler.close)
    client.close()
    open_report(page, cluster, tmp_path)
    expect(page.locator("#explanation")).to_contain_text(
        "Just before the cluster closed: At the maximum of 1 worker."
    )
    assert len(futures) == 50


def log_in(password):
    print("Trying", password)
    raise PermissionError("hunter2" if password else f'Wrong\n  File "{password}", line 1, in x')


def test_a_report_can_leave_out_passwords(page, tmp_path):
    def crash(password):
        os.write(2, password.encode())
        os._exit(1)

    with start() as client:
        client.cluster.scheduler.allowed_failures = 0
        wait(client.submit(len, "an-argument-of-a-good-task"))
        wait(client.shell('PASSWORD="my hunter2" ls --password=hunter2'))
        wait(client.submit(abs, client.submit(log_in, "hunter2", retries=1)))
        wait(client.submit(crash, "hunter2"))
    whole = open_report(page, client.cluster, tmp_path)
    assert "--password=hunter2" in whole and "an-argument-of" not in whole
    assert "hunter2" not in open_report(page, client.cluster, tmp_path, redact=True)
    for name in PAGES:
        show(page, name)
    names = ["CommandFailed", "PermissionError", "Lost", "KilledWorker"]
    expect(page.locator("summary b")).to_have_text(names)
    expect(page.locator("pre", has_text="in log_in")).to_have_count(1)


def bad_syntax():
    compile("def f(:\n    pass", "cell.py", "exec")


def long_winded():
    raise ValueError("word " * 100_000)


def test_a_syntax_error_and_a_huge_message_keep_their_names_and_frames(page):
    with start(n_workers=1) as client:
        wait(client.submit(bad_syntax))
        wait(client.submit(long_winded))
        page.goto(f"{client.dashboard_link}#errors")
        expect(page.locator("summary b")).to_have_text(
            [re.compile("^SyntaxError: invalid syntax"), re.compile("^ValueError: word .*…$")]
        )
        frames = [
            re.compile(r"in bad_syntax.*def f\(:", re.S),
            re.compile("in long_winded.*ValueError: word.*left out", re.S),
        ]
        expect(page.locator("pre")).to_have_text(frames)


def test_values_can_be_read_by_touch_and_keyboard_in_rows_named_like_the_workers(page, tmp_path):
    with start(n_workers=3, dashboard_address=None) as client:
        client.retire_workers([0])
        for name, worker in (("one", 1), ("two", 1), ("three", 2)):
            client.submit(time.sleep, 0.2, workers=[worker], key=name).result()
    client.cluster.report(tmp_path / "run.html")
    phone = page.context.browser.new_page(has_touch=True, viewport={"width": 380, "height": 700})
    for each in (page, phone):
        each.goto((tmp_path / "run.html").as_uri())
    phone.tap("#workers-chart canvas")
    expect(phone.locator("#tip")).to_contain_text(re.compile(r"Running: \d"))
    expect(phone.locator("#tip")).to_be_visible()

    tip, canvas = page.locator("#tip"), page.locator("#stream-chart canvas")
    while not page.evaluate("document.activeElement.matches('#workers-chart canvas')"):
        page.keyboard.press("Tab")
    expect(tip).to_contain_text("Running: 2")
    for _ in range(40):
        page.keyboard.press("ArrowLeft")
    expect(tip).to_contain_text(re.compile(r"^0:00\.0"))
    show(page, "tasks")
    expect(canvas).to_have_attribute("aria-description", "Rows: Worker 1, Worker 2")
    canvas.focus()
    for key, text in (
        ("ArrowUp", "one.*Worker 1"),
        ("ArrowRight", "two"),
        ("ArrowDown", "three.*Worker 2"),
    ):
        page.keyboard.press(key)
        expect(tip).to_contain_text(re.compile(f"^{text}"))


def outer(gate):
    held(gate)


def test_the_profile_page_starts_the_sampling_and_the_report_keeps_its_flame_graph(
    page, gate, tmp_path
):
    with start(n_workers=1) as client:
        future, profiler = client.submit(outer, gate), client.cluster.scheduler._history.profiler
        page.goto(client.dashboard_link)
        expect(figure(page, "Workers")).to_have_text("1")
        assert not profiler.is_on
        page.click("nav >> text=Profile")
        expect(page.locator("#flame")).to_contain_text("held")
        gate.touch()
        future.result()
    open_report(page, client.cluster, tmp_path)
    show(page, "profile")
    page.locator("#flame button", has_text="held").press("Enter")
    expect(page.locator("#flame-detail")).to_contain_text(
        re.compile(r"held: .*tasks.py, mostly at line")
    )
    expect(page.locator("#flame :focus")).to_have_text("held")
