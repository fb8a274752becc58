"""A plain dask graph as a client's tasks."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from dask._task_spec import Alias, DataNode, GraphNode
from dask.order import order

from tidemill.client.client import Client
from tidemill.client.future import Future
from tidemill.client.plugins import last_upload
from tidemill.client.submission.options import named_options, with_priority_raised
from tidemill.client.submission.sharing import Sharing
from tidemill.integrations.dask import shuffles
from tidemill.integrations.dask.abandoning import letting_go
from tidemill.integrations.dask.graphs import Graph
from tidemill.integrations.dask.naming import has_token, kind_of_node, suffix_of_tokens, with_suffix
from tidemill.integrations.dask.nodes import run_node, run_node_to_its_end
from tidemill.model.keys import Key, check_key
from tidemill.protocol.messages import UNKNOWN, Lineage

# Each task is this much less urgent than the one before it, in its graph or an earlier one.
_PRIORITY_STEP = 2.0**-32
_MOST_STEPS = 2**28


class _Turns:
    def __init__(self) -> None:
        self._next = 0
        self._lock = threading.Lock()

    def take(self, count: int) -> int:
        with self._lock:
            first = self._next if self._next + count < _MOST_STEPS else 0
            self._next = first + count
        return first


_turns = _Turns()


def submit_graph(
    client: Client, graph: Graph, keys: list[Any], options: Mapping[str, Any], keep_names: bool
) -> list[Future]:
    """A future of its own for each key. With ``keep_names`` it has that key, if that is free."""
    submission = _Submission(client, graph, keys, options, keep_names)
    # A traceback that someone keeps must not keep the work alive.
    with letting_go(client._session, submission.clear):
        return submission.run()


class _Submission:
    def __init__(
        self,
        client: Client,
        graph: Graph,
        keys: list[Any],
        options: Mapping[str, Any],
        keep_names: bool,
    ) -> None:
        self._client = client
        self._submitter = client._submitter
        self._graph = graph
        self._keys = keys
        self._given = options
        self._is_by_key = any(map(callable, options.values()))
        self._options = () if self._is_by_key else named_options("A dask graph", options)
        self._keep_names = keep_names
        self._suffix = os.urandom(16).hex()
        self._suffix_of_tokens = suffix_of_tokens(graph.nodes, last_upload(client._session))
        self._sharing = Sharing(self._submitter)
        # Among delayed calls alone, a generator is no partition, and may well be endless.
        has_partitions = any(type(key) is tuple for key in graph.nodes)
        run = run_node_to_its_end if has_partitions else run_node
        self._callee, _ = self._submitter.callees.get(run)
        self._futures: dict[Any, Future] = {}

    def run(self) -> list[Future]:
        nodes, futures = self._needed(), self._futures
        shuffles.check_none_is_left(nodes)
        names = self._names_of_outputs(nodes)
        ranks = order(nodes)
        first = _turns.take(len(nodes))
        uses = Counter(each for node in nodes.values() for each in node.dependencies)
        uses.update(self._keys)
        for turn, key in enumerate(_inputs_first(nodes, ranks), first):
            node = nodes[key]
            futures[key] = self._submit(key, names.get(key), node, -turn * _PRIORITY_STEP)
            for dependency in node.dependencies:
                uses[dependency] -= 1
                if not uses[dependency]:  # From now on only the tasks that need it keep it.
                    del futures[dependency]
        return [_another(futures[key]) for key in self._keys]

    def clear(self) -> None:
        self._futures.clear()
        self._sharing.clear()

    def _needed(self) -> dict[Any, GraphNode]:
        """The nodes that lead to the keys, short of those that the client has futures for."""
        nodes, states = self._graph.nodes, self._client._session.states
        needed: dict[Any, GraphNode] = {}
        stack = self._keys[::-1]
        while stack:
            key = stack.pop()
            if key in needed or key in self._futures:
                continue
            node = nodes.get(key)
            name = self._name(key) if node is not None and self._suffix_of_tokens else key
            may_reuse = name in states and (node is None or has_token(key))
            if may_reuse and (future := self._submitter.reuse(name)):
                self._futures[key] = future
            elif node is None:
                raise KeyError(f"The key {key!r} is needed, but is not in the graph.")
            else:
                needed[key] = node
                stack += node.dependencies
        return needed

    def _name(self, key: Any) -> Key:
        suffix = self._suffix_of_tokens if has_token(key) else self._suffix
        return check_key(with_suffix(key, suffix) if suffix else key)

    def _names_of_outputs(self, nodes: Mapping[Any, GraphNode]) -> dict[Any, Key]:
        """An alias is no task, so the task behind it takes its name."""
        names: dict[Any, Key] = {}
        for key in self._keys:
            name = self._name(key) if has_token(key) else check_key(key)
            if has_token(key) or (self._keep_names and not self._submitter.reuse(name)):
                target, hops = key, 0
                while isinstance(node := nodes.get(target), Alias) and hops < len(nodes):
                    target, hops = node.target, hops + 1
                if target is key or target not in names:
                    names[target] = name
        return names

    def _submit(self, key: Any, name: Key | None, node: GraphNode, urgency: float) -> Future:
        if isinstance(node, Alias):
            return self._futures[node.target]
        if name is None:
            name = self._name(key)
        # A name without a token may stand for other work next time.
        lineage = UNKNOWN if has_token(name) else Lineage(self._suffix.encode())
        if isinstance(node, DataNode):
            if isinstance(node.value, Future):
                return node.value
            if stored := self._sharing.store(name, node.value, lineage):
                return stored
        inputs = {each: self._futures[each] for each in node.dependencies}
        return self._submitter.submit_as(
            name,
            kind_of_node(key),
            self._callee,
            (node, inputs),
            with_priority_raised(self._options_of(key), urgency),
            self._sharing.pickler,
            lineage,
        )

    def _options_of(self, key: Any) -> tuple[Any, ...]:
        annotations = self._graph.annotations.get(key)
        if not annotations and not self._is_by_key:
            return self._options
        given = {**self._given, **(annotations or {})}
        chosen = {name: each(key) if callable(each) else each for name, each in given.items()}
        return named_options("A dask graph", chosen)


def _inputs_first(nodes: Mapping[Any, GraphNode], ranks: Mapping[Any, int]) -> Iterator[Any]:
    """The keys by rank, but none before its inputs, which dask does not promise."""
    done: set[Any] = set()
    stack = sorted(nodes, key=ranks.__getitem__, reverse=True)
    while stack:
        key = stack[-1]
        if key in done:
            stack.pop()
        elif late := [
            each for each in nodes[key].dependencies if each not in done and each in nodes
        ]:
            stack += sorted(late, key=ranks.__getitem__, reverse=True)
        else:
            done.add(key)
            yield key


def _another(future: Future) -> Future:
    """So that releasing it leaves a persisted collection's own future alone."""
    again = future.client._submitter.reuse(future.key)
    return again if again is not None and again._state is future._state else future
