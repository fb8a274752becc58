"""``progress`` and the views on a real Jupyter kernel."""

import pytest

from tests.support import ROOT, in_a_process

START = """
from tests.tasks import divide, held
from tidemill import Client, progress, wait
client = {wait}Client(n_workers=2, dashboard_address=None)
client
"""
SHOW = """
futures = [client.submit(held, {gate!r}), *client.map(divide, [1] * 4, range(4))]
progress(futures)
"""


@pytest.mark.parametrize("wait", ["", "await "], ids=["blocking", "asynchronous"])
@in_a_process
def test_bars_move_while_the_kernel_is_idle_or_busy(wait, gate):
    from jupyter_client.manager import start_new_kernel

    manager, kernel = start_new_kernel(cwd=str(ROOT))
    seen = []

    def run(code):
        reply = kernel.execute_interactive(code, output_hook=seen.append, timeout=60)
        assert reply["content"]["status"] == "ok", reply

    def of_type(*types):
        return [message["content"] for message in seen if message["msg_type"] in types]

    def shown():
        return of_type("display_data", "update_display_data")[-1]["data"]["text/html"]

    def read_until(text):
        while text not in shown():
            seen.append(kernel.get_iopub_msg(timeout=30))

    try:
        run(START.format(wait=wait))
        assert "Workers</div>2<" in of_type("execute_result")[0]["data"]["text/html"]
        run(SHOW.format(gate=str(gate)))
        read_until("3 / 4, 1 failed")
        gate.touch()
        read_until("4 of 5 tasks finished")
        assert len(of_type("display_data")) == len(of_type("execute_result")) == 1

        gate.unlink()  # This cell blocks the kernel's loop, where the client does not need that.
        waiting = "await progress(future)" if wait else "progress(future); future.result()"
        kernel.execute(f"future = client.submit(held, {str(gate)!r}, 2); {waiting}")
        read_until("0 of 1 task finished in")
        gate.touch()
        run(f"more = client.map(abs, range(5000)); progress(more); _ = {wait}wait(more)")
        bars = [c for c in of_type("update_display_data") if "5,000" in c["data"]["text/plain"]]
        assert "5,000 of 5,000" in bars[-1]["data"]["text/plain"]
        run("assert 'tidemill' not in repr(get_ipython().events.callbacks['post_execute'])")
        assert not of_type("stream", "error")
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
