"""Rewrite demonstrations for other gains, mode or rate."""

from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import tyro

from gaingym.data import Columns, write
from gaingym.data.episodes import ActionMode
from gaingym.data.folders import check_destination
from gaingym.data.reading import read_as_stored, sources
from gaingym.data.writing import Format, rewrite
from gaingym.errors import InputError
from gaingym.policies.spec import CONTROLLER
from gaingym.progress import with_progress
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
    """N·m/rad, one number or one a joint. Whatever is not given stays as it was."""
    kd: tuple[float, ...] | None = None
    """N·m·s/rad, one number or one a joint."""
    damping_ratio: tuple[float, ...] | None = None
    """Instead of kd."""
    servo: str | None = None
    """sts3215, sts3215-12v, a servo.json, or `ideal`."""
    p_gain: tuple[float, ...] | None = None
    """That servo's P register."""
    servo_draw: int | None = None
    """One of the servos that a twin leaves possible."""
    action_mode: ActionMode | None = None
    """The new meaning of a command."""
    control_hz: float | None = None
    """The new rate, at most the old one."""
    delay: float | None = None
    """Seconds from command to effect."""
    gravity_compensation: bool | None = None
    """Whether the new controller holds the arm's weight."""
    recorded_servo: str | None = None
    """The servo that a log from elsewhere was recorded with, if it is not --servo."""
    recorded_p_gain: tuple[float, ...] | None = None
    """Its P register then, if that is not the one at which the servo was fitted."""
    recorded_kp: tuple[float, ...] | None = None
    """Instead, its Kp then. With the recording's gains, the new commands keep contact forces."""
    recorded_kd: tuple[float, ...] | None = None
    """Its Kd then."""
    recorded_delay: float | None = None
    """Its delay then, beyond the servo's own; 0 if not given."""
    recorded_gravity_compensation: bool | None = None
    """Whether its controller held the arm's weight."""
    arm: str | None = None
    """The arm's MJCF file, if it is not built in. A log from elsewhere always needs its arm."""
    task: str | None = None
    """The task's module:Class, if the dataset was recorded on one."""
    method: Method | None = None
    """For a gaingym task: held-step (the default), or target = q + (τ + Kd q̇) / Kp."""
    format: Format | None = None
    """That of the demonstrations if they are LeRobot's, and otherwise minari."""
    log: Columns = field(default_factory=Columns)


def main(argv: list[str]) -> int:
    options = parse(Options, "retarget", argv)
    paths = [options.dataset, *options.more]
    inputs = [source.resolve() for path in paths for source in sources(path)]
    if any(
        options.out.resolve().is_relative_to(source) or source.is_relative_to(options.out.resolve())
        for source in inputs
    ):
        raise InputError("--out is the demonstrations' own folder, or overlaps it. Choose another.")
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
    format = options.format or ("lerobot" if (inputs[0] / "meta").is_dir() else "minari")
    notes, overwrite = list(result.episodes.notes), options.overwrite
    if source.metadata.task is None:
        notes += rewrite(source, result.episodes, options.out, format, overwrite=overwrite)
    else:
        named = {"arm": options.arm, "task": options.task}
        write(result.episodes, options.out, format, **named, overwrite=overwrite)
    print_notes(notes)
    figures = {
        "success": ("success of the replay", ".1%", "episodes"),
        "original_success": ("success of the originals", ".1%", "episodes"),
        "rms_error": ("RMS distance from the originals (rad)", ".2g", "frames"),
        "unchanged_rms_error": ("the same for the unchanged commands (rad)", ".2g", "frames"),
        "clipped": ("episodes with a clipped command", ".1%", "episodes"),
    }
    if options.json:
        values = {name: asdict(getattr(result, name)) for name in figures}
        print_json({"version": 1, "out": str(options.out), **values, "max_error": result.max_error})
        return 0
    rows = []
    for name, (title, style, unit) in figures.items():
        estimate = getattr(result, name)
        if estimate.value is not None:
            count = f"{estimate.count:,} {unit}"
            rows.append((title, estimate.text(style), estimate.reason or count))
    rows.append(("largest distance (rad)", f"{result.max_error:.2g}", ""))
    print_table(("", "value (95 % interval)", "from"), rows, f"Wrote {options.out}")
    return 0
