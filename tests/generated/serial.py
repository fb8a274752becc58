"""What a program means: each task runs at once, in a fork, which is a snapshot of everything.

Nothing here uses Tidemill, and no function or argument is pickled.
"""

import asyncio
import contextlib
import inspect
import os
import pickle

import numpy as np

from tests.generated.describing import describe


class Raised(Exception):
    @property
    def serial_text(self):
        return self.args[0]


class Future:
    def __init__(self, outcome):
        self._outcome, self._is_cancelled = outcome, False

    def result(self):
        value = pickle.loads(self._outcome)
        if isinstance(value, Raised):
            raise value
        return value

    def cancel(self):
        self._is_cancelled = True

    def cancelled(self):
        return self._is_cancelled


class Client:
    def submit(self, function, *args, key=None, pure=True, priority=0, resources=None, **kwargs):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                with open(writing, "wb") as pipe:
                    pickle.dump(_outcome(function, args, kwargs), pipe)
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading, "rb") as pipe:
            future = Future(pipe.read())
        os.waitpid(child, 0)
        return future

    def map(self, function, items, **options):
        return [self.submit(function, item, **options) for item in items]

    def scatter(self, values):
        return [Future(pickle.dumps(value)) for value in values]

    def gather(self, futures):
        return [future.result() for future in futures]


class Stage(contextlib.nullcontext):
    def __init__(self, **_layout):
        super().__init__(self)
        self.clients = Client(), Client()

    def _change_nothing(self, *_):
        pass

    kill_worker = kill_node = restart = pause = _change_nothing


get_client, as_completed = Client, iter


def _outcome(function, args, kwargs):
    np.random.seed()
    try:
        value = function(*map(_resolved, args), **{k: _resolved(v) for k, v in kwargs.items()})
        return asyncio.run(value) if inspect.iscoroutine(value) else value
    except Exception as error:
        return error if isinstance(error, Raised) else Raised(describe(error))


def _resolved(value):
    """Programs put futures no deeper than in one list or dict."""
    if isinstance(value, Future):
        return value.result()
    if isinstance(value, list) and any(isinstance(each, Future) for each in value):
        return list(map(_resolved, value))
    if isinstance(value, dict) and any(isinstance(each, Future) for each in value.values()):
        return {key: _resolved(each) for key, each in value.items()}
    return value
