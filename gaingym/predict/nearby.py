"""Predictions at gains and rates around the requested ones, for the page's sliders."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gaingym import theory
from gaingym.checks import Array
from gaingym.control.gains import MOST_KP
from gaingym.measure.intervals import wilson
from gaingym.predict.prediction import Prediction, Progress
from gaingym.predict.question import MOST_STEPS, as_text
from gaingym.sim.servo import load_servo
from gaingym.text import shown
from gaingym.thinning import evenly

_KP_FACTORS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 4, 8)
_KD_FACTORS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 4)
_COARSE = (1 / 2, 1, 2)
_RATES = (1, 2, 5, 10, 20, 30, 50, 100, 200, 500, 1000)
_FEWEST_RUNS, _MOST_RUNS = 400, 2000
_DRAWS, _MOST_DRAWS = 1e8, 3e8  # random draws; the first number takes a few seconds
_TIMES = 26


def nearby(prediction: Prediction, progress: Progress) -> dict[str, Any]:
    """For JSON: each slider's values, where each starts, and `points[kp][kd][rate]`.

    The values surround the first setting, and scale all its joints alike. A rollout keeps its
    duration in seconds. Large problems get fewer rollouts, and then fewer slider values.
    """
    question, first = prediction.question, prediction.settings[0]
    loop, hz = first.loop, question.control_hz
    kp_factors: Sequence[float]
    for kp_factors, kd_factors, rate_factor in (
        (_KP_FACTORS, _KD_FACTORS, 5),
        (_COARSE, _COARSE, 2),
    ):
        kp_factors = [factor for factor in kp_factors if _can_be_set(prediction, factor)]
        kps, kds = [loop.kp * factor for factor in kp_factors], _dampings(prediction, kd_factors)
        fastest = hz * min(rate_factor, MOST_STEPS / question.steps)
        rates = sorted({hz, *(rate for rate in _RATES if hz / rate_factor <= rate <= fastest)})
        steps = [max(1, round(question.steps * rate / hz)) for rate in rates]
        draws = len(kps) * len(kds) * sum(steps) * loop.n  # for each run
        if draws * _FEWEST_RUNS <= _MOST_DRAWS:
            break
    runs = int(np.clip(round(_DRAWS / draws, -2), _FEWEST_RUNS, _MOST_RUNS))
    radii = _radii(first.estimate.peaks, question.radius)
    plotted_steps = [evenly(count + 1, _TIMES) for count in steps]
    requested_kd = next(index for index, kd in enumerate(kds) if np.array_equal(kd, loop.kd))
    start = kp_factors.index(1), requested_kd, rates.index(hz)

    points = np.empty((len(kps), len(kds), len(rates)), dtype=object)
    for done, index in enumerate(np.ndindex(points.shape)):
        progress("Computing the sliders", done / points.size)
        kp_index, kd_index, rate_index = index
        other = loop.with_gains(kps[kp_index], kds[kd_index], 1 / rates[rate_index])
        count = steps[rate_index]
        distances = theory.sample_distances(other, question.errors, count, runs, seed=question.seed)
        # The requested setting has had many more rollouts, and must match the table.
        peaks = first.estimate.peaks if index == start else distances.max(axis=1)
        points[index] = _point(other, count, distances[:, plotted_steps[rate_index]], peaks, radii)
    stiffness = loop.kp if prediction.p_gain is None else prediction.p_gain
    return {
        "unit": prediction.unit,
        "names": {"kp": "Kp", "kd": "Kd"} if prediction.p_gain is None else {"kp": "P"},
        "kp": [_label(stiffness * factor) for factor in kp_factors],
        "kd": [_label(kd) for kd in kds],
        "exact": {
            "kp": [shown(list(stiffness * factor)) for factor in kp_factors],
            "kd": [shown(list(kd)) for kd in kds],
        },
        "rate": rates,
        "radius": radii,
        "steps": steps,
        "times": [_short(index / rate) for index, rate in zip(plotted_steps, rates, strict=True)],
        "start": dict(zip(("kp", "kd", "rate"), start, strict=True))
        | {"radius": radii.index(question.radius)},
        "points": points.tolist(),
    }


def _can_be_set(prediction: Prediction, factor: float) -> bool:
    """Whether the stiffness times this factor is within what the servo takes."""
    if prediction.p_gain is None:
        return prediction.settings[0].loop.kp.max() * factor <= MOST_KP
    return prediction.p_gain.max() * factor <= load_servo(prediction.question.servo).p_max


def _dampings(prediction: Prediction, factors: Sequence[float]) -> list[Array]:
    loop = prediction.settings[0].loop
    if prediction.p_gain is not None:
        return [loop.kd]
    if loop.kd.any():
        return [loop.kd * factor for factor in factors]
    return [loop.kd, *(loop.critical_kd * factor for factor in factors)]


def _radii(peaks: Array, requested: float) -> list[float]:
    """The requested radius, and round numbers near the size of the errors."""
    typical = float(np.median(peaks)) or requested
    decades = 10.0 ** (np.floor(np.log10(typical)) + np.arange(-1, 2))
    round_radii = _short(np.outer(decades, (1, 1.5, 2, 3, 5, 7)).ravel())
    near = [radius for radius in round_radii if typical / 3 <= radius <= typical * 7]
    return sorted({requested, *near})


def _point(
    loop: theory.Loop, steps: int, distances: Array, peaks: Array, radii: Sequence[float]
) -> dict[str, Any]:
    median, most = np.quantile(distances, (0.5, 0.95), axis=0)
    failures = (peaks[:, None] >= radii).sum(axis=0)
    return {
        "median": _short(median),
        "most": _short(most),
        "poles": np.column_stack([loop.poles.real, loop.poles.imag]).round(4).tolist(),
        "failure": [_short([k / len(peaks), *wilson(k, len(peaks))], 4) for k in failures],
        "runs": len(peaks),
        "regime": theory.regime(loop),
        "damping_ratio": loop.damping_ratio,
        "spectral_radius": loop.spectral_radius,
        "amplification": theory.amplification(loop, steps),
    }


def _short(values: Any, digits: int = 3) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def _label(gains: Array) -> str:
    return as_text(gains) if not np.ptp(gains) else f"{gains.min():.3g} to {gains.max():.3g}"
