"""Functions that tests submit. Workers import this, so it must stay quick to import."""

import os
import time

from tidemill import get_worker


def inc(x):
    return x + 1


def identity(x):
    return x


def slow_inc(x, delay=0.02):
    time.sleep(delay)
    return x + 1


def divide(x, y):
    return x / y


def note(log, label):
    with open(log, "a") as file:
        file.write(f"{label}\n")


def notes(log):
    return log.read_text().split() if log.exists() else []


def noted(log, label, *_inputs):
    note(log, label)
    return label


def held(gate, label=None, log=None, pause=0.002):
    """Note that it has started, and wait until the gate's file exists."""
    if log is not None:
        note(log, label)
    while not os.path.exists(gate):
        time.sleep(pause)
    return label


def large(log, label, size=200_000):
    note(log, label)
    return bytes([label]) * size


def where(*_inputs):
    return get_worker().name
