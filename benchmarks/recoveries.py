"""Recoveries against DAgger, DART and input noise: `python -m benchmarks.recoveries FILE [PART]`.

The parts are `gap`, `harm` and `cameras`. FILE keeps the outcomes, so that a run can be resumed.
None of these settings or seeds was used in choosing the method or its constants.
"""

import json
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gaingym.checks import Array
from gaingym.learning import Frames, Job
from gaingym.learning.recovery.frames import as_episodes
from gaingym.learning.registry import find_learner
from gaingym.measure.intervals import paired_difference, rate
from gaingym.measure.rollout import rollout, stream
from gaingym.policies import TrainedPolicy
from gaingym.recover.dataset import recover
from gaingym.study.settings import Settings
from gaingym.terminal.flags import assignments

SEEDS, EPISODES = (10, 11, 12), 100
LEAST_GAP, CAMERA_BATCHES = 0.2, 6000
NOISE, NOISY_COPIES = 0.1, 12  # in length scales; the best of 0.1, 0.25 and 0.5 on other settings
_SO101 = "arm=so101 control_hz=30"
_HUMAN, _ABSOLUTE = "operator=human", "action_mode=absolute"
_CAMERAS = 'task=pick demos=50 image_size=64 cameras=["front","wrist"]'

# Each is a learner, and then its settings.
PARTS = {
    "gap": [
        f"bc task=slalom kp=60 kd=25 gust=2 {_HUMAN}",
        "kernel task=slalom kp=150 kd=12 gust=1 posts=4",
        f"bc task=slalom kp=150 kd=25 gust=2 {_ABSOLUTE}",
        f"bc task=slalom arm=spatial7 control_hz=30 {_ABSOLUTE}",
        f"bc task=slalom {_SO101} servo=sts3215-12v",
        f"flow task=slalom {_SO101} servo=sts3215-12v posts=4 {_ABSOLUTE} {_HUMAN}",
        f"flow task=pick kp=200 kd=30 gust=2.5 {_HUMAN}",
        f"bc task=pick gust=3 {_ABSOLUTE}",
        f"flow task=pick {_SO101} gust=0.25",
        f"flow task=pick {_SO101} servo=sts3215-12v gust=0.3 {_ABSOLUTE} {_HUMAN}",
        f"bc task=pick {_SO101} servo=sts3215 p_gain=32",
        f"flow task=insert kp=150 kd=40 gust=2 {_ABSOLUTE}",
        f"bc task=insert gust=1.5 {_HUMAN}",
        f"flow task=insert {_SO101} servo=sts3215 {_ABSOLUTE}",
        f"bc task=insert {_SO101} gust=0.1",
        f"flow task=insert kp=100 kd=60 gust=2 {_HUMAN}",
        "bc task=drawer kp=100 kd=20 gust=3",
        f"flow task=drawer gust=5 {_ABSOLUTE} {_HUMAN}",
        f"flow task=drawer {_SO101} servo=sts3215 gust=0.3 {_ABSOLUTE} {_HUMAN}",
        f"bc task=drawer {_SO101} gust=0.25",
        f"flow task=slalom arm=spatial7 posts=4 {_HUMAN}",
        f"flow task=pick {_SO101} servo=sts3215 gust=0.3 {_ABSOLUTE}",
        f"flow task=insert {_SO101} servo=sts3215 gust=0.2 {_ABSOLUTE} {_HUMAN}",
        f"bc task=insert gust=2.5 {_ABSOLUTE}",
    ],
    "harm": [
        "bc task=slalom kd=60",
        f"bc task=slalom gust=0 {_HUMAN}",
        f"kernel task=slalom arm=spatial7 gust=0 {_ABSOLUTE}",
        f"flow task=slalom gust=0.5 {_ABSOLUTE}",
        "flow task=pick demos=50",
        f"flow task=pick demos=50 {_SO101} gust=0 {_ABSOLUTE}",
        f"flow task=pick demos=50 {_SO101} servo=sts3215 {_ABSOLUTE}",
        "bc task=pick demos=80 kp=400 kd=60",
        "flow task=insert demos=50 kp=400 kd=100 gust=0",
        "bc task=insert demos=50 gust=0",
        f"flow task=drawer demos=50 {_ABSOLUTE}",
        f"bc task=drawer demos=40 {_SO101} servo=sts3215-12v gust=0",
        "bc task=drawer demos=30 kp=400 kd=60 gust=0",
        "kernel task=drawer demos=50 gust=0",
    ],
    "cameras": [
        f"flow {_CAMERAS} arm=so101 gust=0 {_ABSOLUTE}",
        f"flow {_CAMERAS} arm=so101 gust=0.2",
        f"flow {_CAMERAS} arm=so101 servo=sts3215 {_ABSOLUTE} {_HUMAN}",
        f'flow task=drawer demos=50 image_size=64 cameras=["wrist"] gust=2 {_ABSOLUTE}',
    ],
}


class _NoisyJob(Job):
    """Gives copies of the demonstrations, with noise on the inputs and the labels unchanged."""

    def recoveries(self, size: float | None = None, copies: float | None = None) -> Frames:
        frames = demos = self.demonstrations()
        for _ in range(NOISY_COPIES):
            noisy = demos.observations.copy()
            shape = len(demos), len(self.columns)
            noisy[:, self.columns] += NOISE * self.bandwidth * self.rng.normal(size=shape)
            frames += replace(demos, observations=noisy)
        return frames


