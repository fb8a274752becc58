"""The dashboard and the report in a real browser."""

import re
from urllib.parse import urlsplit

from tests.browsing import PAGES, expect, figure, needs_chromium, pixels, show
from tests.dashboard.support import MARKUP
from tests.extras.proxies import Tunnel, serve_like_jupyterhub
from tests.tasks import divide, held
from tidemill import Client, LocalCluster, config, wait

pytestmark = needs_chromium


def fail(text):
    raise ValueError(text)


def test_a_scaling_run_is_followed_live_and_then_told_by_the_report(page, gate, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with LocalCluster(MARKUP, n_workers=0, dashboard_address=":0") as cluster:
        client = Client(cluster)
        page.goto(link := cluster.dashboard_link)
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("#kinds")).to_have_text("No task has been submitted yet.")

        cluster.adapt(maximum=3)
        futures = client.map(held, [gate] * 12, range(12), pause=0.05)
        expect(figure(page, "Workers")).to_have_text("3")
        expect(page.locator("#latest-decisions")).to_contain_text("the maximum is 3.")
        expect(page.locator("#explanation b")).to_have_text("At the maximum of 3 workers.")
        expect(page.locator(".kind")).to_contain_text("0 / 12 · running, time left unknown")
        page.click("nav >> text=Workers")
        expect(page.locator("#workers tbody tr", has_text=re.compile("1 of 1.*MiB"))).to_have_count(
            3
        )
        page.click("nav >> text=Jobs")
        expect(page.locator("#jobs .pill")).to_have_text(["RUNNING"] * 3)
        page.click("nav >> text=Tasks")
        expect(page.locator("#stream-chart .legend")).to_have_text("held")

        gate.touch()
        failed = [client.submit(fail, MARKUP, key=MARKUP), client.submit(divide, 1, 0)]
        wait([*futures, *failed])
        page.click("nav >> text=Errors")
        expect(page.locator("details")).to_have_count(2)
        expect(page.locator("details", has_text=f"ValueError: {MARKUP}")).to_have_count(1)
        page.locator("summary").last.click()
        expect(figure(page, "Workers")).to_have_text("0")
        wait(client.submit(divide, 2, 0))
        expect(page.locator("#failed")).to_have_text("3")
        expect(page.locator("pre", has_text="return x / y")).to_be_visible()
        expect(page.locator("pre").last).to_be_visible()
        client.close()
    expect(page.locator("#connection")).to_have_text("Cluster closed")

    cluster.report(report := tmp_path / "run.html")
    assert urlsplit(link).query.removeprefix("token=") not in report.read_text()
    page.goto(report.as_uri())
    expect(figure(page, "Tasks finished")).to_have_text("12")
    expect(page.locator("#latest-decisions")).to_contain_text("→ 0 workers")
    assert pixels(page, "workers", "--running") > 500
    page.hover("#workers-chart canvas")
    expect(page.locator("#tip")).to_contain_text(re.compile(r"Wanted: \dRequested: \dRunning: \d"))
    for name in PAGES:
        show(page, name)
        assert page.locator("img").count() == 0
    assert page.title() == f"LocalCluster {MARKUP} · Tidemill"
    assert requests == [link, report.as_uri()]


def test_100_000_tasks_fit_wide_and_narrow_in_both_themes(page):
    with Client(n_workers=2, dashboard_address=":0") as client:
        page.goto(client.dashboard_link)
        long = client.submit(fail, "word" * 200, key="long" * 50)
        wait([long, *client.map(abs, range(100_000))])
        expect(page.locator(".kind").last).to_contain_text("100,000 / 100,000 · done")
        papers = set()
        for width, scheme in ((1600, "light"), (360, "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            for name in PAGES:
                show(page, name)
                assert page.evaluate("document.documentElement.scrollWidth") <= width, name
            papers.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(papers) == 2 and page.locator("*").count() < 1000


def test_the_stream_names_a_task_and_zooms(page, tmp_path, gate):
    with Client(n_workers=1, dashboard_address=None) as client:
        future = client.submit(held, gate)
        while not client.cluster.scheduler._history.point().used > 1:
            page.wait_for_timeout(50)
        gate.touch()
        future.result()
        client.cluster.report(tmp_path / "run.html")
    page.goto(f"{(tmp_path / 'run.html').as_uri()}#tasks")
    assert pixels(page, "stream", "--kinds") > 5000
    box = page.locator("#stream-chart canvas").bounding_box()
    x, y = box["x"] + 0.85 * box["width"], box["y"] + box["height"] - 50
    page.mouse.move(x, y)
    expect(page.locator("#tip")).to_contain_text(re.compile("held-.*Ran for .*Worker 0"))
    page.mouse.down()
    page.mouse.move(x - 200, y)
    page.mouse.up()
    expect(page.locator("#page-tasks [aria-pressed=true]")).to_have_count(0)
    page.click("#page-tasks >> text=Whole run")
    expect(page.locator("#page-tasks [aria-pressed=true]")).to_have_text("Whole run")


def test_through_a_tunnel_with_another_port_that_breaks_once(page):
    with LocalCluster(n_workers=1, dashboard_address=":0") as cluster:
        link = urlsplit(cluster.dashboard_link)
        tunnel = Tunnel(link.port)
        page.goto(link._replace(netloc=f"localhost:{cluster.sync(tunnel.open)}").geturl())
        expect(figure(page, "Workers")).to_have_text("1")
        with page.expect_event("websocket"):
            cluster.sync(tunnel.cut)
        cluster.scale(2)
        expect(figure(page, "Workers")).to_have_text("2")
        expect(page.locator("#trouble")).to_be_hidden()
        page.close()
        cluster.sync(tunnel.close)


def test_behind_jupyterhubs_prefix(page, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/a/")
    with (
        config.set({"dashboard.link": "{JUPYTERHUB_SERVICE_PREFIX}proxy/{port}/status"}),
        LocalCluster(n_workers=1, dashboard_address=":0") as cluster,
    ):
        proxy, port = cluster.sync(serve_like_jupyterhub)
        page.goto(f"http://hub.test:{port}{cluster.dashboard_link}")
        page.click("nav >> text=Workers")
        expect(page.locator("#workers tbody tr")).to_have_count(1)
        page.close()
        cluster.sync(proxy.stop)
        cluster.sync(proxy.close_all_connections)
