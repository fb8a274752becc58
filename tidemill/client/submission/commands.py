"""The arguments of ``client.shell``, checked where the mistake is made."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tidemill.client.future import Future, depend_on, pickling
from tidemill.model.commands import Command, Output
from tidemill.model.files import File, check_name, is_url, location_of

_LATER = (Future, File, Output)  # What becomes text only on the worker.


class After:
    """Makes a task depend on futures, without being given their values."""

    def __init__(self, futures: Any) -> None:
        self._futures = [futures] if isinstance(futures, Future) else list(futures)
        if others := [each for each in self._futures if not isinstance(each, Future)]:
            raise TypeError(f"after must list futures, not {others[0]!r}.")

    def __reduce__(self) -> tuple[Any, ...]:
        for future in self._futures if pickling.found is not None else ():
            depend_on(future)
        return tuple, ()


def build_command(
    line: Any,
    inputs: Any,
    outputs: Any,
    stdout: Any,
    stderr: Any,
    env: Any,
    cwd: Any,
    keep_in: Callable[[], str],
) -> Command:
    """``keep_in`` gives a folder for the outputs that have no destination of their own."""
    if cwd is not None and is_url(cwd := location_of(cwd)):
        raise ValueError(f"cwd must be a folder, not the URL {cwd!r}.")
    sources = {name: _source(each) for name, each in _by_name("inputs", inputs).items()}
    if isinstance(outputs, (list, tuple, set)):
        outputs = dict.fromkeys(outputs)
    destinations = {
        name: _destination(name, to, keep_in) for name, to in _by_name("outputs", outputs).items()
    }
    if len(set(destinations.values())) < len(destinations):
        raise ValueError("Two outputs have the same destination. Give each its own.")
    stdout, stderr = (None if log is None else location_of(log) for log in (stdout, stderr))
    return Command(check_line(line), sources, destinations, stdout, stderr, _variables(env), cwd)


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


def name_of_program(line: str | tuple[Any, ...]) -> str:
    """Durations are learned under this name."""
    words: Iterable[Any] = line.split(maxsplit=8) if isinstance(line, str) else line
    first = next(
        (word for word in words if isinstance(word, str) and word[:1] != "$" and "=" not in word),
        "",
    )
    return re.sub(r"[^\w.+]", "", first.rpartition("/")[2], flags=re.ASCII)[:50] or "shell"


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


def _destination(name: str, place: Any, keep_in: Callable[[], str]) -> str:
    if place is None:
        return os.path.join(keep_in(), name)
    location = location_of(place)
    return location + os.path.basename(name) if location.endswith("/") else location


def _variables(env: Any) -> dict[str, Any]:
    if env is not None and not isinstance(env, Mapping):
        raise TypeError(f"env must be a dict of variables, not {env!r}.")
    for name in env or ():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise ValueError(f"{name!r} cannot be the name of an environment variable.")
    return {k: v if isinstance(v, _LATER) else _plain(v) for k, v in (env or {}).items()}
