"""Run a study for a command, and print its results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gaingym.progress import say
from gaingym.study.finished import FinishedStudy
from gaingym.study.runner import run_study
from gaingym.study.study_file import Study
from gaingym.terminal.flags import Output, Switch
from gaingym.terminal.printing import print_json
from gaingym.text import counted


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
        print_json(run.as_json())
    else:
        run.print()
        print(f"\nWrote {out / 'report.html'}, with results.csv and pooled.csv beside it")
    if not errors:
        return 0
    say(f"gaingym: {counted(len(errors), 'cell')} failed. Tracebacks are in {out / 'errors'}.")
    for reason in list(dict.fromkeys(errors.values()))[:5]:
        say(f"  {reason}")
    return 1