class _DatasetJob(Job):
    """Gives the episodes that `gaingym recover` writes, with chunks padded as most trainers do."""

    def recoveries(self, size: float | None = None, copies: float | None = None) -> Frames:
        episodes = recover(as_episodes(self.core, self.demonstrations()), seed=self.seed).episodes
        index = np.repeat(np.arange(len(episodes)), [episode.steps for episode in episodes])
        images = {
            name: np.concatenate([np.asarray(episode.images[name]) for episode in episodes])
            for name in self.core.cameras.names
        }
        observations, commands = episodes.stacked("observations"), episodes.stacked("commands")
        return Frames(observations, commands, index, images=images)


_JOBS = {"noise": _NoisyJob, "dataset": _DatasetJob}


def _successes(key: str) -> list[int]:
    """Train with one seed and method, and return whether each rollout succeeds."""
    seed, method, learner, *words = key.split()
    settings = Settings.parse(assignments(words, {}))
    setup, calm = settings.setup(threads=1), settings.setup(0.0, threads=1)
    kind = _JOBS.get(method, Job)
    job = kind(setup, int(seed), settings.demos, calm, operator=settings.demonstrator(calm))
    suffix = "-recover" if method in _JOBS else f"-{method}"
    name = learner + suffix.removesuffix("-plain")
    options = {"batches": CAMERA_BATCHES} if settings.cameras else {}
    if method == "dagger":
        options["rounds"] = 4
    torch.set_num_threads(1)
    model = find_learner({"bc-dagger": "dagger", "bc-dart": "dart"}.get(name, name))(job, **options)
    runs = rollout(setup, TrainedPolicy(model, *job.span), stream(int(seed), "runs"), EPISODES)
    return runs.success.astype(int).tolist()


class Outcomes:
    """The rollouts' outcomes, computed once and kept in a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self._kept: dict[str, list[int]] = dict(map(json.loads, lines))

    def compute(self, settings: Iterable[str], methods: Iterable[str]) -> None:
        keys = [f"{seed} {m} {setting}" for setting in settings for m in methods for seed in SEEDS]
        missing = [key for key in keys if key not in self._kept]
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            for key, successes in zip(missing, pool.map(_successes, missing), strict=True):
                print(f"{key}: {sum(successes)}", file=sys.stderr, flush=True)
                self._kept[key] = successes
                with self._path.open("a") as file:
                    print(json.dumps([key, successes]), file=file)

    def of(self, setting: str, method: str) -> list[Array]:
        """Each seed's outcomes."""
        return [np.array(self._kept[f"{seed} {method} {setting}"]) for seed in SEEDS]

    def mean(self, setting: str, method: str) -> float:
        return float(np.mean(self.of(setting, method)))


def _row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def gap(outcomes: Outcomes, settings: list[str]) -> None:
    """The share of the gap between a plain clone and DAgger that each method closes."""
    outcomes.compute(settings, ["plain", "dagger"])
    gaps = {s: outcomes.mean(s, "dagger") - outcomes.mean(s, "plain") for s in settings}
    wide, methods = (
        [s for s in settings if gaps[s] >= LEAST_GAP],
        ["recover", "dataset", "dart", "noise"],
    )
    outcomes.compute(wide, methods)
    _row("setting", "plain", "dagger", *methods)
    for setting in settings:
        shown = ["plain", "dagger", *(methods if setting in wide else [])]
        _row(setting, *(rate(outcomes.of(setting, method)).text() for method in shown))
    resamples = np.random.default_rng(0).integers(len(wide), size=(10_000, len(wide)))
    for method in ("plain", "dagger", *methods):
        success = np.array([outcomes.mean(setting, method) for setting in wide])
        closed = (success - [outcomes.mean(s, "plain") for s in wide]) / [gaps[s] for s in wide]
        cells = []
        for values in (success, closed, closed.clip(max=1)):
            low, high = np.quantile(values[resamples].mean(axis=1), (0.025, 0.975))
            cells.append(f"{values.mean():.0%} ({low:.0%} to {high:.0%})")
        _row(f"{method}, over {len(wide)} settings: success, gap closed, the same capped", *cells)


def change(outcomes: Outcomes, settings: list[str]) -> None:
    """Success without and with recoveries, and the paired difference."""
    outcomes.compute(settings, ["plain", "recover", "dataset"])
    _row("setting", "plain", "recover", "difference", "dataset", "difference")
    for setting in settings:
        plain, cells = outcomes.of(setting, "plain"), []
        for method in ("recover", "dataset"):
            successes = outcomes.of(setting, method)
            cells += [rate(successes).text(), paired_difference(successes, plain).text()]
        _row(setting, rate(plain).text(), *cells)


def main(file: str, *parts: str) -> None:
    outcomes = Outcomes(Path(file))
    for part in parts or PARTS:
        (gap if part == "gap" else change)(outcomes, PARTS[part])


if __name__ == "__main__":
    main(*sys.argv[1:])
