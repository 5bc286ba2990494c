"""A Monte Carlo estimate of the probability of leaving the tube, under Gaussian errors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import finite, positive, whole
from gaingym.theory import checks
from gaingym.theory.loop import Loop
from gaingym.theory.noise import Errors, processes
from gaingym.theory.proxy import finite_means

MAX_RUNS = 10_000_000
MAX_STORED = 50_000_000
_DRAWS = 12_500_000  # about a quarter of a second
_BLOCK = 4096  # runs at once, to stay in the cache


@dataclass(frozen=True)
class FailureEstimate:
    """Sampled runs. `peaks`, (runs,), is the largest error of each, in ascending order."""

    radius: float
    peaks: np.ndarray

    @property
    def runs(self) -> int:
        return len(self.peaks)

    @property
    def failures(self) -> int:
        """How many runs reached the radius."""
        return self.runs - int(np.searchsorted(self.peaks, self.radius))

    @property
    def rate(self) -> float:
        """The estimated probability of failure."""
        return self.failures / self.runs

    def rates(self, radii: ArrayLike) -> np.ndarray:
        """The same runs' failure rate at other radii."""
        return 1 - np.searchsorted(self.peaks, finite("radii", radii)) / self.runs


def failure_estimate(
    loop: Loop,
    errors: Errors,
    radius: float,
    steps: int,
    *,
    runs: int | None = None,
    seed: int = 0,
    output: ArrayLike | None = None,
    progress: Callable[[float], None] | None = None,
) -> FailureEstimate:
    """P(‖e_t‖ ≥ radius for some t ≤ steps), exact up to sampling error.

    By default `runs` is 250,000 for one joint and 50 steps, and falls with the size of the problem
    to no fewer than 2,000. `output`, (m, n), puts the tube around J e. `progress` is called with
    the fraction of the work done.
    """
    radius, steps = positive("radius", radius), checks.horizon(steps)
    if runs is None:
        width = sum(_root(process.q).shape[1] for process in processes(loop, errors))
        runs = int(np.clip(_DRAWS // (steps * max(width, 1)), 2_000, 250_000))
    peaks = np.zeros(whole("runs", runs, 1, MAX_RUNS))
    for rows, t, squares in _walk(loop, errors, steps, runs, seed, output):
        np.maximum(peaks[rows], squares, out=peaks[rows])
        if progress and (t % 100 == 0 or t == steps):
            progress((rows.start + len(squares) * t / steps) / runs)
    return FailureEstimate(radius, np.sort(np.sqrt(peaks)))


def sample_distances(
    loop: Loop,
    errors: Errors,
    steps: int,
    runs: int,
    *,
    seed: int = 0,
    output: ArrayLike | None = None,
) -> np.ndarray:
    """‖e_t‖ in sampled runs: (runs, steps + 1), in rad. At most 50 million values."""
    steps = checks.horizon(steps)
    distances = np.zeros((whole("runs", runs, 1, MAX_STORED // steps), steps + 1))
    for rows, t, squares in _walk(loop, errors, steps, runs, seed, output):
        distances[rows, t] = np.sqrt(squares)
    return distances


def _walk(
    loop: Loop, errors: Errors, steps: int, runs: int, seed: int, output: ArrayLike | None
) -> Iterator[tuple[slice, int, np.ndarray]]:
    """Yield a block of runs, a step, and ‖e‖² of those runs at that step."""
    rng = np.random.Generator(np.random.SFC64(whole("seed", seed, 0, 2**64 - 1)))
    output_matrix = checks.output_map(output, loop.n)
    means = finite_means(loop, errors, steps)
    parts = processes(loop, errors)
    roots, starts = [_root(p.q) for p in parts], [_root(p.start) for p in parts]
    for first in range(0, runs, _BLOCK):
        size = min(_BLOCK, runs - first)
        states = [start @ rng.standard_normal((start.shape[1], size)) for start in starts]
        for t in range(1, steps + 1):
            error = np.repeat(means[t][:, None], size, axis=1)
            for i, (part, root) in enumerate(zip(parts, roots, strict=True)):
                if t > part.lag:
                    fresh = np.dot(root, rng.standard_normal((root.shape[1], size)))
                    states[i] = part.a @ states[i] + fresh
                    error += states[i][: loop.n]
            outputs = checks.no_overflow(error if output is None else output_matrix @ error)
            yield slice(first, first + size), t, np.einsum("ij,ij->j", outputs, outputs)


def _root(covariance: np.ndarray) -> np.ndarray:
    """R with R Rᵀ = covariance and as few columns as its rank."""
    # Scaled first, or the cut-off would compare positions with speeds.
    scale = np.sqrt(np.diag(covariance).clip(min=0))
    safe = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(covariance / safe / safe[:, None])
    keep = values > 1e-12
    return scale[:, None] * vectors[:, keep] * np.sqrt(values[keep])
