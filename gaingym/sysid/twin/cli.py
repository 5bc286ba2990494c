"""Fit a simulated servo to your robot's logs."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro

from gaingym.checks import Array, per_joint, positive
from gaingym.data import Columns
from gaingym.data.reading import read_as_stored, units_for
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.output import OutputFolder, claim
from gaingym.progress import printable
from gaingym.report.invocation import Invocation
from gaingym.report.page import REPORT
from gaingym.sim.arm import Arm, load_arm
from gaingym.sim.servo import FILE
from gaingym.sysid.twin import report
from gaingym.sysid.twin.export import not_expressed, to_mjcf
from gaingym.sysid.twin.twin import make_twin
from gaingym.sysid.twin.windows import ServoLog, servo_logs
from gaingym.terminal.flags import Output, command_line, parse
from gaingym.terminal.printing import Printout, print_json, print_notes

_MODEL = "twin.xml"
_BYTE, _WORD = 254.0, 16383.0  # the most that Feetech's and Dynamixel's X registers hold


@dataclass(frozen=True, kw_only=True)
class Options(Output, Columns):
    """Fit a servo to logs of an arm, given its model and the gains that they were recorded at."""

    log: tyro.conf.Positional[Path]
    """A LeRobot or Minari folder, an HDF5, NPZ, Parquet or CSV file, or a folder of those."""
    more: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Other logs of the same arm at the same rate, perhaps at other gains."""
    arm: str
    """so101, spatial7, planar2 or an MJCF file, with true masses."""
    out: Path
    """The folder for servo.json, twin.xml and report.html."""
    p_gain: tuple[str, ...] = ()
    """The P register: one value, or one for each log or episode. A value is one number, or
    comma-separated numbers per joint, as in 16,16,32."""
    kp: tuple[str, ...] = ()
    """Instead, gains in N·m/rad, given in the same way."""
    kd: tuple[str, ...] = ()
    """With kp, in N·m·s/rad."""
    p_max: float | None = None
    """The most that the register holds; 254 if not given, or 16383 where P is above that."""
    episodes: tuple[int, ...] = ()
    """Use only these episodes of each log, counted from 0 after any splitting."""
    tip: str | None = None
    """The site or body at the arm's end; found from the model if not given."""
    arm_joints: tuple[str, ...] | None = None
    """The model's joints to fit, base first; found from the model if not given."""
    gravity_compensation: bool | None = None
    """Whether the controller holds the arm's weight; found from the log if not given."""
    per_joint: bool | None = None
    """Give each joint a servo of its own. With p_gain they share one if that follows the log."""
    trust_log: bool = False
    """Fit it even if another sign, order or unit of its joints would suit the model better."""


def main(argv: list[str]) -> int:
    """Run the command."""
    options = parse(Options, "twin", argv)
    if (bool(options.p_gain), bool(options.kp), bool(options.kd)) not in ((1, 0, 0), (0, 1, 1)):
        raise InputError("Give the gains that the log was recorded at: --p-gain, or --kp and --kd.")
    if (options.out / _MODEL).resolve() == Path(options.arm).resolve():
        raise InputError(f"--out would replace the arm's own model, {options.arm}.")
    with claim(options.out, (REPORT, FILE, _MODEL), options.overwrite) as folder:
        return _fit(options, folder, command_line("twin", argv, ["--out"]))


def _fit(options: Options, folder: OutputFolder, command: str) -> int:
    arm = load_arm(options.arm, options.tip, options.arm_joints)
    episodes, rate, notes = _read(options, arm)
    name = printable(", ".join(log.resolve().name for log in (options.log, *options.more)))
    about: dict = {"name": name, "sources": {"all": f"gaingym twin, on {name}"}}
    if options.p_gain:
        highest = max(one.p.max() for one in episodes)
        usual = _BYTE if highest <= _BYTE else max(_WORD, highest)
        about["p_max"] = usual if options.p_max is None else positive("p_max", options.p_max, 1e6)
        if highest > about["p_max"]:
            raise InputError(f"--p-gain {highest:g} is above --p-max.")
    twin = make_twin(
        episodes,
        arm,
        1 / rate,
        has_register=bool(options.p_gain),
        per_joint=options.per_joint,
        compensated=options.gravity_compensation,
        trust_log=options.trust_log,
        **about,
    )
    notes += twin.notes
    answer = report.answer(twin, _next_command(options))
    files = {FILE: twin.servo.to_json().encode(), _MODEL: to_mjcf(twin, options.arm).encode()}
    folder.publish(files | report.page(twin, name, answer, notes, command).files())
    if options.json:
        print_json(
            {
                "version": 1,
                "out": str(options.out),
                "servo": twin.servo.model_dump(mode="json", exclude={"draws"}),
                "zeros": twin.zeros.tolist(),
                "held_out": report.errors(twin)
                | {"frames": int(twin.check.stretches.counted.sum())},
                "open": report.left_open(twin),
                "not_in_twin_xml": not_expressed(twin),
            }
        )
    else:
        printout = Printout(answer)
        printout.table(report.error_table(twin))
        printout.table(report.figure_table(twin))
        printout.text(report.summary(twin))
        print(f"Wrote {FILE}, {_MODEL} and report.html in {options.out}")
    print_notes(notes)
    return 0


