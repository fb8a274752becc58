import pytest

from tests.runtime.test_patches import OPTIONAL, TARGETS
from tests.support import run_python
from tidemill.runtime.patches import Patch


@pytest.mark.parametrize("target", [t for t in TARGETS if t.startswith(OPTIONAL)])
def test_the_target_exists(target):
    Patch(target)


def test_graphs_are_refused_if_xarray_cannot_be_locked():
    program = """
import dask, tidemill, xarray.backends.locks as locks
del locks.get_write_lock
with tidemill.Client(n_workers=0, dashboard_address=None) as client:
    client.compute(dask.delayed(1))
"""
    warning, _, error = run_python("-c", program).stderr.partition("Traceback")
    assert "Collections will not run on Tidemill: xarray" in warning
    assert "MissingPatchTarget: xarray" in error
    assert "has no xarray.backends.locks.get_write_lock" in error


def test_a_method_that_only_the_metaclass_has_is_missing(monkeypatch):
    monkeypatch.setattr("dask._task_spec.DataNode", type("DataNode", (), {}))
    with pytest.raises(RuntimeError, match=r"dask \S+ has no dask._task_spec.DataNode.__call__"):
        Patch("dask._task_spec:DataNode.__call__")
