"""When a rollout has done its task. A real one runs on after that, and may rest or wander."""

import numpy as np
import scipy

from gaingym.diagnose.findings.logs import Logs, norm, spacing

_FEWEST = 5  # demonstrations, to show how far the arm must go


def done_at(logs: Logs) -> list[int]:
    """For each rollout, the first frame that is like a demonstration's last; or else its length."""
    poses = np.array([demo.q[-1] for demo in logs.demos])
    tolerance, nearest = max(2 * spacing(poses), 2 * logs.scale), scipy.spatial.cKDTree(poses).query
    # Many tasks end in the pose in which they begin, and with the gripper as it began.
    excursion = 0.85 * np.quantile([norm(demo.q - demo.q[0]).max() for demo in logs.demos], 0.1)
    if len(poses) < _FEWEST:
        excursion /= 2
    squeeze = 0.5 * np.min([np.ptp(demo.grippers, axis=0) for demo in logs.demos], axis=0)
    openings = np.array([(demo.grippers[-1], demo.gripper_targets[-1]) for demo in logs.demos])
    margin = 0.15 * np.ptp(np.concatenate([demo.grippers for demo in logs.demos]), axis=0)
    low, high = np.nanmin(openings, (0, 1)) - margin, np.nanmax(openings, (0, 1)) + margin
    frames = []
    for run in logs.runs:
        has_left = np.maximum.accumulate(norm(run.q - run.q[0])) >= excursion
        used = np.maximum.accumulate(run.grippers) - np.minimum.accumulate(run.grippers) >= squeeze
        is_set = used & (low <= run.grippers) & (run.grippers <= high)
        done = has_left & is_set.all(axis=1) & (nearest(run.q)[0] <= tolerance)
        frames.append(int(np.r_[done, True].argmax()))
    return frames


def unfinished(logs: Logs) -> list[int]:
    """The rollouts that are never like a demonstration's last frame."""
    return [
        number for number, frame in enumerate(done_at(logs)) if frame == len(logs.runs[number].q)
    ]
