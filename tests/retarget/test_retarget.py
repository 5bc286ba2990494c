"""Retargeted commands, replayed open loop through the public environment."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from gaingym.data import Episode, Episodes, Metadata, make_env
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.recording import record
from gaingym.retarget.retargeting import retarget


def demos(task="slalom", **arguments):
    return record(Setup(task, {"posts": 2, **arguments} if task == "slalom" else arguments), 3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((25, 4, "delta"), (400, 40, "absolute")),
        ((400, 40, "absolute"), (25, 4, "velocity")),
        ((25, 40, "velocity"), (400, 4, "delta")),
        ((400, 4, "delta"), (25, 40, "delta")),
    ],
)
def test_between_corners_and_modes_the_replay_makes_the_same_motion(old, new):
    names = ("kp", "kd", "action_mode")
    source = demos(**dict(zip(names, old, strict=True)))
    result = retarget(source, **dict(zip(names, new, strict=True)))
    assert result.success.value == 1
    metadata, episode = result.episodes.metadata, result.episodes[1]
    assert (metadata.kp[0], metadata.kd[0], metadata.action_mode) == new
    env = make_env(metadata)
    env.reset(options={"qpos": source[1].positions[0]})
    steps = [env.step(env.unwrapped.to_action(c).astype(np.float32)) for c in episode.commands]
    assert steps[-1][4]["is_success"]
    positions = np.array([step[0][:2] for step in steps])
    np.testing.assert_allclose(positions, episode.positions[1:], atol=1e-9)
    shared = min(len(positions), source[1].steps)
    gap = np.linalg.norm(positions[:shared] - source[1].positions[1 : shared + 1], axis=1).max()
    assert gap <= result.max_error + 1e-9 < 0.003


def test_at_a_low_rate_the_held_step_beats_the_torque_rule():
    source = demos()
    held, rule = (
        retarget(source, method=method, control_hz=5, action_mode="absolute").rms_error.value
        for method in ("held-step", "torque")
    )
    assert held < rule / 5


def test_a_joint_that_rings_faster_than_the_rate_still_arrives():
    assert retarget(demos(), kp=400, kd=4, control_hz=2).success.value == 1


def test_the_torque_rule_gives_the_same_targets_in_delta_mode():
    delta, absolute = (
        retarget(demos(), method="torque", action_mode=mode).episodes[0]
        for mode in ("delta", "absolute")
    )
    np.testing.assert_allclose(delta.commands + delta.positions[:-1], absolute.commands, atol=1e-5)


def test_a_log_from_elsewhere_under_a_delay_checked_by_scipy():
    path = 0.2 * (1 - np.cos(3 * np.arange(100) / 50))[:, None]
    log = Episodes([Episode(positions=path)], Metadata(joint_names=("x",), control_hz=50))
    result = retarget(log, arm="mass", kp=100, kd=6, control_hz=25, delay=0.06)
    fine = np.pad(np.repeat(result.episodes[0].commands, 2), (3, 0))[:100]
    b, a, _ = signal.cont2discrete(([100], [1, 6, 100]), 1 / 50)
    np.testing.assert_allclose(signal.lfilter(b[0], a, fine)[20:], path[20:, 0], atol=0.004)
    assert result.success.value is None
    with pytest.raises(InputError, match="--arm"):
        retarget(log, kp=100)
    with pytest.raises(InputError, match="metres"):
        retarget(replace(log, episodes=[Episode(positions=np.degrees(path))]), arm="mass")


@pytest.mark.parametrize("servo", [{}, {"arm": "so101", "servo": "sts3215"}])
def test_the_same_controller_gives_back_the_same_commands(servo):
    source = demos(action_mode="absolute", **servo)
    same = retarget(source, **{"p_gain": 16} if servo else {"kp": 100}).episodes
    np.testing.assert_allclose(same.stacked("commands"), source.stacked("commands"), atol=1e-6)


def test_an_encoders_steps_do_not_become_chatter():
    source = demos(arm="so101", servo="sts3215", action_mode="absolute", control_hz=30)
    result = retarget(source, p_gain=8)
    steps = np.diff(result.episodes[0].commands, axis=0)
    large = np.minimum(abs(steps[1:]), abs(steps[:-1])) > 0.003
    assert result.success.value == 1
    assert (large & (steps[1:] * steps[:-1] < 0)).mean() < 0.03


def test_gusts_are_acted_out_but_never_become_labels():
    result = retarget(demos(gust=1.5), kp=400)
    episode, env = result.episodes[0], make_env(result.episodes.metadata).unwrapped
    expert = env.to_command(env.expert(episode.observations[:-1]))
    np.testing.assert_allclose(episode.labels, expert, atol=1e-6)
    assert np.abs(episode.commands - expert).max() > 1e-3
    assert result.max_error < 0.005


def test_goals_are_kept_and_a_reference_follows_the_rate():
    assert retarget(demos("reach"), kp=25, control_hz=10).success.value == 1
    reference = 0.1 * (1 - np.cos(np.arange(41) / 10))
    result = retarget(demos("track", arm="mass", reference=reference), control_hz=10)
    assert (result.success.value, result.episodes[0].steps) == (1, 20)
    np.testing.assert_allclose(result.episodes[0].positions[:, 0], reference[::2], atol=0.01)


def test_what_cannot_be_retargeted_is_refused():
    source = demos("reach")
    with pytest.raises(InputError, match="cannot be higher"):
        retarget(source, control_hz=50)
    with pytest.raises(InputError, match="goals are unknown"):
        retarget(replace(source, episodes=[replace(source[0], stream=None)]), kp=25)


def test_episodes_of_uneven_length_get_the_commands_that_they_get_alone():
    waves = [0.3 * np.sin(np.arange(frames)[:, None] / 9) for frames in (8, 70, 20, 9)]
    log = Episodes(
        [Episode(positions=wave) for wave in waves], Metadata(joint_names=("x",), control_hz=20)
    )
    for index, together in enumerate(retarget(log, arm="mass").episodes):
        alone = retarget(log.select([index]), arm="mass").episodes[0]
        np.testing.assert_allclose(together.commands, alone.commands, atol=1e-6)
