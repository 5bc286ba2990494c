"""Measure distance from the data and pull-back, from recordings alone."""

from dataclasses import dataclass
from pathlib import Path

from gaingym.data import Columns, read
from gaingym.diagnose import report
from gaingym.diagnose.diagnosis import diagnose
from gaingym.progress import say
from gaingym.terminal.flags import Output, command_line, parse, report_folder
from gaingym.terminal.printing import print_answer, print_json, print_notes, print_table, print_text


@dataclass(frozen=True, kw_only=True)
class Options(Output, Columns):
    """Assess demonstrations, and measure a policy's rollouts against them."""

    demos: tuple[Path, ...]
    """The demonstrations: a LeRobot or Minari folder, or HDF5, NPZ or CSV files."""
    rollouts: tuple[Path, ...] = ()
    """The policy's rollouts, with the same joints and units."""
    bandwidth: tuple[float, ...] | None = None
    """The length scale for distances, one value or one per joint. Default: from the data."""
    out: Path | None = None
    """A folder for report.html, with plots."""


def main(argv: list[str]) -> int:
    options = parse(Options, "diagnose", argv)
    with report_folder(options) as folder:
        demos = read(options.demos, options)
        rollouts = read(options.rollouts, options) if options.rollouts else None
        result = diagnose(demos, rollouts, bandwidth=options.bandwidth, progress=say)
        answer = report.answer(result, report.recovery_step(demos, options.demos, options))
        if folder is not None:
            from gaingym.diagnose.page import page

            folder.publish(
                page(result, demos, rollouts, answer, command_line("diagnose", argv)).files()
            )
    if options.json:
        print_json(result.to_dict())
    else:
        print_answer(answer)
        print_table(report.table(result))
        print_text(*report.departures(result))
    print_notes(result.notes)
    return 0
