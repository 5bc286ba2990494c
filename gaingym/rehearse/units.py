"""Whether a LeRobot checkpoint was trained in the units of a recording."""

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.logs import lerobot_units
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.keys import STATE

_WORDS = {
    "deg": "degrees",
    "old-deg": "degrees of the calibration from before June 2025",
    "normalised": "LeRobot's normalised units (−100 to 100)",
}


def check_units(log: Episodes, source: str, checkpoint: Checkpoint, stated: str | None) -> None:
    """Refuse a checkpoint whose positions are on another scale. `stated` is --trained-unit.

    Degrees and normalised units have much the same range. But the least and the greatest position
    that a checkpoint has seen are encoder readings, and lie on the steps of their unit.
    """
    low, high = (checkpoint.statistics.get(f"{STATE}.{end}") for end in ("min", "max"))
    names, positions = log.metadata.joint_names, log.stacked("positions")
    trained_unit = stated
    if low is not None and high is not None:
        largest, recorded = np.abs([low, high]).max(), np.abs(positions).max()
        if not 0.1 * recorded < largest < 10 * recorded:
            raise InputError(
                f"{source} was trained on positions of up to {largest:.3g}, and the recording's "
                f"go up to {recorded:.3g}, so their units differ."
            )
        trained_unit = stated or lerobot_units.unit_of_ends(np.array([low, high], float), names)
    log_unit = "old-deg" if log.metadata.conventions else (log.metadata.position_units or ("",))[0]
    if log_unit not in _WORDS:
        return
    if trained_unit is None and (
        log.metadata.conventions or lerobot_units.motor_units(positions, names)
    ):
        raise InputError(
            f"The recording is in {_WORDS[log_unit]}, and nothing shows the unit that {source} was "
            f"trained in. If it is the same, pass --trained-unit {log_unit}."
        )
    if trained_unit not in (None, log_unit):
        raise InputError(
            f"{source} was trained on positions in {_WORDS[trained_unit]}, and the recording's "
            f"are in {_WORDS[log_unit]}, so their units differ."
        )
