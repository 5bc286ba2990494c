"""Query a policy of any form on made-up histories near its nominal rollout."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.measure.forecast.route import Route, state_at
from gaingym.policies.actor import Actor

MOST_LAGS = 12
_TRIED = 6  # places at which to test for memory and randomness
_KEPT = 0.4  # a correlation between two chunks' noise above this is not chance
_FORGOTTEN = 0.02  # of the largest effect of a frame


class BlackBox:
    """A policy near a nominal `route`. An `actor` of None is the expert.

    Attributes:
        lags: the number of earlier frames on which its chunk depends.
        lead: the number of earlier frames that it is shown, starting from a fresh memory. A
            fading memory needs more than `lags`.
        chunk: the number of a chunk's commands that may be executed.
        samples: whether it is stochastic.
        steady: whether the same seed gives the same chunks.
        listens: whether it can observe a frame without being queried.
        calls: the number of observations on which it has been queried.
    """

    def __init__(self, core: Core, actor: Actor | None, execution: Execution, route: Route) -> None:
        self._core, self._actor, self._route = core, actor, route
        self._longest = min(execution.execute or core.task.steps, core.task.steps)
        self.lags = self.lead = self.calls = 0
        self.chunk = 1
        self.samples, self.listens, self.steady = False, False, True
        if actor is None:
            return
        if execution.ensemble is not None or execution.latency:
            self._longest = core.task.steps  # what runs on while the next chunk is awaited
        self.listens = hasattr(actor.policy, "observe")
        steps = np.linspace(0, len(route.step) - 1, _TRIED + 1)[1:].astype(int)
        if actor.has_memory:
            self.lags = self._find_lags(steps)
            self.lead = self.lags * (1 if self.listens else 2)
        chunks = self.at(steps)
        self.chunk = chunks.shape[1]
        self.samples = not np.array_equal(chunks, self.at(steps, draw=1))
        self.steady = np.array_equal(chunks, self.at(steps))

    def _find_lags(self, steps: Array) -> int:
        nominal = self._route.leading_to(steps, MOST_LAGS + 1)
        nudges = np.random.default_rng(0).normal(0, self._core.task.bandwidth / 4, nominal.shape)
        usual = self.query(steps, nominal)

        def effect(lags: slice) -> float:
            moved = nominal.copy()
            moved[:, lags] += nudges[:, lags]
            return float(np.linalg.norm(self.query(steps, moved) - usual))

        if not effect(slice(1, None)):
            return 0
        effects = np.array([effect(slice(lag, lag + 1)) for lag in range(MOST_LAGS + 2)])
        return int(np.flatnonzero(effects >= _FORGOTTEN * effects.max()).max())

    def at(self, index: Array, offset: Array | float = 0.0, draw: int = 0) -> Array:
        """Its chunks (N, H, n) at the route's steps `index`, with the frames moved by `offset`."""
        return self.query(index, self._route.leading_to(index, self.lead) + offset, draw=draw)

    def keeps_its_draws(self, index: Array) -> bool:
        """Whether the noise in an episode's second chunk at these steps follows its first's."""
        frames = self._route.leading_to(index, self.lead)
        first, second = (
            np.array([self.query(index, frames, draw=draw, times=times) for draw in range(8)])
            for times in (1, 2)
        )
        first, second = first - first.mean(axis=0), second - second.mean(axis=0)
        return bool((first * second).sum() > _KEPT * np.linalg.norm(first) * np.linalg.norm(second))

    def query(
        self, index: Array, frames: Array, steps: Array | None = None, draw: int = 0, times: int = 1
    ) -> Array:
        """Its chunks (N, H, n) after the joints `frames` (N, L, 2n), newest first.

        `index` (N,) are the nearest steps of the route, which decide the episode and the draws.
        The newest frame is shown `times` times.
        """
        core, actor, route = self._core, self._actor, self._route
        steps = route.step[index] if steps is None else steps
        states = [
            state_at(core, frames[:, lag], np.maximum(steps - lag, 0), route.episode[index])
            for lag in reversed(range(frames.shape[1]))
        ]
        warm_up = 0 if self.listens else len(states) - 1
        self.calls += len(index) * (times + warm_up)
        if actor is None:
            return core.expert(states[-1])[:, None]
        shown = [state.values[:, : core.observer.width] for state in states]
        keys = (index + draw * len(route.step)).astype(np.uint64)
        alone = [slice(row, row + 1) for row in range(len(index))]
        chunks = []
        for rows in [slice(None)] if actor.batches else alone:
            with actor.episodes(keys[rows] if actor.has_memory else keys[rows][:1]) as memory:
                *earlier, now = (core.observer.present(obs[rows]) for obs in shown)
                for obs in earlier:
                    if self.listens:
                        memory = actor.observe(obs, memory)
                    else:
                        _, memory = actor.ask(obs, memory)
                for _ in range(times):
                    chunk, memory = actor.ask(now, memory)
                chunks.append(chunk[:, : self._longest])
        return np.concatenate(chunks)
