"""The measures of a policy. One `Measure` names, labels, formats, defines and estimates each.

To add a measure, append a record to `_ALL`. The CSV files, the report and its definitions follow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure import cost
from gaingym.measure.copy_error import copy_error
from gaingym.measure.distance import Tally, beyond_one_bandwidth
from gaingym.measure.intervals import Estimate, rate, ratio
from gaingym.measure.outcomes import Assessment
from gaingym.measure.pull_back import loop_gain, pull_back
from gaingym.measure.rollout import Runs

Seeds = Sequence[Assessment]
Estimator = Callable[["Measure", Seeds], Estimate]

NO_EXPERT = "the task has no expert"


class Needs(Flag):
    """What a measure is missing without."""

    NOTHING = 0
    EXPERT = auto()
    EPISODES = auto()  # a cell that was screened out has none
    TRAINING_DATA = auto()


class Shown(Flag):
    """The tables that show a measure. The CSV files have every measure."""

    NOWHERE = 0
    PAGE = auto()  # the report's table of learners side by side
    TERMINAL = auto()  # the shorter version of that table
    GRID = auto()  # a grid's main table
    DEVIATION = auto()  # a grid's table of deviation from the training data
    CHUNKS = auto()  # a grid's table of chunk boundaries
    EFFORT = auto()  # the control effort of an advised setting
    PAPER = auto()  # pooled.tex; over a grid, only together with GRID


def _mean_over_episodes(measure: "Measure", seeds: Seeds) -> Estimate:
    if measure.key not in seeds[0].arrays:
        return Estimate(reason=measure.if_absent)
    return ratio([seed.arrays[measure.key] for seed in seeds], limits=measure.limits)


@dataclass(frozen=True)
class Measure:
    """One measure of a policy.

    Attributes:
        key: the name of its CSV column, and of its entry in an `Assessment`.
        label, unit, style: its name in tables, its unit, and the format of its values.
        hint: a few words that explain the label in the terminal, which has no definitions.
        definition: its entry in the glossary, under `term` (default: the label).
        spelling: a regular expression that finds the term in a text, if it is written otherwise.
        per_episode: computes its value (E,) in each episode, or None if the task has none.
        estimator: pools it over seeds. Default: the mean of `per_episode`, with an interval.
        limits: the range to which the interval of that mean is clipped.
        if_absent: why a cell may hold no per-episode values for it.
        csv_interval: whether the CSV files give it `_low`, `_high` and `_count` columns.
        headline: whether tables list it first.
        optional: whether a table leaves it out when no entry has a value.
    """

    key: str
    label: str
    style: str = ".3g"
    unit: str = ""
    hint: str = ""
    definition: str = ""
    term: str = ""
    spelling: str = ""
    per_episode: Callable[[Core, Runs], Array | None] | None = None
    estimator: Estimator = _mean_over_episodes
    limits: tuple[float, float] = (-np.inf, np.inf)
    needs: Needs = Needs.EPISODES
    if_absent: str = "the version that made this result did not measure it"
    csv_interval: bool = True
    shown: Shown = Shown.PAGE
    headline: bool = False
    optional: bool = False

    @property
    def title(self) -> str:
        """The label with its unit."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def estimate(self, seeds: Seeds) -> Estimate:
        """The value pooled over seeds, or the reason that it is missing."""
        first = seeds[0]
        if Needs.EXPERT in self.needs and not first.has_expert:
            return Estimate(reason=NO_EXPERT)
        if Needs.EPISODES in self.needs and "success" not in first.arrays:
            return Estimate(reason="screened out by the forecast, so no episodes were run")
        if Needs.TRAINING_DATA in self.needs and not first.arrays["has_data"]:
            return Estimate(reason="the policy has no known training frames")
        return self.estimator(self, seeds)


def _mean_over_seeds(measure: Measure, seeds: Seeds) -> Estimate:
    values = []
    for seed in seeds:
        value = seed.numbers[measure.key]
        if isinstance(value, str):
            return Estimate(reason=value)
        values.append(value)
    return Estimate(float(np.mean(values)), count=len(values))


def _share_of_episodes(measure: Measure, seeds: Seeds) -> Estimate:
    if measure.key not in seeds[0].arrays:
        return Estimate(reason=measure.if_absent)
    return rate([seed.arrays[measure.key] for seed in seeds])


def _from_tallies(statistic: Callable[[Sequence[Tally]], Estimate], group: str) -> Estimator:
    return lambda _, seeds: statistic([seed.tally(group) for seed in seeds])


