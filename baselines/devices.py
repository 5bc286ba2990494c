"""Where the torch learners train."""

import torch


def training_device() -> torch.device:
    """A CUDA GPU if there is one. `CUDA_VISIBLE_DEVICES=""` hides it."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 natively, which nearly halves a training step."""
    # Older versions of torch do not say.
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16"))
