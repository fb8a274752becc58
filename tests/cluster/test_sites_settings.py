"""Settings that a site has made for dask, and that do not hold where the scheduler runs."""

import urllib.request

import pytest

from tidemill import Client, Scheduler, config


def test_a_link_for_jupyterhub_gives_way_to_a_direct_one_outside_it(monkeypatch, caplog):
    monkeypatch.setenv("DASK_DISTRIBUTED__DASHBOARD__LINK", "/{HUB_PREFIX}proxy/{port}/status")
    with Client(n_workers=0, processes=False, dashboard_address=":0") as client:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(client.dashboard_link) as page:
            assert b"<html" in page.read()
    assert "$HUB_PREFIX is not set" in caplog.text


async def test_a_scheduler_does_without_the_compute_nodes_temporary_folder(tmp_path, caplog):
    (tmp_path / "file").touch()
    unusable = str(tmp_path / "file" / "scratch")
    with config.set({"temporary-directory": unusable}):
        async with Scheduler():
            assert f"cannot use temporary-directory, {unusable}" in caplog.text
    with (
        config.set({"scheduler.spill-directory": unusable}),
        pytest.raises(OSError, match="Cannot make a folder in"),
    ):
        await Scheduler()
