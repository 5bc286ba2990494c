"""Expand a study into its cells, and refuse it before any work if one cannot run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.control.gains import LEAST_GAIN, MOST_KP
from gaingym.envs.settings import Execution, overlay
from gaingym.errors import InputError, unknown_name
from gaingym.learning.registry import (
    EXPERT,
    aliases,
    check_reads_images,
    check_settings,
    own_chunk,
    setting_names,
)
from gaingym.measure.rollout import check_size
from gaingym.registry import TASKS
from gaingym.study import from_dataset
from gaingym.study.attachments import attach
from gaingym.study.cell import Cell, code_of
from gaingym.study.settings import POLICY_KEYS, Settings
from gaingym.study.statistics.pooling import Grid
from gaingym.study.study_file import Study
from gaingym.tasks.loading import task_name

MOST_CHUNKED_COMMANDS = 50_000_000


@dataclass(frozen=True, eq=False)
class Entry:
    """One learner at one point of one grid, with a cell for each seed; see `Pooled` for `case`."""

    grid: Grid
    point: Mapping[str, Any]
    name: str
    cells: tuple[Cell, ...]
    case: Mapping[str, Any] = field(default_factory=dict)

    def with_cells(self, **changes: Any) -> "Entry":
        """The same, with these fields of every cell replaced."""
        return replace(self, cells=tuple(replace(cell, **changes) for cell in self.cells))


class Planner:
    """Makes a study's entries, reading each file and checking each learner once.

    Attributes:
        notes: what the user should know of how the entries were made.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.notes: dict[str, None] = {}
        self._attach, self._setting_names = cache(attach), cache(setting_names)
        self._code, self._own_chunk = cache(code_of), cache(own_chunk)
        self._aliases = cache(aliases)
        self._gusts: dict[tuple, float] = {}
        self._inertias: dict[str, Array] = {}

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
                if cell.settings.cameras:
                    check_reads_images(cell.learner)
                if (trial := (repr(cell.settings), cell.learner == EXPERT)) not in checked:
                    checked.add(trial)
                    check(cell)
                    self._note_retargeting(cell)
            for point in grid.points():
                for name in grid.learners:
                    cell = self._cell(grid, point, name)
                    cells = tuple(replace(cell, seed=seed) for seed in range(study.seeds))
                    case = {
                        "learners": name,
                        **self._given(grid, point, name),
                        "seeds": study.seeds,
                    }
                    entries.append(Entry(grid, point, name, cells, case))
        return entries

    def _given(self, grid: Grid, point: Mapping[str, Any], name: str) -> dict[str, Any]:
        """The settings at a point, with those of this learner alone."""
        given = overlay(overlay(self.study.values, grid.fixed), point)
        return {key: value for key, value in given.items() if key.rpartition(".")[0] in ("", name)}

    def _cell(self, grid: Grid, point: Mapping[str, Any], name: str) -> Cell:
        given = self._given(grid, point, name)
        own = {k.rpartition(".")[2]: v for k, v in given.items() if k.rpartition(".")[0] == name}
        learner = own.pop("use", name)
        if not isinstance(learner, str):
            raise InputError(f"{name}.use must name a learner, got {learner!r}.")
        own = {self._aliases(learner).get(key, key): value for key, value in own.items()}
        values = {key: value for key, value in given.items() if "." not in key}
        values |= {key: own.pop(key) for key in POLICY_KEYS if key in own}
        if values.get("task") == "track" and ("reference" in values or "steps" not in values):
            values.setdefault("reference_hz", self.study.reference_hz)
        task = values.get("task")
        if isinstance(task, type):
            values["task"] = task_name(task)
        seen: dict[int, int] = {}
        if isinstance(values.get("dataset"), str):
            episodes = self._attach("dataset", values["dataset"]).content
            values, seen = from_dataset.as_recorded(values, episodes), from_dataset.seen(episodes)
        settings = self._for_learner(Settings.parse(values), learner)
        task = TASKS.get(settings.task, settings.task)
        named = {key: getattr(settings, key) for key in ("arm", "servo", "reference", "dataset")}
        files = {key: self._attach(key, path) for key, path in named.items() if path is not None}
        cell = Cell(settings, learner, own, 0, files, self._code(learner, task), seen, task)
        cell = self._with_gust(cell)
        cell = cell if settings.natural_frequency is None else self._with_kp(cell)
        return cell if settings.chunk == 1 else self._with_chunk_that_fits(cell)

    def _for_learner(self, settings: Settings, learner: str) -> Settings:
        """The settings with the learner's own chunk. The expert has neither memory nor executor."""
        if learner == EXPERT:
            return settings.model_copy(update={"chunk": 1, "history": 1, **Execution().plain()})
        if self._own_chunk(learner) is None and (settings.chunk or 1) > 1:
            raise InputError(f"The learner {learner} cannot give chunks, so chunk must be 1.")
        if "history" not in self._setting_names(learner) and settings.history > 1:
            raise InputError(f"The learner {learner} takes no history, so history must be 1.")
        return settings.model_copy(
            update={"chunk": settings.chunk or self._own_chunk(learner) or 1}
        )

    def _with_gust(self, cell: Cell) -> Cell:
        s = cell.settings
        if (key := (s.gust, s.gust_kind, s.arm, s.tip, s.joints)) not in self._gusts:
            self._gusts[key] = s.gust_size(cell.setup(0.0).arguments["arm"])
        return replace(cell, settings=s.model_copy(update={"gust": self._gusts[key]}))

    def _with_chunk_that_fits(self, cell: Cell) -> Cell:
        steps = cell.setup().core().task.steps
        if (cell.settings.chunk or 1) <= steps:
            return cell
        self.notes["A chunk longer than the episode is cut to the episode's length."] = None
        return replace(cell, settings=cell.settings.model_copy(update={"chunk": steps}))

    def _note_retargeting(self, cell: Cell) -> None:
        if "dataset" in cell.files:
            episodes = cell.files["dataset"].content
            if differences := from_dataset.differences(episodes, cell.setup()):
                note = f"{cell.settings.dataset} was recorded with {differences}. Its commands are "
                self.notes[note + "retargeted to make the same motion in each setting."] = None

    def _with_kp(self, cell: Cell) -> Cell:
        """The cell with the Kp that its natural frequency stands for."""
        s = cell.settings
        if s.kp is not None:
            raise InputError("Give kp or natural_frequency, not both.")
        if (pose := repr((s.task, s.arm, s.tip, s.joints, s.task_arguments))) not in self._inertias:
            self._inertias[pose] = np.diag(cell.setup().core().inertia)
        kp = self._inertias[pose] * (s.natural_frequency or 0.0) ** 2
        if kp.min() < LEAST_GAIN or kp.max() > MOST_KP:
            raise InputError(
                f"natural_frequency {s.natural_frequency:g} needs a Kp of {kp.min():.3g} to "
                f"{kp.max():.3g} on this arm, and Kp must be from {LEAST_GAIN:g} to {MOST_KP:g}."
            )
        # Four digits are what a user would type, and hide rounding from the cell's identity.
        rounded = tuple(float(f"{value:.4g}") for value in kp)
        return replace(cell, settings=s.model_copy(update={"kp": rounded}))


def check(cell: Cell) -> None:
    """Raise if the cell's settings are wrong."""
    settings, core = cell.settings, cell.setup().core()
    check_size(max(settings.demos, settings.episodes), core.task.steps)
    if cell.learner == EXPERT and not core.task.has_expert():
        raise InputError(f"The task {settings.task} has no expert. Leave it out of the learners.")
    settings.demonstrator(cell.setup())
    labels = settings.label_budget or settings.demos * core.task.steps
    if "dataset" in cell.files:
        episodes = cell.files["dataset"].content
        labels, width = episodes.steps, episodes[0].observations.shape[1]
        if width != core.obs.shape[1]:
            raise InputError(
                f"The dataset's observations have {width} columns, and this task and arm give "
                f"{core.obs.shape[1]}."
            )
        if labels < (settings.label_budget or 0):
            raise InputError(f"The dataset has {labels} labels, fewer than label_budget.")
    if labels * (settings.chunk or 1) > MOST_CHUNKED_COMMANDS:
        raise InputError(
            f"Chunks of {settings.chunk:,} at each of {labels:,} frames are more than the "
            f"{MOST_CHUNKED_COMMANDS:,} commands that a learner may hold. Use a shorter chunk."
        )
