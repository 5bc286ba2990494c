"""Episodes from gaingym's own environments, however they were collected."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gaingym.data.episodes import Episode, Metadata
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.learning.job import input_columns


def describe(core: Core, task: str, env_kwargs: Mapping[str, Any], **more: Any) -> Metadata:
    """The metadata of episodes run on `core`, which was built from `task` and `env_kwargs`."""
    if any(env_kwargs.get(name) is not None for name in ("kp_range", "kd_range")):
        raise InputError("A dataset has one set of gains, so they cannot be drawn from a range.")
    units = ["rad" if hinge else "m" for hinge in core.arm.hinges]
    per_second = "/s" if core.sim.mode == "velocity" else ""
    apart = ("task", "gust", "disturbances", "render_mode", "threads")
    disturbances = list(env_kwargs.get("disturbances", ()))
    if np.any(env_kwargs.get("gust", 0)):
        disturbances.insert(0, {"kind": "torque", "std": _plain(env_kwargs["gust"])})
    columns, widths = input_columns(core, "positions")
    return Metadata(
        joint_names=tuple(core.arm.joint_names),
        control_hz=float(env_kwargs.get("control_hz", 1 / core.sim.dt)),
        action_mode=core.sim.mode,  # type: ignore[arg-type]
        position_units=tuple(units),
        command_units=tuple(unit + per_second for unit in units),
        kp=tuple(core.sim.kp[0]),
        kd=tuple(core.sim.kd[0]),
        task=task,
        env_kwargs={key: _plain(value) for key, value in env_kwargs.items() if key not in apart},
        disturbances=tuple(disturbances),
        bandwidths=dict(zip(columns.tolist(), widths.tolist(), strict=True)),
        **more,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def from_actions(core: Core, observations: np.ndarray, actions: np.ndarray, **more: Any) -> Episode:
    """An episode from `observations` (T + 1, width) and `actions` (T, joints) in [-1, 1]."""
    expected = (len(core.obs.T), core.arm.n)
    found = (*observations.shape[1:], *actions.shape[1:])
    if found != expected:
        raise InputError(
            f"Expected observations and actions of widths {expected} from this environment, got "
            f"{found}."
        )
    return Episode(
        positions=observations[:, : core.arm.n],
        commands=core.to_command(actions.astype(float)),
        observations=observations,
        **more,
    )
