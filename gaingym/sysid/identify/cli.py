"""Fit each joint's servo from a log."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tyro

from gaingym.data import Columns, read
from gaingym.progress import with_progress
from gaingym.sysid.identify.identification import identify
from gaingym.terminal.flags import Output, command_line, parse, report_folder
from gaingym.terminal.printing import print_answer, print_json, print_notes, print_table, print_text


@dataclass(frozen=True, kw_only=True)
class Options(Output, Columns):
    """Fit each joint's servo from its targets and positions, and check it on held-out frames."""

    # A separate field, so that a list such as --episodes 0 2 does not consume the first log.
    log: tyro.conf.Positional[Path]
    """A LeRobot or Minari folder, an HDF5, NPZ, Parquet or CSV file, or a folder of those."""
    more: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Other logs of the same arm."""
    episodes: tuple[int, ...] = ()
    """Use only these episodes, counted from 0 after any splitting."""
    max_delay: float = 0.3
    """The longest delay to consider, in seconds."""
    out: Path | None = None
    """A folder for report.html, with plots of the fit."""


def main(argv: list[str]) -> int:
    options = parse(Options, "identify", argv)
    from gaingym.sysid.identify import report  # only now, as Matplotlib would slow down --help

    with report_folder(options) as folder:
        episodes = read([options.log, *options.more], options)
        result = identify(
            episodes,
            numbers=options.episodes,
            max_delay=options.max_delay,
            progress=partial(with_progress, "Fitting joints"),
        )
        if folder is not None:
            page = report.page(result, options.log.name, command_line("identify", argv))
            folder.publish(page.files())
    if options.json:
        print_json(result.to_dict())
    else:
        print_answer(report.answer(result))
        print_table(report.parameter_table(result))
        print_text(report.summary(result), *report.missing(result))
        if (scalings := report.scaling_table(result))[1]:
            print_table(scalings, "Amplification if the gains were scaled")
    print_notes(result.notes)
    return 0
