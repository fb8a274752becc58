"""Classes and functions of a notebook or script, which travel by value."""

import functools

import pytest

from tests.support import run_python, write_script
from tidemill.protocol.pickling import dumps

START = """
    import enum, functools
    from tidemill import Client, get_worker

    client = Client(n_workers=1, resources={"gpus": 1}, dashboard_address=None)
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
    "a class that tasks pass on to their own tasks": """
    from tidemill import get_client

    class Point:
        def __init__(self, x):
            self.x = x

    def outer(x):
        return get_client().submit(lambda point: point.x, Point(x)).result()

    assert [client.submit(outer, x).result(30) for x in range(3)] == [0, 1, 2]
    """,
    "a class in a pickle of the user's own": """
    import cloudpickle

    class Band(enum.Enum):
        RED = 1

    pickled = cloudpickle.dumps(Band.RED)
    assert client.submit(lambda: cloudpickle.loads(pickled) is Band.RED).result()
    assert cloudpickle.loads(client.submit(cloudpickle.dumps, Band.RED).result()) is Band.RED
    """,
    "an inherited attribute that a task has assigned to": """
    class Base:
        scale = 1

    class Model(Base):
        pass

    def tune():
        Model.scale = 10

    client.submit(tune).result()
    assert client.submit(lambda: Model.scale).result() == 1
    """,
    "globals that a function shares with its argument": """
    settings, power = {"rate": 1}, 0

    class Model:
        def rate(self):
            return settings["rate"]

    def run(model):
        settings["rate"] = 5
        return model.rate()

    def assign(read):
        global power
        power = 6
        return read()

    assert client.submit(run, Model()).result() == 5
    assert client.submit(assign, lambda: power).result() == 6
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
    "a class that has changed since an instance was scattered": """
    class Base:
        rate = 1

    class Model(Base):
        pass

    old = client.scatter(Model())
    Base.rate = 2
    assert client.submit(lambda it: (it.rate, isinstance(it, Base)), old).result() == (2, True)
    assert client.submit(lambda it: it.rate, old).result() == 1  # Nothing newer came with it.
    rates = lambda *all: ([it.rate for it in all], len(set(map(type, all))))
    assert client.submit(rates, old, Model()).result() == ([2, 2], 1)
    new = client.submit(Model)
    assert client.submit(rates, old, new).result() == ([2, 2], 1)
    assert client.submit(rates, new, old).result() == ([2, 2], 1)
    """,
    "what a task leaves on a class, and a member that is deleted": """
    class Config:
        rate = spare = 0

    def table():
        if not hasattr(Config, "cached"):
            Config.cached = Config.rate * 100
        return Config.cached, hasattr(Config, "spare")

    for Config.rate in (1, 2, 1):
        assert client.submit(table, pure=False).result() == (Config.rate * 100, True)
    del Config.spare
    assert client.submit(table).result() == (100, False)
    """,
    "what is prepared on a worker": """
    class Mode(enum.Enum):
        FAST = 1

    class Site:
        rate = 1

    def prepare(dask_worker):
        dask_worker.mode, Site.table = Mode.FAST, "loaded"

    client.run(prepare)
    for Site.rate in (1, 2):
        look = lambda: (get_worker().mode is Mode.FAST, Site.table, Site.rate)
        assert client.submit(look).result() == (True, "loaded", Site.rate)
    assert client.submit(look, pure=False, resources={"gpus": 1}).result() == (True, "loaded", 2)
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


TOGETHER = """
    import dataclasses, enum, pathlib, sys, time
    from tidemill import Client, get_worker

    class Config:
        rate = 0

    class Log:
        lines = []

    place = sys.argv[1]

    def meet(stage, number):
        folder = pathlib.Path(place, stage)
        folder.mkdir(exist_ok=True)
        (folder / str(number)).touch()
        while len(list(folder.iterdir())) < 4:
            time.sleep(0.002)

    def reads(number):
        meet("reads", number)
        return Config.rate

    def assigns(number):
        Config.rate = number
        meet("assigns", number)
        return Config.rate

    class Band(enum.Enum):
        RED = 1

    @dataclasses.dataclass(frozen=True)
    class Cell:
        index: int

    def looks_up(number):
        worker = get_worker()
        if number is None:
            worker.table = {Band.RED: 5, Cell(1): 6}
        else:
            meet("looks up", number)
        return worker.table[Band.RED] + worker.table[Cell(1)]

    def appends(number):
        Log.lines.append(number)
        meet("appends", number)
        return Log.lines

    shape = {"n_workers": 1, "threads_per_worker": 4, "processes": sys.argv[2] == "True"}
    with Client(**shape, dashboard_address=None) as client:
        futures = [client.submit(reads, Config.rate) for Config.rate in range(4)]
        assert client.gather(futures) == [0, 1, 2, 3]
        assert client.gather(client.map(assigns, range(4))) == [0, 1, 2, 3]
        assert client.gather(client.map(appends, range(4))) == [[0], [1], [2], [3]]
        client.submit(looks_up, None).result()
        assert client.gather(client.map(looks_up, range(4))) == [11] * 4
"""


def test_tasks_that_run_together_each_have_the_class_as_it_was_submitted(tmp_path, processes):
    done = run_python(write_script(tmp_path, TOGETHER), tmp_path, processes)
    assert (done.returncode, done.stderr) == (0, "")
