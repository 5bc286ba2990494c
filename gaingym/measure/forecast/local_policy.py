"""A black-box policy as local slopes, probed around points of its nominal rollout."""

from collections.abc import Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.black_box import BlackBox
from gaingym.measure.forecast.route import Route, times

_VELOCITY_PROBE = 0.1  # rad/s
_LAG_PROBE = 0.25  # length scales
_DRAWS, _NEIGHBOURS = 8, 2


class LocalPolicy:
    """Around each of A anchors, the sum of one piecewise-linear response for each direction.

    A slope taken at a point says little of a clone, which bends on the scale of its data's width.
    So the directions that decide success are probed at several distances, with all the frames that
    it remembers moved alike. How each earlier frame differs from that has a slope of its own.

    Args:
        anchors: steps of the route, (A,).
        basis: columns are the directions in joint space to probe, (A, n, n).
        probes: for each direction, the positive distances at which to probe it both ways.
        bounded: hold the response beyond 1.5 times the farthest probe of the first direction.

    Attributes:
        centre: its mean chunk at each anchor, (A, H, n).
        scatter: how its draws differ from that, (A, draws, H, n); zero unless it samples.
    """

    def __init__(
        self,
        core: Core,
        box: BlackBox,
        route: Route,
        anchors: Array,
        basis: Array,
        probes: Sequence[Array],
        bounded: bool,
    ) -> None:
        self._core, self._box, self._anchors = core, box, anchors
        self._frames = route.leading_to(anchors, box.lags)
        self._bounded, self._across, n = bounded, basis[..., 0], core.arm.n
        count = _DRAWS if box.samples else 1
        draws = np.stack([box.at(anchors, draw=draw) for draw in range(count)], axis=1)
        # Probes share the first draw, so that it cancels.
        self._first, self.centre = draws[:, 0], draws.mean(axis=1)
        self.scatter = (draws - self.centre[:, None]) * np.sqrt(_DRAWS / (_DRAWS - 1))
        self.chunk = self.centre.shape[1]
        full = np.tile(np.eye(2 * n), (len(anchors), 1, 1))
        full[:, :n, :n] = basis
        self._coordinates = np.linalg.inv(full)
        if self._reads_velocity():
            probes = [*probes, *[np.array([_VELOCITY_PROBE])] * n]
        self._nodes = [np.concatenate([-p[::-1], [0.0], p]) for p in probes]
        self._tables = [self._probe(full[..., j], nodes) for j, nodes in enumerate(self._nodes)]
        self._lag_slopes = self._probe_lags(len(probes))

    def _reads_velocity(self) -> bool:
        some = self._anchors[np.unique(np.linspace(0, len(self._anchors) - 1, 8).astype(int))]
        n = self._core.arm.n
        nudge = np.zeros((len(some), 1, 2 * n))
        nudge[:, 0, n:] = np.random.default_rng(0).normal(0, _VELOCITY_PROBE, (len(some), n))
        return bool(np.abs(self._box.at(some, nudge) - self._box.at(some)).max() > 1e-9)

    def _probe_lags(self, columns: int) -> Array:
        """∂chunk/∂(an earlier frame's first `columns`), (A, H × n, lags × columns)."""
        box, n = self._box, self._core.arm.n
        slopes = np.zeros((len(self._anchors), self.centre[0].size, box.lags, columns))
        for lag, column in np.ndindex(box.lags, columns):
            size = _LAG_PROBE * self._core.task.bandwidth if column < n else _VELOCITY_PROBE
            nudge = np.zeros((box.lead + 1, 2 * n))
            nudge[lag + 1, column] = size
            change = box.at(self._anchors, nudge) - box.at(self._anchors, -nudge)
            slopes[..., lag, column] = change.reshape(len(change), -1) / (2 * size)
        return slopes.reshape(*slopes.shape[:2], -1)

    def first_draw(self, anchors: Array) -> Array:
        """What the draw that probes share adds to the chunks (S, H, n) at these anchors (S,)."""
        return (self._first - self.centre)[anchors]

    def drawn(self, anchors: Array, rng: np.random.Generator) -> Array:
        """What one draw each adds to the chunks (S, H, n), from about their anchors (S,)."""
        near = anchors + rng.integers(-_NEIGHBOURS, _NEIGHBOURS + 1, len(anchors))
        picks = rng.integers(self.scatter.shape[1], size=len(anchors))
        return self.scatter[near.clip(0, len(self.scatter) - 1), picks]

    def _probe(self, direction: Array, nodes: Array) -> Array:
        """The change in the chunk at each node, (A, nodes, H, n)."""
        table = np.zeros((len(direction), len(nodes), *self.centre.shape[1:]))
        for index in np.flatnonzero(nodes):
            table[:, index] = self._box.at(self._anchors, nodes[index] * direction[:, None])
            table[:, index] -= self._first
        return table

    def __call__(self, anchors: Array, frames: Array) -> Array:
        """Mean chunks (S, H, n) after joints (S, lags + 1, 2n), each from its anchor (S,)."""
        offsets = frames - self._frames[anchors]
        coordinates = times(self._coordinates, anchors, offsets[:, 0])
        chunks = self.centre[anchors]
        if self._box.lags:
            lagged = (offsets[:, 1:] - offsets[:, :1])[..., : len(self._nodes)]
            change = times(self._lag_slopes, anchors, lagged.reshape(len(lagged), -1))
            chunks = chunks + change.reshape(chunks.shape)
        if self._bounded:
            edge = 1.5 * self._nodes[0][-1]
            excess = coordinates[:, :1] - coordinates[:, :1].clip(-edge, edge)
            coordinates = np.hstack([coordinates[:, :1] - excess, coordinates[:, 1:]])
            # What is held is the motion that it asks for, so an absolute target goes with the arm.
            chunks = chunks + self._core.mode.origin(excess * self._across[anchors])[:, None]
        for c, nodes, table in zip(coordinates.T, self._nodes, self._tables, strict=False):
            left = np.searchsorted(nodes[1:-1], c)
            share = ((c - nodes[left]) / np.diff(nodes)[left])[:, None, None]
            chunks = chunks + (1 - share) * table[anchors, left] + share * table[anchors, left + 1]
        return chunks

    def slopes(self) -> Array:
        """∂chunk/∂state (A, H, n, 2n), by central differences over the nearest probes."""
        slopes = np.zeros((*self.centre.shape, self._frames.shape[2]))
        for j, (nodes, table) in enumerate(zip(self._nodes, self._tables, strict=True)):
            zero = len(nodes) // 2
            near, *far = (
                (table[:, zero + k] - table[:, zero - k]) / (2 * nodes[zero + k])
                for k in range(1, zero + 1)
            )
            if far:  # Richardson's extrapolation to a probe of no size
                near += (near - far[0]) / ((nodes[zero + 2] / nodes[zero + 1]) ** 2 - 1)
            slopes[..., j] = near
        return slopes @ self._coordinates[:, None]
