"""What a learner is given, and how learners are found."""

from gaingym.learning.job import Frames, Job
from gaingym.policies import load_policy

__all__ = ["Frames", "Job", "load_policy"]
