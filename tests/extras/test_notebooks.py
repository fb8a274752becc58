"""Notebooks on a real kernel."""

import textwrap

import nbformat
import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from tests.support import ROOT, is_running, wait_until

# Jupyter's clients leave their own loops and sockets to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

STARTS = {
    "blocking": "client = Client(LocalCluster(n_workers=2, dashboard_address=None))",
    "asynchronous": "client = await Client(await LocalCluster(2, dashboard_address=None))",
}


def test_the_example(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=100, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("text/html" in output.get("data", ()) for output in outputs) >= 3
    streams = [(each.name, each.text) for each in outputs if each.output_type == "stream"]
    assert streams == [("stdout", "Combining 40 estimates\n")]
    assert (tmp_path / "run.html").exists()


class Kernel:
    def __init__(self, form, folder):
        self.manager, self.client = start_new_kernel(cwd=str(folder))
        self.wait = "await {}" if form == "asynchronous" else "{}.result()"
        assert self.run(f"from tidemill import Client, LocalCluster\n{STARTS[form]}") == ""

    def run(self, code, on_output=lambda: None):
        """What the cell shows."""
        shown = []

        def note(message):
            content = message["content"]
            text = content.get("text") or content.get("data", {}).get("text/plain")
            if text := text or content.get("ename"):
                shown.append(text)
                on_output()

        self.client.execute_interactive(textwrap.dedent(code), output_hook=note, timeout=60)
        return "".join(shown)

    def result(self, call, **options):
        return self.run(self.wait.format(f"client.submit({call})"), **options)


@pytest.fixture(params=STARTS)
def kernel(request, tmp_path):
    kernel = Kernel(request.param, tmp_path)
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


def test_a_working_day(kernel):
    kernel.run("def work(box):\n    return helper() + box.size()\nkept = []")
    for helper, size in [(1, 10), (2, 10), (2, 20)]:
        kernel.run(f"def helper(): return {helper}")
        kernel.run(f"class Box:\n    def size(self): return {size}")
        kernel.run("kept.append(client.submit(work, Box()))")
        assert kernel.result("work, Box()") == str(helper + size)

    kernel.run("""
        import logging, time, warnings

        def talk():
            print("printed")
            logging.getLogger("mine").warning("logged")
            warnings.warn("warned")

        def dawdle():
            print("begun")
            time.sleep(1000)
    """)
    shown = kernel.result("talk")
    assert [shown.count(f"{word}\n") for word in ("printed", "logged", "warned")] == [1, 1, 1]

    kernel.run("def fail():\n    return 1 / 0  # the very line")
    assert "the very line" in kernel.run(f"""
        try:
            {kernel.wait.format("client.submit(fail)")}
        except ZeroDivisionError:
            import traceback; traceback.print_exc()
    """)

    shown = kernel.result("dawdle", on_output=_once(kernel.manager.interrupt_kernel))
    assert "KeyboardInterrupt" in shown or "CancelledError" in shown
    assert kernel.result("abs, -5") == "5"

    family = psutil.Process(kernel.manager.provisioner.pid).children(recursive=True)
    assert len(family) >= 4
    kernel.manager.restart_kernel()
    wait_until(lambda: not any(map(is_running, family)))


def _once(action):
    actions = [action]
    return lambda: actions and actions.pop()()
