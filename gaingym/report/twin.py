"""What `gaingym twin` prints, and its page."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gaingym.analysis.twin.export import not_expressed
from gaingym.analysis.twin.twin import Twin
from gaingym.analysis.twin.unknowns import TERMS
from gaingym.checks import Array
from gaingym.report.page import COLOURS, Picture, picture, styled, write_page
from gaingym.report.tables import Table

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


def summary(twin: Twin) -> str:
    """How well it follows, and what it found."""
    servo, rms = twin.servo, {k: v and f"{1e3 * v['rms']:.1f}" for k, v in errors(twin).items()}
    seconds = twin.check.stretches.counted.sum() * twin.check.stretches.dt
    rival = f"the model as published by {rms['published']}, and " if rms["published"] else ""
    said = [
        f"On {seconds:.0f} s of held-out motion the twin misses the real joints by {rms['twin']} "
        f"mrad RMS, {rival}the targets themselves by {rms['at_target']}."
    ]
    if servo.has_register and "stiffness" not in left_open(twin):
        kp = _text(servo.gains(twin.arm.n)[0])
        said.append(f"At P = {_text(servo.each('p_gain', twin.arm.n))}, Kp is {kp} N·m/rad.")
    holds = "holds" if servo.gravity_compensation else "does not compensate"
    return " ".join([*said, f"The controller {holds} the arm's weight."])


def _text(values: Array) -> str:
    return " ".join(f"{value:.3g}" for value in (values if np.ptp(values) else values[:1]))


def error_table(twin: Twin) -> Table:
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
    return ["Held-out RMS error (mrad)", "Twin", "Published model", "Position = target"], rows


def figure_table(twin: Twin) -> Table:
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
            lines = [f"{value:.3g} ({low:.3g} to {high:.3g})" for value, low, high in ends]
            named = [
                f"{joint}: {line}" for joint, line in zip(twin.arm.joint_names, lines, strict=True)
            ]
            text = lines[0] if len(set(lines)) == 1 else "\n".join(named)
        elif name == "stiffness":
            continue
        else:
            text = "left out: it does not lower the held-out error"
            text += "; the model's own stays" * int(
                name == "torque_limit" and np.isfinite(twin.arm.torque_limit).any()
            )
        rows.append([title, text, f"Record {unsettled[name]}" if name in unsettled else ""])
    step = twin.servo.encoder_step
    rows.append(["Encoder step (rad)", f"{step:.3g}" if step else "none shows in the readings", ""])
    return ["Figure", "Value (95 % interval)", "If the log leaves it open"], rows


def write(out: Path, twin: Twin, name: str, notes: list[str]) -> Path:
    """Write the page under `out`, and return its path."""
    with styled():
        pictures = [_free_run(twin, row) for row in range(len(twin.check.names))]
    return write_page(
        out,
        "twin.html",
        pictures,
        title=f"A twin of {name}",
        summary=summary(twin),
        left_open=[_FIGURES[name][0].partition(" (")[0].lower() for name in left_open(twin)],
        errors=error_table(twin),
        figures=figure_table(twin),
        not_expressed=not_expressed(twin),
        notes=notes,
    )


def _free_run(twin: Twin, row: int) -> Picture:
    check, names = twin.check, twin.arm.joint_names[:_MOST_JOINTS]
    counted, real = check.stretches.counted[row], check.stretches.positions[row]
    frames = slice(int(np.flatnonzero(counted).max(initial=1)) + 1)
    time = (np.arange(len(counted)) * check.stretches.dt)[frames]
    runs = {"published model": check.published, "twin": check.twin}
    figure = Figure(figsize=(10, 0.9 + 1.5 * len(names)), layout="constrained")
    grid = figure.subplots(len(names), 2, sharex=True, squeeze=False)
    for joint, (name, (left, right)) in enumerate(zip(names, grid, strict=True)):
        left.step(
            time, check.at_target[row, frames, joint], "#b4bac4", where="post", lw=1, label="target"
        )
        left.plot(time, real[frames, joint], color="black", lw=1.6, label="real")
        for (label, positions), colour in zip(runs.items(), (COLOURS[1], COLOURS[0]), strict=True):
            if positions is not None:
                run = positions[row, frames, joint]
                left.plot(time, run, color=colour, lw=1, ls="--", label=label)
                right.plot(time, 1e3 * (run - real[frames, joint]), color=colour, lw=1)
        right.axhline(0, color="#8a919c", lw=0.6)
        right.fill_between(
            time,
            0,
            1,
            where=~counted[frames],
            color="#e5e8ec",
            transform=right.get_xaxis_transform(),
        )
        left.set_title(name[:40], loc="left")
        left.set_ylabel("position (rad)")
        right.set_ylabel("error (mrad)")
    for axes in grid[-1]:
        axes.set_xlabel("time (s)")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
    shaded = " In the shaded frames the gripper holds something." * (not counted[frames].all())
    caption = f"{check.names[row]}, held out. Each model is given only the targets.{shaded}"
    return picture(f"free-run-{row + 1}", figure, caption)
