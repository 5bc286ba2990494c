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
from gaingym.text import counted

VERSION = 1
RESULTS, CONFIRMATION = "results.csv", "confirmation.csv"
POOLED, LATEX, METHOD = "pooled.csv", "pooled.tex", "method.txt"
FOR_A_PAPER = (POOLED, LATEX, METHOD)
_REPORTED = (MANIFEST, REPORT, RESULTS, CONFIRMATION, *FOR_A_PAPER)


class Store:
    """The output folder `out`. Use it inside `claimed`.

    Without `resume`, only the cells of gaingym's own learners and tasks are reused.

    Attributes:
        errors: the error of each cell that failed in this run, by key. The next run retries them.
    """

    _folder: OutputFolder

    def __init__(self, out: Path, resume: bool = True) -> None:
        self.out, self._resume = out, resume
        self.errors: dict[str, str] = {}
        self._read = lru_cache(maxsize=512)(Result.load)
        self._intact: set[str] = set()
        self._kept: set[str] = set()
        self._unverified: dict[str, Cell] = {}

    @contextmanager
    def claimed(self, cells: Iterable[Cell], overwrite: bool) -> Iterator[None]:
        """Lock the folder for a run of `cells`, which must cover every result that it reports."""
        resumes = (self.out / MANIFEST).exists()
        with claim(self.out, _REPORTED, overwrite or resumes) as self._folder:
            if resumes and not overwrite and (loss := self._would_lose(list(cells))):
                raise InputError(
                    f"{self.out} holds {loss}. Choose another --out, or pass --overwrite."
                )
            for draft in self.out.glob(f"*/.*{PARTIAL}"):
                draft.unlink()
            yield

    def is_unverified(self, cell: Cell) -> bool:
        """Whether an earlier run finished the cell with third-party code, and `resume` is off."""
        trusted = self._resume or cell.shipped or cell.key in self._kept
        if not trusted and self._path(cell.key).exists():
            self._unverified[cell.key] = cell
        return cell.key in self._unverified

    def _set_aside_unverified(self) -> None:
        """Move them all at once, or resuming this run would mix old results with new."""
        paths = [self._path(key) for key in self._unverified]
        for suffix in (".npz", ".zip"):
            paths += [self.policy_path(cell, suffix) for cell in self._unverified.values()]
        self._folder.set_aside(path.relative_to(self.out).as_posix() for path in paths)
        self._unverified = {}
        self._read.cache_clear()

    def _would_lose(self, cells: list[Cell]) -> str:
        """A description of what running `cells` would drop from the report; empty if nothing."""
        try:
            manifest = json.loads((self.out / MANIFEST).read_bytes())
            version, earlier = manifest["version"], set(manifest["cells"])
        except (ValueError, KeyError, TypeError):
            return f"a {MANIFEST} that gaingym cannot read"
        if version != VERSION:
            return f"a run of format version {version}, which needs a newer gaingym"
        wanted = {_experiment(cell.identity) for cell in cells}
        dropped = filter(None, map(self._load, earlier - {cell.key for cell in cells}))
        others = sum(_experiment(result.identity) not in wanted for result in dropped)
        if not others:
            return ""
        return f"{counted(others, 'result')} of other settings, learners or files"

    def _load(self, key: str) -> Result | None:
        try:
            return self._read(self._path(key))
        except (FileNotFoundError, InputError):
            return None

    def _path(self, key: str) -> Path:
        return self.out / "cells" / f"{key}.npz"

    def policy_path(self, cell: Cell, suffix: str = ".npz") -> Path:
        name = re.sub(r"[^\w-]+", "_", cell.learner, flags=re.ASCII)[:60]
        return self.out / "policies" / f"{name}-seed{cell.seed}-{cell.key[:10]}{suffix}"

    def has(self, cell: Cell) -> bool:
        """Whether the cell is finished, and its result and policy files are intact."""
        if self.is_unverified(cell):
            return False
        if cell.key not in self._intact and (result := self._load(cell.key)):
            policies = (self.policy_path(cell, suffix) for suffix in result.policy_files)
            if all(map(_is_intact_zip, policies)):
                self._intact.add(cell.key)
        return cell.key in self._intact

    def result(self, cell: Cell) -> Result | None:
        """The cell's result, or None if it has not finished."""
        return self._load(cell.key) if self.has(cell) else None

    def settings(self, cell: Cell) -> dict[str, Any]:
        """The cell's settings, with the defaults that the arm and task chose if it has run."""
        settings, result = cell.settings.plain(), self.result(cell)
        # File names come from this run, as the result may have been stored under other names.
        used = {} if result is None else result.settings
        return settings | {k: v for k, v in used.items() if k not in cell.files}

    def pooled(self, entry: Entry) -> Pooled:
        """The entry's finished seeds, pooled."""
        first = entry.cells[0]
        finished = {cell.seed: cell for cell in entry.cells if self.has(cell)}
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

    def save(self, cell: Cell, finished: Finished) -> None:
        """Store what a worker sent. The result goes last, as it marks the cell finished."""
        if self._unverified:
            self._set_aside_unverified()
        self._kept.add(cell.key)
        trace = self.out / "errors" / f"{cell.key}.txt"
        if finished.error:
            self.errors[cell.key] = finished.error
            write_atomically(trace, (finished.trace or finished.error).encode())
            return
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
            set_aside=_REPORTED if loses_a_row else (),
        )


def _experiment(identity: Mapping[str, Any]) -> str:
    """A cell's identity without its code. Settings at their defaults are left out."""
    fields = Settings.model_fields
    settings = {
        name: value
        for name, value in identity["settings"].items()
        if name not in fields or value != fields[name].default
    }
    learner = identity["learner"]["name"], identity["learner"]["settings"]
    return json.dumps([settings, learner, identity["seed"]], sort_keys=True)


def _is_intact_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, EOFError, zipfile.BadZipFile, zlib.error):
        return False
