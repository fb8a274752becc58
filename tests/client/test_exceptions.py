import asyncio
import dataclasses
import errno
import json
import subprocess
import sys
import threading
import traceback
import urllib.error

import pytest

from tests.support import PATIENCE
from tidemill import Client, Future, WorkerPlugin, as_completed
from tidemill.protocol.failures import capture, restore


class Keywords(Exception):
    def __init__(self, *, station):
        super().__init__(f"no data from {station}")
        self.station = station


class Made(Exception):
    def __new__(cls, one, two):
        return super().__new__(cls)

    def __init__(self, one, two):
        super().__init__(one + two)


class Slotted(ValueError):
    __slots__ = ("__hidden", "row", "unset")

    def __init__(self, row):
        super().__init__()
        self.row, self.__hidden = row, None

    def __str__(self):
        return f"row {self.row} {self.__hidden}"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Doubling(Exception):
    def __init__(self, text):
        super().__init__(f"failed: {text}")

    def __reduce__(self):
        return Doubling, self.args


class Heir(Doubling):
    pass


class Offline(ValueError, OSError):
    def __init__(self, host):
        OSError.__init__(self, errno.EHOSTDOWN, "down", host)


class Undecodable(UnicodeDecodeError):
    def __init__(self, data):
        super().__init__("ascii", data, 0, 1, "odd")


class Several(ExceptionGroup):
    def __new__(cls, errors, *, stage):
        group = super().__new__(cls, f"in {stage}", errors)
        group.stage = stage
        return group

    def __init__(self, errors, *, stage):
        pass


class Mute(Exception):
    def __str__(self):
        raise ZeroDivisionError

    def __getattr__(self, name):
        raise KeyError(name)


class Guarded(Exception):
    def __init__(self):
        self.lock = threading.Lock()

    def __str__(self):
        return f"locked: {self.lock.locked()}"


class Mended(Guarded):
    def __reduce__(self):
        return Mended, ()


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)

    def __repr__(self):
        return "<unloadable>"


def throw(make, *args, **kwargs):
    raise make(*args, **kwargs)


def after_travel(error):
    return restore(capture(error))


FIELDS = ("args", "errno", "filename", "start", "object", "row", "name", "lineno", "value")


