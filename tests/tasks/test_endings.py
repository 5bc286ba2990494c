"""What counts as success, and that an ending is final."""

import gymnasium
import numpy as np
import pytest

from gaingym import ENVIRONMENTS
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.tasks import slalom


def run(env, policy, steps):
    """Columns of rewards, terminated, truncated and successes, going on past any ending."""
    obs, _ = env.reset(seed=0)
    rows = []
    for _ in range(steps):
        obs, reward, terminated, truncated, info = env.step(policy(obs))
        rows.append((reward, terminated, truncated, info["is_success"]))
    return np.array(rows).T


@pytest.mark.parametrize(
    ("sides", "wins"),
    [((1, -1, 1), True), ((1, 1, 1), False), ((-1, -1, -1), False), ((-1, 1, -1), False)],
)
def test_each_post_must_be_passed_on_its_own_side(sides, wins):
    core = Core("slalom", posts=3)
    way = [
        (x + dx, 0.55 + 0.1 * side)
        for x, side in zip((-0.3, -0.1, 0.1), sides, strict=True)
        for dx in (-0.08, 0.08)
    ]
    way = np.array([(-0.5, 0.55), *way, (0.25, 0.55)])
    success = failure = False
    while not (success or failure):
        way = way[1:] if np.linalg.norm(way[0] - core.obs[0, 4:6]) < 0.015 else way
        heading = way[0] - core.obs[0, 4:6]
        jacobian = core.arm.kinematics(core.obs[:, :2])[1][0, :2]
        wanted = np.linalg.solve(jacobian, 0.25 * heading / np.linalg.norm(heading))
        outcome = core.step(
            core.controller.command(core.obs[:, :2], core.obs[:, 2:4], wanted[None])
        )
        success, failure = outcome.success[0], outcome.terminated[0] | outcome.truncated[0]
        gaps = np.hypot(core.obs[0, 4] - core.task.post_x, core.obs[0, 5] - 0.55)
        assert gaps.min() > slalom.POST_RADIUS + slalom.CUP_RADIUS
    assert (success, outcome.terminated[0]) == (wins, True)


@pytest.mark.parametrize("id", ENVIRONMENTS)
def test_a_success_is_paid_once(id):
    env = gymnasium.make(id)
    reward, terminated, truncated, success = run(env, env.unwrapped.expert, 300)
    end = int(success.argmax())
    assert success[end:].all()
    assert not reward[end + 1 :].any()
    assert (terminated[end:] == terminated[end]).all()
    assert (truncated[end:] == truncated[end]).all()


def test_a_run_that_hit_a_post_never_succeeds():
    env = gymnasium.make("gaingym/Slalom-v0", posts=2)
    # On the first post, from where the expert goes on to the mat.
    elbow = 2 * np.arccos(np.hypot(-0.3, 0.58))
    obs, _ = env.reset(options={"qpos": [np.arctan2(0.58, -0.3) - elbow / 2, elbow]})
    for _ in range(100):
        obs, reward, terminated, _, info = env.step(env.unwrapped.expert(obs))
        assert (terminated, info["is_success"]) == (True, False)
    assert (obs[4] > -0.02, reward) == (True, 0)


def test_reaching_the_goal_after_time_ran_out_is_no_success():
    env = gymnasium.make("gaingym/Reach-v0")
    clock = iter(range(200))
    *_, success = run(env, lambda obs: env.unwrapped.expert(obs) * (next(clock) >= 100), 200)
    assert not success.any()


@pytest.mark.gym_api
@pytest.mark.parametrize("limit", [20, 1000])
def test_max_episode_steps_is_when_time_runs_out(limit):
    env = gymnasium.make("gaingym/Slalom-v0", max_episode_steps=limit)
    for made in (env, gymnasium.make(env.spec)):
        assert run(made, lambda _: np.zeros(2), limit)[2].argmax() == limit - 1
    mode = {"vectorization_mode": "sync"} if gymnasium.__version__ < "1" else {}
    for source, more in (("gaingym/Slalom-v0", {"max_episode_steps": limit}), (env.spec, {})):
        batch = gymnasium.make_vec(source, 2, **mode, **more)
        batch.reset(seed=0)
        assert np.argmax([batch.step(np.zeros((2, 2)))[3][0] for _ in range(limit)]) == limit - 1


@pytest.mark.gym_api
def test_track_cannot_be_lengthened_or_won_early_by_a_time_limit():
    with pytest.raises(InputError, match="Give `steps`"):
        gymnasium.make("gaingym/Track-v0", max_episode_steps=51)
    env = gymnasium.make("gaingym/Track-v0", max_episode_steps=20)
    assert not run(env, env.unwrapped.expert, 60)[3].any()


@pytest.mark.parametrize("rate", [10, 20, 50])
def test_a_reference_keeps_its_pace_at_any_control_rate(rate):
    def swing(t):
        return np.array([0.5, 1.5]) + 0.3 * (1 - np.cos(2 * t))

    poses = [swing(step / 20) for step in range(41)]
    env = gymnasium.make("gaingym/Track-v0", reference=poses, reference_hz=20, control_hz=rate)
    obs, _ = env.reset(seed=0)
    for step in range(1, 2 * rate + 1):
        obs, _, _, truncated, info = env.step(env.unwrapped.expert(obs))
        assert obs[-2:] == pytest.approx(swing(step / rate), abs=1e-3)
        assert truncated == info["is_success"] == (step == 2 * rate)
