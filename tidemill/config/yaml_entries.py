"""YAML text to entries that know their line. Import this late: PyYAML is slow to load."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from tidemill.config.entries import MAX_DEPTH, Entry
from tidemill.config.errors import ConfigError

# Aliases let a short file describe an enormous document.
_MAX_NODES = 100_000
_TAG = "tag:yaml.org,2002:"
# YAML 1.1 would read 12:00:00 in base 60 and 010 in base 8.
_MISREAD_NUMBER = re.compile(r".*:|[+-]?0[\d_]")
# Pasting from a web page leaves no-break spaces, which YAML takes for letters.
_LAYOUT = re.compile(r"^[ \xa0]*+(?:-\xa0|[\w.-]++:\xa0++)?", re.MULTILINE)


def parse_yaml(text: str, path: str) -> list[Entry]:
    text = _LAYOUT.sub(lambda layout: layout[0].replace("\xa0", " "), text)
    try:
        return list(_Reader(text, path).entries())
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_describe_syntax_error(error, path)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(
            f"{path}, line {line}: YAML does not allow the character U+{error.character:04X}. "
            "Remove it."
        ) from None
    except RecursionError:
        raise ConfigError(f"{path}: nested too deeply. Flatten it.") from None
    except ConfigError:
        raise
    except (ValueError, OverflowError) as error:  # PyYAML lets these out, for "\UFFFFFFFF".
        raise ConfigError(f"{path}: not valid YAML ({error}). Check its escapes.") from None


def read_as_dask_does(text: str) -> Any:
    """Return what plain PyYAML makes of an unquoted value, traps included."""
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return text


def _describe_syntax_error(error: yaml.MarkedYAMLError, path: str) -> str:
    where = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else path
    if "'\\t'" in (error.problem or ""):
        return f"{where}: YAML does not allow a tab here. Use spaces."
    cause = error.problem
    if error.context and error.context_mark:
        cause = f"{cause}, {error.context} from line {error.context_mark.line + 1}"
    return f"{where}: not valid YAML ({cause}). Check the indentation, colons and quotes."


class _Reader:
    """Walks YAML's nodes, because loaded objects have lost their lines and repeated keys."""

    def __init__(self, text: str, path: str) -> None:
        self._loader = yaml.SafeLoader(text)
        self._path = path
        self._visits = 0

    def entries(self) -> Iterator[Entry]:
        while self._loader.check_node():
            if document := self._loader.get_node():
                yield from self._flatten((), document, document)

    def _origin(self, node: yaml.Node) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"

    def _visit(self, node: yaml.Node, depth: int) -> None:
        self._visits += 1
        if depth > MAX_DEPTH or self._visits > _MAX_NODES:
            raise ConfigError(
                f"{self._origin(node)}: more than {MAX_DEPTH} levels or {_MAX_NODES:,} values. "
                "Flatten the file, and check for aliases that contain themselves."
            )

    def _flatten(self, names: tuple[str, ...], key: yaml.Node, node: yaml.Node) -> Iterator[Entry]:
        if isinstance(node, yaml.MappingNode) and node.value:
            for name, inner in self._pairs(node, len(names)):
                yield from self._flatten((*names, name.value), name, inner)
        else:
            unquoted = isinstance(node, yaml.ScalarNode) and node.style is None
            text = node.value if unquoted else None
            yield Entry(names, self._value(node, len(names)), self._origin(key), text)

    def _pairs(self, node: yaml.Node, depth: int) -> list[tuple[yaml.Node, yaml.Node]]:
        """List a mapping's keys and values, with those that `<<` brings in."""
        self._visit(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise ConfigError(f"{self._origin(node)}: '<<' needs a mapping. Point it at one.")
        pairs, merged = [], []
        for key, value in node.value:
            self._visit(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{self._origin(key)}: a key must be text. Put it in quotes.")
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged += self._pairs(source, depth + 1)
            else:
                pairs.append((key, value))
        inherited = {key.value: (key, value) for key, value in reversed(merged)}
        for key, _ in pairs:
            inherited.pop(key.value, None)
        return [*inherited.values(), *pairs]

    def _value(self, node: yaml.Node, depth: int) -> Any:
        self._visit(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            pairs = self._pairs(node, depth)
            return {key.value: self._value(value, depth + 1) for key, value in pairs}
        kind = node.tag.removeprefix(_TAG)
        if kind in ("str", "timestamp", "value", "merge"):
            return node.value
        if kind not in ("null", "bool", "int", "float"):
            raise ConfigError(
                f"{self._origin(node)}: the tag {node.tag!r} is not supported. "
                "Remove it, or put the value in quotes."
            )
        if _MISREAD_NUMBER.match(node.value):
            return node.value
        try:
            return self._loader.construct_object(node)
        except (ValueError, LookupError):  # Such as "!!int many". The key's form will judge it.
            return node.value
