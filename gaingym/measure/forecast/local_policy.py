"""A black-box policy as local slopes, probed around points of its calm run."""

from collections.abc import Callable, Sequence

import numpy as np

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.measure.forecast.route import state_at
from gaingym.sim.kinematics import apply
from gaingym.tasks import State

_VELOCITY_PROBE = 0.1  # rad/s


class LocalPolicy:
    """Around each of A anchors, the sum of one piecewise-linear response for each direction.

    A slope taken at a point says little of a clone, which bends on the scale of its data's width.
    So the directions that decide success are probed at several distances.

    Args:
        policy: from states to the chunks (N, H, n) that run.
        states, steps: the anchors, (A, 2n) and (A,).
        basis: columns are the directions in joint space to probe, (A, n, n).
        probes: for each direction, the positive distances at which to probe it both ways.
        bounded: hold the response beyond 1.5 times the farthest probe of the first direction.
    """

    def __init__(
        self,
        core: Core,
        policy: Callable[[State], Array],
        states: Array,
        steps: Array,
        basis: Array,
        probes: Sequence[Array],
        bounded: bool,
    ) -> None:
        self._core, self._policy, self._states, self._steps = core, policy, states, steps
        self._bounded, self._across, n = bounded, basis[..., 0], core.arm.n
        self.centre = self.true_commands(states, steps)
        self.chunk = self.centre.shape[1]
        full = np.tile(np.eye(2 * n), (len(states), 1, 1))
        full[:, :n, :n] = basis
        self._coordinates = np.linalg.inv(full)
        probes = [*probes, *[np.array([_VELOCITY_PROBE])] * (n * self._reads_velocity())]
        self._nodes = [np.concatenate([-p[::-1], [0.0], p]) for p in probes]
        self._tables = [self._probe(full[..., j], nodes) for j, nodes in enumerate(self._nodes)]

    def true_commands(self, states: Array, steps: Array) -> Array:
        """The policy's own chunks (N, H, n)."""
        return self._policy(state_at(self._core, states, steps))

    def _reads_velocity(self) -> bool:
        some = np.unique(np.linspace(0, len(self._states) - 1, 8).astype(int))
        moved = self._states[some].copy()
        n = self._core.arm.n
        moved[:, n:] += np.random.default_rng(0).normal(0, _VELOCITY_PROBE, (len(some), n))
        change = self.true_commands(moved, self._steps[some]) - self.centre[some]
        return bool(np.abs(change).max() > 1e-9)

    def _probe(self, direction: Array, nodes: Array) -> Array:
        """The change in the chunk at each node, (A, nodes, H, n)."""
        table = np.zeros((len(direction), len(nodes), *self.centre.shape[1:]))
        for index in np.flatnonzero(nodes):
            states = self._states + nodes[index] * direction
            table[:, index] = self.true_commands(states, self._steps) - self.centre
        return table

    def __call__(self, anchors: Array, states: Array) -> Array:
        """Chunks (S, H, n) at states (S, 2n), each from its anchor (S,)."""
        offsets = states - self._states[anchors]
        coordinates = apply(self._coordinates[anchors], offsets)
        chunks = self.centre[anchors]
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
        slopes = np.zeros((*self.centre.shape, self._states.shape[1]))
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
