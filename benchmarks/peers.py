"""Control steps a CPU second of robosuite's Lift or Gymnasium-Robotics' FetchPickAndPlace.

They need an older MuJoCo than gaingym does, so this runs in an environment of its own, as
`python peers.py NAME SECONDS`. It imports nothing of ours.
"""

import sys
import time

import numpy as np


def main(name: str, seconds: float) -> None:
    """Print the rate under small random actions, without cameras. Resets are not timed."""
    if name == "Lift":
        import robosuite

        off = dict.fromkeys(("has_renderer", "has_offscreen_renderer", "use_camera_obs"), False)
        env = robosuite.make("Lift", robots="Panda", control_freq=20, **off)
        size = env.action_dim
    else:
        import gymnasium
        import gymnasium_robotics

        gymnasium.register_envs(gymnasium_robotics)
        env, size = gymnasium.make("FetchPickAndPlace-v4"), 4
    actions = np.random.default_rng(0).uniform(-0.3, 0.3, (50, size))
    rates: list[float] = []
    until = time.monotonic() + seconds
    while len(rates) < 3 or time.monotonic() < until:
        env.reset()
        began = time.process_time()
        for action in actions:
            env.step(action)
        rates.append(len(actions) / (time.process_time() - began))
    print(max(rates))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
