"""A plain dask graph as a client's tasks."""

import itertools
import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from typing import Any

from dask._task_spec import DataNode, GraphNode, Task, TaskRef
from dask.order import order
from xxhash import xxh3_128_hexdigest

from tidemill.client.client import Client
from tidemill.client.future import Future, Part
from tidemill.client.plugins import last_upload
from tidemill.client.submission.options import named_options, with_priority_raised
from tidemill.client.submission.sharing import Sharing
from tidemill.integrations.dask import shuffles
from tidemill.integrations.dask.abandoning import letting_go
from tidemill.integrations.dask.graphs import Graph
from tidemill.integrations.dask.naming import has_token, kind_of_node, suffix_of_tokens, with_suffix
from tidemill.integrations.dask.nodes import run_step
from tidemill.integrations.dask.steps import Plan, SplitOf, Step, end_of_aliases, plan_steps
from tidemill.model.keys import Key, check_key
from tidemill.protocol.messages import UNKNOWN, Lineage
from tidemill.runtime.collector import collections_paused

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
    client: Client,
    graph: Graph,
    keys: list[Any],
    options: Mapping[str, Any],
    actors: Set[Any],
    keep_names: bool,
) -> list[Future]:
    """A future of its own for each key. With ``keep_names`` it has that key, if that is free."""
    submission = _Submission(client, graph, keys, options, actors, keep_names)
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
        actors: Set[Any],
        keep_names: bool,
    ) -> None:
        self._client = client
        self._submitter = client._submitter
        self._graph = graph
        self._keys = keys
        self._given = options
        self._actors = actors
        self._is_by_key = any(map(callable, options.values()))
        self._options = () if self._is_by_key else named_options("A dask graph", options)
        self._keep_names = keep_names
        self._suffix = os.urandom(16).hex()
        self._suffix_of_tokens = suffix_of_tokens(graph.nodes, last_upload(client._session))
        self._sharing = Sharing(self._submitter)
        # Among delayed calls alone, a generator is no partition, and may well be endless.
        self._has_partitions = any(type(key) is tuple for key in graph.nodes)
        self._callee, _ = self._submitter.callees.get(run_step)
        self._futures: dict[Any, Future] = {}

    def run(self) -> list[Future]:
        nodes, futures = self._needed(), self._futures
        shuffles.check_none_is_left(nodes)
        names = self._names_of_outputs(nodes)
        annotated = nodes if self._is_by_key else {*self._graph.annotations, *self._actors}
        with collections_paused():
            plan = plan_steps(nodes, self._keys, annotated)
            inputs = {key: plan.inputs_of(step) for key, step in plan.steps.items()}
            in_order = list(_in_order(plan, inputs))
        wanted = [plan.origins.get(key, key) for key in self._keys]
        uses = Counter(itertools.chain(wanted, *inputs.values()))
        for turn, key in enumerate(in_order, _turns.take(len(inputs))):
            futures[key] = self._submit(plan, key, names.get(key), -turn * _PRIORITY_STEP)
            for each in inputs[key]:
                uses[each] -= 1
                if not uses[each]:  # From now on only the tasks that need it keep it.
                    del futures[each]
        return [_another(futures[key]) for key in wanted]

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
                target = end_of_aliases(nodes, key)
                if target is key or target not in names:
                    names[target] = name
        return names

    def _submit(self, plan: Plan, key: Any, name: Key | None, urgency: float) -> Future:
        step = plan.steps[key]
        if name is None:
            name = self._name_of_split(step) if step.pieces else self._name(key)
        # A name without a token may stand for other work next time.
        lineage = UNKNOWN if has_token(name) else Lineage(self._suffix.encode())
        if not step.pieces and isinstance(node := step.nodes[0][1], DataNode):
            if isinstance(node.value, Future):
                return node.value
            if stored := self._sharing.store(name, node.value, lineage):
                return stored
        values = {each: self._value_of(plan, each) for each in step.reads}
        arguments = (step.nodes, values, step.selections, self._has_partitions)
        options, pickler = (
            with_priority_raised(self._options_of(key), urgency),
            self._sharing.pickler,
        )
        if key in self._actors:
            from tidemill.client.actors import submit_actor

            return submit_actor(self._submitter, run_step, arguments, {}, name, options, pickler)
        kind = _kind_of(key, step)
        return self._submitter.submit_as(
            name, kind, self._callee, arguments, options, pickler, lineage
        )

    def _name_of_split(self, step: Step) -> Key:
        """Equal names must mean the same pieces, in the same order."""
        is_lasting = all(map(has_token, step.pieces))
        suffix = self._suffix_of_tokens if is_lasting else self._suffix
        token = xxh3_128_hexdigest(ascii((step.pieces, suffix)).encode())
        return f"{_kind_of(None, step)}-{token}"

    def _value_of(self, plan: Plan, key: Any) -> Future | Part:
        origin = plan.origins.get(key, key)
        future = self._futures[origin]
        return Part(future, plan.steps[origin].pieces[key]) if type(origin) is SplitOf else future

    def _options_of(self, key: Any) -> tuple[Any, ...]:
        annotations = self._graph.annotations.get(key)
        if not annotations and not self._is_by_key:
            return self._options
        given = {**self._given, **(annotations or {})}
        chosen = {name: each(key) if callable(each) else each for name, each in given.items()}
        return named_options("A dask graph", chosen)


def _in_order(plan: Plan, inputs: Mapping[Any, list[Any]]) -> Iterator[Any]:
    """The steps in dask's order, but none before its inputs, which dask does not promise."""
    labels = {key: _label(key, step) for key, step in plan.steps.items()}
    outline = {
        labels[key]: _outlined(labels[key], step, [labels.get(each, each) for each in inputs[key]])
        for key, step in plan.steps.items()
    }
    ranks = order(outline)

    def rank(key: Any) -> int:
        return -int(ranks[labels[key]])

    done: set[Any] = set()
    stack = sorted(labels, key=rank)
    while stack:
        key = stack[-1]
        if key in done:
            stack.pop()
        elif late := [each for each in inputs[key] if each not in done and each in labels]:
            stack += sorted(late, key=rank)
        else:
            done.add(key)
            yield key


def _kind_of(key: Any, step: Step) -> str:
    if not step.pieces:
        return kind_of_node(key)
    return f"{kind_of_node(step.nodes[-1][0] if step.nodes else step.reads[0])}-split"


def _label(key: Any, step: Step) -> Any:
    """dask breaks ties by key, and a piece's key is not otherwise in use."""
    return next(iter(step.pieces), key)


def _outlined(label: Any, step: Step, inputs: list[Any]) -> GraphNode:
    if not inputs:
        return step.nodes[0][1]
    return Task(label, list, *map(TaskRef, inputs))


def _another(future: Future) -> Future:
    """So that releasing it leaves a persisted collection's own future alone."""
    again = future.client._submitter.reuse(future.key)
    return again if again is not None and again._state is future._state else future