@pytest.mark.parametrize(
    "error",
    [
        Keywords(station="Oslo"),
        Made(1, 2),
        Slotted(7),
        Frozen(3),
        Doubling("once"),
        Heir("once"),
        Offline("node1"),
        Undecodable(b"\xff"),
        OSError("no number"),
        FileNotFoundError(2, "gone", "a", None, "b"),
        BlockingIOError(11, "later", 5),
        ImportError("no", name="thing"),
        SyntaxError("bad", ("f.py", 3, 1, "x y")),
        StopIteration(4),
        json.JSONDecodeError("bad", "{", 1),
        subprocess.CalledProcessError(returncode=2, cmd=["ls"], output=b"out"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_type_text_fields_and_notes_are_kept(error):
    vars(error).update(added=[1], __notes__=["mine"])
    arrived = after_travel(error)
    assert (type(arrived), str(arrived), vars(arrived)) == (type(error), str(error), vars(error))
    for name in FIELDS:
        assert getattr(arrived, name, "unset") == getattr(error, name, "unset")


def test_only_what_cannot_travel_is_replaced():
    error = KeyError(threading.Lock(), Unloadable(), 3)
    error.details = {"rows": [1, 2], "source": (each for each in ())}
    arrived = after_travel(error)
    assert (type(arrived), str(arrived), arrived.args[2]) == (KeyError, str(error), 3)
    assert arrived.details["rows"] == [1, 2]
    first, second, third = arrived.__notes__
    assert "argument 0 could not be pickled (TypeError: cannot pickle '_thread.lock'" in first
    assert "argument 1 could not be unpickled (ValueError" in second
    assert "attribute 'details'" in third
    assert str(after_travel(arrived)) == str(error)


def test_a_huge_attribute_is_left_behind():
    error = ValueError("too much")
    error.data = bytes(65 * 2**20)
    failure = capture(error)
    assert len(failure.pickled) < 2**20
    assert restore(failure).args == ("too much",)


def test_text_that_needs_a_missing_part_or_cannot_be_had():
    arrived = after_travel(Guarded())
    assert isinstance(arrived, Guarded)
    assert str(arrived) == "locked: False"
    assert after_travel(Mended()).lock.acquire()
    assert type(after_travel(Mute(1))) is Mute


def test_an_open_file_does_not_cost_the_status(tmp_path):
    with (
        open(tmp_path / "body", "wb") as body,
        urllib.error.HTTPError("http://a.invalid", 503, "Busy", {}, body) as error,
    ):
        arrived = after_travel(error)
    assert (type(arrived), arrived.code, str(arrived)) == (type(error), 503, str(error))


def test_chains_and_groups_keep_their_shape():
    member = Keywords(station="Bergen")
    group = Several([member, ExceptionGroup("inner", [KeyError(threading.Lock())])], stage="load")
    group.__context__, member.__cause__, member.owner = member, group, group
    arrived = after_travel(group)
    first, inner = arrived.exceptions
    assert (type(arrived), arrived.stage, str(arrived)) == (Several, "load", str(group))
    assert arrived.__context__ is first
    assert first.__cause__ is first.owner is arrived
    assert (arrived.__suppress_context__, first.__suppress_context__) == (False, True)
    assert type(inner.exceptions[0]) is KeyError


def test_a_chain_may_be_longer_than_the_stack():
    error = None
    for number in range(2000):
        error, cause = ValueError(number), error
        error.__cause__ = cause
    arrived = after_travel(error)
    for _ in range(1999):
        arrived = arrived.__cause__
    assert arrived.args == (0,)


def raise_from_a_module_that_only_workers_have(folder):
    (folder / "site_errors.py").write_text("class Quota(PermissionError): pass")
    sys.path.append(str(folder))
    import site_errors

    raise site_errors.Quota(errno.EDQUOT, "over quota")


class Failing(WorkerPlugin):
    def setup(self, worker):
        throw(Slotted, threading.Lock())


def test_exceptions_arrive_from_tasks_calls_plugins_and_executors(client, tmp_path):
    error = client.submit(raise_from_a_module_that_only_workers_have, tmp_path).exception()
    assert isinstance(error, PermissionError)
    assert (type(error).__name__, error.errno) == ("Quota", errno.EDQUOT)
    assert "No module named 'site_errors'" in error.__notes__[0]
    for attempt in (
        lambda: client.submit(Failing().setup, None).result(),
        lambda: client.submit(Failing().setup, None, resources={"cores": 2}).result(),
        lambda: client.run(Failing().setup, None),
        lambda: client.register_plugin(Failing()),
        lambda: client.get_executor().submit(Failing().setup, None).result(),
    ):
        with pytest.raises(Slotted, match=r"row <unlocked _thread\.lock") as caught:
            attempt()
        assert traceback.extract_tb(caught.tb)[-1].name == "throw"


@pytest.mark.parametrize("stop", [StopIteration, StopAsyncIteration])
async def test_a_task_cannot_end_its_callers_loop(stop):
    def loops(client, future):
        yield lambda: list(map(Future.result, [future]))
        yield lambda: list(map(client.gather, [[future]]))
        yield lambda: list(as_completed([future], with_results=True))
        yield lambda: list(as_completed([future], with_results=True).batches())
        yield lambda: list(client.get_executor().map(throw, [stop]))
        yield lambda: list(map(client.run, [throw], [stop]))

    def block(client, future):
        for loop in loops(client, future):
            with pytest.raises(RuntimeError, match=f"task raised {stop.__name__}") as caught:
                loop()
            assert type(caught.value.__cause__) is stop
        assert type(future.exception()) is stop
        ((_, (kind, _, _)),) = as_completed([future], with_results=True, raise_errors=False)
        assert kind is stop

    with await asyncio.to_thread(Client, processes=False, dashboard_address=None) as client:
        future = client.submit(throw, stop)
        await asyncio.to_thread(block, client, future)
        arrivals = as_completed([future], with_results=True)
        standard = asyncio.wrap_future(client.get_executor().submit(throw, stop))
        for awaitable in (anext(arrivals), standard, future):
            with pytest.raises(RuntimeError, match=stop.__name__):
                await asyncio.wait_for(awaitable, PATIENCE)
