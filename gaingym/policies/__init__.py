"""Policies in any form, and the executor that turns their answers into commands."""

from gaingym.policies.forms import Policy
from gaingym.policies.loading import load_policy
from gaingym.policies.trained import TrainedPolicy
from gaingym.sim.streams import policy_seed

__all__ = ["Policy", "TrainedPolicy", "load_policy", "policy_seed"]
