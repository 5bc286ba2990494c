"""Measure a policy that was trained elsewhere, under any gains."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gaingym.checks import whole
from gaingym.errors import InputError
from gaingym.learning import TrainedPolicy, load_policy
from gaingym.learning.loading import remembered_settings
from gaingym.study.attachments import attach, digest
from gaingym.study.cell import Cell, Finished, measure
from gaingym.study.plan import Entry, check
from gaingym.study.pooling import Pooled, describe
from gaingym.study.progress import progress
from gaingym.study.runner import Run, default_folder
from gaingym.study.settings import Settings, as_trained, overlay
from gaingym.study.store import Store
from gaingym.study.study_file import Grid, Study


@dataclass(frozen=True)
class Deployment:
    """A policy, and the setting to run it in. `note` says what its actions are taken to mean."""

    name: str
    policy: TrainedPolicy
    cell: Cell
    note: str


def deploy(
    source: str,
    given: Mapping[str, Any],
    trained_gains: Mapping[str, Any] | None = None,
    vec_normalize: Path | None = None,
) -> Deployment:
    """Open a policy, in the settings that it remembers with the `given` ones on top.

    A policy that remembers no action range gets that of `trained_gains`, or of the gains in use.
    """
    remembered = remembered_settings(source)
    if remembered and trained_gains:
        raise InputError(f"{source} remembers the gains that it was trained with.")
    settings = Settings.parse(as_trained(remembered, given))
    named = {key: getattr(settings, key) for key in ("arm", "reference")}
    files = {key: attach(key, path, Path()) for key, path in named.items() if path is not None}
    cell = Cell(settings, "policy", {}, 0, files)
    check(cell)
    setup = cell.setup()
    core = replace(setup, arguments=overlay(setup.arguments, trained_gains or {})).core()
    policy = load_policy(source, core, vec_normalize)
    if len(policy.low) != core.arm.n:
        raise InputError(f"{source} controls {len(policy.low)} joints; this arm has {core.arm.n}.")
    # Its answers stand for it, so that a policy trained again is not taken for the old one.
    answers = policy(setup.core(64).reset(1, range(64)))
    gains = remembered or {"kp": core.sim.kp[0].tolist(), "kd": core.sim.kd[0].tolist()}
    shown = describe({key: gains[key] for key in ("kp", "kd") if key in gains})
    note = f"It was trained with {shown}, and its commands keep their physical meaning."
    if not remembered:
        note = f"Its actions are scaled by the action range of {shown}."
        if not trained_gains:
            note += " If it was trained with other gains, give --trained-kp and --trained-kd."
    name = Path(source).name
    return Deployment(name, policy, replace(cell, code=digest(answers)), note)


def evaluate(
    deployment: Deployment, seeds: int = 1, out: Path | None = None, overwrite: bool = False
) -> Run:
    """Measure it, and write `results.csv` and `report.html` under `out`."""
    policy, grid = deployment.policy, Grid("", (deployment.name,), {}, {})
    cells = tuple(replace(deployment.cell, seed=s) for s in range(whole("seeds", seeds, 1, 1000)))
    entry = Entry(grid, {}, deployment.name, cells)
    store = Store(out or default_folder("evaluate", [entry]))
    labels = "they are not recorded" if policy.data is None else len(policy.data.frames)
    with store.claimed(cells, overwrite):
        with progress("Seeds", seeds) as advance:
            for cell in cells:
                result = measure(cell, policy, policy.data, labels, cell.setup().core())
                store.keep(cell, Finished(result.to_bytes()))
                advance()
        study = Study(
            f"gaingym evaluate: {deployment.name}", deployment.note, {}, (grid,), seeds, 0
        )
        run = Run(study, store, [Pooled(entry, store)], [])
        run.write()
    return run
