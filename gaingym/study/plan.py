"""Expand a study into its cells, and refuse it before any work if one cannot run."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array, number, whole
from gaingym.errors import InputError, unknown_name
from gaingym.learning.job import input_columns
from gaingym.learning.registry import EXPERT, check_settings, find_learner, setting_names
from gaingym.measure.rollout import check_size
from gaingym.sim.mjcf import BUILT_IN
from gaingym.study.attachments import Attachment, attach, digest
from gaingym.study.cell import Cell
from gaingym.study.settings import TRAINING_KEYS, Settings, overlay
from gaingym.study.study_file import Grid, Study

_MUST_MATCH_DATASET = ("task", "action_mode", "control_hz")


@dataclass(frozen=True, eq=False)
class Entry:
    """One learner at one point of one grid, with a cell for each seed."""

    grid: Grid
    point: Mapping[str, Any]
    name: str
    cells: tuple[Cell, ...]

    def with_cells(self, **changes: Any) -> "Entry":
        """The same, with these fields of every cell replaced."""
        return replace(self, cells=tuple(replace(cell, **changes) for cell in self.cells))


class Planner:
    """Makes a study's entries, reading each file and checking each learner once."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._attach = cache(lambda setting, name: attach(setting, name, study.folder))
        self._setting_names, self._code = cache(setting_names), cache(_code)
        self._inertias: dict[tuple, Array] = {}
        if str(study.folder.resolve()) not in sys.path:
            # So that `module:name` may lie beside the study file.
            sys.path.append(str(study.folder.resolve()))

    def entries(self) -> list[Entry]:
        """All of them, in the order of the study's grids, points and learners."""
        study, entries = self.study, []
        names = {name for grid in study.grids for name in grid.learners}
        for key in (*study.values, *(k for g in study.grids for k in (*g.fixed, *g.axes))):
            if "." in key and key.rpartition(".")[0] not in names:
                raise unknown_name(f"learner in {key!r}:", key.rpartition(".")[0], names)
        for grid in study.grids:
            first = {key: values[0] for key, values in grid.axes.items()}
            # Each value is tried once. A combination that still fails is recorded as it runs.
            trials = [first] + [
                first | {k: v} for k, values in grid.axes.items() for v in values[1:]
            ]
            checked = set()
            for cell in (
                self._cell(grid, point, name) for point in trials for name in grid.learners
            ):
                check_settings(cell.learner, cell.options)
                if cell.settings not in checked:
                    checked.add(cell.settings)
                    check(cell)
            for point in grid.points():
                for name in grid.learners:
                    cell = self._cell(grid, point, name)
                    cells = tuple(replace(cell, seed=seed) for seed in range(study.seeds))
                    entries.append(Entry(grid, point, name, cells))
        return entries

    def _cell(self, grid: Grid, point: Mapping[str, Any], name: str) -> Cell:
        given = overlay(overlay(self.study.values, grid.fixed), point)
        own = {k.rpartition(".")[2]: v for k, v in given.items() if k.rpartition(".")[0] == name}
        learner = own.pop("use", name)
        if not isinstance(learner, str):
            raise InputError(f"{name}.use must name a learner, got {learner!r}.")
        values = {key: value for key, value in given.items() if "." not in key}
        values |= {key: own.pop(key) for key in TRAINING_KEYS if key in own}
        settings = Settings.parse(values)
        if settings.dataset is not None:
            settings = _as_recorded(values, self._attach("dataset", settings.dataset))
        whole("chunk", settings.chunk, 1, 10_000)
        if learner == EXPERT:
            settings = settings.model_copy(update={"chunk": 1})
        elif "chunk" not in self._setting_names(learner) and settings.chunk > 1:
            raise InputError(f"The learner {learner} cannot give chunks, so chunk must be 1.")
        named = {key: getattr(settings, key) for key in ("arm", "reference", "dataset")}
        files = {key: self._attach(key, path) for key, path in named.items() if path is not None}
        cell = Cell(settings, learner, own, 0, files, self._code(learner))
        return cell if settings.natural_frequency is None else self._with_kp(cell)

    def _with_kp(self, cell: Cell) -> Cell:
        """The cell with the Kp that its natural frequency stands for."""
        s = cell.settings
        if s.kp is not None:
            raise InputError("Give kp or natural_frequency, not both.")
        if (pose := (s.task, s.arm, s.tip, s.joints, s.reference)) not in self._inertias:
            self._inertias[pose] = np.diag(cell.setup().core().inertia)
        kp = self._inertias[pose] * number("natural_frequency", s.natural_frequency, 1e-3) ** 2
        # Four digits are what a user would type, and hide rounding from the cell's identity.
        rounded = tuple(float(f"{value:.4g}") for value in kp)
        return replace(cell, settings=s.model_copy(update={"kp": rounded}))


def _as_recorded(values: Mapping[str, Any], dataset: Attachment) -> Settings:
    """The settings, with those that were not given taken from the dataset."""
    recorded = dataset.settings or {}
    for key in _MUST_MATCH_DATASET:
        if key in values and key in recorded and values[key] != recorded[key]:
            raise InputError(
                f"The dataset was recorded with {key} = {recorded[key]!r}, not {values[key]!r}. "
                "`gaingym retarget` rewrites a dataset for another mode or rate."
            )
    if "arm" not in values and recorded.get("arm", BUILT_IN[0]) not in BUILT_IN:
        raise InputError(
            f"The dataset was recorded on {recorded['arm']!r}. Name that arm yourself."
        )
    if values.get("demo_gust"):
        raise InputError("demo_gust cannot change a dataset that is already recorded.")
    episodes = int(dataset.content.episode[-1]) + 1
    return Settings.parse(overlay(recorded, values) | {"demos": episodes})


def check(cell: Cell) -> None:
    """Raise if the cell's settings are wrong."""
    settings, core = cell.settings, cell.setup().core()
    input_columns(core, settings.inputs)
    number("demo_gust", settings.demo_gust)
    number("correlation_time", settings.correlation_time or 0.0)
    number("radius", settings.radius or 0.0)
    for name in ("demos", "episodes"):
        check_size(whole(name, getattr(settings, name), 1, 1_000_000), core.task.steps)
    if settings.label_budget is not None:
        whole("label_budget", settings.label_budget, 10, 10_000_000)
    if "dataset" in cell.files:
        frames = cell.files["dataset"].content
        if frames.observations.shape[1] != core.obs.shape[1]:
            raise InputError(
                f"The dataset's observations have {frames.observations.shape[1]} columns, and "
                f"this task and arm give {core.obs.shape[1]}."
            )
        if len(frames) < (settings.label_budget or 0):
            raise InputError(f"The dataset has {len(frames)} labels, fewer than label_budget.")


def _code(learner: str) -> str:
    module = None if learner == EXPERT else inspect.getmodule(find_learner(learner))
    path = getattr(module, "__file__", None)
    if module is None or path is None or module.__name__.startswith("gaingym_baselines."):
        return ""
    return digest(Path(path).read_bytes())
