"""Grids over gains: in a servo's register units, and at the user's current gains."""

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
    """The grid with its gain axes replaced by P, which doubles from a quarter of `p_gain`."""
    fixed = _without_gains(grid.fixed, but="p_gain")
    axes = _without_gains(grid.axes, but="p_gain")
    if gain_axes(grid) and "p_gain" not in axes:
        current = finite("p_gain", p_gain).squeeze()
        values = []
        for factor in _FACTORS:
            p = current * factor
            if (current % 1 == 0).all():  # the register is taken to hold only whole numbers
                p = np.maximum(1, p.round())
            p = np.minimum(p, servo.p_max).tolist()
            if p not in values:
                values.append(p)
        fixed.pop("p_gain", None)
        axes = {"p_gain": values, **axes}
    return replace(grid, fixed=fixed, axes=axes)


def current_grids(grids: Sequence[Grid], gains: Mapping[str, Any]) -> list[Grid]:
    """A copy of the grid over gains, fixed at the current `gains`. Default: the arm's gains."""
    if others := gains.keys() - set(GAIN_KEYS):
        raise InputError(f"current takes only gains, got {min(others)}.")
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
