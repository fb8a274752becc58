"""The arguments of ``client.shell``, checked where the mistake is made."""

import os
import re
import signal
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from tidemill.client.future import Future, depend_on, pickling
from tidemill.client.submission.calls import fingerprint_of
from tidemill.config.units import parse_duration
from tidemill.model.commands import Command, Output
from tidemill.model.files import File, check_name, is_url, location_of
from tidemill.model.keys import Key

_LONGEST_NOTICE = 10**8
_WORD = re.compile(r"""&&|[;\n]|(?:'[^']*'|"[^"]*"|`[^`]*`|\$\([^)]*\)|\\.|[^\s;&])+""")
_SEPARATORS, _PREFIXES = ("&&", ";", "\n"), ("env", "exec", "time")
_SET_UPS = (".", "cd", "export", "module", "set", "source", "ulimit", "umask", "unset")
_LATER = (Future, File, Output)  # What becomes text only on the worker.


class After:
    """Makes a task depend on futures, without being given their values."""

    def __init__(self, futures: Any) -> None:
        self.futures = [futures] if isinstance(futures, Future) else list(futures)
        if others := [each for each in self.futures if not isinstance(each, Future)]:
            raise TypeError(f"after must list futures, not {others[0]!r}.")

    def __reduce__(self) -> tuple[Any, ...]:
        for future in self.futures if pickling.found is not None else ():
            depend_on(future)
        return tuple, ()


class NewCommand(NamedTuple):
    """A command as it is submitted."""

    fields: tuple[Any, ...]  # The first of a ``Command``.
    name: str
    keywords: dict[str, Any] | None = None
    digest: bytes = b""  # Of all that it does, if it is pure.
    writes: Sequence[str] = ()  # Its outputs and logs, if it is pure.

    @property
    def is_plain(self) -> bool:
        """Whether it is nothing but text."""
        line, *rest = self.fields
        is_text = isinstance(line, str) or all(type(word) is str for word in line)
        return is_text and not (rest or self.keywords)


def build_command(
    line: Any, inputs: Any, outputs: Any, stdout: Any, stderr: Any, env: Any, cwd: Any
) -> Command:
    """Outputs that were given no destination have an empty one."""
    if cwd is not None and is_url(cwd := location_of(cwd)):
        raise ValueError(f"cwd must be a folder, not the URL {cwd!r}.")
    sources = {name: _source(each) for name, each in _by_name("inputs", inputs).items()}
    if isinstance(outputs, (list, tuple, set)):
        outputs = dict.fromkeys(sorted(outputs, key=str) if isinstance(outputs, set) else outputs)
    destinations = {
        name: _destination(name, to) for name, to in _by_name("outputs", outputs).items()
    }
    given = list(filter(None, destinations.values()))
    if len(set(given)) < len(given):
        raise ValueError("Two outputs have the same destination. Give each its own.")
    stdout, stderr = (None if log is None else location_of(log) for log in (stdout, stderr))
    return Command(check_line(line), sources, destinations, stdout, stderr, _variables(env), cwd)


def with_own_outputs(command: Command, folder: str) -> Command:
    outputs = {name: to or os.path.join(folder, name) for name, to in command.outputs.items()}
    return command._replace(outputs=outputs, own_outputs=folder)


def digest_of(
    command: Command, after: Sequence[Future], ranks: int, makers: Mapping[str, Key]
) -> bytes:
    """``makers`` has the key of the pure command that writes each of some paths.

    What such a command is yet to write cannot count by its present state. It need not, since a
    task that follows a command runs again whenever that does.
    """
    awaited = {future.key for future in after}

    def version(place: Any) -> Any:
        location = place.location if isinstance(place, File) else place
        if not isinstance(location, str):
            return tuple(place) if isinstance(place, Output) else place
        return location if makers.get(location) in awaited else File(location)

    line, inputs, outputs, stdout, stderr, env, cwd, *_ = command
    words = (
        [line] if isinstance(line, str) else [w if isinstance(w, str) else version(w) for w in line]
    )
    sources = sorted((name, version(source)) for name, source in inputs.items())
    first = _program_in(line)
    program = (
        version(os.path.join(cwd or "", first))
        if "/" in first and (cwd or first[0] == "/")
        else None
    )
    places = (sorted(outputs.items()), stdout, stderr, cwd)
    parts = (
        isinstance(line, str),
        words,
        program,
        sources,
        places,
        sorted(env.items()),
        list(after),
        ranks,
    )
    return xxh3_128_digest(fingerprint_of(parts).digest)


