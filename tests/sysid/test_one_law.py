"""The environment and the twin's open-loop rollouts run the same law."""

from dataclasses import replace

import numpy as np
import pytest

from gaingym.envs.core import Core
from gaingym.sim.arm import load_arm
from gaingym.sim.servo import load_servo
from gaingym.sim.servo_drive import parameters_on
from gaingym.sim.servo_law import TERMS, Parameters
from gaingym.sysid.twin.open_loop import OpenLoop
from gaingym.sysid.windows import Trajectory, cut

RATE, FRAMES = 30, 45
SERVO = load_servo("sts3215").model_copy(
    update={"backlash": 0.03, "speed_limit": 1.0, "delay": 0.045, "encoder_step": 0.0}
)


def simulate():
    """The environment's trajectory under steps in the target, and its physics steps per frame."""
    settings = {"action_mode": "absolute", "radius": 99, "control_hz": RATE}
    core = Core("track", arm="so101", servo=SERVO, **settings)
    core.reset(0, 0, qpos=np.zeros(5))
    targets = np.random.default_rng(0).uniform(-0.3, 0.3, (3, 5)).repeat(FRAMES // 3, axis=0)
    positions = []
    for target in targets:
        positions.append(core.state.q[0].copy())
        core.step(target[None])
    gains = np.full(5, SERVO.p_gain), np.zeros(5)
    trajectory = Trajectory(np.array(positions), targets, np.ones(FRAMES, dtype=bool), *gains)
    return trajectory, int(core.sim.substeps[0])


def test_every_parameter_has_a_term():
    assert set(TERMS) == set(Parameters.model_fields)


def test_the_twins_rollout_is_the_environments():
    trajectory, substeps = simulate()
    arm = load_arm("so101")
    values = parameters_on(arm, SERVO) | {"zero": 0.0, "offset": 0.0, "compensated": 0.0}
    parameters = {name: np.full((1, 5), value) for name, value in values.items()}
    windows = cut([(trajectory, 0, FRAMES)], 1 / RATE, lead=5, velocity_span=1)
    windows = replace(windows, velocity=np.zeros((1, 5)))
    rollout = OpenLoop(arm, 1 / RATE, substeps)(parameters, windows)[0, 0]
    np.testing.assert_allclose(rollout, trajectory.positions, atol=1e-3)


def test_a_term_that_reads_the_joints_state_runs_at_every_physics_step(monkeypatch):
    expected, substeps = simulate()
    term, seen = TERMS["speed_limit"], []

    def watched(value, target, tick):
        seen.append(tick.q[0, 0].copy())
        return term.firmware(value, target, tick)

    monkeypatch.setitem(TERMS, "speed_limit", replace(term, firmware=watched, closed_form=False))
    assert simulate()[0].positions == pytest.approx(expected.positions, abs=1e-9)
    np.testing.assert_allclose(seen[::substeps], expected.positions, atol=1e-9)
