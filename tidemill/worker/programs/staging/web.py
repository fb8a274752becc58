"""HTTP requests for URLs as people write them: with spaces, any letters, and passwords."""

import base64
import http.client
import string
import urllib.request
from collections.abc import Mapping
from typing import BinaryIO
from urllib.parse import quote, unquote_to_bytes, urlsplit

_SILENCE_SECONDS = 60.0
_USUAL_PORTS = {"http": 80, "https": 443}


def ask(
    method: str, url: str, body: BinaryIO | None = None, headers: Mapping[str, str] | None = None
) -> http.client.HTTPResponse:
    request = urllib.request.Request(url, body, dict(headers or {}), method=method)
    opener = urllib.request.build_opener(_Preparer())
    answer: http.client.HTTPResponse = opener.open(request, timeout=_SILENCE_SECONDS)
    return answer


class _Preparer(urllib.request.BaseHandler):
    """Sees the first request, and each that a redirect leads to."""

    handler_order = 0  # Before the Host header is made.

    def __init__(self) -> None:
        self._authorizations: dict[tuple[str, str | None, int], str] = {}

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        try:
            parts = urlsplit(request.full_url)
            origin = (parts.scheme, parts.hostname, parts.port or _USUAL_PORTS[parts.scheme])
        except ValueError:  # Its message could quote a password.
            raise ValueError(
                "its host or port is not valid. In a password, percent-encode / ? # [ and ]."
            ) from None
        credentials, _, host = parts.netloc.rpartition("@")
        if credentials:
            user, _, password = map(unquote_to_bytes, credentials.partition(":"))
            self._authorizations[origin] = base64.b64encode(user + b":" + password).decode()
        parts = parts._replace(netloc=host, path=_quote(parts.path), query=_quote(parts.query))
        request.full_url = parts._replace(fragment="").geturl()
        if token := self._authorizations.get(origin):
            request.add_unredirected_header("Authorization", f"Basic {token}")
        return request

    https_request = http_request


def _quote(text: str) -> str:
    """What is percent-encoded already stays as it is."""
    return quote(text, safe=string.punctuation, errors="surrogateescape")
