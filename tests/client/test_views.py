"""Notebook views, and progress bars in a terminal."""

import gc
import os
import pty
import subprocess
import sys

import pytest

from tests.dashboard.support import MARKUP
from tests.support import ROOT, wait_until, write_script
from tests.tasks import divide, held, inc
from tidemill import Client, LocalCluster, progress, wait
from tidemill.client.display.tally import Tally


def test_views_tell_the_state_and_keep_text_as_text(gate):
    with LocalCluster(MARKUP, n_workers=2, memory_limit="1GiB", dashboard_address=":0") as cluster:
        with Client(cluster) as client, Client(cluster.scheduler_address) as remote:
            large, failed = client.submit(bytes, 2**20), client.submit(float, MARKUP, key=MARKUP)
            pending, cancelled = client.map(held, [gate] * 2, range(2), priority=-1)
            wait([large, failed])
            cancelled.cancel()
            link = f'href="{cluster.dashboard_link}"'
            for thing, *expected in [
                (cluster, "Workers</div>2<", "1 GiB each", "Fixed at 2 workers.", link, "&lt;img"),
                (client, "Threads</div>2<", link, "&lt;img"),
                (remote, "Threads</div>2<", link),
                (large, ">finished<", ">bytes<", "1 MiB"),
                (failed, ">error<", "ValueError: could not convert", "&lt;img"),
                (pending, ">pending<"),
                (cancelled, "cancel() was called"),
            ]:
                html = thing._repr_html_()
                assert all(each in html for each in expected) and "<img" not in html, html
        assert ">closed<" in client._repr_html_()
    assert ">closed<" in cluster._repr_html_() and "token" not in cluster._repr_html_()


async def test_views_of_the_asynchronous_form_never_wait():
    cluster = LocalCluster(n_workers=1, dashboard_address=None, asynchronous=True)
    client = Client(cluster, asynchronous=True)
    assert ">running<" not in cluster._repr_html_() + client._repr_html_()
    async with cluster, client, Client(cluster.scheduler_address) as remote:
        assert all(">running<" in each._repr_html_() for each in (cluster, client, remote))


def test_progress_blocks_and_leaves_one_summary_in_a_log(client, capsys, gate):
    cancelled = client.submit(held, gate, key="[red]\x1b[2J")
    cancelled.cancel()
    assert progress(client.map(divide, [1] * 4, range(4)), {"nested": [cancelled] * 2}) is None
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3 and lines[2].startswith("3 of 5 tasks finished")
    assert lines[0].startswith("divide") and "3 / 4, 1 failed" in lines[0]
    assert lines[1].startswith("[red]?[2J") and "0 / 1, 1 cancelled" in lines[1]
    progress([])
    assert "0 of 0 tasks" in capsys.readouterr().out
    with pytest.raises(TypeError, match="no future in this list"):
        progress([1, 2])
    with pytest.raises(TypeError, match="colour"):
        progress(cancelled, colour="red")


async def test_progress_of_an_asynchronous_client_may_be_awaited(capsys, gate):
    async with Client(n_workers=1, dashboard_address=None) as client:
        showing = progress(client.map(held, [gate] * 3, range(3)))
        gc.collect()
        assert not showing.done()
        gate.touch()
        await showing
        await progress([])
    assert "3 of 3 tasks finished" in capsys.readouterr().out


def test_many_kinds_share_a_row_and_the_pace_gives_the_time_left(client, gate):
    slow = client.map(held, [gate] * 20, range(20), priority=-1)
    quick = [client.submit(inc, 1, key=f"file{n}.csv") for n in range(30)]
    tally = Tally([*slow, *quick], by_kind=True, now=0)
    assert len(tally.rows()) == 12 and tally.rows()[-1][:2] == ("20 other kinds", 20)
    tally = Tally(slow, by_kind=False, now=0)
    tally.update(0)
    client.cancel(slow[:5])
    tally.update(10)
    assert tally.headline() == "0 of 20 tasks finished in 10 s, about 30 s left"


def test_progress_is_live_in_a_terminal(tmp_path, gate):
    source = f"""
        from tests.tasks import held, inc
        from tidemill import Client, progress

        with Client(n_workers=2, dashboard_address=None) as client:
            progress(client.submit(held, {str(gate)!r}), client.map(inc, range(7)))
    """
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "HOME": os.environ["HOME"], "PYTHONPATH": str(ROOT)}
    command, seen = [sys.executable, write_script(tmp_path, source)], bytearray()

    def shows(text):
        seen.extend(os.read(ours, 65536))
        return text in seen

    with subprocess.Popen(command, stdout=theirs, env=environment) as process:
        os.close(theirs)
        try:
            wait_until(lambda: shows(b"7 of 8 tasks"))
        finally:
            gate.touch()
        wait_until(lambda: shows(b"8 of 8 tasks"))
    os.close(ours)
    assert process.returncode == 0
