"""What replayed images cost: `python -m benchmarks.rehearsal_cameras FOLDER`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.clones import HELD_OUT, RUNS, cell_of
from gaingym.data import write
from gaingym.learning import Job
from gaingym.measure.intervals import rate
from gaingym.measure.recording import record
from gaingym.measure.rollout import rollout, stream
from gaingym.study.cell import train
from gaingym.study.rehearsal import rehearse_all
from gaingym_baselines import cloning
from gaingym_baselines.camera_cloner import BATCH_SIZE, CameraCloner

CHECKPOINTS = (1500, 4000, 12_000)  # batches
SETTINGS = {"task": "pick", "cameras": ["front", "wrist"], "demos": 500, "demo_gust": 3.0}


def main(folder: str) -> None:
    """Train one clone from two cameras, and print each checkpoint's success and score."""
    cell = cell_of("bc", SETTINGS)
    models: list[Any] = []

    def learner(job: Job, **_: Any) -> Any:
        demos = job.demonstrations()
        cloner = CameraCloner(job, demos, cloning.HIDDEN, BATCH_SIZE, cloning.LEARNING_RATE, 1)
        models.extend(cloner.fit(demos, int(more)) for more in np.diff([0, *CHECKPOINTS]))
        return models[-1]

    last, dataset = train(cell, learner), Path(folder, "held-out")
    write(record(cell.setup(0.0), HELD_OUT, purpose="held-out"), dataset, "lerobot")
    for batches, model in zip(CHECKPOINTS, models, strict=True):
        (policy := replace(last, model=model)).save(path := Path(folder, f"bc-{batches}.npz"))
        success = rate([rollout(cell.setup(), policy, stream(0, "runs"), RUNS).success])
        done = rehearse_all([str(path)], dataset, runs=10).entries[0].rehearsed
        assert done is not None
        figures = done.score.text(".2f"), done.validation_loss.text(".3f"), done.pull_back.text()
        print(batches, success.text(), *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
