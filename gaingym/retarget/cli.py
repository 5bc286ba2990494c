"""Rewrite demonstrations for other gains, mode or rate."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import tyro

from gaingym.data import Columns, write
from gaingym.data.episodes import ActionMode
from gaingym.data.folders import check_apart, check_destination
from gaingym.data.reading import read_as_stored, sources
from gaingym.data.writing import Format, format_like, rewrite
from gaingym.policies.spec import CONTROLLER
from gaingym.progress import with_progress
from gaingym.retarget import report
from gaingym.retarget.retargeting import CHANGEABLE, retarget
from gaingym.retarget.simulated import Method
from gaingym.terminal.flags import Output, given, parse
from gaingym.terminal.printing import print_json, print_notes, print_table


@dataclass(frozen=True, kw_only=True)
class Options(Output):
    """Rewrite demonstrations so that another controller makes the same motion."""

    dataset: tyro.conf.Positional[Path]
    """The demonstrations: a dataset or a log."""
    more: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Other logs of the same arm."""
    out: Path
    """The new dataset's folder."""
    kp: tuple[float, ...] | None = None
    """The new Kp in N·m/rad: one number, or one per joint. Settings not given stay as recorded."""
    kd: tuple[float, ...] | None = None
    """The new Kd in N·m·s/rad: one number, or one per joint."""
    damping_ratio: tuple[float, ...] | None = None
    """The new damping ratio, instead of --kd."""
    servo: str | None = None
    """The new servo: sts3215, sts3215-12v, a servo.json, or `ideal`."""
    p_gain: tuple[float, ...] | None = None
    """The new servo's P register."""
    servo_draw: int | None = None
    """Use this posterior sample of a twin's parameters."""
    action_mode: ActionMode | None = None
    """The new action mode."""
    control_hz: float | None = None
    """The new control rate, at most the recorded one."""
    delay: float | None = None
    """The new delay from command to effect, in seconds."""
    gravity_compensation: bool | None = None
    """Whether the new controller compensates gravity."""
    recorded_servo: str | None = None
    """The servo that a robot's log was recorded with, if it is not --servo."""
    recorded_p_gain: tuple[float, ...] | None = None
    """The P register during recording. Default: the value at which the servo was fitted."""
    recorded_kp: tuple[float, ...] | None = None
    """Kp during recording. If the recorded gains are known, contact forces are preserved."""
    recorded_kd: tuple[float, ...] | None = None
    """Kd during recording."""
    recorded_delay: float | None = None
    """The delay during recording, beyond the servo's own. Default: 0."""
    recorded_gravity_compensation: bool | None = None
    """Whether gravity was compensated during recording."""
    arm: str | None = None
    """The arm's name or MJCF file. Required for a robot's log, and for an arm not built in."""
    task: str | None = None
    """The task's module:Class, if the dataset was recorded on one."""
    method: Method | None = None
    """For a gaingym task: held-step (the default), or target = q + (τ + Kd q̇) / Kp."""
    format: Format | None = None
    """The new dataset's format. Default: lerobot for a LeRobot dataset, and otherwise minari."""
    log: Columns = field(default_factory=Columns)


def main(argv: list[str]) -> int:
    """Run the command."""
    options = parse(Options, "retarget", argv)
    paths = [options.dataset, *options.more]
    inputs = [source for path in paths for source in sources(path)]
    check_apart(options.out, inputs)
    check_destination(options.out, overwrite=options.overwrite)
    source = read_as_stored(paths, options.log)
    recorded = given(options, [f"recorded_{name}" for name in CONTROLLER])
    result = retarget(
        source,
        recorded={name.removeprefix("recorded_"): value for name, value in recorded.items()},
        columns=options.log,
        method=options.method,
        arm=options.arm,
        task=options.task,
        progress=partial(with_progress, "Retargeting"),
        **{name: getattr(options, name) for name in CHANGEABLE},
    )
    format = options.format or format_like(inputs[0])
    notes, overwrite = list(result.episodes.notes), options.overwrite
    if source.metadata.task is None:
        notes += rewrite(source, result.episodes, options.out, format, overwrite=overwrite)
    else:
        named = {"arm": options.arm, "task": options.task}
        write(result.episodes, options.out, format, **named, overwrite=overwrite)
    print_notes(notes)
    if options.json:
        print_json({"version": 1, "out": str(options.out), **report.as_json(result)})
    else:
        print_table(report.table(result), f"Wrote {options.out}")
    return 0
