"""Run a study for a command, and print its results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gaingym.measure.measures import Shown
from gaingym.progress import say
from gaingym.study.finished import FinishedStudy
from gaingym.study.report import settings, summary, tables
from gaingym.study.runner import run_study
from gaingym.study.statistics.pooling import by_grid, is_one_setting
from gaingym.study.study_file import Study
from gaingym.terminal.flags import Output, Switch
from gaingym.terminal.printing import print_answer, print_json, print_table, print_text
from gaingym.text import counted

_MOST_ROWS = 60


@dataclass(frozen=True, kw_only=True)
class Running(Output):
    """The flags of the commands that run a study."""

    workers: int | None = None
    """Worker processes. Default: one per core, up to 8."""
    resume: Switch = False
    """Also reuse finished cells of your own learner or task. Its inputs must be unchanged."""

    def run(self, study: Study, out: str | Path | None, **options: Any) -> int:
        """Run the study, print its results, and return the exit status."""
        options.update(worker_count=self.workers, overwrite=self.overwrite, resume=self.resume)
        return show(run_study(study, out, **options), self.json)


def show(run: FinishedStudy, as_json: bool) -> int:
    """Print the results, and return the exit status: 1 if any cell failed."""
    out, errors = run.store.out, run.store.errors
    if as_json:
        print_json(
            {
                "out": str(out),
                "results": run.rows(),
                "answer": run.outcome.answer.sentences(),
                "advice": [summary.advice(advice) for advice in run.advice],
            }
        )
    else:
        _print_tables(run)
        print(f"\nWrote {out / 'report.html'}, with results.csv and pooled.csv beside it")
    if not errors:
        return 0
    say(f"gaingym: {counted(len(errors), 'cell')} failed. Tracebacks are in {out / 'errors'}.")
    for reason in list(dict.fromkeys(errors.values()))[:5]:
        say(f"  {reason}")
    return 1


def _print_tables(run: FinishedStudy) -> None:
    print_answer(run.outcome.answer)
    for advice in run.advice:
        # The answer may have given the recommendation already.
        print_text(summary.advice(advice).removeprefix(f"{run.outcome.answer.found} "))
        print_table(tables.advice(advice))
    if is_one_setting(run.pooled):
        print_table(tables.side_by_side(run.pooled, Shown.TERMINAL))
        print_text(f"Settings: {settings.held(run.pooled)}.")
        print_text(*summary.missing(run.pooled, Shown.TERMINAL))
    elif len(run.pooled) <= _MOST_ROWS:
        for pooled in by_grid(run.pooled):
            print_table(tables.by_point(pooled), pooled[0].grid.title)
            print_text(f"Settings: {settings.held(pooled)}.")
    print_text(summary.sample_sizes(run.pooled))
