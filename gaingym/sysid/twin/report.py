"""What `gaingym twin` prints, and its page."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gaingym.checks import Array
from gaingym.report.figure import COLOURS, GREY, PALE, clipped, legend, panel, picture, styled
from gaingym.report.invocation import Invocation
from gaingym.report.page import Answer, Page, Picture, Section, TextTable, made_with
from gaingym.sysid.twin.export import not_expressed
from gaingym.sysid.twin.parameters import TERMS
from gaingym.sysid.twin.twin import Twin
from gaingym.text import listed

# Each figure's title, and the motion that shows it.
_FIGURES = {
    "stiffness": (
        "Stiffness (N·m/rad for each unit of P)",
        "slow sweeps with the arm stretched out, so that its weight shows",
    ),
    "damping": ("Damping (N·m·s/rad)", "sweeps at several speeds"),
    "armature": (
        "Rotor inertia (kg·m²)",
        "quick reversals, such as a sine that speeds up to a few Hz",
    ),
    "friction": ("Dry friction (N·m)", "very slow sweeps both ways, where a joint bears no weight"),
    "load_friction": (
        "More friction, as a share of the load",
        "slow sweeps up and down with the arm stretched out",
    ),
    "delay": ("Delay (s)", "sudden small steps, logged at a higher rate"),
    "torque_limit": ("Torque limit (N·m)", "large steps against the weight"),
    "speed_limit": ("Speed limit (rad/s)", "steps of a radian or more, up and down"),
    "backlash": ("Backlash (rad)", "the same slow reversals at two gains"),
    "zero": (
        "Joint zeros (rad)",
        "slow sweeps of each joint through a wide range, under its weight",
    ),
}
_OPEN_FACTOR, _OPEN_SHARE = 0.35, 0.3  # of a logarithm, and of another coordinate's prior spread
_MOST_JOINTS = 8


def _spread(twin: Twin) -> dict[str, Array]:
    return twin.fit.unknowns.coordinates(np.sqrt(np.diag(twin.fit.covariance)))


def left_open(twin: Twin) -> dict[str, str]:
    """The figures that the log does not settle, at some joint or all, and the motion that would."""
    spread, found = _spread(twin), {}
    for name, (_, motion) in _FIGURES.items():
        most = _OPEN_FACTOR if TERMS[name].logarithm else _OPEN_SHARE * TERMS[name].spread
        unreached = name.endswith("_limit") and name not in spread
        unreached |= any(figure == name for figure, _ in twin.fit.unknowns.unfitted)
        # The weight never shows the zero of a joint that turns about the vertical.
        if unreached or (
            name in spread and (np.min if name == "zero" else np.max)(spread[name]) > most
        ):
            found[name] = motion
    return found


def errors(twin: Twin) -> dict[str, dict[str, Any] | None]:
    """The mean absolute and RMS error in rad of each kind of free run, by joint and over all."""
    check = twin.check

    def sizes(positions: Array) -> dict[str, Any]:
        missed = check.errors(positions)
        return {
            "mean_absolute": float(np.abs(missed).mean()),
            "rms": float(np.sqrt((missed**2).mean())),
            "rms_by_joint": np.sqrt((missed**2).mean(axis=0)).tolist(),
        }

    published = None if check.published is None else sizes(check.published)
    return {"twin": sizes(check.twin), "published": published, "at_target": sizes(check.at_target)}


def answer(twin: Twin, command: Invocation) -> Answer:
    """How well it follows, what the log leaves open, and the command that uses it."""
    rms = {k: v and f"{1e3 * v['rms']:.1f}" for k, v in errors(twin).items()}
    seconds = twin.check.stretches.counted.sum() * twin.check.stretches.dt
    rival = f"the arm's unfitted model by {rms['published']}, and " if rms["published"] else ""
    found = (
        f"On {seconds:.0f} s of held-out motion the twin misses the real joints by {rms['twin']} "
        f"mrad RMS, {rival}the targets themselves by {rms['at_target']}."
    )
    why = "The log settles all of its figures."
    if unsettled := [name.replace("_", " ") for name in left_open(twin)]:
        why = f"The log leaves open the {listed(unsettled)}; its table says what to record."
    return Answer(found, why, f"choose gains for this robot with {command.text()}.")


def summary(twin: Twin) -> str:
    """What it found of the controller."""
    servo, said = twin.servo, []
    if servo.has_register and "stiffness" not in left_open(twin):
        kp = _text(servo.gains(twin.arm.n)[0])
        said.append(f"At P = {_text(servo.each('p_gain', twin.arm.n))}, Kp is {kp} N·m/rad.")
    holds = "holds" if servo.gravity_compensation else "does not compensate"
    return " ".join([*said, f"The controller {holds} the arm's weight."])


def _text(values: Array) -> str:
    return " ".join(f"{value:.3g}" for value in (values if np.ptp(values) else values[:1]))


def error_table(twin: Twin) -> TextTable:
    """RMS errors in mrad."""
    found = errors(twin).values()
    rows = [
        [
            name,
            *(
                "no gains"
                if one is None
                else f"{1e3 * [*one['rms_by_joint'], one['rms']][row]:.1f}"
                for one in found
            ),
        ]
        for row, name in enumerate([*twin.arm.joint_names, "all"])
    ]
    return ["Held-out RMS error (mrad)", "Twin", "Unfitted model", "Position = target"], rows


def figure_table(twin: Twin) -> TextTable:
    """Each figure with its 95 % interval, and whether the log settles it."""
    fit, rows, unsettled = twin.fit, [], left_open(twin)
    points = np.random.default_rng(0).multivariate_normal(fit.point, fit.covariance, 2000)
    drawn = fit.unknowns.figures(np.clip(points, *fit.unknowns.bounds))
    best = fit.unknowns.figures(fit.point[None])
    for name, (title, _) in _FIGURES.items():
        if name in fit.unknowns.columns:
            ends = zip(
                best[name][0], *np.quantile(drawn[name], (0.025, 0.975), axis=0), strict=True
            )
            lines = ["{:.3g} ({:.3g} to {:.3g})".format(*np.round(one, 8)) for one in ends]
            for figure, joint in fit.unknowns.unfitted:
                if figure == name:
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
        elif name.endswith("_limit"):
            text = "unknown: the log does not show one"
        else:
            text = "left out: it does not lower the held-out error"
        rows.append([title, text, f"Record {unsettled[name]}" if name in unsettled else ""])
    step = twin.servo.encoder_step
    rows.append(["Encoder step (rad)", f"{step:.3g}" if step else "none shows in the readings", ""])
    return ["Figure", "Value (95 % interval)", "If the log leaves it open"], rows


def page(twin: Twin, name: str, opening: Answer, notes: list[str], command: str) -> Page:
    """The report."""
    with styled():
        lead = _errors(twin)
        runs = [_free_runs(twin, row) for row in range(len(twin.check.names))]
    intervals = (
        "The intervals allow for noise and for disagreement within the log, and under a P register "
        "for 10 % of error in the model's masses. A short log is fitted once more, with its "
        "held-out frames."
    )
    files = (
        "`servo.json` is the servo, apart from this arm and its joint zeros. `twin.xml` is the arm "
        "with the servo and the zeros, for plain MuJoCo."
    )
    if lacking := not_expressed(twin):
        files += f" It cannot express: {'; '.join(lacking)}."
    sections = [
        Section("The servo", [summary(twin)], [], [("", figure_table(twin))], [intervals]),
        Section("Free runs on held-out frames", pictures=runs, tables=[("", error_table(twin))]),
        Section("The files", [files], notes=notes),
    ]
    method = f"We fitted the servo to {name} by least squares on free runs, with {made_with()}."
    return Page(f"A twin of {name}", opening, lead, sections, method, command)


def _errors(twin: Twin) -> Picture:
    axes, rows = panel(xlabel="RMS error on held-out motion (mrad)"), np.arange(twin.arm.n)
    styles = ("twin", COLOURS[0]), ("unfitted model", COLOURS[1]), ("the targets", PALE)
    for shift, found, (label, shade) in zip((-1, 0, 1), errors(twin).values(), styles, strict=True):
        if found is not None:
            missed = 1e3 * np.array(found["rms_by_joint"])
            axes.barh(rows + 0.27 * shift, missed, 0.27, color=shade, label=label)
    axes.set_yticks(rows, [clipped(name, 24) for name in twin.arm.joint_names])
    axes.invert_yaxis()
    legend(axes)
    return picture("errors", [axes], "How far each misses the real joints. Shorter is better.")


def _free_runs(twin: Twin, row: int) -> Picture:
    check = twin.check
    panels = [_free_run(twin, row, joint) for joint in range(min(twin.arm.n, _MOST_JOINTS))]
    counted = np.trim_zeros(check.stretches.counted[row], "b")
    shaded = " In the shaded frames the gripper holds something." * (not counted.all())
    caption = f"{check.names[row]}, held out. Each model is given only the targets.{shaded}"
    return picture(f"free-run-{row + 1}", panels, caption, twin.arm.n)


def _free_run(twin: Twin, row: int, joint: int) -> Axes:
    check, counted = twin.check, twin.check.stretches.counted[row]
    frames = slice(int(np.flatnonzero(counted).max(initial=1)) + 1)
    time = (np.arange(len(counted)) * check.stretches.dt)[frames]
    real, target = (
        part[row, frames, joint] for part in (check.stretches.positions, check.at_target)
    )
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
    below.fill_between(time, 0, 1, where=~counted[frames], color="#e5e8ec", transform=whole_height)
    below.set(xlabel="time (s)", ylabel="error (mrad)")
    legend(above, columns=4)
    return above
