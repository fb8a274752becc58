"""Two calls whose results can differ never share a key."""

import abc
import dataclasses
import enum
import functools
import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import run_python, write_script
from tests.tasks import held
from tidemill import Client
from tidemill.client.fingerprint.fingerprint import fingerprint, fingerprint_callable


class Node:
    pass


class Named(Node):
    """Mutable, though it is hashed by value."""

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return True


@dataclasses.dataclass(frozen=True)
class Frozen:
    parts: tuple


def closure_over(*parts):
    return lambda: parts


MUTABLE = {
    "list": (list, list.extend, iter),
    "dict": (dict, lambda it, parts: it.update(enumerate(parts)), dict.values),
    "node": (Node, lambda it, parts: setattr(it, "parts", tuple(parts)), lambda it: it.parts),
    "named": (Named, lambda it, parts: setattr(it, "parts", tuple(parts)), lambda it: it.parts),
    "array": (lambda: np.zeros(1), lambda *_: None, lambda _: ()),
    "bytes": (bytearray, lambda *_: None, lambda _: ()),
}
IMMUTABLE = {
    "tuple": (tuple, iter),
    "frozen": (lambda parts: Frozen(tuple(parts)), lambda it: it.parts),
    "closure": (lambda parts: closure_over(*parts), lambda it: it()),
}


def build(plan):
    """A plan lists (kind, indexes). An immutable object can only hold what was made before it."""
    made = {n: MUTABLE[kind][0]() for n, (kind, _) in enumerate(plan) if kind in MUTABLE}
    for n, (kind, indexes) in enumerate(plan):
        if kind in IMMUTABLE:
            made[n] = IMMUTABLE[kind][0]([made.get(each, 0) for each in indexes])
    for n, (kind, indexes) in enumerate(plan):
        if kind in MUTABLE:
            MUTABLE[kind][1](made[n], [made.get(each, 0) for each in indexes])
    return made, {id(made[n]): kind for n, (kind, _) in enumerate(plan)}


def seen_by_a_task(roots, kinds):
    """All that a function could find out, also by changing one object and looking at another."""
    numbers = {}

    def describe(value):
        kind = kinds.get(id(value))
        if kind is None:
            return value
        if kind in IMMUTABLE:
            return kind, *map(describe, IMMUTABLE[kind][1](value))
        if id(value) in numbers:
            return "again", numbers[id(value)]
        numbers[id(value)] = len(numbers)
        return kind, *map(describe, MUTABLE[kind][2](value))

    return tuple(map(describe, roots))


def take(*args, **kwargs):
    pass


@pytest.fixture(scope="module")
def key_of():
    with Client(n_workers=0, processes=False, dashboard_address=None) as client:
        yield (
            lambda held, first, second, keyword: (
                client.submit(functools.partial(take, held), first, second, keyword=keyword).key
            )
        )


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([*MUTABLE, *IMMUTABLE]), min_size=1, max_size=3),
    st.integers(2, 5),
    st.integers(),
)
def test_calls_that_a_task_could_tell_apart_have_different_keys(key_of, kinds, size, seed):
    """Graphs of few kinds and objects, so that many are equal but for what is shared."""
    chance, by_key = random.Random(seed), {}
    plan = [
        (chance.choice(kinds), chance.choices(range(size + 1), k=chance.randrange(3)))
        for _ in range(size)
    ]
    plan += [(kind, [each + size for each in indexes]) for kind, indexes in plan]  # A twin.
    for _ in range(60):
        n = chance.randrange(len(plan))
        kind, indexes = plan[n]
        rewired = [(each + size * chance.randrange(2)) % (2 * size) for each in indexes]
        made, kind_of = build([*plan[:n], (kind, rewired), *plan[n + 1 :]])
        roots = [made[place % size + size * chance.randrange(2)] for place in range(4)]
        seen = seen_by_a_task(roots, kind_of)
        assert by_key.setdefault(key_of(*roots), seen) == seen


