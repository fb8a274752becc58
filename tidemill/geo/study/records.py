"""The folder of results, from which a study carries on."""

import contextlib
import csv
import fcntl
import io
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from tidemill.config.text import printable, read_text
from tidemill.geo.study.design import Study
from tidemill.geo.study.grid import Cell

FORMAT = 1
_MAX_FILE_SIZE = 2**29


class Row(NamedTuple):
    recipe: str
    N: int
    n: int
    rho: float
    planner: str
    cost: float
    violations: int
    seconds: float
    repeat: int
    tasks: int  # Of all the workflows.
    policy_tasks: int
    lower_bound: float

    @property
    def cell(self) -> Cell:
        return Cell(self.recipe, self.N, self.n, self.rho, self.repeat)


class Records:
    """`study.json` says what the runs in `runs.csv` came from. One command writes at a time."""

    def __init__(self, folder: Path, study: Study) -> None:
        self._folder, self._study = folder, study
        self._path = folder / "runs.csv"
        self._all: dict[tuple[Cell, str], Row] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(open(self._folder / ".lock", "w"))
            except OSError as error:
                raise self._refusal(f"cannot be written ({error.strerror}).") from None
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._refusal("is in use by another command.") from None
            except OSError:
                pass  # Some cluster file systems have no locks.
            self._all = {(row.cell, row.planner): row for row in self._read_rows()}
            self._agree()
            # Anew, so that nothing is appended to half a line, or in another encoding.
            _replace(self._path, _as_csv([Row._fields, *self._all.values()]))
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *details: object) -> None:
        self._close()

    @property
    def rows(self) -> list[Row]:
        """Those that this study asks for, in its order."""
        keys = ((cell, name) for cell in self._study.cells for name in self._study.planners)
        return [self._all[key] for key in keys if key in self._all]

    def missing(self) -> dict[Cell, list[str]]:
        names = self._study.planners
        work = {c: [n for n in names if (c, n) not in self._all] for c in self._study.cells}
        return {cell: planners for cell, planners in work.items() if planners}

    def add(self, rows: Sequence[Row]) -> None:
        with open(self._path, "a", encoding="utf-8", newline="") as file:
            file.write(_as_csv(rows))
        self._all |= {(row.cell, row.planner): row for row in rows}

    def _read_rows(self) -> list[Row]:
        if not self._path.exists():
            return []
        lines = read_text(self._path, _MAX_FILE_SIZE).split("\n")[:-1]  # The last was cut short.
        reader = csv.reader(lines)
        kinds = Row.__annotations__.values()
        rows = []
        try:
            if tuple(next(reader, Row._fields)) != Row._fields:
                raise ValueError
            for cells in filter(None, reader):
                rows.append(Row(*(kind(text) for kind, text in zip(kinds, cells, strict=True))))
                if not math.isfinite(rows[-1].cost + rows[-1].seconds + rows[-1].lower_bound):
                    raise ValueError
        except (ValueError, csv.Error):
            raise self._refusal(
                f"has a runs.csv whose line {reader.line_num} is not as this command writes it."
            ) from None
        return rows

    def _agree(self) -> None:
        path, study = self._folder / "study.json", self._study
        settings: dict[str, str] = {}
        if self._all:
            try:
                stored = json.loads(read_text(path, _MAX_FILE_SIZE))
                settings = {
                    row.planner: stored["settings"][row.planner] for row in self._all.values()
                }
                before = {"format": stored["format"], **stored["inputs"]}
            except (ValueError, LookupError, TypeError):
                raise self._refusal("has runs, but no study.json that describes them.") from None
            for name, value in {"format": FORMAT, **study.inputs}.items():
                if before.get(name) != value:
                    raise self._refusal(f"has runs that differ from these in their {name}.")
            for name, value in study.settings.items():
                if settings.get(name, value) != value:
                    raise self._refusal(f"has runs of {name} with other settings or weights.")
        described = {
            "format": FORMAT,
            "inputs": study.inputs,
            "settings": settings | study.settings,
        }
        _replace(path, json.dumps(described, indent=2) + "\n")

    def _refusal(self, fault: str) -> ValueError:
        return ValueError(printable(f"The folder {self._folder} {fault} Give another --out."))


def _as_csv(rows: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
