"""The tables, plots and page of `gaingym identify`."""

from collections import defaultdict

import numpy as np

from gaingym.measure.intervals import Estimate
from gaingym.progress import printable
from gaingym.report.figure import COLOURS, MOST_PANELS, PALE, bars, legend, panel, picture, styled
from gaingym.report.page import Answer, Page, Picture, Section, TextTable, made_with
from gaingym.sysid.identify.identification import MIXED, Identification
from gaingym.sysid.identify.parameters import SCALINGS, Joint
from gaingym.text import listed

TITLES = {
    "lag": "lag (s)",
    "natural_frequency": "frequency (rad/s)",
    "damping_ratio": "damping ratio",
    "delay": "delay (s)",
    "trailing_time": "lag + delay (s)",
    "amplification": "amplification",
    "error_ratio": "error ratio",
}
_MOST_FRAMES = 2000  # in a plot
_FINDINGS = {
    "saturated": "meets a limit of speed or torque, in the servo or in its driver",
    "falls short": "falls short of its targets",
    "stalls": "stalls",
    "copied": "has commands that only copy its positions",
    "dead": "does not move",
    "other unit": "is in another unit than its targets",
    "swapped": "follows another joint's targets",
    "reversed": "moves against its targets",
}
_MISREAD = {"dead", "other unit", "swapped", "reversed"}


def answer(result: Identification) -> Answer:
    """How far the joints trail their targets, and which are not linear servos."""
    times = [joint.trailing_time for joint in result.joints if joint.trailing_time is not None]
    count, step = len(result.joints), "fit a simulated servo with the command twin"
    headline = "The log does not determine how far any joint trails its target."
    if times:
        span = " to ".join(dict.fromkeys(f"{1000 * time:.0f}" for time in (min(times), max(times))))
        headline = f"The joint trails its target by {span} ms."
        if count > 1:
            headline = f"{len(times)} of the {count} joints trail their targets by {span} ms."
    nonlinear = []
    for joint in result.joints:
        if findings := [_FINDINGS[kind] for kind in joint.findings if kind in _FINDINGS]:
            nonlinear.append(f"{printable(joint.name)} {findings[0]}")
    why = ""
    if nonlinear:
        why = f"A linear servo does not describe every joint: {listed(nonlinear, 3)}."
    elif vague := sum(joint.damping_ratio is None for joint in result.joints):
        why = f"For {vague} of {count}, the log does not determine the frequency and the damping."
    if times or nonlinear:
        step += ", which has friction and limits, and needs your arm's model and gains."
    else:
        step = "record longer, with quick and varied moves of every joint."
    if offsets := _offsets(result):
        why = " ".join([*offsets[:3], why] if nonlinear else offsets[:3])
        step = "unless that joint bears a load, calibrate the leader and the follower again."
    if any(_MISREAD.intersection(joint.findings) for joint in result.joints):
        step = "check those joints and their columns, as described below the table."
    if not times and any(MIXED in joint.reasons.values() for joint in result.joints):
        why = "The episodes do not share one servo."
        step = "fit them separately, with `--episodes`."
    if slow := [joint for joint in result.joints if "slow loop" in joint.findings]:
        why, step = slow[0].reasons["lag"], "fit those alone, with `--episodes`."
    if all("copied" in joint.findings for joint in result.joints):
        step = "name the column that holds the real targets, with `--commands`."
    return Answer(headline, why, step)


def _offsets(result: Identification) -> list[str]:
    return [
        f"{printable(joint.name)} stands {abs(joint.offset):.3g} of the log's units from its "
        "target throughout. It may sag under a steady load, or its calibration may be off."
        for joint in result.joints
        if joint.offset is not None
    ]


def summary(result: Identification) -> str:
    return (
        f"Fitted on {result.fitted_frames:,} frames at {result.control_hz:g} Hz and checked on "
        f"{result.held_out_frames:,} others. Under each value is its 95 % interval."
    )


def parameter_table(result: Identification) -> TextTable:
    rows = [[printable(j.name), *(_cell(j, name) for name in TITLES)] for j in result.joints]
    return ["joint", *TITLES.values()], rows


