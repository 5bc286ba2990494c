"""Whether a log shows a servo's limits. One that it only comes near can absorb any misfit."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from gaingym.checks import Array
from gaingym.sim.servo_drive import within
from gaingym.sysid.twin.open_loop import Figures
from gaingym.sysid.twin.windows import Stretches

_SECONDS = 0.2  # for which a limit must act
_BEHIND = 0.1  # s of travel by which a target runs ahead of the speed limit
_AT_LIMIT = 0.75, 1.25  # times the speed limit
_BEYOND = 1.25  # times the torque limit


def shown(figures: Figures, stretches: Stretches) -> dict[str, Array]:
    """For each limit of one servo's `figures`, the joints (n,) at which the log shows it.

    The targets must ask for clearly more than the limit, and a joint at its speed limit must move
    at that speed, and never much faster.
    """
    top_speed, dt, counted = figures["speed_limit"][0], stretches.dt, stretches.counted[:, 1:, None]
    ramps = [stretches.before]
    for target in stretches.targets.swapaxes(0, 1):
        ramps.append(within(target, ramps[-1], top_speed * dt))
    ramp = np.stack(ramps[1 + stretches.lead : -1], axis=1)
    targets, q = stretches.targets[:, stretches.lead : -1], stretches.positions
    velocity = np.diff(q, axis=1) / dt
    share = np.abs(uniform_filter1d(velocity, max(1, round(0.05 / dt)), axis=1)) / top_speed
    held_back = np.abs(targets - ramp) > _BEHIND * top_speed
    at_speed = held_back & (share > _AT_LIMIT[0]) & (share < _AT_LIMIT[1])
    kp, kd = (figures["stiffness"][0] * stretches.p)[:, None], stretches.kd[:, None]
    asked = np.abs(kp * (ramp - (q[:, 1:] + q[:, :-1]) / 2) - kd * velocity)

    def seconds(frames: Array) -> Array:
        return (frames & counted).sum(axis=(0, 1)) * dt

    limited = seconds(at_speed) >= np.maximum(_SECONDS, 5 * seconds(share >= _AT_LIMIT[1]))
    saturated = seconds(asked > _BEYOND * figures["torque_limit"][0]) >= _SECONDS
    return {"speed_limit": limited, "torque_limit": saturated}
