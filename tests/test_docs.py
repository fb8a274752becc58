import re

import pytest

from tests.support import ROOT, run_python, write_script

PAGES = [
    "README.md",
    "docs/quickstart.md",
    "docs/scaling.md",
    "docs/programs.md",
    "docs/notebooks.md",
    "docs/dashboard.md",
    "docs/libraries.md",
    "docs/deadlines.md",
    "docs/geo.md",
    "docs/configuration.md",
    "docs/reliability.md",
    "docs/backends.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_the_code_in_the_manual_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        done = run_python(write_script(tmp_path, block))
        complaints = [line for line in done.stderr.splitlines() if not line.startswith("Reused ")]
        assert (done.returncode, complaints) == (0, []), block
