"""Libraries that are older than Tidemill can work with."""

import os
import sys
import tomllib

import pytest

from tests.support import ROOT, run_python
from tidemill.model import extras

_FOR_CONTRIBUTORS = ("bench", "dev", "docs", "test")


def install(folder, module, source="", metadata=()):
    (folder / module).mkdir(parents=True)
    (folder / module / "__init__.py").write_text(source)
    for name in metadata:
        (folder / name).mkdir()


def shadowed(folder):
    return {**os.environ, "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}


def test_the_bounds_at_run_time_are_those_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert sorted(extras.DEPENDENCIES.values()) == sorted(project["dependencies"])
    groups = project["optional-dependencies"]
    optional = {each for name in groups if name not in _FOR_CONTRIBUTORS for each in groups[name]}
    assert set(extras.OPTIONAL.values()) == optional
    assert all(">=" in each for each in [*optional, *project["dependencies"]])


@pytest.mark.parametrize(
    ("source", "metadata", "found"),
    [
        ("raise AttributeError", ["some_lib-1.9.9.dist-info"], "1.9.9"),
        ("", ["Some_Lib-1.2-py3.11.egg-info"], "1.2"),
        ("__version__ = '1.9rc1'", [], "1.9rc1"),
        ("__version__ = '1.3'", ["some_lib-1.3.dist-info", "some_lib-2.0.dist-info"], "1.3"),
        ("__version__ = '2.0'", ["some_lib-1.3.dist-info", "some_lib-2.0.dist-info"], None),
        ("", ["some_lib-1.10.dist-info"], None),
        ("", ["some_lib-1.10.0+cpu.dist-info"], None),
        ("__version__ = '0+untagged.5'", [], None),
        ("", [], None),
    ],
)
def test_the_version_is_that_of_the_copy_in_use(tmp_path, monkeypatch, source, metadata, found):
    install(tmp_path, "somelib", source, metadata)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(extras.OPTIONAL, "somelib", "some-lib>=1.10.0")
    try:
        if found is None:
            assert extras.require("somelib", "some", "This").__name__ == "somelib"
            return
        with pytest.raises(ImportError) as raised:
            extras.require("somelib.inner", "some", "This")
    finally:
        sys.modules.pop("somelib", None)
    assert str(raised.value) == (
        f"This needs some-lib 1.10.0 or later, but found {found} in {tmp_path}. "
        f"Run: {sys.executable} -m pip install --upgrade 'some-lib>=1.10.0'"
    )


@pytest.mark.parametrize(
    "arguments",
    [["-c", "from tidemill import Client"], ["-m", "tidemill", "worker", "tcp://127.0.0.1:1"]],
    ids=["client", "worker"],
)
def test_old_dependencies_that_a_site_puts_first_are_all_named(tmp_path, arguments):
    install(tmp_path, "msgpack", metadata=["msgpack-1.0.5.dist-info"])
    install(tmp_path, "cryptography", "__version__ = '2.8'")
    done = run_python(*arguments, env=shadowed(tmp_path))
    assert done.returncode
    assert f"needs msgpack 1.1 or later, but found 1.0.5 in {tmp_path}. PYTHONPATH" in done.stderr
    assert "pip install --upgrade 'msgpack>=1.1'" in done.stderr
    assert "but found 2.8" in done.stderr


def test_the_check_imports_none_of_them():
    program = "import sys, tidemill.protocol; print(*sys.modules)"
    loaded = set(run_python("-c", program).stdout.split())
    assert "tidemill.protocol" in loaded
    assert not loaded & {*extras.DEPENDENCIES, "importlib.metadata"}
