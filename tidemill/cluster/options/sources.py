"""Where an option comes from: an argument, or else the settings, under its new name or its old."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.settings import Settings
from tidemill.config.text import printable
from tidemill.model.arguments import warn

ALIASES = {
    "project": "account",
    "extra": "worker_extra_args",
    "env_extra": "job_script_prologue",
    "job_extra": "job_extra_directives",
    "header_skip": "job_directives_skip",
}
_SLURM_NAMES = {"partition": "queue", "time": "walltime", "cpus-per-task": "cores"}


class Options:
    """Arguments over the settings of one section of ``jobqueue``. Each is taken once."""

    def __init__(self, settings: Settings, section: str, arguments: Mapping[str, Any]) -> None:
        self._settings = settings
        self._section = section
        self.unused = dict(arguments)
        self._known = {"name", "nanny"}

    def take(
        self, name: str, parse: Callable[[Any], Any], default: Any = None, is_renamed: bool = True
    ) -> Any:
        spellings = [name, *(old for old, new in ALIASES.items() if new == name)]
        self._known.update(each.replace("_", "-") for each in spellings)
        given = [(each, f"The argument {each}", self.unused.pop(each, None)) for each in spellings]
        candidates = [*given, *map(self._configured, spellings)]
        for old in {each for each, _, value in candidates if each != name and value is not None}:
            if is_renamed:
                warn(f"{old} has been renamed to {name}.", FutureWarning)
        for _, origin, value in candidates:
            if value is None or (len(spellings) > 1 and not value and self._any(given)):
                continue
            try:
                return parse(value)
            except (ValueError, TypeError) as error:
                raise ConfigError(f"{origin} cannot be {value!r}. {error}") from None
        return default

    def peek(self, name: str, parse: Callable[[Any], Any], default: Any = None) -> Any:
        """What ``take`` would give."""
        return Options(self._settings, self._section, self.unused).take(name, parse, default)

    def warn_of_unknown_keys(self) -> None:
        """Call when every option has been taken."""
        try:
            entries = list(self._settings.entries(f"jobqueue.{self._section}"))
        except KeyError:
            return
        for key, origin in {entry.place.path[2]: entry.origin for entry in entries}.items():
            if key not in self._known and self._configured(key)[2] is not None:
                near = _SLURM_NAMES.get(key) or get_close_matches(key, self._known, 1, 0)[0]
                text = f"{origin}: unknown key {key!r} has no effect. Did you mean {near!r}?"
                warn(printable(text), ConfigWarning)

    @staticmethod
    def _any(given: list[tuple[str, str, Any]]) -> bool:
        """An empty value yields to its other spelling, but an empty argument beats a setting."""
        return any(value for *_, value in given) or all(value is None for *_, value in given)

    def _configured(self, name: str) -> tuple[str, str, Any]:
        # In a file, "name" is the job's name. As an argument it names the cluster.
        for key in (name, "name") if name == "job_name" else (name,):
            path = f"jobqueue.{self._section}.{key.replace('_', '-')}"
            try:
                origin = next(self._settings.entries(path)).origin
                return name, f"{origin}: {path}", self._settings.written(path)
            except (KeyError, StopIteration):
                continue
        return name, "", None
