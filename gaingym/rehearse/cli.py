"""Rank policies against recorded episodes, with no simulator of the task."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from gaingym.data import Columns
from gaingym.deployment.flags import PolicyOptions
from gaingym.errors import InputError
from gaingym.progress import say
from gaingym.rehearse.demonstrations import SETTINGS
from gaingym.rehearse.rehearsing import rehearse_all
from gaingym.study.settings import RunSettings
from gaingym.terminal.flags import Output, command_line, flags_of, parse, report_folder
from gaingym.terminal.printing import print_answer, print_json, print_notes, print_table, print_text

_Flags: Any = flags_of(RunSettings, RunSettings.model_fields.keys() - SETTINGS | {"action_mode"})


@dataclass(frozen=True, kw_only=True)
class Options(Output, PolicyOptions, _Flags):
    """Rank policies by running them on the simulated arm along recorded episodes."""

    policies: Positional[tuple[str, ...]]
    """Anything that `gaingym evaluate` takes. A LeRobot training folder gives all checkpoints."""
    dataset: Path
    """Demonstrations: a dataset or a log."""
    episodes: tuple[int, ...] = ()
    """Episodes to use, counted from 0. Default: up to 20 on which no policy was trained."""
    runs: int | None = None
    """Rollouts per episode. Default: 200 in all, and at least 2 per episode."""
    tolerance: float | None = None
    """The precision that the end effector needs, in metres. Default: 2 % of the arm's reach."""
    trained_unit: Literal["deg", "normalised", "old-deg"] | None = None
    """The unit of a LeRobot checkpoint's positions, if its statistics do not show it."""
    out: Path | None = None
    """Also write report.html in this folder."""
    log: Columns = field(default_factory=Columns)


def main(argv: list[str]) -> int:
    """Run the command."""
    options = parse(Options, "rehearse", argv)
    from gaingym.rehearse import report  # only now, as Matplotlib would slow down --help

    with report_folder(options) as folder:
        rehearsal = rehearse_all(
            options.policies,
            options.dataset,
            options.settings(),
            columns=options.log,
            episodes=options.episodes,
            runs=options.runs,
            tolerance=options.tolerance,
            stated=options,
            trained_unit=options.trained_unit,
        )
        refusals = [entry.refusal for entry in rehearsal.entries if entry.refusal]
        if len(refusals) == len(rehearsal.entries):
            raise InputError("\n".join(dict.fromkeys(refusals)))
        if folder is not None:
            folder.publish(report.page(rehearsal, command_line("rehearse", argv)).files())
    if options.json:
        print_json({"version": 1, **report.as_json(rehearsal)})
    else:
        print_answer(report.answer(rehearsal))
        for header, rows in (report.table(rehearsal), report.unranked_table(rehearsal)):
            if rows:
                print_table((header, rows))
        print_text(*report.footnotes(rehearsal))
    print_notes(rehearsal.notes)
    for refusal in refusals:
        say(f"Not scored. {refusal}")
    if folder is None and rehearsal.ranked:
        say("--out writes a page that shows where rollouts fail.")
    return 1 if refusals else 0
