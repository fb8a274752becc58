"""The docstrings of the public API: their examples run as they are written."""

import contextlib
import doctest
import functools
import importlib
import inspect

import pytest

import tidemill
from tests.support import in_a_process
from tidemill.client.executor import ClientExecutor
from tidemill.client.submission.deadlines import Deadline
from tidemill.worker.task.context import WorkerContext

MODULES = ["tidemill", "tidemill.config", "tidemill.geo", "tidemill.testing"]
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
