"""Check that a LeRobot checkpoint's features and units fit an environment."""

import numpy as np

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.policies.lerobot.checkpoint import Checkpoint, Features
from gaingym.policies.lerobot.keys import ACTION, IMAGES, REST, STATE


def features_of(core: Core) -> dict[str, tuple[int, ...]]:
    """An environment's features under LeRobot's names. An image is (3, height, width)."""
    joints, cameras = core.mode.joints, core.cameras
    vectors = {STATE: (joints,), REST: (core.observer.width - joints,)}
    images = {IMAGES + name: (3, *cameras.shape[:2]) for name in cameras.names}
    return vectors | images | {ACTION: (core.mode.size,)}


def listed(features: Features) -> str:
    """Names and shapes, as text."""
    return ", ".join(f"{name} {list(shape)}" for name, shape in features.items())


def check_fit(checkpoint: Checkpoint, core: Core) -> None:
    """Refuse a checkpoint with other features or units than the environment's."""
    offered = features_of(core)
    if mismatched := checkpoint.lacking(offered):
        raise InputError(
            f"{checkpoint.folder} does not fit this environment in {', '.join(mismatched)}.\n"
            f"  The checkpoint has:  {listed(checkpoint.features)}\n"
            f"  The environment has: {listed(offered)}\n"
            "Give the task, arm and cameras that its dataset was recorded with. If that dataset "
            "has moved or was recorded again, name the original with --trained-on."
        )
    ends = [checkpoint.statistics.get(f"{STATE}.{end}", 0.0) for end in ("min", "max")]
    largest = max(np.abs(end).max() for end in ends)
    if largest > 2 * np.pi + np.abs(core.arm.span).max():
        raise InputError(
            f"{checkpoint.folder} was trained on joint positions of up to {largest:.0f}, so in "
            "degrees or a motor's units. gaingym's tasks are in radians."
        )
