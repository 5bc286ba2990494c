"""What a learner is given, how learners are found, and how policies are stored."""

from gaingym.learning.job import Frames, Job
from gaingym.learning.loading import load_policy
from gaingym.learning.policy import TrainedPolicy

__all__ = ["Frames", "Job", "TrainedPolicy", "load_policy"]
