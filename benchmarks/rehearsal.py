"""How well rehearsal ranks clones: `python -m benchmarks.rehearsal FOLDER [SET]`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.clones import clones
from gaingym.rehearse.rehearsing import rehearse_all


def measured(which: str, out: Path) -> pd.DataFrame:
    """A row for each clone. `loss` is negated, so that more is better in every column."""
    rows: list[dict] = []
    for clone in clones(which, out):
        done = rehearse_all([str(clone.policy)], clone.dataset).entries[0].rehearsed
        assert done is not None
        figures = {"rehearsal": done.scores.mean(), "loss": -(done.validation_loss.value or 0.0)}
        rows.append(vars(clone) | figures | {"last": len(rows)})
    return pd.DataFrame(rows)


def figures(table: pd.DataFrame) -> pd.Series:
    """Rank correlations with success within each task, and the success that each choice loses."""
    found = {}
    for name in ("rehearsal", "loss"):
        for task, part in table.groupby("task"):
            found[f"{name}, {task}"] = part[name].corr(part.success, "spearman")
        found[f"{name}, mean"] = np.mean([found[f"{name}, {task}"] for task in set(table.task)])
    found["rehearsal less loss"] = found["rehearsal, mean"] - found["loss, mean"]
    runs = table.groupby("run")
    for name in ("rehearsal", "loss", "last"):
        chosen = table.success[runs[name].idxmax()].to_numpy()
        found[f"lost by {name}"] = (runs.success.max() - chosen).mean()
    return pd.Series(found)


def resampled(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each task's runs of training, drawn with replacement."""
    parts = []
    for _, task in table.groupby("task"):
        runs = [run for _, run in task.groupby("run")]
        parts += [runs[index] for index in rng.integers(len(runs), size=len(runs))]
    return pd.concat([part.assign(run=i) for i, part in enumerate(parts)], ignore_index=True)


def main(folder: str, which: str = "checked") -> None:
    """Print the figures with 95 % intervals, and write every clone's to clones.csv."""
    table, rng = measured(which, out := Path(folder, which)), np.random.default_rng(0)
    table.to_csv(out / "clones.csv", index=False)
    again = pd.DataFrame([figures(resampled(table, rng)) for _ in range(300)])
    ends = {"low": again.quantile(0.025), "high": again.quantile(0.975)}
    print(f"{len(table)} clones\n{pd.DataFrame({'value': figures(table), **ends}).round(3)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
