"""Small pieces of HTML for notebooks. Every argument is text, and is escaped here.

They set no colour for text or paper and use only translucent ones beside, so they suit any theme.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

_LINE = "1px solid rgba(128,128,128,.35)"
_GREEN, _RED, _AMBER, _GREY = "#1fa37a", "#e5534b", "#d9962b", "#8a8f98"
_TONES = {
    **dict.fromkeys(("running", "finished"), _GREEN),
    **dict.fromkeys(("error", "failed"), _RED),
    **dict.fromkeys(("created", "starting", "connecting", "pending"), _AMBER),
}
_BOX = (
    f"border:{_LINE};border-radius:8px;padding:10px 14px;margin:2px 0;max-width:46em;"
    "box-sizing:border-box;line-height:1.45;overflow-wrap:anywhere"
)
_ROW = "display:flex;flex-wrap:wrap;align-items:baseline;gap:4px 12px"


def card(
    title: str,
    name: str,
    status: str,
    facts: Mapping[str, str],
    notes: Iterable[str] = (),
    link: str = "",
) -> str:
    head = f"<b>{escape(title)}</b><span>{escape(name)}</span>{_badge(status)}"
    if link:
        head += (
            f'<a href="{escape(link)}" target="_blank" rel="noopener noreferrer" '
            'style="margin-left:auto;color:inherit;text-decoration:underline">Dashboard</a>'
        )
    cells = "".join(
        f'<div><div style="opacity:.7;font-size:.85em">{escape(label)}</div>{escape(value)}</div>'
        for label, value in facts.items()
    )
    body = cells and f'<div style="{_ROW};column-gap:28px;margin-top:8px">{cells}</div>'
    body += "".join(
        f'<div style="border-top:{_LINE};margin-top:8px;padding-top:8px;white-space:pre-wrap">'
        f"{escape(note)}</div>"
        for note in notes
        if note
    )
    return f'<div style="{_BOX}"><div style="{_ROW}">{head}</div>{body}</div>'


def bars(headline: str, rows: Iterable[tuple[str, Sequence[float], str]]) -> str:
    """Each row has a name, the shares that finished, failed and were cancelled, and a caption."""
    cells = ""
    for name, shares, caption in rows:
        parts = "".join(
            f'<div style="width:{share:.2%};background:{colour}"></div>'
            for share, colour in zip(shares, (_GREEN, _RED, _GREY), strict=True)
        )
        cells += (
            f'<div>{escape(name)}</div><div style="display:flex;height:10px;border-radius:5px;'
            f'overflow:hidden;background:rgba(128,128,128,.22)">{parts}</div>'
            f'<div style="text-align:right">{escape(caption)}</div>'
        )
    grid = (
        "display:grid;grid-template-columns:fit-content(35%) 1fr fit-content(40%);gap:4px 12px;"
        "align-items:center;margin-top:6px;font-variant-numeric:tabular-nums"
    )
    return f'<div style="{_BOX}"><b>{escape(headline)}</b><div style="{grid}">{cells}</div></div>'


def _badge(status: str) -> str:
    colour = _TONES.get(status, _GREY)
    return (
        f'<span style="background:{colour}33;border:1px solid {colour};border-radius:1em;'
        f'padding:0 .6em;font-size:.85em">{escape(status)}</span>'
    )
