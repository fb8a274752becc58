"""Optional libraries that are too old: they stop only what needs them, and say why."""

import pytest

from tests.support import in_a_process


@in_a_process
def test_an_old_dask_stops_collections_but_not_functions():
    import warnings

    import dask

    from tidemill import Client

    warnings.simplefilter("error")
    dask.__version__ = "2025.12.0"
    value = dask.delayed(abs)(-1)
    with Client(n_workers=1, dashboard_address=None) as client:
        assert client.submit(abs, -2).result() == 2
        for use in (value.compute, value.persist, lambda: client.compute(value)):
            with pytest.raises(ImportError, match=r"found 2025\.12\.0 .* --upgrade 'dask>="):
                use()
        assert value.compute(scheduler="threads") == 1
    assert value.compute() == 1


@in_a_process
def test_old_libraries_on_a_worker_alone_are_named():
    import dask
    import joblib

    from tidemill import Client

    def age():
        import dask
        import joblib

        dask.__version__, joblib.__version__ = "2024.8.0", "1.1.0"

    with Client(n_workers=1, dashboard_address=None) as client:
        client.run(age)
        with pytest.raises(Exception, match=r"needs dask .* found 2024\.8\.0"):
            dask.delayed(abs)(-1).compute()
        with (
            pytest.raises(Exception, match=r"needs joblib .* found 1\.1\.0"),
            joblib.parallel_config("tidemill"),
        ):
            joblib.Parallel()(joblib.delayed(abs)(-n) for n in range(2))
        assert client.submit(abs, -2).result() == 2