def _mean_over_steps(if_no_steps: str) -> Estimator:
    """An estimator for per-episode arrays (E, 2) of a sum and a count of steps."""

    def estimator(measure: Measure, seeds: Seeds) -> Estimate:
        if measure.key not in seeds[0].arrays:
            return Estimate(reason=measure.if_absent)
        sums, counts = zip(*(seed.arrays[measure.key].T for seed in seeds), strict=True)
        steps = int(sum(map(np.sum, counts)))
        if not steps:
            return Estimate(reason=if_no_steps)
        return ratio(sums, counts, (0, np.inf), steps)

    return estimator


def _hazard(_: Measure, seeds: Seeds) -> Estimate:
    allowed = int(seeds[0].numbers["steps_allowed"])
    return MEASURES["steps_lost"].estimate(seeds).mapped(lambda lost: cost.hazard(lost, allowed))


def _per_seed(key: str, label: str, style: str, **fields: Any) -> Measure:
    """A measure that `assess` stores as one number per seed."""
    fields.setdefault("needs", Needs.NOTHING)
    return Measure(key, label, style, estimator=_mean_over_seeds, csv_interval=False, **fields)


def _share(key: str, label: str, **fields: Any) -> Measure:
    """The share of episodes in which something happens."""
    return Measure(key, label, ".1%", estimator=_share_of_episodes, **fields)


def _failed_at(stage: str) -> Measure:
    return _share(
        f"failed_at_{stage}",
        f"Failed at {stage}",
        if_absent="the task has no such stage",
        shown=_MAIN,
        optional=True,
    )


def _of_chunks(key: str, label: str, unit: str, if_no_steps: str) -> Measure:
    estimator = _mean_over_steps(if_no_steps)
    return Measure(
        key, label, unit=unit, estimator=estimator, shown=_MAIN | Shown.CHUNKS, optional=True
    )


_NO_BOUNDARY = "one chunk ran to the end"
_MAIN = Shown.PAGE | Shown.TERMINAL

