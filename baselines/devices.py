"""Where the torch learners train."""

import torch


def training_device() -> torch.device:
    """A CUDA GPU if there is one. `CUDA_VISIBLE_DEVICES=""` hides it."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
