"""Bad input gets an error that names its cause."""

import gymnasium
import numpy as np
import pytest

from gaingym import wrappers
from gaingym.errors import InputError

SLALOM = "gaingym/Slalom-v0"


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"kp": -1}, "kp must be above 0"),
        ({"kp": 0}, "kp must be above 0"),
        ({"kp": 1e-6}, "at least 0.001"),
        ({"kp": 1e6}, "at most 100000"),
        ({"kd": -1}, "kd must be at least 0"),
        ({"kp": np.nan}, "kp must be finite"),
        ({"kd": [1, np.inf]}, "kd must be finite"),
        ({"kp": "stiff"}, "kp must be numbers"),
        ({"kp": [1, 2, 3]}, "kp must be one number or 2"),
        ({"kd": np.ones((2, 2))}, r"got shape \(2, 2\)"),
        ({"kd": 1, "damping_ratio": 1}, "only one of kd"),
        ({"kp": 1, "kp_range": (1, 2)}, "not both"),
        ({"kp_range": (9, 2)}, "lowest, highest"),
        ({"kd_range": 5}, "must be a pair"),
        ({"kd": 0, "action_mode": "velocity"}, "kd must be above 0"),
        ({"damping_ratio": 0, "action_mode": "velocity"}, "Velocity mode needs kd"),
        ({"control_hz": 0.5}, "control_hz must be from 1 to 1000"),
        ({"control_hz": 1001}, "control_hz must be from 1 to 1000"),
        ({"control_hz": np.nan}, "control_hz must be a finite number"),
        ({"delay": -0.1}, "delay must be"),
        ({"gust": -1}, "cannot be negative"),
        ({"gust": np.nan}, "gust must be finite"),
        ({"action_mode": "deltas"}, "Did you mean 'delta'"),
        ({"action_range": (1, 0)}, "low below high"),
        ({"arm": "planar"}, "Did you mean 'planar2'"),
        ({"arm": "no/such.xml"}, "no MJCF file at no/such.xml"),
        ({"arm": 3}, "arm must be a name"),
        ({"arm": "mass"}, "move in a plane"),
        ({"posts": 7}, "posts must be a whole number from 1 to 6"),
        ({"controlhz": 10}, "Did you mean 'control_hz'"),
        ({"radius": 0.1}, "Unknown slalom argument 'radius'"),
        ({"threads": -1}, "threads must be"),
        ({"fixed_horizon": "no"}, "fixed_horizon must be True or False"),
        ({"disturbances": [{"kind": "rain", "std": 1}]}, "Unknown kind of disturbance"),
        ({"disturbances": [{"kind": "wind"}]}, "dict of kind, std"),
    ],
)
def test_bad_arguments(kwargs, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make(SLALOM, **kwargs)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"radius": 0}, "radius must be"),
        ({"steps": 0}, "steps must be"),
        ({"reference": np.zeros((5, 3))}, "reference must have shape"),
        ({"reference": np.zeros((5, 2)), "steps": 9}, "at least 10 rows"),
        ({"reference": np.full((5, 7), 9.0), "arm": "spatial7"}, "leaves the joint ranges"),
    ],
)
def test_bad_track_arguments(kwargs, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make("gaingym/Track-v0", **kwargs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<mujoco><worldbody>", "cannot load"),
        ("", "cannot load"),
        ("<mujoco><include file='gone.xml'/></mujoco>", "gone.xml"),
        ("<mujoco/>", "no joint"),
    ],
)
def test_a_broken_model(text, message, tmp_path):
    (tmp_path / "arm.xml").write_text(text)
    with pytest.raises(InputError, match=message):
        gymnasium.make(SLALOM, arm=tmp_path / "arm.xml")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([np.nan, 0], "NaN"),
        ([0, np.inf], "finite"),
        (0.0, "shape"),
        ([[0, 0]], "shape"),
        (None, "finite"),
    ],
)
def test_a_bad_action_is_refused_and_moves_nothing(action, message):
    env = gymnasium.make(SLALOM).unwrapped
    start, _ = env.reset(seed=0)
    with pytest.raises(InputError, match=f"The action must.*{message}"):
        env.step(action)
    assert env.step(np.zeros(2))[0] == pytest.approx(start)


@pytest.mark.parametrize(
    "face", ["make_vector", pytest.param("make_sb3", marks=pytest.mark.gym_api)]
)
@pytest.mark.parametrize("actions", [np.zeros(2), np.zeros((2, 2)), np.full((3, 2), np.nan)])
def test_bad_actions_for_a_batch(face, actions, request):
    env = request.getfixturevalue(face)(SLALOM, 3)
    env.reset()
    with pytest.raises(InputError, match="The action must"):
        env.step(actions)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda env: env.reset(options={"q": [0, 0]}), "Unknown reset option"),
        (lambda env: env.reset(options={"qpos": [0, 0, 0]}), "qpos must be one number or 2"),
        (lambda env: env.reset(options={"qvel": np.nan}), "qvel must be finite"),
        (lambda env: env.unwrapped.expert(np.zeros(3)), "observation must have shape"),
        (lambda env: env.unwrapped.set_gains(kq=3), "Did you mean 'k[pd]'"),
        (lambda env: wrappers.TorqueGust(env, -1), "cannot be negative"),
        (lambda env: wrappers.Wind(env, [1, 1]), "one number or 3"),
        (lambda env: wrappers.ActionNoise(env, 1, correlation_time=-1), "correlation_time"),
        (lambda env: wrappers.Shove(env, 1, step=0), "step must be"),
        (lambda _: wrappers.Wind(gymnasium.make("Pendulum-v1"), 1), "needs a gaingym environment"),
    ],
)
def test_bad_calls(use, message):
    with pytest.raises(InputError, match=message):
        use(gymnasium.make(SLALOM))


def test_bad_batches(make_sb3):
    with pytest.raises(InputError, match="Did you mean 'gaingym/Slalom-v0'"):
        make_sb3("Slalom-v0", 2)
    with pytest.raises(InputError, match="num_envs must be"):
        make_sb3(SLALOM, 0)
    with pytest.raises(InputError, match="Unknown render_mode"):
        make_sb3(SLALOM, 1, render_mode="depth")
