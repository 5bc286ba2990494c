"""Find what goes wrong in a robot's rollouts, from recordings alone."""

from dataclasses import dataclass
from pathlib import Path

from gaingym.data import Columns
from gaingym.data.logs.units import calibrated
from gaingym.data.reading import read_as_stored, units_for
from gaingym.diagnose import report
from gaingym.diagnose.diagnosis import diagnose
from gaingym.errors import InputError
from gaingym.progress import say
from gaingym.sim.arm import load_arm
from gaingym.terminal.flags import Output, command_line, parse, report_folder
from gaingym.terminal.printing import print_answer, print_json, print_notes, print_table, print_text


@dataclass(frozen=True, kw_only=True)
class Options(Output, Columns):
    """Assess demonstrations, and find what goes wrong in a policy's rollouts."""

    demos: tuple[Path, ...]
    """The demonstrations: a LeRobot or Minari folder, or HDF5, NPZ or CSV files."""
    rollouts: tuple[Path, ...] = ()
    """The policy's rollouts, with the same joints and units."""
    bandwidth: tuple[float, ...] | None = None
    """The length scale for distances, one value or one per joint. Default: from the data."""
    arm: str | None = None
    """The arm's name or MJCF file, to give findings in centimetres at the end effector too."""
    tip: str | None = None
    """The site or body that is the end effector. Default: found from the model."""
    out: Path | None = None
    """A folder for report.html, with plots."""


def main(argv: list[str]) -> int:
    options = parse(Options, "diagnose", argv)
    with report_folder(options) as folder:
        demos = read_as_stored(options.demos, options)
        rollouts = read_as_stored(options.rollouts, options) if options.rollouts else None
        arm = None
        if options.arm is not None:
            arm = load_arm(options.arm, options.tip, None, demos.metadata.has_gripper)
        elif options.tip is not None:
            raise InputError("--tip needs --arm.")
        result = diagnose(
            demos, rollouts, bandwidth=options.bandwidth, columns=options, arm=arm, progress=say
        )
        answer = report.answer(
            result, report.recovery_step(demos, options.demos, options, options.arm)
        )
        if folder is not None:
            from gaingym.diagnose.page import page

            # The departures that it draws are in these units.
            demos = calibrated(demos, units_for(demos, options))
            rollouts = rollouts and calibrated(rollouts, units_for(rollouts, options))
            folder.publish(
                page(result, demos, rollouts, answer, command_line("diagnose", argv)).files()
            )
    if options.json:
        print_json(result.to_dict())
    else:
        print_answer(answer)
        print_text(*report.other_findings(result))
        print_table(report.table(result))
        print_text(*report.departures(result))
    print_notes(result.notes)
    return 0
