"""The keys that a dask graph's tasks have in the cluster. No I/O."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dask._task_spec import DataNode, GraphNode, Task, _execute_subgraph
from dask.utils import key_split
from xxhash import xxh3_128_hexdigest

from tidemill.client.future import Future
from tidemill.model.keys import Key, kind_of

# A name with a hash or UUID in it means the same work in any graph. Others, such as "x", do not.
_TOKEN = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def has_token(key: Any) -> bool:
    name = _name_in(key)
    return isinstance(name, str) and _TOKEN.search(name) is not None


def with_suffix(key: Any, suffix: str) -> Key:
    name = _name_in(key)
    renamed = f"{name if isinstance(name, str) else repr(name)}-{suffix}"
    return renamed if name is key else (renamed, *key[1:])


def suffix_of_tokens(nodes: Mapping[Any, GraphNode], upload: str) -> str:
    """What dask's tokens leave out: which upload the workers had last, if any.

    A collection that was persisted before that has the same name as one that is built anew, and
    so has all that is derived from either. So its futures count too.
    """
    if not upload:
        return ""
    pairs = {(str(_name_in(key)), str(_name_in(future.key))) for key, future in _held(nodes)}
    older = {has for name, has in pairs if has.startswith(name) and has != f"{name}-{upload}"}
    return xxh3_128_hexdigest(repr([upload, *sorted(older)]).encode()) if older else upload


def kind_of_node(key: Any) -> str:
    name = _name_in(key)
    kind = kind_of(key_split(name) if isinstance(name, str) else name)
    return "finalize" if "finalizecompute" in kind else kind


def _held(nodes: Mapping[Any, GraphNode]) -> Iterator[tuple[Any, Future]]:
    """The nodes that are futures, also where dask has fused them into a task."""
    for key, node in nodes.items():
        if isinstance(node, DataNode) and isinstance(node.value, Future):
            yield key, node.value
        elif isinstance(node, Task) and node.func is _execute_subgraph:
            yield from _held(node.args[0])


def _name_in(key: Any) -> Any:
    return key[0] if type(key) is tuple and key else key
