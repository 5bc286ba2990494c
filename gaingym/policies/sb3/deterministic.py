"""What a Stable-Baselines3 model's `predict` computes, as one module that can be traced."""

import copy
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy

from gaingym.errors import InputError
from gaingym.policies.forms import UNBOUNDED


class Deterministic(torch.nn.Module):
    """From raw observations (N, d) to actions (N, n) in [−1, 1], through any `VecNormalize`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        policy = getattr(model, "policy", model)
        if not isinstance(policy, BasePolicy) or type(policy).predict is not BasePolicy.predict:
            raise InputError("it has a predict method of its own")
        # The distribution of the last training step holds tensors that cannot be copied.
        distributions = [getattr(part, "action_dist", None) for part in policy.modules()]
        shared = {id(part): part for part in distributions if part is not None}
        self.policy = copy.deepcopy(policy, shared).cpu().eval()
        space: Any = policy.action_space
        self.centre, self.radius = torch.zeros(1), torch.ones(1)
        if not policy.squash_output and np.abs([space.low, space.high]).max() < UNBOUNDED:
            self.centre = torch.tensor(space.high + space.low) / 2
            self.radius = torch.tensor(space.high - space.low) / 2
        self.mean, self.spread, self.most = torch.zeros(1), torch.ones(1), np.inf
        normaliser = model.get_vec_normalize_env() if model is not policy else None
        if normaliser is not None and normaliser.norm_obs:
            self.mean, self.most = torch.tensor(normaliser.obs_rms.mean), normaliser.clip_obs
            self.spread = torch.tensor(np.sqrt(normaliser.obs_rms.var + normaliser.epsilon))

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        inputs = ((obs - self.mean) / self.spread).clamp(-self.most, self.most).float()
        return (self.policy._predict(inputs, deterministic=True) - self.centre) / self.radius
