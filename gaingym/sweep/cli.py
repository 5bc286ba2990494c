"""Run compare over a grid, from a study file or a shipped study."""

from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional

from gaingym.errors import InputError
from gaingym.report.invocation import Invocation
from gaingym.study.command import Running
from gaingym.study.finished import FinishedStudy
from gaingym.study.study_file import Study
from gaingym.sweep.suite.finished import SUITE, FinishedSuite
from gaingym.terminal.flags import Switch, assignments, command_line, given, parse


@dataclass(frozen=True, kw_only=True)
class Options(Running):
    """Run `compare` over a grid. Repeating the command resumes it."""

    study: Positional[str]
    """A TOML file, or a shipped study: suite compounding horizon gains remedies interfaces contact
    execution forecast forecast-wider tune timing."""
    out: Path | None = None
    """The output folder. Default: runs/STUDY."""
    arm: str | None = None
    """Run the study on this arm instead of the one that it names."""
    task: str | None = None
    """Run the study on this task."""
    servo: str | None = None
    """Run the study with this servo: sts3215, sts3215-12v, or the output of `gaingym twin`."""
    p_gain: tuple[float, ...] | None = None
    """The servo's P register. A grid over gains tries values around it."""
    set: tuple[str, ...] = ()
    """Change the study's keys, such as gust=0.5 seeds=5 learners=bc. A list is an axis of the
    grid, as in 'kp=[50, 200]'; per-joint gains are 'kp=[[50, 200]]'."""
    scheduler: str | None = None
    """Run the cells on the Dask scheduler at this address."""
    screen: Switch = False
    """Forecast every cell, and run episodes only in the promising ones."""


def main(argv: list[str]) -> int:
    options = parse(Options, "sweep", argv)
    flags = given(options, ("arm", "task", "servo", "p_gain"))
    changes = assignments(options.set, flags)
    study = Study.read(options.study, changes)
    invocation = Invocation("sweep", options.study, changes, (*flags, "out"))
    study = replace(study, command=command_line("sweep", argv), invocation=invocation)
    out = options.out or study.out or Path("runs", Path(options.study).stem)
    is_suite = options.study == SUITE and not Path(SUITE).is_file()
    if is_suite and (options.screen or any(grid.axes for grid in study.grids)):
        raise InputError(
            "The suite runs every entry once per learner, so it takes neither --screen nor a list "
            "of values. For several settings of a learner, name each one with NAME.use=LEARNER."
        )
    kind = FinishedSuite if is_suite else FinishedStudy
    how = {"scheduler": options.scheduler, "screen": options.screen, "finished_as": kind}
    return options.run(study, out, **how)
