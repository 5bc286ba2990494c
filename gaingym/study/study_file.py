"""A study: settings, learners, seeds and grids, as a TOML file or a mapping gives them."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from gaingym.checks import choice, whole
from gaingym.control.gains import GAIN_KEYS
from gaingym.envs.settings import forms, overlay, plain
from gaingym.errors import InputError, MissingDependencyError
from gaingym.importing import look_beside
from gaingym.learning.registry import EXPERT, find_learner
from gaingym.report.invocation import Invocation
from gaingym.sim.mjcf import BUILT_IN
from gaingym.sim.servo import SHIPPED, load_servo
from gaingym.study.gain_grids import current_grids, in_register_units
from gaingym.study.settings import PATH_KEYS, STUDY_KEYS, Settings
from gaingym.study.statistics.pooling import Grid
from gaingym.tasks.loading import find_task

MOST_CELLS = 20_000


@dataclass(frozen=True)
class Study:
    """What to run. Build one with `Study.parse` or `Study.read`.

    Attributes:
        values: the settings that were given. A learner's own have the form `learner.setting`.
        confirm: fresh seeds on which to confirm the best gains.
        notes: messages for the user about how the study was read.
        reference_hz: the default `reference_hz` of Track's cells, if the control rate varies.
        command, text: the shell or Python line that repeats it, and its file's content, if any.
        invocation: the command that runs it, for suggestions; None from Python.
    """

    name: str
    description: str
    values: Mapping[str, Any]
    grids: tuple[Grid, ...]
    seeds: int
    confirm: int
    workers: int | None = None
    out: str | None = None
    notes: tuple[str, ...] = ()
    reference_hz: float | None = None
    command: str = ""
    text: str = ""
    invocation: Invocation | None = None

    @classmethod
    def parse(
        cls,
        raw: Mapping[str, Any],
        name: str = "study",
        folder: Path = Path(),
        changes: Mapping[str, Any] | None = None,
    ) -> "Study":
        """A study from the content of its file, in `folder`. `changes` override its keys."""
        changes = changes or {}
        command = f"run_study(Study.parse({plain(overlay(raw, changes))!r}))"
        written = _with_paths_from(folder, raw)
        look_beside(folder)
        notes: list[str] = []
        new_axes = {
            key: value
            for key, value in changes.items()
            if "." not in key and key not in ("joints", *STUDY_KEYS) and isinstance(value, list)
        }
        raw = overlay(written, changes)
        tables, grids = raw.get("learner", {}), raw.get("grid", {})
        if not isinstance(grids, list):
            grids = [grids]
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise InputError("A learner's settings go in a table such as [learner.bc].")
        if not grids or not all(isinstance(grid, dict) for grid in grids):
            raise InputError("grid must be a table, [grid], or several, [[grid]].")
        rest = {k: v for k, v in raw.items() if k not in (*STUDY_KEYS, "learner", "grid")}
        values = _flat(rest) | _flat(tables)
        values |= {key: changes[key] for key in values if key in changes}
        learners = raw.get("learners")
        if "learners" in changes:
            # Drop the settings of the learners that `changes` removed.
            kept = {"", *_names(learners)}
            values = {
                k: v for k, v in values.items() if k.rpartition(".")[0] in kept or k in changes
            }
        if learners is None and any(not {"learner", "learners"} & set(grid) for grid in grids):
            learners = _runnable_learners(raw.get("task"), "dataset" in raw, notes)
        seeds = whole("seeds", raw.get("seeds", 3), 1, 1000)
        for key in ("name", "description", "out"):
            if not isinstance(raw.get(key, ""), str):
                raise InputError(f"{key} must be text in quotes, got {raw[key]!r}.")
        expanded = tuple(_grid(grid, learners, changes, new_axes, notes) for grid in grids)
        values = {key: value for key, value in values.items() if key not in new_axes}
        expanded, values = _for_advice(expanded, values, raw)
        study = cls(
            raw.get("name", name),
            raw.get("description", ""),
            values,
            expanded,
            seeds,
            whole("confirm", raw.get("confirm", seeds), 0, 1000),
            raw.get("workers"),
            raw.get("out"),
            tuple(dict.fromkeys(notes)),
            command=command,
        )
        size = sum(math.prod(map(len, g.axes.values())) * len(g.learners) for g in study.grids)
        if size * seeds > MOST_CELLS:
            raise InputError(
                f"The grid has {size * seeds:,} cells (settings × learners × seeds), and a study "
                f"may have at most {MOST_CELLS:,}. Split it."
            )
        # A reference keeps the rate that it was given with, whatever control rate is then tried.
        if "reference" in changes:
            return _keeping_the_motion(study, raw.get("control_hz"), rate_changed=False)
        return _keeping_the_motion(study, written.get("control_hz"), "control_hz" in changes)

    @classmethod
    def read(cls, source: str | Path, changes: Mapping[str, Any] | None = None) -> "Study":
        """A TOML file, or a shipped study by name. `changes` replace keys wherever they stand."""
        path = Path(source)
        if not path.is_file():
            if path.suffix or len(path.parts) > 1:
                raise InputError(f"There is no study file at {path}.")
            choice("study", str(source), shipped_studies())
            path = shipped_studies()[str(source)]
        try:
            raw = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        if not raw:
            raise InputError(f"{path} is empty.")
        return replace(cls.parse(raw, path.stem, path.parent, changes), text=text)


def shipped_studies() -> dict[str, Path]:
    """The studies that come with gaingym, by name."""
    folder = Path(str(files("gaingym_assets") / "studies"))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _for_advice(
    grids: Sequence[Grid], values: Mapping[str, Any], raw: Mapping[str, Any]
) -> tuple[tuple[Grid, ...], dict[str, Any]]:
    """Apply the keys `advise`, `current` and `servo` to the grids and values."""
    advised, current = raw.get("advise", []), raw.get("current", False)
    if not isinstance(advised, list) or not all(isinstance(key, str) for key in advised):
        raise InputError(f"advise must be a list of the grid's keys, got {advised!r}.")
    if not isinstance(current, bool | dict):
        raise InputError(f"current must be true, false or a table of gains, got {current!r}.")
    grids = [replace(grid, advised=tuple(advised)) for grid in grids]
    gains = dict(current) if isinstance(current, dict) else {}
    gains |= {k.removeprefix("current."): v for k, v in values.items() if k.startswith("current.")}
    values = {key: value for key, value in values.items() if not key.startswith("current.")}
    wants_current = bool(current or gains)
    if values.get("servo") is not None:
        servo = load_servo(values["servo"])
        if (wants_current or advised) and servo.control_hz is not None:
            values.setdefault("control_hz", servo.control_hz)
        if servo.has_register:
            gains.setdefault("p_gain", values.get("p_gain", servo.p_gain))
            grids = [in_register_units(grid, servo, gains["p_gain"]) for grid in grids]
    if wants_current:
        grids = [*current_grids(grids, gains), *grids]
    return tuple(grids), values


def _runnable_learners(task: Any, has_dataset: bool, notes: list[str]) -> list[str]:
    """The default learners that suit the task and are installed."""
    has_expert = task is None or isinstance(task, list) or find_task(task).has_expert()
    if not (has_expert or has_dataset):
        raise InputError(f"The task {task} has no expert. Give a dataset, or learners such as ppo.")
    runnable, candidates = [], ["kernel", "bc", "bc-recover"]
    if has_expert:
        runnable.append(EXPERT)
        candidates.append("dagger")
    absent, how_to_install = [], ""
    for name in candidates:
        try:
            find_learner(name)
            runnable.append(name)
        except MissingDependencyError as error:
            absent.append(name)
            how_to_install = str(error)
    if absent:
        notes.append(f"Left out: {', '.join(absent)}. {how_to_install}")
    return runnable


def _with_paths_from(folder: Path, value: Any, key: str = "") -> Any:
    """Rewrite the paths of files in the study's `folder` to be relative to the working folder."""
    if isinstance(value, Mapping):
        return {name: _with_paths_from(folder, inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_paths_from(folder, inner, key) for inner in value]
    is_path = key.rpartition(".")[2] in PATH_KEYS and isinstance(value, str)
    if is_path and value not in (*BUILT_IN, *SHIPPED) and (folder / value).exists():
        return str(folder / value)
    return value


def _keeping_the_motion(study: Study, reference_rate: Any, rate_changed: bool) -> Study:
    """The study with one `reference_hz`, if Track would otherwise play at several speeds."""
    default_rate = Settings.model_fields["control_hz"].default
    points = [{**study.values, **g.fixed, **point} for g in study.grids for point in g.points()]
    # `steps` without a reference counts control steps, so it needs no rate.
    paced = [
        point
        for point in points
        if point.get("task") == "track" and "reference_hz" not in point
        and ("reference" in point or "steps" not in point)
    ]  # fmt: skip
    rates = {repr(point.get("control_hz", default_rate)) for point in paced}
    if not paced or (len(rates) == 1 and not rate_changed):
        return study
    rate = reference_rate if isinstance(reference_rate, int | float) else default_rate
    note = (
        f"Track makes the same motion at every control rate: its reference and steps are taken to "
        f"be at {rate:g} Hz. If they are at another rate, set reference_hz."
    )
    return replace(study, reference_hz=rate, notes=(*study.notes, note))


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys with nested tables joined by dots."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if not isinstance(value, dict):
            flat[key] = value
        elif key == "learner":
            flat |= _flat(value)
        else:
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
    return flat


def _grid(
    table: dict[str, Any],
    learners: Any,
    changes: Mapping[str, Any],
    new_axes: Mapping[str, Any],
    notes: list[str],
) -> Grid:
    table = dict(table)
    title = str(table.pop("title", ""))
    if not isinstance(table.get("learner"), dict):
        learners = table.pop("learner", learners)
    learners = changes.get("learners", table.pop("learners", learners))
    if misplaced := set(table) & set(STUDY_KEYS):
        raise InputError(f"{min(misplaced)} belongs at the top of the study, above [grid].")
    fixed, axes = {}, {}
    flat = _flat(table)
    changed = {key: value for key, value in changes.items() if flat.keys() & forms(key)}
    for key in (new_axes.keys() - changed.keys()) & set(GAIN_KEYS):
        values = new_axes[key]
        if values and not any(isinstance(value, list) for value in values):
            notes.append(f"{key} = {values} is a new axis. For per-joint gains, write [{values}].")
    for key, values in overlay(flat, changed | dict(new_axes)).items():
        if values == []:
            raise InputError(f"The grid's list of {key} is empty.")
        listed = values if isinstance(values, list) else [values]
        distinct = list({_same(value): value for value in listed}.values())
        if len(distinct) == 1:
            fixed[key] = distinct[0]
        else:
            axes[key] = distinct
    return Grid(title, _names(learners), fixed, axes)


def _names(learners: Any) -> tuple[str, ...]:
    if isinstance(learners, str):
        learners = [learners]
    if not isinstance(learners, list | tuple) or {type(name) for name in learners} != {str}:
        raise InputError(f'learners must be a list of names such as ["kernel"], got {learners!r}.')
    return tuple(dict.fromkeys(learners))


def _same(value: Any) -> Any:
    """A hashable stand-in for a value, under which 1 and 1.0 are equal."""
    return value if isinstance(value, int | float) else repr(value)
