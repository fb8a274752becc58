"""What may stand between a browser and the dashboard. Each runs on the loop that starts it."""

import asyncio
import contextlib

from tornado.httpclient import AsyncHTTPClient, HTTPRequest
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application
from tornado.websocket import WebSocketHandler, websocket_connect


class Tunnel:
    """Passes bytes on from another port, as ``ssh -L`` does."""

    def __init__(self, port):
        self._target, self._writers = port, []

    async def open(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        return self._server.sockets[0].getsockname()[1]

    def cut(self):
        while self._writers:
            self._writers.pop().close()

    def close(self):
        self._server.close()
        self.cut()

    async def _connect(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers += [writer, far_writer]
        await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


async def _pump(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)


class _Prefixed(WebSocketHandler):
    async def get(self, prefix, port, path):
        self.far = f"://127.0.0.1:{port}{path}?{self.request.query}"
        self.passed = {k: v for k, v in self.request.headers.items() if k in ("Host", "Origin")}
        if "Upgrade" in self.request.headers:
            return await super().get()
        self.passed["X-Forwarded-Context"] = prefix  # Never for a WebSocket.
        answer = await AsyncHTTPClient().fetch(f"http{self.far}", headers=self.passed)
        return self.write(answer.body)

    async def open(self):
        request = HTTPRequest(f"ws{self.far}", headers=self.passed)
        self.socket = await websocket_connect(request)

    async def on_message(self, message):
        await self.socket.write_message(message)
        answer = await self.socket.read_message()
        if answer is not None and self.ws_connection is not None:
            self.write_message(answer)

    def on_close(self):
        self.socket.close()


def serve_like_jupyterhub():
    """Strips /user/NAME/proxy/PORT, and passes on the browser's Host. Returns it and its port."""
    server = HTTPServer(Application([(r"(/user/\w+/proxy/(\d+))(/.*)", _Prefixed)]))
    (sock,) = bind_sockets(0, "127.0.0.1")
    server.add_socket(sock)
    return server, sock.getsockname()[1]
