import importlib
import re

import pytest

from tests.manual import Example, scripts
from tests.support import ROOT

LOCAL_SCRIPTS = [script for script in scripts() if not script.needs_slurm]


@pytest.mark.parametrize("script", LOCAL_SCRIPTS, ids=lambda script: script.name)
def test_an_example_prints_what_the_manual_shows(script, tmp_path):
    assert script.run_as_script(tmp_path) == []


@pytest.mark.parametrize("printed", ["2 tasks", "1 task\nmore", "", "a 1 task"])
def test_other_output_than_the_manual_shows_is_noticed(printed):
    example = Example("page", "python", "", "1 ... task\n", None)
    example.check_output("1 slow task\n")
    with pytest.raises(AssertionError):
        example.check_output(printed)


@pytest.mark.parametrize("module", ["tidemill", "tidemill.config", "tidemill.geo"])
def test_the_api_reference_has_every_public_name(module):
    page = (ROOT / "docs/reference/api.md").read_text()
    names = [f"{module}.{name}" for name in importlib.import_module(module).__all__]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    """``make docs`` checks the pages under docs/."""
    links = re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", (ROOT / page).read_text())
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
