"""Run a study for a command, and print what it found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gaingym.progress import say
from gaingym.study.finished import FinishedStudy
from gaingym.study.report import settings, summary, tables
from gaingym.study.runner import run_study
from gaingym.study.statistics.pooling import by_grid, is_one_setting
from gaingym.study.study_file import Study
from gaingym.terminal.flags import Output
from gaingym.terminal.printing import Printout, print_json

_MOST_ROWS = 60


@dataclass(frozen=True, kw_only=True)
class Running(Output):
    """The flags of the commands that run a study."""

    workers: int | None = None
    """Processes; one a core, up to 8, if not given."""
    resume: bool = False
    """Keep the finished cells of your own learner or task too, if nothing it reads has changed."""

    def run(self, study: Study, out: str | Path | None, **more: Any) -> int:
        """Run it and `show` it."""
        more |= {"worker_count": self.workers, "overwrite": self.overwrite, "resume": self.resume}
        return show(run_study(study, out, **more), self.json)


def show(run: FinishedStudy, as_json: bool) -> int:
    """Print the figures, and return the exit status: 1 if any cell failed."""
    out, errors, answer = run.store.out, run.store.errors, run.outcome.answer
    if as_json:
        said = {"answer": answer.sentences(), "advice": [summary.advice(a) for a in run.advice]}
        print_json({"out": str(out), "results": run.rows(), **said})
    else:
        printout = Printout(answer)
        for one in run.advice:
            printout.text(summary.advice(one))
            printout.table(tables.advice(one))
        if is_one_setting(run.pooled):
            printout.table(tables.side_by_side(run.pooled, brief=True))
            printout.text(f"Settings: {settings.held(run.pooled)}.")
            printout.text(*summary.missing(run.pooled, tables.BRIEF))
        elif len(run.pooled) <= _MOST_ROWS:
            for pooled in by_grid(run.pooled):
                printout.table(tables.by_point(pooled), pooled[0].grid.title)
                printout.text(f"Settings: {settings.held(pooled)}.")
        printout.text(summary.sample_sizes(run.pooled))
        print(f"\nWrote {out / 'report.html'}, with results.csv and pooled.csv beside it")
    if errors:
        cells = f"{len(errors)} cell{'s' * (len(errors) > 1)}"
        say(f"gaingym: {cells} failed. Tracebacks are in {out / 'errors'}.")
        for reason in list(dict.fromkeys(errors.values()))[:5]:
            say(f"  {reason}")
    return 1 if errors else 0
