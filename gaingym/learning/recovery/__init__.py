"""Recoveries: episodes that start beside a demonstration, return to it and follow it.

They are computed from the demonstrations, the arm's model and the servo's lag, without an expert.
"""

from gaingym.learning.recovery.frames import of_frames
from gaingym.learning.recovery.generation import NoRecoveries, Recoveries, generate

__all__ = ["NoRecoveries", "Recoveries", "generate", "of_frames"]
