"""A run's folder: finished cells, policies, and the guard against mixing or losing results."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import filelock

from gaingym.errors import InputError
from gaingym.files import PARTIAL, write_atomically
from gaingym.study.cell import Cell, Finished
from gaingym.study.result import Result

MANIFEST, VERSION = "run.json", 1


class Store:
    """The folder `out`. Use it inside `claimed`.

    Attributes:
        errors: why each cell that failed in this run did, by key. They are tried again next time.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.errors: dict[str, str] = {}
        self._read = lru_cache(maxsize=512)(Result.load)

    @contextmanager
    def claimed(self, cells: Iterable[Cell], overwrite: bool) -> Iterator[None]:
        """Hold the folder for a run of `cells`, which must cover all that it already reports."""
        if self.out.exists() and not self.out.is_dir():
            raise InputError(f"{self.out} is a file, not a folder.")
        self.out.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.out / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"Another gaingym run is using {self.out}.") from None
        with lock:
            keys = sorted({cell.key for cell in cells})
            if not overwrite and (loss := self._would_lose(set(keys))):
                raise InputError(
                    f"{self.out} holds {loss}. Choose another --out, or pass --overwrite."
                )
            for draft in self.out.glob(f"*/.*{PARTIAL}"):
                draft.unlink()
            manifest = {"format": "gaingym run", "version": VERSION, "cells": keys}
            write_atomically(self.out / MANIFEST, json.dumps(manifest, indent=1).encode())
            yield

    def _would_lose(self, keys: set[str]) -> str:
        if not (self.out / MANIFEST).exists():
            ours = ("results.csv", "confirmation.csv", "report.html", "figures")
            found = [name for name in ours if (self.out / name).exists()]
            return f"a {found[0]} from something else" if found else ""
        try:
            manifest = json.loads((self.out / MANIFEST).read_bytes())
            version, earlier = manifest["version"], set(manifest["cells"])
        except (ValueError, KeyError, TypeError):
            return f"a {MANIFEST} that gaingym cannot read"
        if version != VERSION:
            return f"a run of format version {version}, which needs a newer gaingym"
        dropped = sum(self._path(key).exists() for key in earlier - keys)
        return f"{dropped} results of other settings, learners or files" if dropped else ""

    def _path(self, key: str) -> Path:
        return self.out / "cells" / f"{key}.npz"

    def policy_path(self, cell: Cell, suffix: str = ".npz") -> Path:
        """Where the cell's policy is saved."""
        name = re.sub(r"[^\w-]+", "_", cell.learner, flags=re.ASCII)[:60]
        return self.out / "policies" / f"{name}-seed{cell.seed}-{cell.key[:10]}{suffix}"

    def has(self, cell: Cell) -> bool:
        """Whether the cell is finished."""
        return self._path(cell.key).exists()

    def result(self, cell: Cell) -> Result | None:
        """The cell's result, or None if it has not finished."""
        return self._read(self._path(cell.key)) if self.has(cell) else None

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
