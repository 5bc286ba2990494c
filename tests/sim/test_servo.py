"""A servo that is data: its law against closed forms, its file, and the commands that take it."""

import copy
import json
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

from gaingym import ENVIRONMENTS
from gaingym.data import read
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.sim.servo import load_servo

pytestmark = pytest.mark.usefixtures("undrawn")

# A weight of 2 N·m when the joint is at 0, pulling towards positive angles.
LEVER = """<mujoco><option gravity="0 0 -10"/><worldbody><body><joint axis="0 1 0"/>
<geom pos="0.2 0 0" size="0.01" mass="1"/></body></worldbody></mujoco>"""
PLAIN = {
    "format": "gaingym servo", "version": 1, "stiffness": 5.0, "p_gain": 16, "damping": 4.0,
    "armature": 0.01,
}  # fmt: skip


def run(targets, servo, rate=100, **more):
    """The joint's position after each target."""
    arm, fixed = mujoco.MjSpec.from_string(LEVER), {"action_mode": "absolute", "radius": 99}
    core = Core("track", arm=arm, servo=PLAIN | servo, control_hz=rate, steps=9999, **fixed, **more)
    core.reset(0, 0, qpos=0)
    return np.array(
        [(core.step(np.array([[target]])), core.state.q[0, 0])[1] for target in targets]
    )


@pytest.mark.parametrize("p_gain", [16, 64])
def test_it_sags_by_its_weight_over_its_stiffness(p_gain):
    q = run([0.0] * 100, {}, p_gain=p_gain)[-1]
    assert 5 * p_gain * q == pytest.approx(2 * np.cos(q), rel=1e-3)
    assert run([0.0] * 100, {"gravity_compensation": True})[-1] == pytest.approx(0, abs=1e-9)


def test_friction_that_grows_with_the_load_stops_it_short_from_either_side():
    servo = {"friction": 0.2, "load_friction": 0.3}
    for start, side in ((-0.3, -1), (0.3, 1)):
        q = run([start] * 100 + [0.0] * 200, servo)[-1]
        weight = 2 * np.cos(q)
        assert 80 * q == pytest.approx(weight + side * (0.2 + 0.3 * weight), rel=0.01)


@pytest.mark.parametrize("rate", [10, 100])
@pytest.mark.parametrize(
    ("limit", "speed"), [({"speed_limit": 1.5}, 1.5), ({"torque_limit": 8}, 2)]
)
def test_its_top_speed_is_the_firmwares_or_the_motors(limit, speed, rate):
    positions = run([9.0] * 2 * rate, limit, rate)
    near = np.abs(positions - np.pi / 2).argmin()  # where it hangs, and bears nothing
    assert np.diff(positions)[near] * rate == pytest.approx(speed, rel=0.04)


def test_delay_backlash_and_the_encoder():
    level = {"gravity_compensation": True}
    prompt, late = (run([0.1] * 20, level | {"delay": delay}) for delay in (0.0, 0.05))
    np.testing.assert_allclose(late[5:], prompt[:-5], atol=1e-9)
    there_and_back = run([0.1] * 100 + [0.0] * 100, level | {"backlash": 0.02})
    assert there_and_back[[99, 199]] == pytest.approx([0.09, 0.01], abs=1e-6)
    assert run([0.013] * 100, level | {"encoder_step": 0.01})[-1] == pytest.approx(0.01, abs=1e-6)
    obs, _ = gymnasium.make("gaingym/Reach-v0", arm="so101", servo="sts3215").reset(seed=0)
    ticks = obs[:5] * 4096 / (2 * np.pi)
    np.testing.assert_allclose(ticks, ticks.round(), atol=1e-9)


@pytest.mark.parametrize("task", ENVIRONMENTS.values())
def test_the_expert_wins_on_a_hobby_servo(task, expert_wins):
    assert expert_wins(Core(task, 4, arm="so101", servo="sts3215", control_hz=30)).all()


