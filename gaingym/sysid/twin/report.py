"""What `gaingym twin` prints, and its page."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.report.figure import COLOURS, GREY, PALE, clipped, legend, panel, picture, styled
from gaingym.report.invocation import Invocation
from gaingym.report.page import Answer, Page, Picture, Section, TextTable, made_with
from gaingym.sim.servo_law import NO_LIMIT_IN_FILE, Parameters
from gaingym.sysid.twin.export import not_expressed
from gaingym.sysid.twin.parameters import CALIBRATION, TERMS
from gaingym.sysid.twin.twin import Twin
from gaingym.text import listed

_REPORTED = {name: TERMS[name] for name in (*Parameters.model_fields, *CALIBRATION)}
_OPEN_FACTOR, _OPEN_SHARE = 0.35, 0.3  # of a logarithm, and of another coordinate's prior spread
_MOST_JOINTS = 8


def left_open(twin: Twin) -> dict[str, str]:
    """The parameters that the log does not determine at every joint, and the motion that would."""
    spread = twin.fit.unknowns.coordinates(np.sqrt(np.diag(twin.fit.covariance)))
    motions = {}
    unfitted = {name for name, _ in twin.fit.unknowns.unfitted}
    for name, term in _REPORTED.items():
        if name in spread:
            # Gravity never shows the zero of a vertical axis, so the best joint counts for zeros.
            uncertainty = spread[name].min() if name == "zero" else spread[name].max()
            most = _OPEN_FACTOR if term.logarithm else _OPEN_SHARE * term.spread
            is_open = name in unfitted or uncertainty > most
        else:
            is_open = term.off == NO_LIMIT_IN_FILE  # a limit that the log never reaches
        if is_open:
            motions[name] = term.motion
    return motions


def errors(twin: Twin) -> dict[str, dict[str, Any] | None]:
    """The mean absolute and RMS error in rad of each model's rollouts, per joint and overall."""
    check = twin.check

    def sizes(positions: Array) -> dict[str, Any]:
        residuals = check.errors(positions)
        return {
            "mean_absolute": float(np.abs(residuals).mean()),
            "rms": float(np.sqrt((residuals**2).mean())),
            "rms_by_joint": np.sqrt((residuals**2).mean(axis=0)).tolist(),
        }

    published = None if check.published is None else sizes(check.published)
    return {"twin": sizes(check.twin), "published": published, "at_target": sizes(check.at_target)}


def to_dict(twin: Twin, out: Path) -> dict[str, Any]:
    """The output of `--json`."""
    return {
        "version": 1,
        "out": str(out),
        "servo": twin.servo.model_dump(mode="json", exclude={"draws"}),
        "zeros": twin.zeros.tolist(),
        "held_out": errors(twin) | {"frames": int(twin.check.windows.valid.sum())},
        "open": left_open(twin),
        "not_in_twin_xml": not_expressed(twin),
    }


def next_command(
    arm: str, tip: str | None, joints: tuple[str, ...] | None, servo: Path
) -> Invocation:
    """The command that chooses gains: `sweep tune`, or `predict` if the arm cannot do its task."""
    flags = {"arm": arm, "tip": tip, "joints": joints}
    arm_flags: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    values = arm_flags | {"servo": servo}
    try:
        Core("slalom", **arm_flags)
    except InputError:
        return Invocation("predict", "", values | {"simulate": 1000}, [*values, "simulate"])
    return Invocation("sweep", "tune", values)


def answer(twin: Twin, command: Invocation) -> Answer:
    """The twin's held-out error, what the log leaves open, and the command that uses the twin."""
    rms = {name: f"{1e3 * sizes['rms']:.1f}" for name, sizes in errors(twin).items() if sizes}
    seconds = twin.check.windows.valid.sum() * twin.check.windows.dt
    baselines = f"{rms['at_target']} for the targets themselves"
    if "published" in rms:
        baselines = f"{rms['published']} for the unfitted model and {baselines}"
    finding = (
        f"On {seconds:.0f} s of held-out motion the twin's error is {rms['twin']} mrad RMS, "
        f"against {baselines}."
    )
    why = "The log determines all of the twin's parameters."
    if undetermined := [name.replace("_", " ") for name in left_open(twin)]:
        why = (
            f"The log does not determine the {listed(undetermined)}; the table says what to record."
        )
    return Answer(finding, why, f"choose gains for this robot with {command.text()}.")


def summary(twin: Twin) -> str:
    """What the fit found about the controller."""
    servo, sentences = twin.servo, []
    if servo.has_register and "stiffness" not in left_open(twin):
        p, kp = _text(servo.each("p_gain", twin.arm.n)), _text(servo.gains(twin.arm.n)[0])
        sentences.append(f"At P = {p}, Kp is {kp} N·m/rad.")
    verb = "compensates" if servo.gravity_compensation else "does not compensate"
    sentences.append(f"The controller {verb} gravity.")
    return " ".join(sentences)


def _text(values: Array) -> str:
    return " ".join(f"{value:.3g}" for value in (values if np.ptp(values) else values[:1]))


def error_table(twin: Twin) -> TextTable:
    """RMS errors in mrad."""
    columns = [[*twin.arm.joint_names, "all"]]
    for sizes in errors(twin).values():
        if sizes is None:
            columns.append(["no gains"] * (twin.arm.n + 1))
        else:
            columns.append([f"{1e3 * rms:.1f}" for rms in (*sizes["rms_by_joint"], sizes["rms"])])
    rows = [list(row) for row in zip(*columns, strict=True)]
    return ["Held-out RMS error (mrad)", "Twin", "Unfitted model", "Position = target"], rows