def check_restart(restartable: bool, signal_name: Any, notice: Any) -> tuple[int, float]:
    """Its signal, or zero if it is not restartable; and its notice, or zero for the usual."""
    if not restartable:
        if signal_name is not None or notice is not None:
            raise ValueError("A signal and a notice are for a command that is restartable.")
        return 0, 0.0
    chosen = signal.SIGTERM if signal_name is None else signal_name
    try:
        if isinstance(chosen, str) and not chosen.isdigit():
            chosen = signal.Signals["SIG" + chosen.upper().removeprefix("SIG")]
        number = signal.Signals(int(chosen))
    except (KeyError, ValueError, TypeError):
        raise ValueError(f"{signal_name!r} is not a signal. Give one such as 'USR1'.") from None
    if number in (signal.SIGKILL, signal.SIGSTOP):
        raise ValueError(f"No program can act on {number.name}. Give a signal such as 'USR1'.")
    if notice is not None and not 0 < parse_duration(notice) < _LONGEST_NOTICE:
        raise ValueError(f"A notice is a duration above zero, such as '5 minutes', not {notice!r}.")
    return int(number), 0.0 if notice is None else parse_duration(notice)


def check_line(line: Any) -> str | tuple[Any, ...]:
    if isinstance(line, (list, tuple)) and line:
        words = tuple(each if isinstance(each, _LATER) else _plain(each) for each in line)
    elif isinstance(line, str) and line.strip():
        words = (line,)
    else:
        raise TypeError(f"A command is a string for bash, or a list of words, not {line!r}.")
    if any(isinstance(word, str) and "\0" in word for word in words):
        raise ValueError("A command cannot hold a null character.")
    return line if isinstance(line, str) else words


def name_of_program(line: str | Sequence[Any]) -> str:
    """Durations are learned under this name."""
    last = _program_in(line).rpartition("/")[2]
    return re.sub(r"[^\w.+]", "", last, flags=re.ASCII)[:50] or "shell"


def _program_in(line: str | Sequence[Any]) -> str:
    """No part of a variable's value is taken for it, since that may be a secret."""
    words: Iterable[Any] = (
        (found[0] for found in _WORD.finditer(line)) if isinstance(line, str) else line
    )
    is_setting_up = False
    for word in words:
        if not isinstance(word, str) or word[:1] == "$" or "=" in word or word in _PREFIXES:
            continue
        if word in _SEPARATORS:
            is_setting_up = False
        elif not (is_setting_up := is_setting_up or word in _SET_UPS):
            return word
    return ""


def _plain(word: Any) -> str:
    if isinstance(word, (str, bytes, os.PathLike)):
        return os.fsdecode(word)
    if hasattr(word, "__float__"):
        return str(word)
    raise TypeError(
        f"A command's words and variables are text, paths, numbers or futures, not {word!r}."
    )


def _by_name(what: str, given: Any) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(
            f"{what} maps names in the task's directory to places, as in {{'a.txt': path}}."
        )
    named = {check_name(name): place for name, place in (given or {}).items()}
    if len(named) < len(given or ()):
        raise ValueError(f"Two {what} have the same name. Give each its own.")
    return named


def _source(source: Any) -> Any:
    return source if isinstance(source, (Future, Output, bytes)) else location_of(source)


def _destination(name: str, place: Any) -> str:
    if place is None:
        return ""
    location = location_of(place)
    return location + os.path.basename(name) if location.endswith("/") else location


def _variables(env: Any) -> dict[str, Any]:
    if env is not None and not isinstance(env, Mapping):
        raise TypeError(f"env must be a dict of variables, not {env!r}.")
    for name in env or ():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise ValueError(f"{name!r} cannot be the name of an environment variable.")
    return {k: v if isinstance(v, _LATER) else _plain(v) for k, v in (env or {}).items()}
