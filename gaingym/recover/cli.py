"""Add recoveries to a dataset, so that a policy learns to steer back."""

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from gaingym.data import Columns
from gaingym.data.folders import check_apart, check_destination
from gaingym.data.formats import WriteOptions
from gaingym.data.reading import read_as_stored, sources
from gaingym.data.writing import Format, format_like, write_extended
from gaingym.errors import InputError
from gaingym.progress import say
from gaingym.recover import report
from gaingym.recover.controller import ARM, GAINS
from gaingym.recover.dataset import FRAMES, recover
from gaingym.report.page import REPORT
from gaingym.terminal.flags import Output, command_line, given, parse
from gaingym.terminal.printing import print_answer, print_json, print_notes, print_table, print_text


@dataclass(frozen=True, kw_only=True)
class Options(Output):
    """Write a dataset again, with episodes that start beside each demonstration and return.

    They are computed from the arm's model and the servo's lag. No expert or task is needed.
    """

    dataset: tyro.conf.Positional[Path]
    """The demonstrations: a dataset or a log."""
    more: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Other logs of the same arm."""
    out: Path
    """The new dataset's folder, which also gets report.html."""
    arm: str | None = None
    """The arm's name or MJCF file. Required for a robot's log, and for an arm not built in."""
    tip: str | None = None
    """The site or body that is the end effector. Default: found from the model."""
    joints: tuple[str, ...] | None = None
    """The model's joints that the log controls, base first. Default: found from the model."""
    size: float | None = None
    """The largest displacement of the end effector, in metres. Default: 10 % of the arm's reach, or
    4 % with cameras, and at most what the demonstrations cover in half a second."""
    copies: float | None = None
    """About how many frames to add per recorded frame. Default: 6 to 48, and 1 with cameras."""
    frames: int = FRAMES
    """The length of a recovery. Shorter ones, such as 16, teach more if the trainer uses no chunks
    or ignores their padding, as ACT, SmolVLA and π0 do."""
    servo: str | None = None
    """The log's servo: sts3215, sts3215-12v or a servo.json. Default: read the lag from the log."""
    p_gain: tuple[float, ...] | None = None
    """The servo's P register. Default: the value at which the servo was fitted."""
    kp: tuple[float, ...] | None = None
    """The log's Kp in N·m/rad, instead of --servo: one number, or one per joint."""
    kd: tuple[float, ...] | None = None
    """The log's Kd in N·m·s/rad."""
    delay: float | None = None
    """The log's delay from command to effect in seconds, beyond the servo's own."""
    seed: int = 0
    """The seed of the displacements."""
    task: str | None = None
    """The task's module:Class, to write a Minari dataset that was recorded on one."""
    format: Format | None = None
    """The new dataset's format. Default: lerobot for a LeRobot dataset, and otherwise minari."""
    log: Columns = field(default_factory=Columns)


def main(argv: list[str]) -> int:
    options = parse(Options, "recover", argv)
    paths, out = [options.dataset, *options.more], options.out
    inputs = [source for path in paths for source in sources(path)]
    check_apart(out, inputs)
    check_destination(out, overwrite=options.overwrite)
    source = read_as_stored(paths, options.log)
    if options.task not in (None, source.metadata.task):
        raise InputError("The dataset was not recorded on that --task. Leave it out.")
    result = recover(
        source,
        columns=options.log,
        **given(options, ("size", "copies", "frames", "seed", *ARM, *GAINS)),
    )
    format = options.format or format_like(inputs[0])
    summary = report.Summary(result, out)
    files = summary.page(command_line("recover", argv, keep=("--out",))).files()
    named = WriteOptions(out.resolve().name, options.arm, options.task)
    notes = write_extended(result.episodes, out, format, named, files, overwrite=options.overwrite)
    if options.json:
        print_json({"version": 1, **summary.as_json()})
    else:
        print_answer(summary.answer())
        print_table(summary.table())
        print_text(*summary.remarks())
    print_notes([*summary.notes(), *notes])
    say(f"Wrote {out}, and {out / REPORT}")
    return 0
