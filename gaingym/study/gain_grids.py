"""Grids over gains: in a servo's own units, and beside the gains that the user has now."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gaingym.checks import finite
from gaingym.control.gains import GAIN_KEYS
from gaingym.errors import InputError
from gaingym.sim.servo import Servo
from gaingym.study.statistics.advice import gain_axes
from gaingym.study.statistics.pooling import Grid

_FACTORS = (0.25, 0.5, 1, 2, 4, 8, 16, 32)


def in_register_units(grid: Grid, servo: Servo, p_gain: Any) -> Grid:
    """The grid with P in place of its other gains: from a quarter of `p_gain` up, by doubling."""
    fixed, axes = (_without_gains(part, but="p_gain") for part in (grid.fixed, grid.axes))
    if gain_axes(grid) and "p_gain" not in axes:
        present = finite("p_gain", p_gain).squeeze()
        steps = [present * factor for factor in _FACTORS]
        # A register that holds a whole number now takes only whole numbers.
        steps = [np.maximum(1, p.round()) for p in steps] if (present % 1 == 0).all() else steps
        ladder = {repr(p): p for p in (np.minimum(p, servo.p_max).tolist() for p in steps)}
        fixed.pop("p_gain", None)
        axes = {"p_gain": list(ladder.values()), **axes}
    return replace(grid, fixed=fixed, axes=axes)


def current_grids(grids: Sequence[Grid], gains: Mapping[str, Any]) -> list[Grid]:
    """The one grid over gains, at the current `gains` instead. Those not given are the arm's."""
    if others := gains.keys() - set(GAIN_KEYS):
        raise InputError(f"current takes only gains, and {min(others)} is none.")
    over_gains = [grid for grid in grids if gain_axes(grid)]
    if len(over_gains) > 1:
        raise InputError("A study with current gains can have only one grid over gains.")
    return [
        Grid(
            "Current gains",
            grid.learners,
            _without_gains(grid.fixed) | dict(gains),
            _without_gains(grid.axes),
            is_current=True,
        )
        for grid in over_gains
    ]


def _without_gains(settings: Mapping[str, Any], but: str = "") -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in GAIN_KEYS or key == but}
