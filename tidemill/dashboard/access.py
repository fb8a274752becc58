"""Who may read the dashboard. No I/O."""

import hmac
import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

_PROXY_HEADERS = (
    "X-Forwarded-Context",
    "X-Forwarded-Prefix",
    "X-Forwarded-Host",
    "X-Forwarded-For",
)
_MOST_NAMES = 100


class Access:
    def __init__(
        self, token: str, link: str, own_names: Iterable[str], environ: Mapping[str, str]
    ) -> None:
        self._token = token
        self._link = _authority(link)
        self._names = {"localhost", _name(self._link), *(name.lower() for name in own_names)}
        # Such a proxy passes on its own public name, which nothing here can know.
        self._expects_proxy = not self._link or "JUPYTERHUB_SERVICE_PREFIX" in environ

    def refusal(self, headers: Mapping[str, str], token: str | None) -> str:
        """Why a request is refused, or nothing. ``token`` is the one in its query."""
        host, origin = headers.get("Host", "").lower(), headers.get("Origin")
        is_proxied = self._expects_proxy and any(name in headers for name in _PROXY_HEADERS)
        if not is_proxied and not self._is_ours(_name(host)):
            return (
                f"The dashboard does not answer to the name {host!r}. Behind a proxy, "
                "put the address that the browser uses into the setting dashboard.link."
            )
        # A page cannot add a header to a request that goes to another origin.
        forwarded = headers.get("X-Forwarded-Host", "").partition(",")[0].strip().lower()
        if origin is not None and _authority(origin) not in {host, forwarded, self._link} - {""}:
            return f"The dashboard does not answer pages from {origin!r}. Open dashboard_link."
        offered = headers.get("Authorization", "").partition(" ")[2] if token is None else token
        if not hmac.compare_digest(offered.encode(errors="replace"), self._token.encode()):
            return "Add the token that dashboard_link carries."
        if is_proxied and len(self._names) < _MOST_NAMES:
            self._names.add(_name(host))  # Jupyter's proxy marks the page, but not its WebSocket.
        return ""

    def _is_ours(self, name: str) -> bool:
        """Any port will do, for tunnels. A number cannot be made to point here by a stranger."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return bool(name) and (name in self._names or name.endswith(".localhost"))
        return True


def _authority(url: str) -> str:
    try:
        return urlsplit(url).netloc.lower()
    except ValueError:
        return ""


def _name(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""
