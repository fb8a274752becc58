import base64
import contextlib
import http.server
import threading
import traceback
from pathlib import Path

import pytest

from tidemill import File, StagingError
from tidemill.model.files import last_name, without_credentials


class Echo(http.server.BaseHTTPRequestHandler):
    """Notes who asked for what. ``/to/URL`` redirects, and ``/denied`` refuses."""

    def do_GET(self):
        token = self.headers.get("Authorization", "").removeprefix("Basic ")
        self.server.seen.append((self.path, base64.b64decode(token).decode()))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_redirect = self.path.startswith("/to/")
        self.send_response(302 if is_redirect else 401 if self.path == "/denied" else 200)
        self.send_header("Location", self.path.removeprefix("/to/"))
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_PUT = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@pytest.fixture
def server():
    with serving() as server:
        yield server


def test_a_url_may_hold_spaces_and_any_letters(client, server):
    for written, sent in [("/a b", "/a%20b"), ("/é?q=ü ß", "/%C3%A9?q=%C3%BC%20%C3%9F")]:
        for path in (written, sent):
            url = f"http://{server.host}{path}"
            client.shell("true", inputs={"a": url}, outputs={"a": url}).result()
            assert server.seen == [(sent, "")] * 2
            server.seen.clear()


def test_credentials_go_only_to_their_own_server(client, server):
    home, who = f"http://me:p%2Fw@é@{server.host}", "me:p/w@é"
    with serving() as other:
        away = f"/to/http://{other.host}/x"
        inputs = {"a": f"{home}/to//next", "b": home + away}
        client.shell("true", inputs=inputs, outputs={"a": f"{home}/put"}).result()
    assert server.seen == [("/to//next", who), ("/next", who), (away, who), ("/put", who)]
    assert other.seen == [("/x", "")]


def test_credentials_are_never_shown(client, server):
    secret = "hunter2"
    home = f"http://me:{secret}@{server.host}"
    output = File(f"{home}/denied", output=True)
    for future in [
        client.shell("true", inputs={"a": f"{home}/denied"}),
        client.shell("touch a", outputs={"a": f"{home}/denied"}),
        client.shell("true", inputs={"a": f"http://127.0.0.1:{secret}/x@{server.host}/x"}),
        client.submit(lambda file: Path(file).touch(), output),
        client.submit(lambda file: None, output),
    ]:
        assert isinstance(future.exception(), StagingError)
        assert secret not in "".join(traceback.format_exception(future.exception()))
    result = client.shell("touch a", outputs={"a": f"{home}/a"}).result()
    assert secret not in f"{result} {output!r} {last_name(home)}"


@pytest.mark.parametrize(
    "url", ["http://h/a@b", "http://h:80/a@b", "http://[::1]:80/a@b", "http://h?a=b:c/d@e", "/a@b"]
)
def test_an_at_sign_after_the_host_is_no_password(url):
    assert without_credentials(url) == url
