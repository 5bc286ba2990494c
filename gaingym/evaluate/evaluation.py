"""Measure a policy that was trained elsewhere, under any gains."""

import uuid
from dataclasses import replace
from pathlib import Path

from gaingym.checks import whole
from gaingym.deployment.deploy import Deployment
from gaingym.files import digest
from gaingym.progress import progress
from gaingym.report.invocation import Invocation
from gaingym.study.cell import Finished, measure
from gaingym.study.finished import FinishedStudy
from gaingym.study.plan import Entry
from gaingym.study.runner import default_folder
from gaingym.study.settings import TRAINING_KEYS
from gaingym.study.statistics.pooling import Grid
from gaingym.study.store import Store
from gaingym.study.study_file import Study


def evaluate(
    deployment: Deployment,
    seeds: int = 1,
    out: Path | None = None,
    overwrite: bool = False,
    command: str = "gaingym evaluate",
    invocation: Invocation | None = None,
) -> FinishedStudy:
    """Measure it, and write `results.csv` and `report.html` under `out`."""
    policy, name = deployment.policy, deployment.cell.learner
    grid = Grid("", (name,), {}, {})
    this_run = replace(deployment.cell, run=uuid.uuid4().hex)
    asked = tuple(replace(this_run, seed=s) for s in range(whole("seeds", seeds, 1, 1000)))
    entry = Entry(grid, {}, name, asked)
    store = Store(out or default_folder("evaluate", [entry]))
    labels = "they are not recorded" if policy.data is None else len(policy.data.frames)
    unknown = dict.fromkeys(set(TRAINING_KEYS) - {"chunk", "demo_gust", *policy.settings})
    with store.claimed(asked, overwrite):
        done = {}
        with progress("Seeds", seeds) as advance:
            for cell in asked:
                result = measure(cell, policy, policy.data, labels)
                # What it did stands for it: a policy can change in ways that no file of it shows.
                arrays, numbers = result.assessment.arrays, result.assessment.numbers
                conduct = digest(repr(numbers).encode(), *(a.tobytes() for a in arrays.values()))
                cell = replace(cell, code={**cell.code, "policy": conduct})
                ran = {**result.settings, **unknown}
                done[cell] = replace(result, identity=cell.identity, settings=ran).to_bytes()
                advance()
        for cell, content in done.items():
            store.keep(cell, Finished(content))
        study = Study(
            f"gaingym evaluate: {name}",
            deployment.note,
            {},
            (grid,),
            seeds,
            0,
            command=command,
            invocation=invocation or Invocation("evaluate", name),
        )
        entry = replace(entry, cells=tuple(done))
        run = FinishedStudy(
            study, store, [entry], [store.pooled(entry)], trained=deployment.trained
        )
        run.write()
    return run
