import ast
import importlib
import platform
import sys
import threading

import cloudpickle
import pytest

from tests.support import ROOT
from tidemill.runtime.imports import when_imported
from tidemill.runtime.patches import PATCHES, MissingPatchTarget, Patch

TARGETS = [target for targets in PATCHES for target in targets]
OPTIONAL = ("dask", "distributed", "xarray")  # Their targets are tested with the extras.


@pytest.mark.parametrize("target", [each for each in TARGETS if not each.startswith(OPTIONAL)])
def test_the_target_exists(target):
    Patch(target)


def test_an_unlisted_patch_is_refused():
    with pytest.raises(LookupError, match="time:time must be listed"):
        Patch("time:time")


def test_a_missing_target_names_the_library_its_version_and_the_fix(monkeypatch):
    monkeypatch.delattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID")
    with pytest.raises(MissingPatchTarget) as raised:
        Patch("cloudpickle.cloudpickle:_DYNAMIC_CLASS_TRACKER_BY_ID")
    assert str(raised.value).startswith(f"cloudpickle {cloudpickle.__version__} has no ")
    assert "_DYNAMIC_CLASS_TRACKER_BY_ID" in str(raised.value)
    assert "pip install 'cloudpickle==" in str(raised.value)


def test_a_target_whose_class_has_gone_is_missing(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(MissingPatchTarget) as raised:
        patch.delattr(threading, "Thread")
        Patch("threading:Thread.start")
    assert f"Python {platform.python_version()} has no threading.Thread.start" in str(raised.value)


def test_a_library_that_cannot_be_patched_fails_each_import(tmp_path, monkeypatch):
    def patch():
        if is_missing:
            raise MissingPatchTarget("gone")

    (tmp_path / "unpatchable.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    when_imported("unpatchable", patch)
    is_missing = True
    for _ in range(2):
        with pytest.raises(MissingPatchTarget):
            importlib.import_module("unpatchable")
    is_missing = False
    importlib.import_module("unpatchable")
    del sys.modules["unpatchable"]


@pytest.fixture(scope="module")
def sources():
    paths = (path for path in (ROOT / "tidemill").rglob("*.py") if path.name != "patches.py")
    return {path: path.read_text() for path in paths}


def test_each_listed_target_is_patched_somewhere(sources):
    text = "".join(sources.values())
    assert [target for target in TARGETS if f'"{target}"' not in text] == []


def test_no_other_librarys_attribute_is_set_directly(sources):
    found = [
        f"{path}:{node.lineno}"
        for path, text in sources.items()
        for node in foreign_assignments(ast.parse(text))
    ]
    assert found == []
    for line in ("time.sleep = f", "setattr(time, 'sleep', f)", "Task.a.b = f"):
        assert list(foreign_assignments(ast.parse(f"import time; from dask import Task; {line}")))


def foreign_assignments(tree):
    foreign, owners = set(), []
    for node in ast.walk(tree):
        match node:
            case ast.Import() | ast.ImportFrom() if "tidemill" not in ast.unparse(node):
                foreign |= {(each.asname or each.name).split(".")[0] for each in node.names}
            case ast.Attribute(value=owner, ctx=ast.Store() | ast.Del()):
                owners.append(owner)
            case ast.Call(func=ast.Name(id="setattr"), args=[owner, *_]):
                owners.append(owner)
    for owner in owners:
        while isinstance(owner, ast.Attribute | ast.Subscript):
            owner = owner.value
        if isinstance(owner, ast.Name) and owner.id in foreign:
            yield owner
