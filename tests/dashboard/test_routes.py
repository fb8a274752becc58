import asyncio
import socket
import sys
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tornado.httpclient import HTTPClientError

from tests.dashboard.support import address, frame, get
from tests.support import until
from tests.tasks import divide
from tidemill import Client, LocalCluster, Scheduler, config, wait
from tidemill.dashboard.access import Access
from tidemill.scheduler.history.pages import PAGES

HUB = {"Host": "hub.example", "Origin": "https://hub.example", "X-Forwarded-Context": "/user/a"}
LOCAL = "http://127.0.0.1:8787/status"


@pytest.fixture
async def cluster():
    async with LocalCluster(n_workers=1, processes=False, dashboard_address=":0") as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("link", "headers", "refusal"),
    [
        (LOCAL, {"Host": "localhost:9999", "Origin": "http://localhost:9999"}, ""),
        (LOCAL, {"Host": "[::1]:9999"}, ""),
        (LOCAL, {"Host": "Login1.:8787"}, ""),
        (LOCAL, {"Host": "other.example:8787"}, "dashboard.link"),
        (LOCAL, {"Host": "localhost.other.example"}, "dashboard.link"),
        (LOCAL, {"Host": "[broken"}, "dashboard.link"),
        (LOCAL, {}, "dashboard.link"),
        (LOCAL, HUB, "dashboard.link"),
        (LOCAL, {"Host": "localhost:9999", "Origin": "http://localhost:8888"}, "pages from"),
        (LOCAL, {"Host": "localhost:9999", "Origin": "null"}, "pages from"),
        ("/proxy/8787/status", HUB, ""),
        ("/proxy/8787/status", {**HUB, "Origin": "https://other.example"}, "pages from"),
        ("/proxy/8787/status", {"Host": "other.example"}, "dashboard.link"),
        ("https://hub.example/p/status", {"Host": "hub.example"}, ""),
        ("https://hub.example/p/status", {"Host": "127.0.0.1", "Origin": HUB["Origin"]}, ""),
    ],
)
def test_hosts_and_origins(link, headers, refusal):
    answer = Access("secret", link, ["login1"], {}).refusal(headers, "secret")
    assert refusal in answer and bool(answer) == bool(refusal)


def test_jupyterhub_needs_no_setting_and_its_own_authorization_does_no_harm():
    access = Access("secret", LOCAL, [], {"JUPYTERHUB_SERVICE_PREFIX": "/user/a/"})
    websocket = {name: HUB[name] for name in ("Host", "Origin")}
    assert "token" in access.refusal(HUB, None)
    assert "dashboard.link" in access.refusal(websocket, "secret")
    assert access.refusal({**HUB, "Authorization": "token of-the-hub"}, "secret") == ""
    assert access.refusal(websocket, "secret") == ""


@pytest.mark.parametrize("path", ["/", "/status", "/metrics", "/api/status", "/a/proxy/1/status"])
async def test_every_route_is_guarded_and_read_only(cluster, path):
    url = address(cluster, path)
    assert (await get(url)).code == 200
    for refused in (url.partition("?")[0], url[:-1], f"{url}%ff"):
        assert (await get(refused)).code == 403
    assert (await get(url, {"Host": "other.example"})).code == 403
    assert (await get(url, {"Origin": "http://other.example"})).code == 403
    assert (await get(url, method="POST", body="")).code == 405


async def test_the_websocket_is_guarded_and_takes_only_names_of_pages(cluster):
    url = address(cluster, "/live", "ws")
    assert (await frame(url))["now"]["running"] == 1
    assert await frame(url, "shutdown") is None
    for target, headers in [
        (url[:-1], {}),
        (url, {"Origin": "http://other.example"}),
        (url, {"Host": "other.example", "Origin": "http://other.example"}),
    ]:
        with pytest.raises(HTTPClientError, match="403"):
            await frame(target, headers=headers)


async def test_a_scheduler_alone_has_every_page():
    with config.set({"dashboard.link": "ws://{host}:{port}/live"}):
        async with Scheduler(dashboard_address=":0") as scheduler:
            for page in PAGES:
                assert (await frame(scheduler._dashboard_link, page))["title"] == "Scheduler"


async def test_metrics(cluster, monkeypatch):
    async with Client(cluster) as client:
        await wait(client.map(divide, [1] * 5, range(5)))
        text = (await get(address(cluster, "/metrics"))).body.decode()
    families = text_string_to_metric_families(text)
    values = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert values["tidemill_tasks_finished_total",] == 4
    assert values["tidemill_tasks_failed_total",] == 1
    assert values["tidemill_workers", "running"] == 1
    assert values["tidemill_tasks", "waiting"] == 0
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    answer = await get(address(cluster, "/metrics"))
    assert answer.code == 501 and b"pip install '.[metrics]'" in answer.body


async def test_a_browser_that_stops_reading_costs_one_frame_and_does_not_delay_closing(cluster):
    url = urlsplit(address(cluster, "/live"))
    loop = asyncio.get_running_loop()
    with socket.create_connection((url.hostname, url.port)) as stalled:
        stalled.setblocking(False)
        handshake = (
            f"GET /live?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\nUpgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        await loop.sock_sendall(stalled, handshake.encode())
        assert b" 101 " in await loop.sock_recv(stalled, 1000)
        viewers = cluster.scheduler._dashboard._site._viewers
        await until(lambda: viewers)
        stream = next(iter(viewers)).ws_connection.stream
        stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        await loop.sock_sendall(stalled, b"\x81\x87\0\0\0\0scaling" * 3000)
        await until(stream.writing)
        other = await frame(address(cluster, "/live", "ws"))
        assert len(stream._write_buffer) < 2 * len(str(other))
        await cluster.close()
        assert stream.closed()
