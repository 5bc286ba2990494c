"""Control steps per CPU second of a grasping environment: Pick, Lift or FetchPickAndPlace.

The peers need an older MuJoCo than gaingym does, so this is a script of its own:
`python stepping.py NAME [cameras]`.
"""

import sys
import time
from typing import Any

import numpy as np

_SECONDS, _IMAGE, _BATCH = 4.0, 96, 32


def _make(name: str, cameras: bool) -> tuple[Any, tuple[int, ...]]:
    """The environment, and the shape of its actions. With cameras, Pick is a batch."""
    if name == "Lift":
        import robosuite

        settings = {"has_offscreen_renderer": cameras, "use_camera_obs": cameras}
        views = {"camera_heights": _IMAGE, "camera_widths": _IMAGE}
        names = ["agentview", "robot0_eye_in_hand"]
        env = robosuite.make(
            "Lift", robots="Panda", control_freq=20, camera_names=names, **views, **settings
        )
        return env, (env.action_dim,)
    import gymnasium

    if name == "FetchPickAndPlace":
        env = gymnasium.make("gymnasium_robotics:FetchPickAndPlace-v4")
    elif cameras:
        env = gymnasium.make_vec(
            "gaingym:gaingym/Pick-v0",
            _BATCH,
            threads=1,
            cameras=["front", "wrist"],
            image_size=_IMAGE,
        )
    else:
        env = gymnasium.make("gaingym:gaingym/Pick-v0")
    return env, env.action_space.shape


def main(name: str, cameras: bool) -> None:
    """Print the best episode's rate under small random actions. Resets are not timed."""
    env, shape = _make(name, cameras)
    actions = np.random.default_rng(0).uniform(-0.3, 0.3, (50, *shape))
    rates: list[float] = []
    until = time.monotonic() + _SECONDS
    while len(rates) < 3 or time.monotonic() < until:
        env.reset()
        began = time.process_time()
        for action in actions:
            env.step(action)
        rates.append(actions[..., 0].size / (time.process_time() - began))
    print(max(rates))


if __name__ == "__main__":
    main(sys.argv[1], "cameras" in sys.argv[2:])
