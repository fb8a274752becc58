"""Finding configuration files, and refusing those that someone else could have written."""

import os
import stat
import sys
from collections.abc import Iterator
from functools import cache, lru_cache, partial

from tidemill.config.defaults import DEFAULTS
from tidemill.config.entries import Layer, contradictions, flatten, own_layer
from tidemill.config.errors import ConfigError
from tidemill.config.text import UnreadableFile, read_text

SYSTEM_FOLDERS = ("/etc/tidemill", os.path.join(sys.prefix, "etc", "tidemill"))
MAX_FILE_SIZE = 2**20


@cache
def default_layer() -> Layer:
    return own_layer(flatten((), DEFAULTS, "default"))


def file_layers() -> Iterator[Layer]:
    """Read Tidemill's own files, the weakest first."""
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    locations = [*SYSTEM_FOLDERS, os.path.join(user, "tidemill")]
    if os.path.exists("tidemill.yaml"):
        locations.append("tidemill.yaml")
    if chosen := os.path.expanduser(os.environ.get("TIDEMILL_CONFIG", "")):
        if not os.path.exists(chosen):
            raise ConfigError(
                f"{chosen}: $TIDEMILL_CONFIG names this file or folder, which does not exist. "
                "Correct the variable or unset it."
            )
        locations.append(chosen)
    for path in find_files(locations, (".yaml", ".yml")):
        yield _parse(read_trusted(path), path)


# Keyed by content: timestamps are too coarse to show an edit made just after a read.
@lru_cache(maxsize=64)
def _parse(text: str, path: str) -> Layer:
    from tidemill.config.yaml_entries import parse_yaml

    layer = own_layer(parse_yaml(text, path))
    if contradiction := next(contradictions(layer.entries), None):
        raise ConfigError(contradiction)
    return layer


def find_files(locations: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """Expand folders in name order. A file that is reached twice keeps its later position."""
    paths = []
    for location in locations:
        if os.path.isdir(location):
            try:
                names = sorted(os.listdir(location))
            except OSError:  # A system folder may be meant for other users.
                continue
            paths += [
                os.path.join(location, name)
                for name in names
                # Hidden files are editors' locks and macOS's metadata.
                if name.lower().endswith(suffixes) and not name.startswith(".")
            ]
        elif os.path.exists(location):
            paths.append(location)
    return list(dict.fromkeys(map(os.path.abspath, reversed(paths))))[::-1]


def read_trusted(path: str) -> str:
    if os.path.exists(path) and not os.path.isfile(path):  # Opening a pipe would block.
        raise ConfigError(f"{path}: not a regular file. Put the configuration in one.")
    try:
        return read_text(path, MAX_FILE_SIZE, check=partial(_refuse_unsafe, path))
    except UnreadableFile as error:
        raise ConfigError(str(error)) from None


def _refuse_unsafe(path: str, status: os.stat_result) -> None:
    if status.st_mode & stat.S_IWOTH:
        raise ConfigError(
            f"{path}: refused, because anyone can write this file and configuration can name "
            "commands. Check its contents, then run 'chmod o-w' on it."
        )
    # A link and its target can each have been planted.
    for name, owner in ((path, os.lstat(path).st_uid), (os.path.realpath(path), status.st_uid)):
        folder = os.path.dirname(name)
        if owner not in (0, os.geteuid()) and os.stat(folder).st_mode & stat.S_IWOTH:
            raise ConfigError(
                f"{path}: refused, because it belongs to another user (uid {owner}) and anyone "
                f"can write the folder {folder}. Use a copy of your own, in a private folder."
            )
