"""Whether a LeRobot checkpoint suits an environment, and what its commands mean there."""

from collections.abc import Mapping

import numpy as np

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.lerobot.keys import ACTION, IMAGES, REST, STATE

Features = Mapping[str, tuple[int, ...]]


def features_of(core: Core) -> dict[str, tuple[int, ...]]:
    """An environment's features under LeRobot's names. An image is (3, height, width)."""
    joints, cameras = core.mode.joints, core.cameras
    vectors = {STATE: (joints,), REST: (core.observer.width - joints,)}
    images = {IMAGES + name: (3, *cameras.shape[:2]) for name in cameras.names}
    return vectors | images | {ACTION: (core.mode.size,)}


def listed(features: Features) -> str:
    """Names and shapes, in words."""
    return ", ".join(f"{name} {list(shape)}" for name, shape in features.items())


def check_fit(checkpoint: Checkpoint, core: Core) -> None:
    """Refuse a checkpoint with other features, units or action mode than the environment's."""
    wanted, offered = checkpoint.features, features_of(core)
    if wrong := checkpoint.lacking(offered):
        raise InputError(
            f"{checkpoint.folder} does not fit this environment in {', '.join(wrong)}.\n"
            f"  The checkpoint has:  {listed(wanted)}\n"
            f"  The environment has: {listed(offered)}\n"
            "Give the task, arm and cameras that its dataset was recorded with. If that dataset "
            "has moved or was recorded anew, name the original with --trained-on."
        )
    ends = [checkpoint.statistics.get(f"{STATE}.{end}", 0.0) for end in ("min", "max")]
    if (largest := max(np.abs(end).max() for end in ends)) > 2 * np.pi + np.abs(
        core.arm.span
    ).max():
        raise InputError(
            f"{checkpoint.folder} was trained on joint positions of up to {largest:.0f}, so in "
            "degrees or a motor's units. gaingym's tasks are in radians."
        )
