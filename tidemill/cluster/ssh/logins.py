"""``hosts``, ``connect_options`` and ``remote_python``, as an ssh command for each host."""

import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from tidemill.config.units import parse_duration
from tidemill.model.arguments import warn, whole_number
from tidemill.protocol.wire.address import candidate_hosts, is_loopback

_NODE = "-m tidemill.worker.nodes.ssh_main"
# ssh puts names into a ProxyCommand's shell line, so they hold nothing that a shell would read.
_USER = r"\w[\w.@+-]*"
_NAME = r"\w[\w.+-]*"
_IPV6 = r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(%\w+)?"
_WITH_PORT = rf"({_USER}@)?({_NAME}|\[{_IPV6}\])(:[0-9]+)?"
_HOST = re.compile(rf"({_USER}@)?({_NAME}|{_IPV6})|ssh://{_WITH_PORT}")
_JUMPS = re.compile(rf"{_WITH_PORT}(,{_WITH_PORT})*")
# ssh keeps the first value that it gets, so these beat the user's files.
_ALWAYS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ControlMaster=no",  # It uses a master that is there, and leaves none behind.
    "ForwardX11=no",
    "LogLevel=ERROR",
    "RemoteCommand=none",
    "RequestTTY=no",
)
_CONNECT_SECONDS = 10
_NO_PROMPTS = "Tidemill never answers a prompt. {} and remove the option."
_REFUSED = {
    "password": _NO_PROMPTS.format("Install a key with 'ssh-copy-id HOST',"),
    "passphrase": _NO_PROMPTS.format("Give the key to your agent with 'ssh-add',"),
}


class Login(NamedTuple):
    host: str
    options: tuple[str, ...]  # The words for ssh that come of ``connect_options``.
    python: str  # Shell text, or nothing for the default.
    connect_seconds: int

    def command(self, silence: float) -> list[str]:
        defaults = [f"ConnectTimeout={self.connect_seconds}"]
        if silence:  # ssh must end by itself if both our program and the network have gone.
            defaults.append(f"ServerAliveInterval={math.ceil(silence / 3)}")
        words = [*_settings(*_ALWAYS), *self.options, *_settings(*defaults)]
        return ["ssh", *words, "--", self.host, self._remote_command]

    @property
    def by_hand(self) -> str:
        """The command with which the user can try it."""
        return shlex.join(["ssh", *self.options, self.host])

    @property
    def _remote_command(self) -> str:
        if self.python:
            return f"{self.python} {_NODE}"
        # The login shell need not be a POSIX one.
        choice = f'test -x "$1" || set python3; exec "$1" {_NODE}'
        return shlex.join(["exec", "sh", "-c", choice, "sh", sys.executable])


def parse_logins(hosts: Any, connect_options: Any, remote_python: Any) -> list[Login]:
    """Those of the workers' hosts. As in dask, the first host is not one of them."""
    if isinstance(hosts, str | bytes) or not isinstance(hosts, Sequence) or not hosts:
        raise ValueError(f"hosts must be a list such as ['localhost', 'a', 'b'], not {hosts!r}.")
    first, *others = (_host(each) for each in hosts)
    with_all = ["localhost", *hosts]
    if not others:
        raise ValueError(
            f"The first host is the scheduler's, so {[first]} leaves none for workers. "
            f"Write {with_all}."
        )
    options = _for_each(connect_options, "connect_options", len(hosts))
    pythons = _for_each(remote_python, "remote_python", len(hosts))
    logins = [_login(*each) for each in zip(others, options[1:], pythons[1:], strict=True)]
    if not _is_this_machine(first):
        unused = f" It gets no workers either. To give it some, write {with_all}."
        advice = " Put 'localhost' first." if first in others else unused
        warn(f"The scheduler runs in this program, and not on the first host, {first!r}.{advice}")
    return logins


def _host(host: Any) -> str:
    if not isinstance(host, str) or not _HOST.fullmatch(host):
        raise ValueError(
            f"{host!r} is not a host. Give a name, an address, an alias from ~/.ssh/config, "
            "'user@host' or 'ssh://user@host:port'."
        )
    return host


def _is_this_machine(host: str) -> bool:
    name = host.rpartition("@")[2].lower()
    own = [each.lower() for each in candidate_hosts("0.0.0.0")]
    is_ours = name in own or name == own[0].partition(".")[0] or name.startswith(f"{own[0]}.")
    return is_ours or is_loopback(name)


def _for_each(value: Any, name: str, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple) or not value:
        return [value or None] * count
    if len(value) != count:
        raise ValueError(
            f"{name} has {len(value)} entries for {count} hosts. Give one for each host, "
            "the first included, or a single one for them all."
        )
    return value


