import functools
import importlib
import os
import sys
import textwrap
import threading

import numpy as np
import pytest

from tests.support import run_python, write_script
from tidemill.client.fingerprint import fingerprint as fingerprints


def fingerprint(value):
    return fingerprints.fingerprint(value).digest


def fingerprint_callable(function):
    return fingerprints.fingerprint_callable(function).digest


PROGRAM = """
import collections, dataclasses, enum, functools, json, pathlib, re
import numpy as np
from tidemill import Client

NAMES = {"alpha", "beta", "gamma", "delta"}

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Point:
    x: int = 0
    tags: frozenset = frozenset("abcdef")
    def norm(self):
        return super().__hash__, self.x in {"a", "b", "c"}

def helper(n):
    return helper(n - 1) if n else NAMES

def task(*args, pattern=re.compile("a+"), **kwargs):
    return helper(1), Point(), json.dumps(1), Colour.RED

arguments = [
    NAMES, Point(1), {"a": [1.5, None]}, np.arange(9).reshape(3, 3).T, pathlib.Path("a"),
    Colour.RED, collections.Counter("hello"), lambda: NAMES, "a" * 3, 10**30,
]
with Client(n_workers=0, processes=False, dashboard_address=None) as client:
    for function in (task, Point(2).norm, functools.partial(task, NAMES), np.sum, json.dumps):
        keys = [[client.submit(function, each).key for each in arguments] for _ in range(2)]
        assert keys[0] == keys[1]
        print(*keys[0])
"""


def test_keys_are_the_same_in_other_processes_files_and_lines(tmp_path):
    outputs = set()
    for seed in range(3):
        script = write_script(tmp_path, "\n" * seed + PROGRAM, f"script{seed}.py")
        done = run_python(script, env={**os.environ, "PYTHONHASHSEED": str(seed + 1)})
        assert done.stderr == ""
        outputs.add(done.stdout)
    (keys,) = outputs
    assert len(set(keys.split())) == 50


def test_values_that_a_function_could_tell_apart_differ():
    values = [
        *(0, 0.0, -0.0, False, None, "0", b"0", bytearray(b"0"), np.float64(0), np.int64(0)),
        *([0], (0,), {0}, frozenset({0}), {0: 0}, [[0]], [0] * 9, [0.0] * 9, ("a", "b"), ("ab",)),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, range(1), np.zeros(4), np.zeros((2, 2))),
        *(np.zeros(4, "int64"), np.ones(4)[::2], np.array([0], object), [].append, [0].append),
    ]
    assert len(set(map(fingerprint, values))) == len(values)


def test_equal_texts_and_equal_loops_are_alike():
    word, loop, other = "x" * 20, [], []
    loop.append(loop)
    other.append(other)
    assert fingerprint([word, word]) == fingerprint([word, "".join(["x"] * 20)])
    assert fingerprint(loop) == fingerprint(other)


NOTEBOOK = """
SCALE, TABLE = 2, [1]
class Model:
    rate = 1
def helper(x, y=1, *, z=1):
    return x
def make(n):
    def task():
        return [helper(SCALE) for _ in range(n)], Model, LATER
    return task
def with_table():
    return TABLE
task = make(1)
"""


@pytest.mark.parametrize(
    "edit",
    [
        "SCALE = 3",
        "LATER = 1",
        "def helper(x, y=1, *, z=1): return -x",
        "helper.__defaults__ = (2,)",
        "helper.__kwdefaults__['z'] = 2",
        "helper.attribute = 1",
        "helper.__name__ = 'other'",
        "def helper(x: str, y=1, *, z=1): return x",
        "Model.__doc__ = 'text'",
        "Model.rate = 2",
        "Model.added = 1",
        "task.__closure__[0].cell_contents = 2",
        "TABLE.append(2)",
    ],
)
def test_a_change_to_anything_that_a_function_uses_is_noticed(edit):
    cell = {"__name__": "__main__"}
    exec(NOTEBOOK, cell)
    function = cell["with_table" if "TABLE" in edit else "task"]
    before = fingerprint_callable(function)
    assert fingerprint_callable(function) == before
    exec(edit, cell)
    assert fingerprint_callable(function) != before


