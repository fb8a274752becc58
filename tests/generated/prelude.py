"""The start of every generated script. It is copied in, so all of this travels by value."""

import asyncio
import contextlib
import dataclasses
import os
import random
import sys
import time

import numpy as np

from tests.generated.describing import describe

IS_SERIAL = "--serial" in sys.argv
if IS_SERIAL:
    from tests.generated.serial import Stage, as_completed, get_client
else:
    from tests.generated.real import Stage, as_completed, get_client  # noqa: F401

RUN = int("--again" in sys.argv)  # A script that is run again has been edited a little.
SETTINGS = {"offset": 0}
NAN = float("nan")


@dataclasses.dataclass
class Point:
    x: object
    y: object = None


class Model:
    scale = 1
    uses = 0

    def __init__(self, weight):
        self.weight = weight

    def predict(self, value):
        before = self.scale
        time.sleep(0.01)  # Time for a task in another thread to bring another version.
        return (before, self.scale, self.weight, describe(value))

    @classmethod
    def count(cls, value):
        cls.uses += 1
        return (cls.uses, cls.scale, describe(value))


class Refined(Model):
    pass


class Rejected(Exception):
    def __init__(self, code, *, detail):
        super().__init__(f"rejected with {code}")
        self.code, self.detail = code, detail


class Missing(KeyError):
    def __init__(self, table, row):
        super().__init__(f"{table}/{row}")
        self.row = row


def tree(parent_of_leaf):
    root = Point("root", [])
    middle = Point(root, [])
    root.y.append(middle)
    middle.y.append(Point([root, middle][parent_of_leaf]))
    return root


def ring(length):
    links = [[] for _ in range(3)]
    for index, link in enumerate(links):
        link.append(links[index + 1 if index < 2 else 3 - length])
    return links[0]


def pair(make, is_shared):
    return [make()] * 2 if is_shared else [make(), make()]


def same(value):
    return value


def together(*values, **named):
    return describe((values, named))


def apart(*values):
    return [describe(value) for value in values]


def padded(value):
    return [describe(value), np.arange(9000.0)]


def slowly(value):
    time.sleep(0.05)
    return value


def spoil(value):
    """Change the input in place, which nobody else may notice."""
    before = describe(value)
    for each in [value, *value] if isinstance(value, list) else [value]:
        if isinstance(each, np.ndarray) and each.flags.writeable:
            each.fill(1)
    if isinstance(value, (list, dict)):
        value.clear()
    return before


def offset(value):
    return (SETTINGS["offset"], describe(value))


def remembering(value, memory=[]):  # noqa: B006
    memory.append(describe(value))
    return memory


async def later(value):
    await asyncio.sleep(0.001)
    return value


def closing_over(captured):
    def inner(value):
        if isinstance(captured, list):
            captured.append("touched")
        return apart(captured, value)

    return inner


def nested(depth, value):
    if not depth:
        return describe(value)
    client = get_client()
    return client.gather([client.submit(nested, depth - 1, (n, describe(value))) for n in (0, 1)])


def delegating(value):
    client, text = get_client(), describe(value)
    return {"small": client.submit(slowly, text), "large": [client.submit(padded, text)]}


def failing(way, value):
    if way == 0:
        raise Rejected(7, detail=[describe(value), NAN])
    if way == 1:
        raise Missing("table", describe(value))
    if way == 2:
        raise ValueError("outer") from Rejected(8, detail=bytes(40_000))
    raise FileNotFoundError(2, "No such file", describe(value))


def held(gate, value):
    while not IS_SERIAL and not os.path.exists(gate):
        time.sleep(0.005)
    return describe(value)


def draw(_):
    return random.random(), np.random.random()


def hashed(_):
    time.sleep(0.01)
    return (hash("text"),)


def show(label, compute):
    try:
        text = describe(compute())
    except Exception as error:
        text = f"raises {getattr(error, 'serial_text', None) or describe(error)}"
    print(f"{label}: {text}", flush=True)


def finished(futures):
    return {describe(future.result()) for future in as_completed(futures)}


def distinct(rows):
    return [len(set(column)) for column in zip(*rows, strict=True)]


@contextlib.contextmanager
def closed_gate(name):
    path = os.path.abspath(f"{name}-{RUN}")
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    yield path
    open(path, "w").close()
