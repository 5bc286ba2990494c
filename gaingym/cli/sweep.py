"""`gaingym sweep`."""

from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional

from gaingym.cli.options import assignments, command_line, given, parse
from gaingym.cli.outcome import show
from gaingym.report.next_commands import Invocation
from gaingym.study.runner import run_study
from gaingym.study.study_file import Study


@dataclass
class Options:
    """Run `compare` over a grid. The same command again resumes it."""

    study: Positional[str]
    """A TOML file, or a shipped study: compounding gains remedies interfaces contact
    execution forecast forecast-wider tune timing."""
    out: Path | None = None
    """The folder to write; runs/STUDY if not given."""
    arm: str | None = None
    """Run the study on this arm instead of its own."""
    task: str | None = None
    """The same for the task."""
    servo: str | None = None
    """The same for the servo: sts3215, sts3215-12v, or what `gaingym twin` wrote."""
    p_gain: tuple[float, ...] | None = None
    """Its P register. A grid over gains tries others around it."""
    set: tuple[str, ...] = ()
    """Change the study's keys, such as gust=0.5 seeds=5 learners=bc. A list is an axis of the
    grid, as in 'kp=[50, 200]'; one gain a joint is 'kp=[[50, 200]]'."""
    workers: int | None = None
    """Processes; one a core, up to 8, if not given."""
    scheduler: str | None = None
    """Run the cells on the Dask scheduler at this address."""
    screen: bool = False
    """Forecast every cell, and run episodes only in the promising ones."""
    overwrite: bool = False
    """Replace the tables and report even if this study drops results that they hold."""
    resume: bool = False
    """Keep the finished cells of your own learner or task too, if nothing it reads has changed."""
    json: bool = False
    """Print the rows of results.csv and the advice as JSON."""


def main(argv: list[str]) -> int:
    """Run the command."""
    options = parse(Options, "sweep", argv)
    flags = given(options, ("arm", "task", "servo", "p_gain"))
    study = Study.read(options.study, changes := assignments(options.set, flags))
    invocation = Invocation("sweep", options.study, changes, (*flags, "out"))
    run = run_study(
        replace(study, command=command_line("sweep", argv), invocation=invocation),
        options.out or study.out or Path("runs", Path(options.study).stem),
        worker_count=options.workers,
        scheduler=options.scheduler,
        screen=options.screen,
        overwrite=options.overwrite,
        resume=options.resume,
    )
    return show(run, options.json)
