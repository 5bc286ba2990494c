"""Fit a simulated servo to your robot's logs."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from gaingym.data import Columns
from gaingym.errors import InputError
from gaingym.output import claim
from gaingym.report.page import REPORT
from gaingym.sim.arm import load_arm
from gaingym.sim.servo import FILE
from gaingym.sysid.twin.export import to_mjcf
from gaingym.sysid.twin.logs import read_logs
from gaingym.sysid.twin.twin import make_twin
from gaingym.terminal.flags import Output, Switch, command_line, parse
from gaingym.terminal.printing import print_answer, print_json, print_notes, print_table, print_text

_MODEL = "twin.xml"


@dataclass(frozen=True, kw_only=True)
class Options(Output, Columns):
    """Fit a servo to logs of an arm, given its model and the gains that they were recorded at."""

    log: tyro.conf.Positional[Path]
    """A LeRobot or Minari folder, an HDF5, NPZ, Parquet or CSV file, or a folder of those."""
    more: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Other logs of the same arm at the same rate, perhaps at other gains."""
    arm: str
    """so101, spatial7, planar2 or an MJCF file, with accurate masses."""
    out: Path
    """The folder for servo.json, twin.xml and report.html."""
    p_gain: tuple[str, ...] = ()
    """The P register: one value, or one for each log or episode. A value is one number, or
    comma-separated numbers per joint, as in 16,16,32."""
    kp: tuple[str, ...] = ()
    """Kp in N·m/rad, instead of --p-gain and in the same form."""
    kd: tuple[str, ...] = ()
    """Kd in N·m·s/rad; needed with --kp."""
    p_max: float | None = None
    """The register's largest value. Default: 254, or 16383 if P is above 254."""
    episodes: tuple[int, ...] = ()
    """Use only these episodes of each log, counted from 0 after any splitting."""
    tip: str | None = None
    """The site or body of the end effector. Default: found from the model."""
    arm_joints: tuple[str, ...] | None = None
    """The model's joints to fit, base first. Default: found from the model."""
    gravity_compensation: bool | None = None
    """Whether the controller compensates gravity. Default: found from the log."""
    per_joint: bool | None = None
    """Fit a separate servo to each joint. Default: yes with --kp; with --p-gain, only if a
    shared servo cannot follow the log."""
    trust_log: Switch = False
    """Fit the log even if another sign, order or unit of its joints would suit the model better."""


def main(argv: list[str]) -> int:
    options = parse(Options, "twin", argv)
    from gaingym.sysid.twin import report  # only now, as Matplotlib would slow down --help

    given = [name for name in ("p_gain", "kp", "kd") if getattr(options, name)]
    if given not in (["p_gain"], ["kp", "kd"]):
        raise InputError("Give the gains that the log was recorded at: --p-gain, or --kp and --kd.")
    if (options.out / _MODEL).resolve() == Path(options.arm).resolve():
        raise InputError(f"--out would replace the arm's own model, {options.arm}.")
    with claim(options.out, (REPORT, FILE, _MODEL), options.overwrite) as folder:
        arm = load_arm(options.arm, options.tip, options.arm_joints)
        logs = read_logs(
            (options.log, *options.more),
            arm,
            options,
            options.episodes,
            p_gain=options.p_gain,
            kp=options.kp,
            kd=options.kd,
        )
        twin = make_twin(
            logs,
            arm,
            has_register=bool(options.p_gain),
            p_max=options.p_max,
            per_joint=options.per_joint,
            compensated=options.gravity_compensation,
            trust_log=options.trust_log,
        )
        next_step = report.next_command(options.arm, options.tip, options.arm_joints, options.out)
        answer = report.answer(twin, next_step)
        files = {FILE: twin.servo.to_json().encode(), _MODEL: to_mjcf(twin, options.arm).encode()}
        page = report.page(twin, answer, command_line("twin", argv, ["--out"]))
        folder.publish(files | page.files())
    if options.json:
        print_json(report.to_dict(twin, options.out))
    else:
        print_answer(answer)
        print_table(report.error_table(twin))
        print_table(report.parameter_table(twin))
        print_text(report.summary(twin))
        print(f"Wrote {FILE}, {_MODEL} and report.html in {options.out}")
    print_notes(twin.notes)
    return 0
