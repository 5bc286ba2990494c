"""Convert between gaingym's environments and the episodes and metadata recorded in them."""

from typing import Any

import gymnasium
import numpy as np

from gaingym.data.episodes import OPENING, Episode, Metadata
from gaingym.envs.core import Core
from gaingym.envs.settings import plain
from gaingym.errors import InputError
from gaingym.registry import id_of
from gaingym.sim.servo import load_servo
from gaingym.tasks.loading import task_name

# The task and the gusts have fields of their own, and the rest do not change the episodes.
_NOT_STORED = ("task", "gust", "disturbances", "threads", "observation", "width", "height")


def describe(core: Core, **more: Any) -> Metadata:
    """The metadata of episodes run on `core`."""
    settings = core.settings
    if settings.kp_range is not None or settings.kd_range is not None:
        raise InputError("A dataset has one set of gains, so they cannot be drawn from a range.")
    joint_names = list(core.arm.joint_names)
    position_units = ["rad" if hinge else "m" for hinge in core.arm.hinges]
    command_units = list(core.mode.units())
    if core.task.uses_gripper:
        joint_names.append("gripper")
        position_units.append(OPENING)
        command_units.append(OPENING)
    columns, length_scales = core.observer.policy_inputs()
    return Metadata(
        joint_names=tuple(joint_names),
        control_hz=settings.control_hz,
        action_mode=settings.action_mode,  # type: ignore[arg-type]
        position_units=tuple(position_units),
        command_units=tuple(command_units),
        kp=tuple(core.sim.kp[0]),
        kd=tuple(core.sim.kd[0]),
        task=task_name(settings.task),
        env_kwargs=settings.plain(core.given().keys() - _NOT_STORED) | _servo(core),
        disturbances=plain(settings.all_disturbances),
        bandwidths=dict(zip(columns.tolist(), length_scales.tolist(), strict=True)),
        **more,
    )


def _servo(core: Core) -> dict[str, Any]:
    """The servo's parameters and not its path, since a dataset may not make gaingym open a file."""
    if core.settings.servo is None:
        return {}
    register = {name: value for name, value in core.gains().items() if name == "p_gain"}
    return {"servo": plain(load_servo(core.settings.servo)), **register}


def from_actions(core: Core, observations: np.ndarray, actions: np.ndarray, **more: Any) -> Episode:
    """An episode from `observations` (T + 1, width) and `actions` (T, joints) in [-1, 1]."""
    expected = (core.observer.width, core.mode.size)
    widths = (*observations.shape[1:], *actions.shape[1:])
    if widths != expected:
        raise InputError(
            f"Expected observations and actions of widths {expected} from this environment, got "
            f"{widths}."
        )
    return Episode(
        positions=observations[:, : core.mode.joints],
        commands=core.to_command(actions.astype(float)),
        observations=observations,
        **more,
    )


def make_env(metadata: Metadata, arm: str | None = None, task: str | None = None) -> gymnasium.Env:
    """The environment in which episodes were recorded, with its disturbances.

    An `arm` from a file and a `task` from a module must be named again.
    """
    task, arguments = metadata.named_task(task), metadata.environment(arm)
    if metadata.disturbances:
        arguments["disturbances"] = list(metadata.disturbances)
    return gymnasium.make(id_of(task), task=task, **arguments)