def _login(host: str, options: Any, python: Any) -> Login:
    if not isinstance(options := options or {}, Mapping):
        kind = type(options).__name__
        raise TypeError(f"connect_options must be a dict or a list of dicts, not a {kind}.")
    if isinstance(python, os.PathLike):
        python = shlex.quote(os.fspath(python))
    if not isinstance(python := python or "", str):
        raise TypeError(f"remote_python must be a path or a command, not {python!r}.")
    words = [word for name, value in options.items() for word in _translate(name, value)]
    seconds = _seconds(options.get("connect_timeout") or _CONNECT_SECONDS)
    return Login(host, tuple(words), python, seconds)


def _translate(name: str, value: Any) -> list[str]:
    if name in _REFUSED:
        if value:
            raise ValueError(f"connect_options has a {name}, but {_REFUSED[name]}")
        return []
    if name not in _OPTIONS:
        near = "".join(f" Did you mean {e!r}?" for e in get_close_matches(str(name), _OPTIONS, 1))
        raise TypeError(
            f"connect_options has {name!r}, which is not supported.{near} These are: "
            f"{', '.join(_OPTIONS)}. Set anything else in ~/.ssh/config."
        )
    if value == () or (value is None and name not in _WHEN_NONE):  # asyncssh's "not given".
        return []
    try:
        return _WHEN_NONE[name] if value is None else _OPTIONS[name](value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot use {name} in connect_options. {error}") from None


def _settings(*pairs: str) -> list[str]:
    return [word for pair in pairs for word in ("-o", pair)]


def _matching(pattern: str | re.Pattern[str], what: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise ValueError(f"{value!r} is not {what}.")
    return value


def _port(value: Any) -> list[str]:
    port = whole_number(int(value) if isinstance(value, str) else value, "It", minimum=1)
    if port > 65535:
        raise ValueError(f"{port} is above the highest port, 65535.")
    return ["-p", str(port)]


def _seconds(value: Any) -> int:
    return math.ceil(parse_duration(value))


def _paths(value: Any) -> list[str]:
    """An error must not show what was given instead, since that may be a private key."""
    given = value if isinstance(value, list | tuple) else [value]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise TypeError("Give the path of a file, or a list of paths.")
    paths = [os.path.abspath(os.path.expanduser(each)) for each in given]
    for path in paths:
        if re.search(r'["\\\x00-\x1f]|\$\{', path):
            raise ValueError('Give a path without line breaks, ", \\ or ${, which ssh would read.')
        if not os.path.exists(path):
            raise ValueError(f"There is no file {path}.")
    return paths


def _quoted_paths(value: Any) -> list[str]:
    return ['"{}"'.format(path.replace("%", "%%")) for path in _paths(value)]


def _keys(value: Any) -> list[str]:
    return _settings("IdentitiesOnly=yes", *(f"IdentityFile={e}" for e in _quoted_paths(value)))


def _known_hosts(files: str, checking: str) -> list[str]:
    return _settings(
        f"UserKnownHostsFile={files}",
        "GlobalKnownHostsFile=/dev/null",
        f"StrictHostKeyChecking={checking}",
    )


def _config(value: Any) -> list[str]:
    first, *others = _paths(value)
    if others:
        raise ValueError("ssh reads one file. Name the others in it, with Include.")
    return ["-F", first]


def _proxy_command(value: Any) -> list[str]:
    line = value if isinstance(value, str) else shlex.join(value)
    return _settings(f"ProxyCommand={_matching('.+', 'one line', line).replace('%', '%%')}")


def _switch(setting: str) -> Callable[[Any], list[str]]:
    def translate(value: Any) -> list[str]:
        if not isinstance(value, bool):
            raise TypeError(f"Give True or False, not {value!r}.")
        return _settings(f"{setting}={'yes' if value else 'no'}")

    return translate


# By asyncssh's names.
_OPTIONS: dict[str, Callable[[Any], list[str]]] = {
    "username": lambda name: ["-l", _matching(_USER, "a user's name", name)],
    "port": _port,
    "client_keys": _keys,
    "known_hosts": lambda paths: _known_hosts(" ".join(_quoted_paths(paths)), "yes"),
    "config": _config,
    "tunnel": lambda hosts: ["-J", _matching(_JUMPS, "like 'user@gateway:22'", hosts)],
    "proxy_command": _proxy_command,
    "agent_path": lambda path: _settings(f"IdentityAgent={_quoted_paths(path)[0]}"),
    "agent_forwarding": _switch("ForwardAgent"),
    "gss_auth": _switch("GSSAPIAuthentication"),
    "gss_delegate_creds": _switch("GSSAPIDelegateCredentials"),
    "connect_timeout": lambda value: _settings(f"ConnectTimeout={_seconds(value)}"),
    "keepalive_interval": lambda value: _settings(f"ServerAliveInterval={_seconds(value)}"),
    "keepalive_count_max": lambda n: _settings(f"ServerAliveCountMax={whole_number(n, 'It')}"),
}
# For these, None turns something off.
_WHEN_NONE = {
    "client_keys": _settings("PubkeyAuthentication=no"),
    "known_hosts": _known_hosts("/dev/null", "no"),
    "config": ["-F", "none"],
    "agent_path": _settings("IdentityAgent=none"),
}