def _cell(joint: Joint, name: str) -> str:
    if (value := getattr(joint, name)) is None:
        return "missing"
    if name not in joint.intervals:
        return f"{value:.2f}"
    return "{:.3g}\n{:.3g} to {:.3g}".format(value, *joint.intervals[name])


def scaling_table(result: Identification) -> TextTable:
    """The amplification now and with each gain halved or doubled, for joints that have one."""
    header = ["joint", "now", *(f"P × {p:g}" if d == 1 else f"D × {d:g}" for p, d in SCALINGS)]
    rows = []
    for joint in result.joints:
        if joint.amplification is not None:
            values = [joint.amplification, *(row["amplification"] for row in joint.scaled_gains)]
            rows.append([printable(joint.name), *(f"{value:.3g}" for value in values)])
    return header, rows


def missing(result: Identification) -> list[str]:
    """A line for each reason that parameters are missing, naming them and their joints."""
    joints = defaultdict(list)
    for joint in result.joints:
        for reason in dict.fromkeys(joint.reasons.values()):
            names = [name for name, why in joint.reasons.items() if why == reason]
            parameters = ", ".join(TITLES[name].partition(" (")[0] for name in names)
            joints[parameters, reason].append(printable(joint.name))
    return [
        f"No {parameters} for {', '.join(names)}. {printable(reason)}"
        for (parameters, reason), names in joints.items()
    ] + _offsets(result)[3:]


def page(result: Identification, log_name: str, command: str) -> Page:
    joints = Section("Each joint", tables=[("", parameter_table(result))])
    joints.notes = [
        summary(result),
        "Lag is Kd/Kp and frequency is √(Kp/M): positions alone give these ratios, not the gains.",
        *missing(result),
        *result.notes,
    ]
    sections = [joints]
    with styled():
        lead = _trailing(result.joints[:MOST_PANELS])
        if checked := [joint for joint in result.joints if joint.held_out is not None]:
            rollouts = _rollout_picture(checked, result.control_hz)
            rest = rollouts.panels
            if lead is None:
                lead, rest = Picture(rest[:1], rollouts.caption), rest[1:]
            if rest:
                sections.append(Section("The fit", pictures=[Picture(rest, rollouts.caption)]))
    if (scalings := scaling_table(result))[1]:
        intro = "The amplification now, and with P or D scaled. Lower P or higher D reduces it."
        caveat = (
            "A lower P also lets loads and pushes move the joint further. Friction is counted as "
            "part of D, so where friction is large, scaling D does less than this table says."
        )
        sections.append(
            Section("What other gains would do", [intro], [], [("", scalings)], [caveat])
        )
    method = f"We fitted a linear servo with delay to each joint with {made_with()}. "
    method += summary(result).partition(". ")[0] + "."
    return Page(f"The servos in {log_name}", answer(result), lead, sections, method, command)


def _trailing(joints: list[Joint]) -> Picture | None:
    if all(joint.trailing_time is None for joint in joints):
        return None
    times = {
        printable(joint.name): Estimate(
            joint.trailing_time, *joint.intervals.get("trailing_time", (None, None))
        ).mapped(lambda seconds: 1000 * seconds)
        for joint in joints
    }
    axes = bars(times, "time by which it trails its target (ms)", ".0f")
    return picture("trailing", [axes], "Each joint's lag plus its delay, with 95% intervals.")


def _rollout_picture(joints: list[Joint], rate: float) -> Picture:
    panels = []
    for joint in joints[:MOST_PANELS]:
        title = f"{printable(joint.name)[:40]}: error ratio {_cell(joint, 'error_ratio')}"
        axes = panel(title, xlabel="time (s)", ylabel="position (the log's unit)")
        targets, positions, rollout = np.asarray(joint.held_out)[:, :_MOST_FRAMES]
        time = np.arange(len(targets)) / rate
        axes.step(time, targets, where="post", color=PALE, lw=1, label="target")
        axes.plot(time, positions, color=COLOURS[0], lw=1.8, label="measured")
        axes.plot(time, rollout, color=COLOURS[1], lw=1.2, ls="--", label="fitted servo")
        legend(axes)
        panels.append(axes)
    caption = f"Open-loop rollouts of the fitted servo on held-out frames, up to {_MOST_FRAMES:,}."
    return picture("free-runs", panels, caption, len(joints))
