"""Ask a policy of any form what it would do, had the arm come to some states in some way."""

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.measure.forecast.route import Route, state_at
from gaingym.policies.actor import Actor

MOST_LAGS = 12
_TRIED = 6  # places at which its kind is found out
_KEPT = 0.4  # the correlation of two answers' draws that is no chance
_FORGOTTEN = 0.02  # of the largest effect of a frame


class BlackBox:
    """A policy near a calm `route`. None is the expert.

    Attributes:
        lags: how many frames before the present one its answer depends on.
        chunk: the commands of an answer that may run.
        lead: how many it is shown, from a fresh memory. One that fades needs more than `lags`.
        samples: whether its answer depends on its draws.
        steady: whether the same draws give the same answers.
        listens: whether it takes in frames without answering.
        calls: the observations that it has answered.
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
            self._longest = core.task.steps  # what runs on while an answer is awaited
        self.listens = hasattr(actor.policy, "observe")
        some = np.linspace(0, len(route.step) - 1, _TRIED + 1)[1:].astype(int)
        if actor.has_memory:
            self.lags = self._find_lags(some)
            self.lead = self.lags * (1 if self.listens else 2)
        one, other = (self.at(some, draw=draw) for draw in (0, 1))
        self.chunk = one.shape[1]
        self.samples = not np.array_equal(one, other)
        self.steady = np.array_equal(one, self.at(some))

    def _find_lags(self, some: Array) -> int:
        calm = self._route.leading_to(some, MOST_LAGS + 1)
        nudges = np.random.default_rng(0).normal(0, self._core.task.bandwidth / 4, calm.shape)
        usual = self.ask(some, calm)

        def effect(lags: slice) -> float:
            moved = calm.copy()
            moved[:, lags] += nudges[:, lags]
            return float(np.linalg.norm(self.ask(some, moved) - usual))

        if not effect(slice(1, None)):
            return 0
        effects = np.array([effect(slice(lag, lag + 1)) for lag in range(MOST_LAGS + 2)])
        return int(np.flatnonzero(effects >= _FORGOTTEN * effects.max()).max())

    def at(self, index: Array, offset: Array | float = 0.0, draw: int = 0) -> Array:
        """Its chunks (N, H, n) at the route's steps `index`, with the frames moved by `offset`."""
        return self.ask(index, self._route.leading_to(index, self.lead) + offset, draw=draw)

    def keeps_its_draws(self, index: Array) -> bool:
        """Whether an episode's second answer at these steps strays the way that its first did."""
        frames = self._route.leading_to(index, self.lead)
        first, second = (
            np.array([self.ask(index, frames, draw=draw, times=times) for draw in range(8)])
            for times in (1, 2)
        )
        first, second = first - first.mean(axis=0), second - second.mean(axis=0)
        return bool((first * second).sum() > _KEPT * np.linalg.norm(first) * np.linalg.norm(second))

    def ask(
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
        self.calls += len(index) * (times + (not self.listens) * (len(states) - 1))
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
                    memory = (
                        actor.observe(obs, memory) if self.listens else actor.ask(obs, memory)[1]
                    )
                for _ in range(times):
                    answer, memory = actor.ask(now, memory)
                chunks.append(answer[:, : self._longest])
        return np.concatenate(chunks)