def parameter_table(twin: Twin) -> TextTable:
    """Each parameter with its 95 % interval, and whether the log determines it."""
    fit, rows, undetermined = twin.fit, [], left_open(twin)
    best = fit.unknowns.parameters(fit.point[None])
    for name, term in _REPORTED.items():
        if name in fit.unknowns.columns:
            ends = zip(best[name][0], *fit.interval(name), strict=True)
            lines = ["{:.3g} ({:.3g} to {:.3g})".format(*np.round(row, 8)) for row in ends]
            for parameter, joint in fit.unknowns.unfitted:
                if parameter == name:
                    lines[joint] = "unknown"
            named = [
                f"{joint}: {line}" for joint, line in zip(twin.arm.joint_names, lines, strict=True)
            ]
            text = lines[0] if len(set(lines)) == 1 else "\n".join(named)
        elif name == "stiffness":
            continue
        elif name == "torque_limit" and fit.unknowns.stronger:
            text = "unknown, but above the model's own"
        elif name == "torque_limit" and np.isfinite(twin.arm.torque_limit).any():
            text = "unknown: the log does not show one, so the model's own stays"
        elif term.off == NO_LIMIT_IN_FILE:
            text = "unknown: the log does not show one"
        else:
            text = "left out: it does not lower the held-out error"
        advice = f"Record {term.motion}" if name in undetermined else ""
        rows.append([term.label, text, advice])
    step = twin.servo.encoder_step
    rows.append(["Encoder step (rad)", f"{step:.3g}" if step else "none shows in the readings", ""])
    return ["Parameter", "Value (95 % interval)", "If undetermined"], rows


def page(twin: Twin, opening: Answer, command: str) -> Page:
    name = twin.servo.name
    with styled():
        lead = _errors(twin)
        pictures = [_rollout_picture(twin, row) for row in range(len(twin.check.names))]
    intervals = (
        "The intervals allow for noise and for disagreement within the log, and under a P register "
        "for 10 % of error in the model's masses. A short log is then refitted, including its "
        "held-out frames."
    )
    files = (
        "`servo.json` is the servo, independent of this arm and its calibration. `twin.xml` is "
        "the arm with the servo and the zeros, for plain MuJoCo."
    )
    if lacking := not_expressed(twin):
        files += f" It cannot express: {'; '.join(lacking)}."
    sections = [
        Section("The servo", [summary(twin)], [], [("", parameter_table(twin))], [intervals]),
        Section(
            "Open-loop rollouts on held-out frames",
            pictures=pictures,
            tables=[("", error_table(twin))],
        ),
        Section("The files", [files], notes=twin.notes),
    ]
    method = (
        f"We fitted the servo to {name} by least squares on open-loop rollouts, with {made_with()}."
    )
    return Page(f"A twin of {name}", opening, lead, sections, method, command)


def _errors(twin: Twin) -> Picture:
    axes, rows = panel(xlabel="RMS error on held-out motion (mrad)"), np.arange(twin.arm.n)
    styles = ("twin", COLOURS[0]), ("unfitted model", COLOURS[1]), ("the targets", PALE)
    for shift, sizes, (label, shade) in zip((-1, 0, 1), errors(twin).values(), styles, strict=True):
        if sizes is not None:
            residuals = 1e3 * np.array(sizes["rms_by_joint"])
            axes.barh(rows + 0.27 * shift, residuals, 0.27, color=shade, label=label)
    axes.set_yticks(rows, [clipped(name, 24) for name in twin.arm.joint_names])
    axes.invert_yaxis()
    legend(axes)
    return picture("errors", [axes], "RMS error against the measured positions. Shorter is better.")


def _rollout_picture(twin: Twin, row: int) -> Picture:
    check = twin.check
    panels = [_rollout_panel(twin, row, joint) for joint in range(min(twin.arm.n, _MOST_JOINTS))]
    valid = np.trim_zeros(check.windows.valid[row], "b")
    caption = f"{check.names[row]}, held out. Each model is given only the targets."
    if not valid.all():
        caption += " In the shaded frames the gripper holds something."
    return picture(f"free-run-{row + 1}", panels, caption, twin.arm.n)


def _rollout_panel(twin: Twin, row: int, joint: int) -> Axes:
    check, valid = twin.check, twin.check.windows.valid[row]
    frames = slice(int(np.flatnonzero(valid).max(initial=1)) + 1)
    time = (np.arange(len(valid)) * check.windows.dt)[frames]
    real, target = (part[row, frames, joint] for part in (check.windows.positions, check.at_target))
    above = panel(twin.arm.joint_names[joint], rows=2, ylabel="position (rad)")
    below = above.figure.axes[1]
    above.step(time, target, PALE, where="post", lw=1, label="target")
    above.plot(time, real, color="black", lw=1.6, label="real")
    for label, positions, shade in (
        ("unfitted model", check.published, COLOURS[1]),
        ("twin", check.twin, COLOURS[0]),
    ):
        if positions is not None:
            run = positions[row, frames, joint]
            above.plot(time, run, color=shade, lw=1, ls="--", label=label)
            below.plot(time, 1e3 * (run - real), color=shade, lw=1)
    below.axhline(0, color=GREY, lw=0.6)
    whole_height = below.get_xaxis_transform()
    below.fill_between(time, 0, 1, where=~valid[frames], color="#e5e8ec", transform=whole_height)
    below.set(xlabel="time (s)", ylabel="error (mrad)")
    legend(above, columns=4)
    return above
