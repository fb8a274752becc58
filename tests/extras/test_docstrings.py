"""The docstrings of the public API: each is complete, and its examples run as they are written."""

import contextlib
import doctest
import enum
import functools
import importlib
import inspect
import re

import pytest

import tidemill
from tests.support import in_a_process
from tidemill.client.executor import ClientExecutor
from tidemill.client.submission.deadlines import Deadline
from tidemill.worker.task.context import WorkerContext

MODULES = ["tidemill", "tidemill.compat", "tidemill.config", "tidemill.geo", "tidemill.testing"]
INTEGRATIONS = [f"tidemill.integrations.{name}" for name in ("dask", "joblib", "parsl")]
# Users never name these, but are handed them.
RETURNED = [ClientExecutor, Deadline, WorkerContext]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "tidemill"


def function_behind(member):
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return getattr(member, "__func__", member)


def with_members(path, value):
    """A function, or a class with the public methods and properties that Tidemill gives it."""
    yield path, value
    if inspect.isclass(value):
        for name in dir(value):
            function = function_behind(inspect.getattr_static(value, name, None))
            if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
                yield f"{path}.{name}", function


def public_objects(modules, classes=()):
    """By name. One that is inherited, or has several names, is listed under the first."""
    found = [pair for cls in classes for pair in with_members(cls.__name__, cls)]
    for module in map(importlib.import_module, modules):
        found.append((module.__name__, module))
        defined = [
            name
            for name, value in vars(module).items()
            if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
        ]
        for name in getattr(module, "__all__", defined):
            if is_ours(value := getattr(module, name)):
                found += with_members(f"{module.__name__}.{name}", value)
    names = {value: name for name, value in reversed(found)}
    return {name: value for value, name in reversed(names.items())}


def has_examples(value):
    return ">>>" in (value.__doc__ or "")


def run_examples(name, value, folder):
    with (
        contextlib.chdir(folder),
        tidemill.Client(n_workers=2, dashboard_address=None) as client,
    ):
        names = {each: getattr(tidemill, each) for each in tidemill.__all__}
        names |= {"__name__": "__main__", "client": client}
        test = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, 0)
        report = []
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
        assert runner.run(test, out=report.append).failed == 0, "".join(report)


def parameters_of(value):
    """Those that a user can give."""
    if inspect.ismodule(value) or value in RETURNED or isinstance(value, enum.EnumType):
        return []
    if getattr(value, "_is_protocol", False):  # It is implemented, never built.
        return []
    try:
        names = inspect.signature(value).parameters
    except ValueError:  # A built-in base, such as Exception, supplies the constructor.
        return []
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def gaps(objects):
    """What their docstrings lack. A parameter needs a line of its own, or one in a list."""
    found = []
    for name, value in objects.items():
        # An override may rely on the method's first docstring, but a class needs its own.
        text = inspect.cleandoc(value.__doc__ or "")
        text = text or (inspect.isfunction(value) and inspect.getdoc(value))
        if not text or text.startswith(f"{value.__name__}("):  # As a dataclass generates.
            found.append(f"{name} has no docstring")
            continue
        entries = " ".join(re.findall(r"^([\w*\\, ]+?)(?: :.*)?\n +\S", text, re.MULTILINE))
        described = re.findall(r"\w+", entries)
        if missing := [each for each in parameters_of(value) if each not in described]:
            found.append(f"{name} does not describe {', '.join(missing)}")
    return found


PUBLIC = public_objects(MODULES, RETURNED)


@pytest.mark.parametrize("name", sorted(name for name in PUBLIC if has_examples(PUBLIC[name])))
def test_the_examples_run(name, tmp_path):
    run_examples(name, PUBLIC[name], tmp_path)


@pytest.mark.parametrize("module", INTEGRATIONS)
@in_a_process
def test_the_examples_of_an_integration_run(module, tmp_path):
    for name, value in public_objects([module]).items():
        if has_examples(value):
            run_examples(name, value, tmp_path)


def test_an_example_that_is_wrong_is_reported(tmp_path):
    def documented():
        """
        >>> client.submit(lambda: 1 + 1).result()
        3
        """

    with pytest.raises(AssertionError, match=r"Expected:\s+3\s+Got:\s+2"):
        run_examples("documented", documented, tmp_path)


def test_everything_public_has_a_docstring_with_its_parameters():
    assert {"tidemill.Client.run", "tidemill.Client.status", "tidemill.config.get"} <= set(PUBLIC)
    assert gaps(PUBLIC) == []


@in_a_process
def test_the_integrations_have_docstrings_with_their_parameters():
    found = gaps(public_objects(INTEGRATIONS))
    assert found == [], found


def test_a_missing_docstring_or_parameter_is_reported():
    def partly(size, colour, *shapes):
        """Make something of this size and colour.

        Parameters
        ----------
        size
            How large.
        *shapes
            What it may look like.
        """

    assert gaps({"bare": lambda: None, "partly": partly}) == [
        "bare has no docstring",
        "partly does not describe colour",
    ]
