"""Expand a study into its cells, and refuse it before any work if one cannot run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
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
from gaingym.study.settings import PATH_KEYS, POLICY_KEYS, Settings
from gaingym.study.statistics.pooling import Grid
from gaingym.study.study_file import Study
from gaingym.tasks.loading import task_name

MOST_CHUNKED_COMMANDS = 50_000_000


@dataclass(frozen=True, eq=False)
class Entry:
    """One learner at one point of a grid, with a cell per seed. `Pooled` describes `case`."""

    grid: Grid
    point: Mapping[str, Any]
    name: str
    cells: tuple[Cell, ...]
    case: Mapping[str, Any] = field(default_factory=dict)


class Planner:
    """Makes a study's entries, reading each file and checking each learner once.

    Attributes:
        notes: messages for the user about how the entries were made.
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
        """Every entry, in the order of the study's grids, points and learners."""
        self._check_learner_prefixes()
        seeds, entries = self.study.seeds, []
        for grid in self.study.grids:
            self._check_each_value(grid)
            for point in grid.points():
                for name in grid.learners:
                    cell = self._cell(grid, point, name)
                    cells = tuple(replace(cell, seed=seed) for seed in range(seeds))
                    case = {"learners": name, **self._given(grid, point, name), "seeds": seeds}
                    entries.append(Entry(grid, point, name, cells, case))
        return entries

    def _check_learner_prefixes(self) -> None:
        """Refuse a key `learner.setting` whose learner is not in the study."""
        names = {name for grid in self.study.grids for name in grid.learners}
        keys = list(self.study.values)
        for grid in self.study.grids:
            keys += [*grid.fixed, *grid.axes]
        for key in keys:
            learner, dot, _ = key.rpartition(".")
            if dot and learner not in names:
                raise unknown_name(f"learner in {key!r}:", learner, names)

    def _check_each_value(self, grid: Grid) -> None:
        """Try each value of each axis once. A combination that fails is recorded when it runs."""
        first = {key: values[0] for key, values in grid.axes.items()}
        points = [first]
        for key, values in grid.axes.items():
            points += [first | {key: value} for value in values[1:]]
        checked = set()
        for point, name in product(points, grid.learners):
            cell = self._cell(grid, point, name)
            check_settings(cell.learner, cell.options)
            if cell.settings.cameras:
                check_reads_images(cell.learner)
            trial = repr(cell.settings), cell.learner == EXPERT
            if trial not in checked:
                checked.add(trial)
                check(cell)
                self._note_retargeting(cell)

    def _given(self, grid: Grid, point: Mapping[str, Any], name: str) -> dict[str, Any]:
        """The settings at a point, without those of the other learners."""
        given = overlay(overlay(self.study.values, grid.fixed), point)
        return {key: value for key, value in given.items() if key.rpartition(".")[0] in ("", name)}

    def _cell(self, grid: Grid, point: Mapping[str, Any], name: str) -> Cell:
        given = self._given(grid, point, name)
        options = {
            k.rpartition(".")[2]: v for k, v in given.items() if k.rpartition(".")[0] == name
        }
        learner = options.pop("use", name)
        if not isinstance(learner, str):
            raise InputError(f"{name}.use must name a learner, got {learner!r}.")
        options = {self._aliases(learner).get(key, key): value for key, value in options.items()}
        values = {key: value for key, value in given.items() if "." not in key}
        values |= {key: options.pop(key) for key in POLICY_KEYS if key in options}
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
        named = {key: getattr(settings, key) for key in PATH_KEYS}
        files = {key: self._attach(key, path) for key, path in named.items() if path is not None}
        cell = Cell(settings, learner, options, 0, files, self._code(learner, task), seen, task)
        cell = self._with_gust(cell)
        if settings.natural_frequency is not None:
            cell = self._with_kp(cell)
        if settings.chunk != 1:
            cell = self._with_chunk_that_fits(cell)
        return cell

    def _for_learner(self, settings: Settings, learner: str) -> Settings:
        """Fill in the learner's default chunk. The expert has no history and no executor."""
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
        """The cell with the default gust for its arm filled in."""
        settings = cell.settings
        key = settings.gust, settings.gust_kind, settings.arm, settings.tip, settings.joints
        if key not in self._gusts:
            self._gusts[key] = settings.gust_size(cell.setup(0.0).arguments["arm"])
        return replace(cell, settings=settings.model_copy(update={"gust": self._gusts[key]}))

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
        """The cell with the Kp that gives its natural frequency."""
        settings = cell.settings
        if settings.kp is not None:
            raise InputError("Give kp or natural_frequency, not both.")
        pose = repr(
            (settings.task, settings.arm, settings.tip, settings.joints, settings.task_arguments)
        )
        if pose not in self._inertias:
            self._inertias[pose] = np.diag(cell.setup().core().inertia)
        kp = self._inertias[pose] * (settings.natural_frequency or 0.0) ** 2
        if kp.min() < LEAST_GAIN or kp.max() > MOST_KP:
            raise InputError(
                f"natural_frequency {settings.natural_frequency:g} needs a Kp of "
                f"{kp.min():.3g} to {kp.max():.3g} on this arm, and Kp must be from "
                f"{LEAST_GAIN:g} to {MOST_KP:g}."
            )
        # Four digits, as a user would type, also keep rounding errors out of the cell's key.
        rounded = tuple(float(f"{value:.4g}") for value in kp)
        return replace(cell, settings=settings.model_copy(update={"kp": rounded}))


def check(cell: Cell) -> None:
    """Raise `InputError` if the cell's settings cannot run."""
    settings, core = cell.settings, cell.setup().core()
    check_size(max(settings.demos, settings.episodes), core.task.steps)
    if cell.learner == EXPERT and not core.task.has_expert():
        raise InputError(f"The task {settings.task} has no expert. Leave it out of the learners.")
    settings.demonstrator(cell.setup())
    labels = settings.label_budget or settings.demos * core.task.steps
    if "dataset" in cell.files:
        episodes = cell.files["dataset"].content
        labels, width = episodes.demonstrations().steps, episodes[0].observations.shape[1]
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
