"""A run's folder: finished cells, policies, and the guard against mixing or losing results."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from gaingym.errors import InputError
from gaingym.files import PARTIAL, write_atomically
from gaingym.learning.registry import EXPERT
from gaingym.output import MANIFEST, OutputFolder, claim
from gaingym.report.page import REPORT
from gaingym.study.cell import Cell, Finished
from gaingym.study.plan import Entry
from gaingym.study.result import Result
from gaingym.study.settings import Settings
from gaingym.study.statistics.pooling import Pooled

VERSION = 1
RESULTS, CONFIRMATION = "results.csv", "confirmation.csv"
POOLED, LATEX, METHOD = FOR_A_PAPER = "pooled.csv", "pooled.tex", "method.txt"
_REPORTED = (MANIFEST, REPORT, RESULTS, CONFIRMATION, *FOR_A_PAPER)


class Store:
    """The folder `out`. Use it inside `claimed`.

    Unless `resume`, it reuses only the cells of gaingym's own learners and tasks.

    Attributes:
        errors: why each cell that failed in this run did, by key. They are tried again next time.
    """

    _folder: OutputFolder

    def __init__(self, out: Path, resume: bool = True) -> None:
        self.out, self._resume = out, resume
        self.errors: dict[str, str] = {}
        self._read = lru_cache(maxsize=512)(Result.load)
        self._whole: set[str] = set()
        self._kept: set[str] = set()
        self._doubted: dict[str, Cell] = {}

    @contextmanager
    def claimed(self, cells: Iterable[Cell], overwrite: bool) -> Iterator[None]:
        """Hold the folder for a run of `cells`, which must cover all that it already reports."""
        resumes = (self.out / MANIFEST).exists()
        with claim(self.out, _REPORTED, overwrite or resumes) as self._folder:
            if resumes and not overwrite and (loss := self._would_lose(list(cells))):
                raise InputError(
                    f"{self.out} holds {loss}. Choose another --out, or pass --overwrite."
                )
            for draft in self.out.glob(f"*/.*{PARTIAL}"):
                draft.unlink()
            yield

    def doubts(self, cell: Cell) -> bool:
        """Whether an earlier run finished the cell with code that nobody vouches for."""
        vouched = self._resume or cell.shipped or cell.key in self._kept
        if not vouched and self._path(cell.key).exists():
            self._doubted[cell.key] = cell
        return cell.key in self._doubted

    def _retire_the_doubted(self) -> None:
        """All at once, or a later run that resumes this one would mix them with the new."""
        paths = [self._path(key) for key in self._doubted]
        for suffix in (".npz", ".zip"):
            paths += [self.policy_path(cell, suffix) for cell in self._doubted.values()]
        self._folder.set_aside(path.relative_to(self.out).as_posix() for path in paths)
        self._doubted = {}
        self._read.cache_clear()

    def _would_lose(self, cells: list[Cell]) -> str:
        try:
            manifest = json.loads((self.out / MANIFEST).read_bytes())
            version, earlier = manifest["version"], set(manifest["cells"])
        except (ValueError, KeyError, TypeError):
            return f"a {MANIFEST} that gaingym cannot read"
        if version != VERSION:
            return f"a run of format version {version}, which needs a newer gaingym"
        asked = {_question(cell.identity) for cell in cells}
        dropped = filter(None, map(self._load, earlier - {cell.key for cell in cells}))
        others = sum(_question(result.identity) not in asked for result in dropped)
        results = f"{others} result{'s' * (others > 1)}"
        return f"{results} of other settings, learners or files" if others else ""

    def _load(self, key: str) -> Result | None:
        try:
            return self._read(self._path(key))
        except (FileNotFoundError, InputError):
            return None

    def _path(self, key: str) -> Path:
        return self.out / "cells" / f"{key}.npz"

    def policy_path(self, cell: Cell, suffix: str = ".npz") -> Path:
        """Where the cell's policy is saved."""
        name = re.sub(r"[^\w-]+", "_", cell.learner, flags=re.ASCII)[:60]
        return self.out / "policies" / f"{name}-seed{cell.seed}-{cell.key[:10]}{suffix}"

    def has(self, cell: Cell) -> bool:
        """Whether the cell is finished, and its result and policy are still whole."""
        if self.doubts(cell):
            return False
        if cell.key not in self._whole and (result := self._load(cell.key)):
            policies = (self.policy_path(cell, suffix) for suffix in result.policy_files)
            if all(map(_is_whole_zip, policies)):
                self._whole.add(cell.key)
        return cell.key in self._whole

    def result(self, cell: Cell) -> Result | None:
        """The cell's result, or None if it has not finished."""
        return self._load(cell.key) if self.has(cell) else None

    def settings(self, cell: Cell) -> dict[str, Any]:
        """The cell's settings, with the defaults that the arm and task chose if it has run."""
        settings, result = cell.settings.plain(), self.result(cell)
        # Names of files are this run's; the result may have been made under others.
        ran = {} if result is None else result.settings
        return settings | {k: v for k, v in ran.items() if k not in cell.files}

    def pooled(self, entry: Entry) -> Pooled:
        """The entry's finished seeds, together."""
        first, finished = entry.cells[0], {c.seed: c for c in entry.cells if self.has(c)}
        return Pooled(
            name=entry.name,
            grid=entry.grid,
            point=entry.point,
            key=first.key,
            is_expert=first.learner == EXPERT,
            settings=self.settings(next(iter(finished.values()), first)) | dict(first.options),
            case=entry.case,
            asked=len(entry.cells),
            finished=list(finished),
            errors=[self.errors[cell.key] for cell in entry.cells if cell.key in self.errors],
            load=lambda seed: self._read(self._path(finished[seed].key)),
        )

    def keep(self, cell: Cell, finished: Finished) -> None:
        """Store what a worker sent. The result goes last, as it marks the cell finished."""
        if self._doubted:
            self._retire_the_doubted()
        self._kept.add(cell.key)
        trace = self.out / "errors" / f"{cell.key}.txt"
        if finished.error:
            self.errors[cell.key] = finished.error
            return write_atomically(trace, (finished.trace or finished.error).encode())
        for suffix, content in finished.policies.items():
            write_atomically(self.policy_path(cell, suffix), content)
        write_atomically(self._path(cell.key), finished.result)
        trace.unlink(missing_ok=True)

    def publish(self, cells: Iterable[Cell], files: Mapping[str, bytes]) -> None:
        """Write the tables and the report of these cells.

        If a table loses a row, the old tables and report are set aside. Otherwise an earlier
        confirmation stays, unless there is a new one.
        """
        keys = sorted({cell.key for cell in cells})
        manifest = {"format": "gaingym run", "version": VERSION, "cells": keys, "also": FOR_A_PAPER}
        loses_a_row = any(
            set((self.out / name).read_bytes().splitlines()) - set(files[name].splitlines())
            for name in (RESULTS, CONFIRMATION)
            if name in files and (self.out / name).is_file()
        )
        self._folder.publish(
            {**files, MANIFEST: json.dumps(manifest, indent=1).encode()},
            keep=_REPORTED if loses_a_row else (),
        )


def _question(identity: Mapping[str, Any]) -> str:
    """What a cell asks, whichever code answered it. Settings added since are at their defaults."""
    fields = Settings.model_fields
    settings = {
        name: value
        for name, value in identity["settings"].items()
        if name not in fields or value != fields[name].default
    }
    learner = identity["learner"]["name"], identity["learner"]["settings"]
    return json.dumps([settings, learner, identity["seed"]], sort_keys=True)


def _is_whole_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, EOFError, zipfile.BadZipFile, zlib.error):
        return False
