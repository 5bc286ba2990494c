"""Copying an environment or setting one of its arguments takes effect, or raises."""

import copy
import pickle
from importlib.resources import files

import gymnasium
import mujoco
import numpy as np
import pytest

from gaingym.errors import InputError
from gaingym.wrappers import TorqueGust, Wind

COPIERS = [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]


def drive(env, steps=8, shape=(2,)):
    return np.array([env.step(np.full(shape, 0.05))[0] for _ in range(steps)])


def started(**arguments):
    env = gymnasium.make("gaingym/Slalom-v0", **arguments)
    env.reset(seed=0)
    return env


@pytest.mark.gym_api
@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("task", ["Slalom", "Push"])
def test_a_copy_goes_on_exactly_as_the_original(copier, task):
    arm = mujoco.MjSpec.from_file(str(files("gaingym_assets") / "arms/planar2.xml"))
    env = gymnasium.make(f"gaingym/{task}-v0", arm=arm, delay=0.07)
    env = TorqueGust(env, 1.0, correlation_time=0.3)
    obs, _ = env.reset(seed=3)
    env.unwrapped.set_gains(kp=400)
    for _ in range(30):
        obs = env.step(env.unwrapped.expert(obs))[0]
    twin = copier(env)
    np.testing.assert_array_equal(drive(twin), drive(env))
    np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])


@pytest.mark.gym_api
@pytest.mark.parametrize("copier", COPIERS)
def test_so_does_a_copy_of_a_wrapped_batch(copier, make_sb3):
    env = Wind(make_sb3("gaingym/Reach-v0", 3, 0, kp_range=(25, 400)), 2.0, 0.2)
    env.reset()
    drive(env, shape=(3, 2))
    twin = copier(env)
    np.testing.assert_array_equal(drive(twin, shape=(3, 2)), drive(env, shape=(3, 2)))


@pytest.mark.gym_api
def test_setting_a_gain_is_set_gains():
    env = started()
    env.unwrapped.kp = 400
    if hasattr(env, "set_wrapper_attr"):
        env.set_wrapper_attr("kd", 8)
    else:
        env.unwrapped.kd = 8
    assert env.unwrapped.kp.tolist() == [400, 400]
    wanted = drive(started(kp=400, kd=8))
    np.testing.assert_array_equal(drive(env), wanted)
    again = gymnasium.make(env.unwrapped.spec)
    again.reset(seed=0)
    np.testing.assert_array_equal(drive(again), wanted)
    with pytest.raises(ValueError, match="read-only"):
        env.unwrapped.kp[0] = 5


@pytest.mark.gym_api
@pytest.mark.parametrize("name", ["gust", "delay", "control_hz", "posts"])
def test_setting_another_argument_raises(name):
    env = started()
    with pytest.raises(InputError, match=f"{name} is fixed"):
        setattr(env.unwrapped, name, 1)
    if hasattr(env, "set_wrapper_attr"):
        with pytest.raises(InputError, match=f"{name} is fixed"):
            env.set_wrapper_attr(name, 1)


def test_an_edit_to_the_model_raises():
    env = started()
    model = env.unwrapped.model
    drive(env)
    model.body_mass[2] *= 2
    with pytest.raises(InputError, match="body_mass"):
        env.reset()
    env.unwrapped.model.opt.gravity[0] = 1
    with pytest.raises(InputError, match="gravity"):
        drive(env)


@pytest.mark.gym_api
def test_a_batch_made_from_a_spec_keeps_its_gusts():
    env = TorqueGust(TorqueGust(gymnasium.make("gaingym/Slalom-v0"), 1.0), 2.0)
    env.reset(seed=0)
    batch = gymnasium.make_vec(env.spec, 2, vectorization_mode="sync")
    batch.reset(seed=0)
    np.testing.assert_array_equal(drive(batch, shape=(2, 2))[:, 0], drive(env))


def test_an_action_means_one_command_whatever_gains_were_drawn():
    env = gymnasium.make("gaingym/Reach-v0", kp_range=(25, 400), kd_range=(4, 40))
    softest = gymnasium.make("gaingym/Reach-v0", kp=25, kd=40).unwrapped.to_command(np.ones(2))
    for seed in range(5):
        env.reset(seed=seed)
        assert env.unwrapped.to_command(np.ones(2)) == pytest.approx(softest)