def test_an_imported_function_changes_with_its_module_but_not_with_its_running_state(
    tmp_path, monkeypatch
):
    source = textwrap.dedent("""
        import threading
        LOCK, CALLS, COUNT, LIMIT = threading.Lock(), [], 0, 5
        def work():
            global COUNT
            with LOCK:
                COUNT += 1
                CALLS.append(LIMIT)
    """)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_script(tmp_path, source, "edited_module.py")
    module = importlib.import_module("edited_module")
    seen = [fingerprint_callable(module.work)]
    module.work()
    assert fingerprint_callable(module.work) == seen[0]
    module.LIMIT = 6
    seen.append(fingerprint_callable(module.work))
    write_script(tmp_path, source + "OTHER = 1\n", "edited_module.py")
    seen.append(fingerprint_callable(importlib.reload(module).work))
    assert len(set(seen)) == 3


def test_a_redefined_function_runs_as_last_defined(client):
    cell = {"__name__": "__main__"}
    exec("SCALE = 2\ndef scaled(x): return x * SCALE", cell)
    futures = [client.submit(cell["scaled"], 1)]
    cell["SCALE"] = 3
    futures.append(client.submit(cell["scaled"], 1))
    futures.append(client.submit(functools.partial(cell["scaled"], x=2)))
    assert client.gather(futures) == [2, 3, 6]


def test_keyword_order_counts_only_where_it_can_be_seen(client):
    def named(a, b):
        return a - b

    assert client.submit(named, a=1, b=2).key == client.submit(named, b=2, a=1).key
    assert client.submit(dict, a=1, b=2).key != client.submit(dict, b=2, a=1).key
    with pytest.raises(TypeError):
        fingerprint(threading.Lock())


def test_wrappers_of_a_built_in_function_are_told_apart():
    def scaled(factor):
        return functools.wraps(abs)(lambda x: factor * abs(x))

    assert fingerprint(scaled(1)) != fingerprint(scaled(2))


@pytest.mark.parametrize(
    "source",
    [
        "class Model:\n n = 0\n def fit(self): self.n += 1; return self.n\ntask = Model().fit",
        "class Model:\n n = 0\ndef task(): Model.n += 1; return Model.n",
        "SEEN = []\ndef task(): SEEN.append(1); return len(SEEN)",
        "N = 0\ndef task():\n global N\n N += 1\n return N",
        "def task(): task.n = getattr(task, 'n', 0) + 1; return task.n",
        "def task(): globals()['N'] = globals().get('N', 0) + 1; return globals()['N']",
        "def task(): setattr(task, 'n', getattr(task, 'n', 0) + 1); return task.n",
        "def task(): return task.__dict__.setdefault('n', []).append(1) or len(task.n)",
        "def task(*, n=0): task.__kwdefaults__['n'] += 1; return n + 1",
        "def task():\n n = hasattr(task, 'n')\n if n: del task.n\n return int(n)\ntask.n = 0",
        "from operator import methodcaller\n"
        "def task(): methodcaller('__setattr__', 'n', getattr(task, 'n', 0) + 1)(task); "
        "return task.n",
        "def make(n):\n def f():\n  nonlocal n\n  m = n\n  del n\n  return m\n return f\n"
        "task = make(1)",
        "class Model:\n seen = []\ndef task(): Model.seen.append(1); return len(Model.seen)",
        "def make(n):\n def f():\n  nonlocal n\n  n += 1\n  return n\n return f\ntask = make(0)",
    ],
)
def test_no_state_leaks_from_one_task_to_the_next(client, source):
    cell = {"__name__": "__main__"}
    exec(source, cell)
    assert [client.submit(cell["task"], pure=False).result() for _ in range(4)] == [1] * 4


def test_a_class_that_changes_back_is_not_stale(client):
    class Config:
        flag = 0

    for Config.flag in (1, 2, 1):
        assert client.submit(lambda: Config.flag, pure=False).result() == Config.flag


def test_a_name_that_is_used_again_gives_its_dependants_new_keys(client):
    dependants = []
    for value in (1, 2):
        named = [client.scatter({"a": value})["a"], client.submit(abs, value, key="b")]
        named += client.map(abs, [value], key=["c"])
        dependants += client.map(float, named)
        assert client.gather(dependants[-3:]) == [value] * 3
        del named
