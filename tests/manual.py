"""Reads the examples in the manual, and compares their output with what the manual shows."""

import re
from dataclasses import dataclass

from tests.support import ROOT, run_python, write_script

TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCE = re.compile(
    r"(?:Save\sthis\sas\s`(?P<file>[^`]+)`:\n+)?"
    r"^```(?P<language>\w+)\n(?P<code>.*?)^```\n"
    r"(?:\n*```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Example:
    name: str
    language: str
    code: str
    output: str | None
    file: str | None

    @property
    def needs_slurm(self):
        return "slurmcluster(" in self.code.lower()

    def check_output(self, printed):
        """In the manual, ``...`` stands for anything."""
        if self.output is not None:
            pattern = r"\s*.*\s*".join(
                re.escape(part.strip()) for part in _tidy(self.output).split("...")
            )
            assert re.fullmatch(pattern, _tidy(printed), re.DOTALL), f"{self.name}:\n{printed}"

    def run_as_script(self, folder):
        """Returns what it complained of."""
        done = run_python(write_script(folder, self.code), cwd=folder)
        assert done.returncode == 0, done.stderr
        self.check_output(done.stdout)
        return [line for line in done.stderr.splitlines() if not line.startswith("Reused ")]


def _tidy(text):
    return "\n".join(line.rstrip() for line in text.strip().splitlines())


def examples_in(page):
    text = page.read_text()
    for block in _FENCE.finditer(text):
        line = text.count("\n", 0, block.start("code"))
        yield Example(f"{page.relative_to(ROOT)}:{line}", **block.groupdict())


def scripts():
    """Each ``python`` block stands alone, except in the tutorial. Fragments are marked ``py``."""
    found = (example for page in PAGES if page != TUTORIAL for example in examples_in(page))
    return [example for example in found if example.language == "python"]
