"""Clones of every quality, with their true success: what rehearsal is checked against."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from gaingym.data import write
from gaingym.learning.registry import find_learner
from gaingym.measure.recording import record
from gaingym.measure.rollout import rollout, stream
from gaingym.study.cell import Cell, train
from gaingym.study.plan import Planner
from gaingym.study.study_file import Study

RUNS, HELD_OUT = 100, 10
# A kernel clone takes no gradient steps, so its checkpoints are as its data grows.
LENGTHS = {
    "bc": ("batches", (100, 400, 1600)),
    "flow": ("batches", (200, 800, 3200)),
    "kernel": ("demos", (5, 15, 50)),
}
# Kp, Kd and the action mode. The method was fixed on two sets before the last was looked at.
GAINS = {
    "developed": {
        "slalom": [(100, 12, "delta"), (50, 30, "absolute")],
        "pick": [(40, 20, "delta"), (300, 20, "absolute")],
        "drawer": [(100, 30, "delta"), (60, 10, "absolute")],
    },
    "revised": {
        "slalom": [(200, 20, "delta"), (30, 8, "delta"), (100, 20, "absolute")],
        "pick": [(150, 25, "delta"), (50, 8, "delta"), (80, 30, "absolute")],
        "drawer": [(250, 20, "delta"), (40, 15, "delta"), (120, 40, "absolute")],
    },
    "checked": {
        "slalom": [(300, 30, "delta"), (60, 10, "delta"), (40, 15, "absolute")],
        "pick": [(250, 35, "delta"), (70, 12, "delta"), (120, 20, "absolute")],
        "drawer": [(180, 30, "delta"), (55, 10, "delta"), (200, 25, "absolute")],
    },
}


@dataclass(frozen=True)
class Clone:
    """One checkpoint of one run of training. `success` is over `RUNS` episodes of its task."""

    task: str
    run: str
    policy: Path
    dataset: Path
    success: float


def cell_of(learner: str, settings: dict[str, Any]) -> Cell:
    """The first seed's cell of one learner in one setting."""
    cell = Planner(Study.parse({"learners": learner, **settings})).entries()[0].cells[0]
    return replace(cell, task=None)  # so that a recording has the task's short name


def clones(which: str, out: Path) -> Iterator[Clone]:
    """Train those of a set that are not yet under `out`. A run's come shortest first."""
    seed = list(GAINS).index(which)
    for task, settings in GAINS[which].items():
        for (kp, kd, mode), (learner, (key, lengths)) in product(settings, LENGTHS.items()):
            given: dict[str, Any] = {"task": task, "kp": kp, "kd": kd, "action_mode": mode}
            folder = out / f"{task}-{kp}-{kd}-{mode}"
            if not (dataset := folder / "held-out").exists():
                calm = cell_of("expert", given).setup(0.0)
                write(record(calm, HELD_OUT, seed=seed, purpose="held-out"), dataset, "lerobot")
            for length in lengths:
                path = folder / f"{learner}-{length}.npz"
                if not (truth := path.with_suffix(".json")).exists():
                    demos, options = (length, {}) if key == "demos" else (50, {key: length})
                    cell = cell_of(learner, given | {"demos": demos})
                    cell = replace(cell, options=options, seed=seed)
                    policy, _ = train(cell, find_learner(learner))
                    policy.save(path)
                    runs = rollout(cell.setup(), policy, stream(seed, "runs"), RUNS)
                    truth.write_text(json.dumps(runs.success.mean()))
                success = json.loads(truth.read_text())
                yield Clone(task, f"{folder.name}/{learner}", path, dataset, success)