def test_every_small_graph_has_a_key_of_its_own_and_the_same_each_time():
    by_key = {}
    edges = [each for count in range(3) for each in itertools.product(range(3), repeat=count)]
    for kinds in (("list",) * 3, ("node", "tuple", "node")):
        for plan in itertools.product(edges[::2], edges, edges[1::2]):
            for places in ((0, 1), (0, 2), (1, 1)):
                digests = set()
                for _ in range(2):
                    made, kind_of = build(list(zip(kinds, plan, strict=True)))
                    roots = tuple(made[place] for place in places)
                    digests.add(fingerprint(roots).digest)
                seen = seen_by_a_task(roots, kind_of)
                assert len(digests) == 1 and by_key.setdefault(digests.pop(), seen) == seen


def test_closures_differ_by_the_variables_that_they_share():
    def counter(n=0):
        def advance():
            nonlocal n
            n += 1

        return advance, lambda: n

    (advance, read), (other_advance, other_read) = counter(), counter()
    pairs = [(advance, read), (advance, other_read), (advance, advance), (advance, other_advance)]
    assert len({fingerprint(pair).digest for pair in pairs}) == 4
    assert len({fingerprint_callable(closure_over(*pair)).digest for pair in pairs}) == 4


def test_members_of_two_enums_differ_after_both_classes_were_seen():
    class Colour(enum.Enum):
        RED = 1

    class Light(enum.Enum):
        RED = 1

    chosen = (closure_over(Colour, Light, each.RED) for each in (Colour, Light))
    assert len({fingerprint_callable(each).digest for each in chosen}) == 2


def test_a_class_differs_once_another_is_registered_with_it():
    class Solver(abc.ABC):  # noqa: B024
        pass

    before = fingerprint_callable(closure_over(Solver, None, None)).digest
    Solver.register(Node)
    assert fingerprint_callable(closure_over(Solver, None, None)).digest != before


def test_a_function_its_arguments_and_its_keywords_keep_what_they_share(client):
    shared, twin, marker = [0] * 2000, [0] * 2000, object()
    assert client.submit(lambda it: it is marker, marker).result()
    assert client.submit(lambda it: it is marker, marker, pure=False).result()
    assert client.gather(client.map(lambda it: it is shared, [shared, twin])) == [True, False]
    for pure in (True, False):
        futures = client.map(lambda it, other: it is other, [shared, twin], other=shared, pure=pure)
        assert client.gather(futures) == [True, False]
    both = [client.submit(lambda other: other is shared, other=each) for each in (shared, twin)]
    assert client.gather(both) == [True, False]


def test_a_key_that_no_future_holds_is_free_for_other_work(client, gate):
    waiting = []
    for value in (1, 2):
        named = [client.submit(abs, value, key="a"), client.scatter({"b": value})["b"]]
        waiting.append(client.submit(lambda *values: values, *named, client.submit(held, gate)))
        assert client.gather(named) == [value, value]
        del named
    gate.touch()
    assert [each[:2] for each in client.gather(waiting)] == [(1, 1), (2, 2)]


def test_a_key_that_is_held_keeps_its_meaning_and_that_is_said(client, caplog):
    first, same = client.submit(abs, 1, key="a"), client.submit(abs, 1, key="a")
    assert not caplog.text
    assert client.gather([first, same, client.submit(abs, 2, key="a")]) == [1, 1, 1]
    assert "'a' already stands for another call" in caplog.text


def test_the_methods_of_a_process_wide_generator_draw_from_the_workers(client):
    gauss, own = random.gauss, random.Random(1)
    for draw in (random.random, np.random.rand, lambda: gauss(0, 1)):
        assert len(set(client.gather([client.submit(draw, pure=False) for _ in range(6)]))) == 6
    assert client.submit(own.random).result() == own.random()


DEEP = """
    import sys
    from tidemill import Client

    def chain(length):
        sys.setrecursionlimit(10**7)
        link = None
        for _ in range(length):
            link = {"next": link}
        return link

    with Client(n_workers=1, dashboard_address=None) as client:
        assert client.submit(len, chain(3000 if sys.version_info < (3, 12) else 300)).result() == 1
        for future in (client.submit(len, chain(10**6)), client.submit(chain, 10**6)):
            print(future.exception())
"""


def test_a_very_deep_value_works_or_says_so_under_a_raised_recursion_limit(tmp_path):
    done = run_python(write_script(tmp_path, DEEP))
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stdout.count("deep recursion") == 2
