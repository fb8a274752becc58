import os
import site
import sys

import pytest

from tidemill.config import files, overrides


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No configuration from outside the test; home and the working folder are in tmp_path."""
    for name in list(os.environ):
        if name.startswith(("TIDEMILL_", "DASK_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DASK_ROOT_CONFIG", str(tmp_path / "etc/dask"))
    monkeypatch.setattr(site, "PREFIXES", [str(tmp_path / "prefix")])
    monkeypatch.setattr(files, "SYSTEM_FOLDERS", (str(tmp_path / "etc/tidemill"),))
    monkeypatch.setattr(overrides, "_entries", {})
    monkeypatch.delitem(sys.modules, "dask.config", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(content, name="tidemill.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(0o644)
        return path

    return write
