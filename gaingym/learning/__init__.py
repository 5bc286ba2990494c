"""The interface that a learner receives, and the lookup of learners by name."""

from gaingym.learning.frames import Frames
from gaingym.learning.job import Job, reads_images
from gaingym.policies import load_policy

__all__ = ["Frames", "Job", "load_policy", "reads_images"]