def test_each_episodes_drawn_servo_is_one_of_the_draws_in_any_batch_or_copy():
    def after_a_step(size, episodes, **more):
        core = Core("track", size, arm="so101", servo="sts3215-12v", action_mode="absolute", **more)
        core.reset(0, episodes)
        core.step(np.zeros((size, 5)))
        core = copy.deepcopy(core)
        for _ in range(3):
            core.step(np.zeros((size, 5)))
        return core.state.q

    together = after_a_step(6, np.arange(6), servo_draw="episode")
    np.testing.assert_allclose(together[4:5], after_a_step(1, 4, servo_draw="episode"), atol=1e-12)
    assert len(np.unique(together[:, 1].round(6))) > 3
    each = np.vstack([after_a_step(1, 0, servo_draw=index) for index in range(16)])
    assert (
        np.abs(together[:, None] - each).max(axis=2).min(axis=1).max() < 0.01 * np.abs(each).max()
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"damping": -1}, "damping"),
        ({"armature": "0.01"}, "armature"),
        ({"friction": [0.1, float("nan")]}, "friction"),
        ({"dampng": 1}, "Did you mean 'damping'"),
        ({"version": 2}, "version 2"),
        ({"kp": 3}, "stiffness and p_gain"),
        ({"p_gain": 300}, "p_max"),
        ({"draws": [{"stiffness": 1, "damping": 1}]}, "draws.0.armature"),
        ({"damping": [1, 2, 3]}, "damping"),
    ],
)
def test_a_bad_file_is_refused_by_its_field(tmp_path, change, named):
    (tmp_path / "servo.json").write_text(json.dumps(PLAIN | change))
    with pytest.raises(InputError, match=named):
        gymnasium.make("gaingym/Reach-v0", servo=tmp_path / "servo.json")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"servo": "sts3215", "kp": 10}, "p_gain alone"),
        ({"servo": "sts3215", "p_gain": 255}, "at most 254"),
        ({"servo": "sts3215", "action_mode": "velocity"}, "not velocities"),
        ({"p_gain": 16}, "needs a servo"),
        ({"servo": "sts3125"}, "Did you mean"),
    ],
)
def test_gains_that_the_servo_cannot_take_are_refused(arguments, named):
    with pytest.raises(InputError, match=named):
        Core("reach", **arguments)


def test_a_policy_and_a_dataset_remember_their_servo(command, results):
    Path("mine.json").write_text(load_servo("sts3215").to_json())
    few = "--episodes 4 --seeds 1"
    command(
        "compare --arm so101 --servo mine.json --p-gain 24 --posts 1",
        "--learners kernel --demos 3 --out a",
        few,
    )
    (trained,) = results("a")
    policy = Path("a", trained["policy"])
    for out, flags in (("b", ""), ("c", "--p-gain 48"), ("d", "--servo sts3215-12v")):
        command("evaluate", policy, few, f"--out {out} {flags}")
    assert results("b")[0]["torque_jitter"] == trained["torque_jitter"]
    kp = [float(results(out)[0]["kp"]) for out in "bcd"]
    assert kp == pytest.approx([24 * 0.481, 48 * 0.481, 24 * 1.22])

    command("record --arm so101 --servo mine.json --p-gain 24 --posts 1 --episodes 3 --out demos")
    Path("mine.json").unlink()
    assert "retargeted" not in command("compare --dataset demos --learners kernel --out e", few).err
    assert float(results("e")[0]["torque_jitter"]) == pytest.approx(
        float(trained["torque_jitter"]), rel=0.02
    )
    assert (
        "retargeted"
        in command("compare --dataset demos --p-gain 8 --learners kernel --out f", few).err
    )
    command("record --episodes 1 --out demos --overwrite")


def test_demonstrations_are_retargeted_onto_a_servo_and_off_it(command):
    command("record --arm so101 --task reach --episodes 3 --out ideal")
    for source, out, servo in (("ideal", "real", "sts3215 --p-gain 32"), ("real", "back", "ideal")):
        done = json.loads(command(f"retarget {source} --out {out} --servo {servo} --json").out)
        assert (done["success"]["value"], done["rms_error"]["value"] < 0.02) == (1, True)
    assert read("real").metadata.kp[0] == pytest.approx(32 * 0.481)
    assert read("back").metadata.kp[0] == 17


def test_predict_takes_the_servos_linear_part(command):
    output = json.loads(
        command("predict --arm so101 --servo sts3215 --p-gain 32 --simulate 4 --json").out
    )
    assert output["kp"] == pytest.approx([32 * 0.481] * 5)
    assert "friction" in [departure["cause"] for departure in output["outside_model"]]
