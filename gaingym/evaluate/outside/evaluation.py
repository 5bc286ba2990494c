"""Measure a policy in an outside environment, and write the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import number, positive, whole
from gaingym.envs.settings import Execution
from gaingym.errors import InputError, blamed
from gaingym.evaluate.outside.demonstrations import Demonstrations, read_demonstrations
from gaingym.evaluate.outside.plant import SUCCESS_KEYS, Episode, GymPlant, opened, vectors
from gaingym.evaluate.outside.policy import open_policy
from gaingym.measure.distance import beyond_one_bandwidth
from gaingym.measure.intervals import Estimate, rate, ratio
from gaingym.measure.measures import MEASURES, Needs
from gaingym.measure.pull_back import loop_gain, pull_back
from gaingym.progress import say, with_progress

_EXECUTOR = ("execute", "ensemble", "latency", "inference")
FLAGS = (*_EXECUTOR, "gust", "gust_kind", "control_hz", "action_mode")
"""The settings that apply to an outside environment."""
NO_SUCCESS = f"the environment reports none, as {' or '.join(SUCCESS_KEYS)} in its info"


@dataclass(frozen=True)
class Evaluation:
    """A policy's episodes in the environment `env`, made with `arguments`, under `settings`."""

    policy: str
    env: str
    arguments: Mapping[str, Any]
    settings: Mapping[str, Any]
    episodes: Sequence[Episode]
    demonstrations: Demonstrations | None

    @cached_property
    def reports_success(self) -> bool:
        return any(report is not None for episode in self.episodes for report in episode.reports)

    def rows(self) -> list[dict[str, Any]]:
        """One for each episode."""
        known = self.reports_success
        return [
            {
                "seed": episode.seed,
                "success": bool(episode.reports[-1]) if known else None,
                "success_at_any_step": any(episode.reports) if known else None,
                "return": sum(episode.rewards),
                "steps": len(episode.rewards),
                "terminated": episode.terminated,
            }
            for episode in self.episodes
        ]

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Every measure of `MEASURES`, and those of `rows`."""
        estimates = {}
        for key, measure in MEASURES.items():
            needs = "expert" if Needs.EXPERT in measure.needs else "arm and task"
            estimates[key] = Estimate(reason=f"it needs gaingym's own {needs}")
        estimates["labels"] = Estimate(reason="they are not recorded")
        rows = self.rows()
        for key in ("success", "success_at_any_step", "return", "steps"):
            values = np.array([row[key] for row in rows])
            if not key.startswith("success"):
                estimates[key] = ratio([values])
            else:
                estimates[key] = (
                    rate([values]) if self.reports_success else Estimate(reason=NO_SUCCESS)
                )
        far = back = gain = Estimate(reason="it needs --demos")
        if self.demonstrations is not None:
            sums = [self.demonstrations.tally([episode.frames for episode in self.episodes])]
            far, back, gain = beyond_one_bandwidth(sums), pull_back(sums), loop_gain(sums)
        return estimates | {"beyond_one_bandwidth": far, "pull_back": back, "loop_gain": gain}


def evaluate_outside(
    source: str,
    env_id: str,
    arguments: Mapping[str, Any],
    settings: Mapping[str, Any],
    episodes: int,
    vec_normalize: Path | None = None,
    demos: Path | None = None,
    demo_columns: Sequence[str] = (),
    bandwidth: Sequence[float] = (),
) -> Evaluation:
    """Run the episodes of the seeds 0 to `episodes` − 1. `settings` has keys among `FLAGS`."""
    seeds = range(whole("episodes", episodes, 1, 10**6))
    given = {key: settings[key] for key in _EXECUTOR if key in settings}
    dt, repeats = _timing(settings, Execution.parse(given))
    noise = _noise(settings)
    with opened(env_id, arguments) as env:
        actor, declared, notes = open_policy(source, env, vec_normalize)
        if given.keys() & {"execute", "ensemble"}:
            declared = {}
        execution = Execution.parse({**declared, **given})
        demonstrations = None
        if demos is not None:
            with blamed(f"{env_id}.reset"):
                observed = vectors(env.reset(seed=0)[0])
            demonstrations = read_demonstrations(demos, observed, demo_columns, bandwidth)
        for note in notes:
            say(note)
        plant = GymPlant(env, dt, noise, repeats)
        runs = [plant.run(actor, execution, seed) for seed in with_progress("Episodes", seeds)]
    used = {**settings, **execution.plain(_EXECUTOR), "chunk": max(run.chunk for run in runs)}
    return Evaluation(source, env_id, arguments, used, runs, demonstrations)


def _timing(settings: Mapping[str, Any], execution: Execution) -> tuple[float, bool]:
    """The seconds per step, and whether an action is repeated while the policy is awaited."""
    if not execution.latency:
        if unused := settings.keys() & {"control_hz", "action_mode"}:
            raise InputError(
                f"With --env, --{min(unused).replace('_', '-')} only describes the environment for "
                "--latency, and cannot change it. Its own arguments go in --set."
            )
        return 1.0, True
    if "control_hz" not in settings:
        raise InputError("--latency needs the environment's steps per second. Add --control-hz.")
    if settings.get("action_mode") not in ("absolute", "delta", "velocity"):
        raise InputError(
            "--latency needs to know what to send while waiting. Add --action-mode absolute to "
            "repeat the last action, or --action-mode delta or velocity to send zeros."
        )
    return 1 / positive("control_hz", settings["control_hz"]), settings["action_mode"] == "absolute"


def _noise(settings: Mapping[str, Any]) -> float:
    kind, size = settings.get("gust_kind"), settings.get("gust")
    if kind is None and not size:
        return 0.0
    if kind != "action" or size is None:
        raise InputError(
            "With --env, the only disturbance is noise on the actions. Give --gust-kind action, "
            "and its standard deviation in the actions' unit as --gust."
        )
    return number("gust", size, 0)
