import json
import re
from urllib.parse import urlsplit

from tornado.httpclient import AsyncHTTPClient, HTTPRequest
from tornado.websocket import websocket_connect

MARKUP = "</script><img src=x onerror=\"document.title='run'\"> & $story"


def story_in(path):
    return json.loads(re.search(r'id="story">(.*?)</script>', path.read_text())[1])


def story_of(cluster, folder):
    cluster.report(folder / "run.html")
    return story_in(folder / "run.html")


def address(cluster, path, scheme="http"):
    port, query = cluster.scheduler._dashboard.port, urlsplit(cluster.dashboard_link).query
    return f"{scheme}://127.0.0.1:{port}{path}?{query}"


async def get(url, headers=None, **options):
    http = AsyncHTTPClient(force_instance=True)
    try:
        return await http.fetch(url, headers=headers, raise_error=False, **options)
    finally:
        http.close()


async def frame(url, page="scaling", headers=None):
    socket = await websocket_connect(HTTPRequest(url, headers=headers))
    await socket.write_message(page)
    answer = await socket.read_message()
    socket.close()
    if answer is not None:
        await socket.read_message()
    return answer and json.loads(answer)
