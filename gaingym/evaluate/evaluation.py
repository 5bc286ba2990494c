"""Measure an already trained policy, and write the results as a one-entry study."""

import uuid
from dataclasses import replace
from pathlib import Path

from gaingym.checks import whole
from gaingym.deployment.deploy import Deployment
from gaingym.files import digest
from gaingym.measure.changes import Change
from gaingym.policies.trained import TrainedPolicy
from gaingym.progress import progress
from gaingym.report.invocation import Invocation
from gaingym.study.cell import Cell, Finished, measure
from gaingym.study.finished import FinishedStudy
from gaingym.study.plan import Entry
from gaingym.study.runner import default_folder
from gaingym.study.settings import TRAINING_KEYS
from gaingym.study.statistics.pooling import Grid
from gaingym.study.store import Store
from gaingym.study.study_file import Study


def evaluate(
    deployment: Deployment,
    seeds: int,
    out: Path | None,
    overwrite: bool,
    command: str,
    invocation: Invocation,
) -> FinishedStudy:
    """Measure the policy, and write `results.csv` and `report.html` under `out`."""
    policy, name = deployment.policy, deployment.cell.learner
    grid = Grid("", (name,), {}, {})
    run_id = uuid.uuid4().hex
    seeds = whole("seeds", seeds, 1, 1000)
    cells = tuple(replace(deployment.cell, run=run_id, seed=seed) for seed in range(seeds))
    entry = Entry(grid, {}, name, cells)
    store = Store(out or default_folder("evaluate", [entry]))
    with store.claimed(cells, overwrite):
        results = {}
        with progress("Seeds", seeds) as advance:
            for cell in cells:
                identified, content = _measure(cell, policy, deployment.restored)
                results[identified] = content
                advance()
        for cell, content in results.items():
            store.save(cell, Finished(content))
        study = Study(
            f"gaingym evaluate: {name}",
            deployment.note,
            {},
            (grid,),
            seeds,
            0,
            command=command,
            invocation=invocation,
        )
        entry = replace(entry, cells=tuple(results))
        finished = FinishedStudy(
            study, store, [entry], [store.pooled(entry)], trained=deployment.trained
        )
        finished.write()
    return finished


def _measure(cell: Cell, policy: TrainedPolicy, controller: Change | None) -> tuple[Cell, bytes]:
    """The cell, with the policy as part of its identity, and the content of its result's file."""
    labels = "they are not recorded" if policy.data is None else len(policy.data.frames)
    result = measure(cell, policy, policy.data, labels, controller)
    # A policy can change while its files do not, so a hash of its results identifies it.
    arrays = [array.tobytes() for array in result.assessment.arrays.values()]
    results_hash = digest(repr(result.assessment.numbers).encode(), *arrays)
    cell = replace(cell, code={**cell.code, "policy": results_hash})
    # Training settings that the policy does not record are left empty, not shown as defaults.
    unknown = set(TRAINING_KEYS) - {"chunk", "demo_gust", *policy.settings}
    settings = {**result.settings, **dict.fromkeys(unknown)}
    return cell, replace(result, identity=cell.identity, settings=settings).to_bytes()