def _next_command(options: Options) -> Invocation:
    """What chooses gains with the new servo: `tune`, or `predict` if the arm cannot do its task."""
    named: dict = {"arm": options.arm, "tip": options.tip, "joints": options.arm_joints}
    named = {key: value for key, value in named.items() if value is not None}
    values = named | {"servo": options.out}
    try:
        Core("slalom", **named)
    except InputError:
        return Invocation("predict", "", values | {"simulate": 1000}, [*values, "simulate"])
    return Invocation("sweep", "tune", values)


def _read(options: Options, arm: Arm) -> tuple[list[ServoLog], float, list[str]]:
    """Every log's episodes with their gains, their rate, and the notes on reading them."""
    logs, notes, rates = [], [], []
    paths = (options.log, *options.more)
    for path in paths:
        log = read_as_stored(path, options)
        chosen = list(dict.fromkeys(options.episodes)) or range(len(log))
        episodes, said = servo_logs(log.select(chosen), arm, units_for(log, options))
        names = [printable(other.resolve().name) for other in paths]
        title = printable(path.resolve().name if len(set(names)) == len(names) else str(path))
        logs.append([replace(e, log=title, number=chosen[e.number]) for e in episodes])
        notes += [note for note in said if note not in notes]
        rates.append(log.rate())
    if max(rates) > 1.02 * min(rates):
        raise InputError(
            f"The logs must share a rate, and have {min(rates):.4g} to {max(rates):.4g} Hz."
        )
    sizes = [len(log) for log in logs]
    p = _gains("--p-gain" if options.p_gain else "--kp", options.p_gain or options.kp, sizes, arm.n)
    kd = _gains("--kd", options.kd or ("0",), sizes, arm.n)
    if (p <= 0).any():
        raise InputError("--p-gain and --kp must be above 0.")
    every = (one for log in logs for one in log)
    episodes = [
        replace(one, p=own, kd=damping) for one, own, damping in zip(every, p, kd, strict=True)
    ]
    return episodes, float(np.mean(rates)), notes


def _gains(flag: str, words: tuple[str, ...], sizes: list[int], n: int) -> Array:
    """The gains (episodes, n), for logs of these numbers of episodes."""
    try:
        values = [[float(part) for part in word.split(",")] for word in words]
    except ValueError:
        raise InputError(f"{flag} takes numbers, got {' '.join(words)}.") from None
    rows = np.array([per_joint(flag, value, n) for value in values])
    if rows.min() < 0 or rows.max() > 1e6:
        raise InputError(f"{flag} must be from 0 to a million, got {' '.join(words)}.")
    counts = (1, len(sizes), sum(sizes))
    # Other commands take a number per joint after such a flag, so that must not pass for this.
    if (
        n > 1
        and len(words) == n
        and max(map(len, values)) == 1
        and (np.ptp(rows) or n not in counts)
    ):
        advice = f"Separate per-joint gains by commas: {flag} {','.join(words)}"
        if n in counts:
            apart = " ".join(",".join([word] * n) for word in words)
            advice += f". For one gain per log or episode, write {flag} {apart}"
        raise InputError(f"{advice}.")
    if len(words) not in counts:
        raise InputError(
            f"{flag} takes one value, or one for each of the {len(sizes)} log(s) or {sum(sizes)} "
            f"episode(s); got {len(words)}. Separate per-joint gains by commas."
        )
    if len(words) == 1:
        return np.tile(rows, (sum(sizes), 1))
    return np.repeat(rows, sizes, axis=0) if len(words) == len(sizes) else rows
