"""A run's folder: finished cells, policies, and the guard against mixing or losing results."""

import errno
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from gaingym.analysis.pooling import Pooled
from gaingym.errors import InputError
from gaingym.files import PARTIAL, write_atomically
from gaingym.learning.registry import EXPERT
from gaingym.progress import say
from gaingym.report.page import REPORT
from gaingym.study.cell import Cell, Finished
from gaingym.study.plan import Entry
from gaingym.study.result import Result
from gaingym.study.settings import Settings

MANIFEST, VERSION = "run.json", 1
RESULTS, CONFIRMATION = "results.csv", "confirmation.csv"
POOLED, LATEX, METHOD = FOR_A_PAPER = "pooled.csv", "pooled.tex", "method.txt"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


class Store:
    """The folder `out`. Use it inside `claimed`.

    Attributes:
        errors: why each cell that failed in this run did, by key. They are tried again next time.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.errors: dict[str, str] = {}
        self._read = lru_cache(maxsize=512)(Result.load)
        self._whole: set[str] = set()

    @contextmanager
    def claimed(self, cells: Iterable[Cell], overwrite: bool) -> Iterator[None]:
        """Hold the folder for a run of `cells`, which must cover all that it already reports."""
        if self.out.exists() and not self.out.is_dir():
            raise InputError(f"{self.out} is a file, not a folder.")
        self.out.mkdir(parents=True, exist_ok=True)
        with self._lock():
            if not overwrite and (loss := self._would_lose(list(cells))):
                raise InputError(
                    f"{self.out} holds {loss}. Choose another --out, or pass --overwrite."
                )
            for draft in self.out.glob(f"*/.*{PARTIAL}"):
                draft.unlink()
            yield

    def _lock(self) -> AbstractContextManager:
        try:
            return filelock.FileLock(self.out / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"Another gaingym run is using {self.out}.") from None
        except (NotImplementedError, OSError) as error:
            if getattr(error, "errno", errno.ENOSYS) not in _NO_LOCKS:
                raise
        say(f"The disk of {self.out} has no locks, so aim no second run at it meanwhile.")
        return nullcontext()

    def begin(self, cells: Iterable[Cell]) -> None:
        """Record that the folder now reports these cells."""
        keys = sorted({cell.key for cell in cells})
        manifest = {"format": "gaingym run", "version": VERSION, "cells": keys, "also": FOR_A_PAPER}
        write_atomically(self.out / MANIFEST, json.dumps(manifest, indent=1).encode())

    def _would_lose(self, cells: list[Cell]) -> str:
        if not (self.out / MANIFEST).exists():
            ours = (RESULTS, CONFIRMATION, REPORT, *FOR_A_PAPER, "figures")
            found = [name for name in ours if (self.out / name).exists()]
            return f"a {found[0]} from something else" if found else ""
        try:
            manifest = json.loads((self.out / MANIFEST).read_bytes())
            version, earlier = manifest["version"], set(manifest["cells"])
        except (ValueError, KeyError, TypeError):
            return f"a {MANIFEST} that gaingym cannot read"
        if version != VERSION:
            return f"a run of format version {version}, which needs a newer gaingym"
        for name in sorted({*FOR_A_PAPER} - {*manifest.get("also", ())}):
            if (self.out / name).exists():
                return f"a {name} from something else"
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
            asked=len(entry.cells),
            finished=list(finished),
            errors=[self.errors[cell.key] for cell in entry.cells if cell.key in self.errors],
            load=lambda seed: self._read(self._path(finished[seed].key)),
        )

    def keep(self, cell: Cell, finished: Finished) -> None:
        """Store what a worker sent. The result goes last, as it marks the cell finished."""
        trace = self.out / "errors" / f"{cell.key}.txt"
        if finished.error:
            self.errors[cell.key] = finished.error
            return write_atomically(trace, (finished.trace or finished.error).encode())
        for suffix, content in finished.policies.items():
            write_atomically(self.policy_path(cell, suffix), content)
        write_atomically(self._path(cell.key), finished.result)
        trace.unlink(missing_ok=True)

    def write_tables(self, results: bytes, confirmation: bytes) -> None:
        """Replace the tables. If that drops a row, the old tables and report are set aside first.

        An empty `confirmation` leaves the earlier one for as long as the results that it confirms.
        """
        new = {RESULTS: results} | ({CONFIRMATION: confirmation} if confirmation else {})
        old = {name: self.out / name for name in (RESULTS, CONFIRMATION, REPORT, *FOR_A_PAPER)}
        old = {name: path for name, path in old.items() if path.exists()}
        if any(
            set(old[name].read_bytes().splitlines()) - set(new[name].splitlines())
            for name in new.keys() & old.keys()
        ):
            folders = (self.out / "superseded" / str(number) for number in count(1))
            folder = next(folder for folder in folders if not folder.exists())
            folder.mkdir(parents=True)
            for name, path in old.items():
                shutil.move(path, folder / name)
            say(f"The earlier tables and report are now in {folder}.")
        for name, content in new.items():
            write_atomically(self.out / name, content)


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
