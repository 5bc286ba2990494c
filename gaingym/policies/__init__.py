"""Policies in any form, their loaders, and the executor that turns action chunks into commands."""

from gaingym.policies.forms import Policy
from gaingym.policies.loading import load_policy
from gaingym.policies.trained import TrainedPolicy
from gaingym.sim.streams import policy_seed

__all__ = ["Policy", "TrainedPolicy", "load_policy", "policy_seed"]
