"""Whether a log shows a servo's limits. A limit that is never clearly reached absorbs misfit."""

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.sim.servo_law import ParameterArrays, Tick, with_speed_limit
from gaingym.sysid.windows import Windows

_SECONDS = 0.2  # for which a limit must act
_BEHIND = 0.1  # s of travel by which the limited target must trail the logged one
_AT_LIMIT = 0.75, 1.25  # times the speed limit
_BEYOND = 1.25  # times the torque limit


def shown(parameters: ParameterArrays, windows: Windows) -> dict[str, Array]:
    """For each limit of a single servo, the joints (n,) at which the log shows it.

    The targets must demand clearly more than the limit. A joint at its speed limit must also move
    at that speed, and seldom much faster.
    """
    windows = windows.shifted(parameters["offset"])
    top_speed, dt, valid = parameters["speed_limit"][0], windows.dt, windows.valid[:, 1:, None]
    ramps = [windows.before]
    for target in windows.targets.swapaxes(0, 1):
        ramps.append(with_speed_limit(top_speed, target, Tick(ramps[-1], dt)))
    ramp = np.stack(ramps[1 + windows.lead : -1], axis=1)
    targets, q = windows.targets[:, windows.lead : -1], windows.positions
    velocity = np.diff(q, axis=1) / dt
    share = (
        np.abs(scipy.ndimage.uniform_filter1d(velocity, max(1, round(0.05 / dt)), axis=1))
        / top_speed
    )
    held_back = np.abs(targets - ramp) > _BEHIND * top_speed
    at_speed = held_back & (share > _AT_LIMIT[0]) & (share < _AT_LIMIT[1])
    kp, kd = (parameters["stiffness"][0] * windows.p)[:, None], windows.kd[:, None]
    demand = np.abs(kp * (ramp - (q[:, 1:] + q[:, :-1]) / 2) - kd * velocity)

    def seconds(frames: Array) -> Array:
        return (frames & valid).sum(axis=(0, 1)) * dt

    limited = seconds(at_speed) >= np.maximum(_SECONDS, 5 * seconds(share >= _AT_LIMIT[1]))
    saturated = seconds(demand > _BEYOND * parameters["torque_limit"][0]) >= _SECONDS
    return {"speed_limit": limited, "torque_limit": saturated}
