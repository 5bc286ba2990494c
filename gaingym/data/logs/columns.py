"""The options for reading a third-party log: its columns, its clock and its units."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from gaingym.checks import choice, number, positive
from gaingym.data.episodes import JointMode
from gaingym.errors import InputError

Unit = Literal["rad", "deg", "ticks", "m", "mm", "normalised", "percent"]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a log that gaingym did not write. Datasets that gaingym wrote need no options."""

    positions: tuple[str, ...] = ()
    """Columns or arrays of joint positions: names, patterns ('q_*') or slices ('obs[0:7]')."""
    commands: tuple[str, ...] = ()
    """Joint targets in the same forms, or 'none'. They pair with positions by name, or in order."""
    joints: tuple[str, ...] = ()
    """Other names for the joints, such as the model's, in the order of the positions."""
    time: str | None = None
    """The column of timestamps, or 'none' to take the rows as evenly spaced."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of the timestamps. Default: the header's unit, or else seconds."""
    episode: str | None = None
    """The column whose value changes between episodes, or 'none'."""
    control_hz: float | None = None
    """The rate in Hz, for a log without timestamps."""
    action_mode: JointMode | None = None
    """What a command is: a target (the default), a target minus the position, or a velocity."""
    command_shift: int = 0
    """1 if each row holds the command that led to it, not the one issued from it."""
    keep_jumps: bool = False
    """Treat jumps in position as motion, instead of starting a new episode there."""
    unit: tuple[Unit, ...] = ()
    """One value, or one per joint. Over a joint's range, normalised is -100 to 100 and percent is
    0 to 100."""
    ticks_per_turn: int = 4096
    """The encoder's ticks per turn."""
    calibration: str | None = None
    """LeRobot's calibration file, for normalised joints whose readings do not show their range."""
    signs: tuple[float, ...] = ()
    """One value, or one per joint: -1 where the joint turns opposite to the model's."""
    zeros: tuple[float, ...] = ()
    """One value, or one per joint: the reading at the model's zero. Default: half a turn for ticks,
    otherwise 0."""

    def __post_init__(self) -> None:
        if self.control_hz is not None:
            positive("control_hz", self.control_hz)
        number("command_shift", self.command_shift)
        positive("ticks_per_turn", self.ticks_per_turn)
        for name in ("positions", "commands", "joints", "unit", "signs", "zeros"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if np.isscalar(value) else tuple(value))
        for unit in self.unit:
            choice("unit", unit, get_args(Unit))
        for zero in self.zeros:
            number("zeros", zero, -1e12, 1e12)
        if not set(self.signs) <= {1, -1}:
            raise InputError(f"signs must be 1 or -1, got {list(self.signs)}.")
        if len(set(self.joints)) < len(self.joints):
            raise InputError(f"joints names a joint twice: {list(self.joints)}.")
