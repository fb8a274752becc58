"""The dashboard as one HTML document, which either asks for the story or carries it."""

import base64
import hashlib
import os
from importlib.resources import files
from string import Template
from typing import Any

from tidemill.dashboard.feed import to_json
from tidemill.dashboard.redaction import redacted

_SCRIPTS = (
    "format.js",
    "elements.js",
    "charts.js",
    "stream.js",
    "pages.js",
    "tasks.js",
    "errors.js",
    "verdict.js",
    "profile.js",
    "main.js",
)
_REPORT_VERSION = 1


def document(story: dict[str, Any] | None = None) -> str:
    style, script = _asset("style.css"), "\n".join(map(_asset, _SCRIPTS))
    reach = "'self' ws: wss:" if story is None else "'none'"  # Safari's 'self' lacks WebSockets.
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        f"connect-src {reach}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    carried = to_json(story and {"version": _REPORT_VERSION, **story}).replace("<", "\\u003c")
    template = Template(_asset("page.html"))
    return template.substitute(policy=policy, style=style, script=script, story=carried)


def save_report(
    story: dict[str, Any], path: str | os.PathLike[str], *, redact: bool = False
) -> None:
    text = document(redacted(story) if redact else story)
    with open(os.path.expanduser(path), "w", encoding="utf-8", newline="") as file:
        file.write(text)


def _asset(name: str) -> str:
    return (files("tidemill.dashboard") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