# In the order of the CSV columns.
_ALL = (
    _share(
        "success",
        "Success",
        per_episode=lambda _, runs: runs.success,
        shown=_MAIN | Shown.GRID | Shown.PAPER,
        headline=True,
    ),
    _per_seed("steps_allowed", "Steps allowed", ",.0f", shown=Shown.NOWHERE),
    Measure(
        "steps_lost",
        "Steps lost",
        ".1f",
        hint="off the path or after a failure",
        definition="The mean number of steps per episode that are spent off the path or come after "
        "a failure.",
        spelling="steps lost|lost steps",
        limits=(0, np.inf),
        needs=Needs.EXPERT | Needs.EPISODES,
        shown=_MAIN | Shown.GRID | Shown.PAPER,
    ),
    Measure(
        "hazard",
        "Hazard per step",
        ".2e",
        term="Hazard",
        definition="The probability per step of an unrecovered error: twice the steps lost, "
        "divided by the square of the episode length.",
        estimator=_hazard,
        needs=Needs.EXPERT | Needs.EPISODES,
    ),
    Measure(
        "copy_error_held_out",
        "Action error, held-out",
        ".1%",
        hint="relative to the expert, on unseen demonstrations",
        term="Action error",
        definition="The relative action error: the RMS difference between the policy's commands "
        "and the expert's, divided by the RMS of the expert's.",
        estimator=_from_tallies(copy_error, "held_out"),
        needs=Needs.EXPERT,
        shown=_MAIN | Shown.DEVIATION | Shown.PAPER,
    ),
    Measure(
        "copy_error_own",
        "Action error, on-policy",
        ".1%",
        hint="the same, in the policy's own rollouts",
        term="On-policy",
        definition="At the policy's own states: those that it reaches when it controls the arm.",
        spelling="on-policy|own states",
        estimator=_from_tallies(copy_error, "own"),
        needs=Needs.EXPERT | Needs.EPISODES,
        shown=_MAIN | Shown.DEVIATION | Shown.PAPER,
    ),
    Measure(
        "beyond_one_bandwidth",
        "States far from the data",
        ".1%",
        hint="share of the rollouts' steps",
        definition="The share of on-policy states that lie more than one length scale from the "
        "training data.",
        estimator=_from_tallies(beyond_one_bandwidth, "own"),
        needs=Needs.EPISODES | Needs.TRAINING_DATA,
        shown=_MAIN | Shown.DEVIATION,
    ),
    Measure(
        "pull_back",
        "Pull-back per step",
        ".1%",
        hint="share of the distance from the data recovered",
        term="Pull-back",
        definition="The share of its distance from the training data that a rollout recovers. Near "
        "0 a deviation persists, and below 0 it grows.",
        estimator=_from_tallies(pull_back, "own"),
        needs=Needs.EPISODES | Needs.TRAINING_DATA,
        shown=_MAIN | Shown.DEVIATION | Shown.PAPER,
    ),
    Measure(
        "loop_gain",
        "Loop gain",
        ".3f",
        definition="The share of a small offset that remains one step later. Above 1, offsets "
        "grow.",
        estimator=_from_tallies(loop_gain, "own"),
        needs=Needs.EPISODES | Needs.TRAINING_DATA,
        csv_interval=False,
    ),
    _per_seed(
        "labels",
        "Expert labels",
        ",.0f",
        hint="frames of training data",
        term="Labels",
        definition="Frames for which the learner received the expert's command.",
        shown=_MAIN | Shown.GRID,
    ),
    _per_seed(
        "val_loss",
        "Validation loss",
        ".2e",
        definition="The mean squared error of a policy's commands on held-out demonstrations.",
    ),
    _per_seed(
        "amplification",
        "Amplification Γ",
        ".3g",
        definition="The variance of the joint positions per unit variance of the command error, "
        "by the linear theory. Lower is better.",
        spelling="Γ|amplification",
    ),
    _per_seed("amplified_loss", "Γ × validation loss", ".2e"),
    _per_seed(
        "forecast_success",
        "Forecast of success",
        ".1%",
        hint="predicted from one undisturbed rollout",
        term="Forecast",
        definition="The success rate as predicted from one undisturbed rollout and a local model "
        "of the policy around it.",
        shown=_MAIN | Shown.GRID,
        headline=True,
    ),
    _per_seed(
        "error_bias",
        "Bias of on-policy errors, over their RMS",
        ".2f",
        needs=Needs.EXPERT | Needs.EPISODES,
    ),
    _per_seed(
        "error_autocorrelation",
        "Lag-1 autocorrelation of on-policy errors",
        ".2f",
        needs=Needs.EXPERT | Needs.EPISODES,
    ),
    _share(
        "expert_success",
        "Expert's success",
        needs=Needs.EXPERT | Needs.EPISODES,
        shown=Shown.NOWHERE,
    ),
    _share(
        "expert_calm_success",
        "Expert's success, undisturbed",
        needs=Needs.EXPERT,
        shown=Shown.NOWHERE,
    ),
    Measure(
        "expert_pull_back",
        "Expert's pull-back per step",
        ".1%",
        estimator=_from_tallies(pull_back, "expert"),
        needs=Needs.EXPERT | Needs.EPISODES | Needs.TRAINING_DATA,
        shown=Shown.NOWHERE,
    ),
    Measure(
        "peak_torque",
        "Peak torque",
        unit="N·m",
        per_episode=lambda _, runs: runs.peak_torque,
        limits=(0, np.inf),
        csv_interval=False,
        shown=Shown.PAGE | Shown.EFFORT,
    ),
    Measure(
        "torque_jitter",
        "Torque jitter",
        unit="N·m",
        definition="The RMS change in a motor's torque from one control step to the next.",
        spelling="jitter",
        per_episode=lambda _, runs: runs.torque_jitter,
        limits=(0, np.inf),
        csv_interval=False,
        shown=Shown.PAGE | Shown.EFFORT,
    ),
    _per_seed(
        "lag",
        "Lag",
        ".3g",
        unit="s",
        definition="The time by which a joint trails a target that moves at constant speed.",
        spelling=r"\blag(s|ged)?\b(?!-1)",
        shown=Shown.PAGE | Shown.EFFORT,
    ),
    Measure(
        "contact_force",
        "Peak contact force",
        unit="N",
        per_episode=lambda core, runs: runs.contact_force if core.sim.model.nsensor else None,
        limits=(0, np.inf),
        if_absent="the task has no contact",
        csv_interval=False,
        shown=_MAIN | Shown.EFFORT,
        optional=True,
    ),
    _failed_at("approach"),
    _failed_at("grasp"),
    _failed_at("carry"),
    _failed_at("release"),
    _of_chunks("target_jump", "Target jump at a chunk boundary", "rad", _NO_BOUNDARY),
    _of_chunks("jump_torque", "Torque step at a chunk boundary", "N·m", _NO_BOUNDARY),
    _of_chunks(
        "target_step", "Target step within a chunk", "rad", "every step is a chunk boundary"
    ),
    _share(
        "demo_success", "Success of the demonstrations", needs=Needs.EXPERT, shown=Shown.NOWHERE
    ),
    Measure(
        "at_torque_limit",
        "Steps at the torque limit",
        ".1%",
        per_episode=lambda _, runs: runs.at_torque_limit,
        limits=(0, 1),
        shown=Shown.PAGE | Shown.EFFORT,
    ),
)

MEASURES = {measure.key: measure for measure in _ALL}


def shown_in(table: Shown) -> list[Measure]:
    """The measures of a table, in the order in which it lists them."""
    measures = [measure for measure in _ALL if table in measure.shown]
    return sorted(measures, key=lambda measure: not measure.headline)
