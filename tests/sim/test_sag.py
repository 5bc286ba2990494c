"""An arm whose weight is not compensated."""

import gymnasium
import mujoco
import numpy as np
import pytest
from scipy.optimize import brentq

from gaingym import ENVIRONMENTS
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.measure.recording import record
from gaingym.retarget.retargeting import retarget

pytestmark = pytest.mark.usefixtures("undrawn")

PENDULUM = """<mujoco><worldbody><body><joint axis="0 1 0" armature="0.1"/>
<geom pos="0.5 0 0" size="0.01" mass="2"/></body></worldbody></mujoco>"""
SAGGING = {"arm": "spatial7", "gravity_compensation": False}


def settled(**arguments):
    arm = mujoco.MjSpec.from_string(PENDULUM)
    fixed = {"action_mode": "absolute", "kp": 40, "kd": 8, "steps": 100, "radius": 3.0}
    env = gymnasium.make("gaingym/Track-v0", arm=arm, **fixed, **arguments).unwrapped
    env.reset(seed=0)
    return [env.step(env.to_action([0.0]))[0][0] for _ in range(100)][-1]


def sag(kp):
    return brentq(lambda q: kp * q - 2 * 9.81 * 0.5 * np.cos(q), 0, 2)


def test_an_arm_sags_until_its_stiffness_holds_its_weight():
    assert settled() == pytest.approx(0, abs=1e-9)
    assert settled(gravity_compensation=False) == pytest.approx(sag(40), rel=1e-4)


@pytest.mark.parametrize("task", ENVIRONMENTS.values())
@pytest.mark.parametrize("mode", ["delta", "absolute", "velocity"])
@pytest.mark.parametrize("more", [{}, {"kp": 60, "kd": 10, "delay": 0.03}])
def test_the_expert_holds_the_weight_itself(task, mode, more, expert_wins):
    assert expert_wins(Core(task, 4, action_mode=mode, **SAGGING, **more)).all()


def test_demonstrations_can_be_retargeted_to_an_arm_that_sags():
    demos = record(Setup("reach", {"arm": "spatial7"}), 3)
    done = retarget(demos, gravity_compensation=False)
    assert (done.success.value, done.max_error < 0.005) == (1, True)


def test_the_switch_is_a_flag_and_a_column(command, results):
    flags = "compare --task track --arm spatial7 --learners expert --episodes 2 --seeds 1"
    for out, switch in enumerate(["--no-gravity-compensation", "--gravity-compensation false"]):
        command(flags, switch, f"--out {out}")
        (row,) = results(str(out))
        assert (row["gravity_compensation"], row["success"]) == ("False", "1")
        assert "amplification: the theory assumes ideal servos" in row["missing"]
