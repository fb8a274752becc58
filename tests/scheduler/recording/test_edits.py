"""A rerun never reuses what edited code computed, however the task reaches that code."""

import pytest

from tests.support import run_python, write_script
from tidemill.client.provenance.sources import Version
from tidemill.scheduler.recording.edits import Edits

SCRIPT = """
    import pathlib
    from tidemill import Client, get_client
    {prelude}

    def work():
        {body}

    with Client(n_workers=1, dashboard_address=None, run_directory="run") as client:
        {before}
        print(client.submit({call}).result())
"""
FILES = {
    "pkg/__init__.py": "from .core import (\n    cached,  # Kept.\n    f,\n)\nfrom . import sub",
    "pkg/core.py": "import functools,leaf\ndef f(): return leaf.N\n"
    "@functools.cache\ndef cached(): return f()",
    "pkg/sub.py": "def f():\n    from leaf import TABLE\n    return TABLE['n']",
    "pkg/apart.py": "sign = '#'; import other\ndef f(): return other.N",
    "lazy.py": "import importlib\ndef f(): return importlib.import_module('leaf').N",
    "table.py": "from leaf import TABLE\ndef f(): return TABLE['n']",
}


def run(folder, n, prelude="", body="pass", before="pass", call="work"):
    (folder / "pkg").mkdir(exist_ok=True)
    edited = "other.py" if "apart" in prelude else "leaf.py"
    for name, text in {
        **FILES,
        "leaf.py": "TABLE = 0",
        edited: f"N = {n}\nTABLE = {{'n': N}}",
    }.items():
        (folder / name).write_text(text)
    source = SCRIPT.format(prelude=prelude, body=body, before=before, call=call)
    done = run_python(write_script(folder, source), cwd=folder)
    assert done.returncode == 0, done.stderr
    return int(done.stdout), done.stderr


@pytest.mark.parametrize(
    "way",
    [
        {"prelude": "import pkg", "body": "return pkg.f()"},
        {"prelude": "import pkg.sub", "call": "pkg.sub.f"},
        {"prelude": "from pkg import cached", "body": "return cached()"},
        {"prelude": "import pkg.apart", "body": "return pkg.apart.f()"},
        {"prelude": "import lazy", "call": "lazy.f"},
        {"prelude": "import table", "call": "table.f"},
        {"body": "from pkg import sub; return sub.f()"},
    ],
    ids=lambda way: way.get("prelude", "in the body"),
)
def test_an_edit_that_is_reached_indirectly(tmp_path, way):
    assert run(tmp_path, 1, **way) == (1, "")
    assert run(tmp_path, 22, **way) == (22, "")
    assert "Reused 1 result" in run(tmp_path, 1, **way)[1]


def test_an_edit_during_a_run_is_not_recorded_until_a_restart(tmp_path):
    way = {"body": "import leaf; return leaf.N"}
    edit = "client.submit(exec, 'import leaf').result(); pathlib.Path('leaf.py').write_text('N=22')"
    stale, said = run(tmp_path, 1, before=edit, **way)
    assert stale == 1 and "leaf.py was edited during this run" in said
    assert run(tmp_path, 1, before=f"{edit}; client.restart()", **way)[0] == 22
    assert run_python("script.py", cwd=tmp_path).stdout == "22\n"


def test_an_edit_counts_however_soon_it_follows_the_first_task(tmp_path):
    before, after = tmp_path / "before.py", tmp_path / "after.py"
    for _ in range(10):
        edits = Edits()
        before.touch()
        edits.tasks_begin()
        after.touch()
        edits.watch([Version.of(str(before))])
        assert edits.find() == ""
        edits.watch([Version.of(str(after))])
        assert edits.find() == str(after)
        after.unlink()
