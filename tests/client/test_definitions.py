"""Classes and functions of a notebook or script, which travel by value."""

import functools

import pytest

from tests.support import run_python, write_script
from tidemill.protocol.pickling import dumps

START = """
    import enum, functools
    from tidemill import Client

    client = Client(n_workers=1, threads_per_worker=1, dashboard_address=None)
"""
CELLS = {
    "a helper that is redefined after an instance has come back": """
    def helper():
        return "old"

    class Model:
        def predict(self):
            return helper()

    stored = client.submit(Model)
    model = stored.result()

    def helper():
        return "new"

    assert client.submit(model.predict).result() == model.predict() == "new"
    assert client.submit(lambda old: Model().predict(), stored).result() == "new"
    Model.predict = lambda self: "patched"
    assert stored.result().predict() == "patched"
    """,
    "an unchanged cell that is run again": """
    held = []
    for _ in range(2):
        class Colour(enum.Enum):
            RED = 1

        held.append(client.submit(Colour, 1))
        assert held[-1].result() is Colour.RED
        assert client.submit(lambda value: value is Colour.RED, held[-1], pure=False).result()
    """,
    "equal classes that one function has made": """
    def make():
        class Marker:
            pass

        return Marker

    one, other = make(), make()
    made = [client.submit(one), client.submit(other)]
    assert [type(each) for each in client.gather(made)] == [one, other]
    assert not client.submit(isinstance, made[0], other).result()
    """,
    "an exception that is caught by its class": """
    class Diverged(Exception):
        def __str__(self):
            return label

    def fail():
        raise Diverged

    label = "old"
    error = client.submit(fail).exception()
    label = "new"
    assert type(error) is Diverged and str(error) == "new"
    """,
    "a class that a task has made, and the client has changed": """
    made = client.submit(lambda: type("Made", (), {"size": 1})()).result()
    type(made).size = 2
    assert client.submit(getattr, made, "size").result() == 2
    """,
    "a cached function": """
    @functools.lru_cache(maxsize=50, typed=True)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert client.submit(fibonacci, 90).result() == 2880067194370816120
    assert client.submit(lambda: fibonacci.cache_parameters()["maxsize"]).result() == 50
    """,
}


@pytest.mark.parametrize("case", CELLS)
def test_definitions_run_as_last_defined(tmp_path, case):
    done = run_python(write_script(tmp_path, START + CELLS[case]))
    assert (done.returncode, done.stderr) == (0, "")


@functools.cache
def importable():
    return "its body"


def test_a_cached_function_that_can_be_imported_travels_by_name():
    assert b"its body" not in dumps(importable)
