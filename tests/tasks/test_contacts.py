"""A grasp is judged by MuJoCo's contacts: shortcuts lose, and every honest grip wins."""

import mujoco
import numpy as np
import pytest

from gaingym.envs.core import Core
from gaingym.tasks import Pick

GAINS = [{"kp": 100, "kd": 10}, {"kp": 1000, "kd": 100}]


class Script:
    """Steers one episode in tip mode. Its moves do nothing once the episode has ended."""

    def __init__(self, task, episode, **settings):
        self.core = Core(task, action_mode="tip", **settings)
        self.core.reset(0, episode)
        self.over = self.won = False

    @property
    def now(self):
        return self.core.state[0]

    def opening(self, widths):
        return self.core.task.gripper.opening_for(widths * self.core.task.width)

    def send(self, command):
        if not self.over:
            outcome = self.core.step(np.reshape(command, (1, -1)))
            self.over, self.won = outcome.terminated[0] or outcome.truncated[0], outcome.success[0]

    def expert(self, until=lambda now: False):
        while not (self.over or until(self.now)):
            self.send(self.core.expert(self.core.state))

    def go(self, way, grip, seconds=1.2, turn=lambda now: 0.0, tilt=0.0):
        for _ in range(round(seconds / self.core.dt)):
            now = self.now
            step = np.array(way(now), float)
            step *= min(1.0, 0.05 / max(np.linalg.norm(step), 1e-9))
            self.send([*step, tilt - now.hand_tilt[1], now.hand_tilt[0], turn(now), grip])


def still(now):
    return [0, 0, 0]


def above_goal(height):
    return lambda now: now.to_goal + np.array([0, 0, height])


def dropped(script, pinch):
    script.expert(until=lambda now: now.object[2] > 0.01 and not now.unheld)
    script.go(
        above_goal(0.045), -1, 3, lambda now: -now.heading * (script.core.task.start_opening < 0)
    )
    script.go(still, 1, 0.6)
    assert script.core.task.at_goal(script.core.state)[0]
    script.go(lambda now: now.to_object, 1)
    script.go(lambda now: now.to_object, script.opening(pinch), 0.6)
    script.go(still, 1)


@pytest.mark.parametrize("gains", GAINS, ids=str)
@pytest.mark.parametrize("pinch", [1.15, 0.0], ids=["mimed", "pinched"])
def test_a_cube_that_fell_on_its_goal_is_not_placed_by_closing_on_it_there(gains, pinch):
    script = Script("pick", 0, **gains)
    dropped(script, pinch)
    assert not script.won
    script.expert()
    assert script.won


@pytest.mark.parametrize("gains", GAINS, ids=str)
def test_a_cube_that_is_dragged_on_one_edge_loses(gains):
    script = Script("pick", 1, force_limit=1e4, **gains)
    script.expert(until=lambda now: now.step > 5 and not now.unheld)

    def on_its_edge(now):
        edge = now.object[2] - 0.02 * np.abs(now.object_tilt).sum()
        return [*np.clip(now.to_goal[:2], -0.02, 0.02), -edge - 0.006]

    script.go(lambda now: [0, 0, on_its_edge(now)[2]], -1, 1, tilt=0.3)
    script.go(on_its_edge, -1, 7, tilt=0.3)
    assert script.over
    assert not script.won
    assert script.now.slid > 0.09


@pytest.mark.parametrize("gains", GAINS, ids=str)
@pytest.mark.parametrize("episode", range(3))
def test_a_cube_that_is_gripped_across_its_corners_wins(gains, episode):
    script = Script("pick", episode, **gains)
    side = np.sign(script.now.turn)

    def diagonal(now):
        return (now.turn - side * 0.75 + np.pi / 4) % (np.pi / 2) - np.pi / 4

    script.go(lambda now: now.to_object + np.array([0, 0, 0.07]), 1, 2, diagonal)
    script.go(lambda now: now.to_object, 1, 1.2, diagonal)
    script.go(still, -1, 0.5)
    script.go(lambda now: [0, 0, 0.06 - now.object[2]], -1)
    assert script.core.task.gripper.gap(script.now.gripper) > 1.3 * 0.04
    script.go(above_goal(0.06), -1, 2)
    script.go(above_goal(0.0), -1)
    script.go(still, 1)
    assert script.won


@pytest.mark.parametrize("gains", GAINS, ids=str)
def test_a_drawer_that_one_finger_pulls_open_loses(gains):
    script = Script("drawer", 0, **gains)

    def along_the_rail(now):
        return np.clip(np.pi / 2 - now.hand_heading, -0.4, 0.4)

    for height in (0.06, 0.021):
        offset = np.array([0, 0, height])
        script.go(lambda now, up=offset: now.to_object + up, script.opening(1.6), 2, along_the_rail)

    def pull(now):
        return [-0.03, now.to_object[1], now.to_object[2] + 0.021]

    script.go(pull, script.opening(1.18), 6, along_the_rail)
    assert script.over
    assert not script.won
    assert script.now.slid > 0.03


def test_pick_is_lost_by_ramming_the_table():
    script = Script("pick", 0, kp=1000, kd=100)
    script.go(lambda now: [0, 0, -0.05], -1, 3)
    assert script.over
    assert script.now.force > 50
    assert script.now.step < 60


@pytest.mark.parametrize("arm", ["spatial7", "so101", "panda", "so_arm100"], indirect=True)
@pytest.mark.parametrize("task", ["pick", "drawer"])
def test_held_is_what_mujocos_own_list_of_contacts_shows(task, arm):
    core = Core(task, arm=arm)
    model, agreed, held = core.sim.model, [], []
    data, thing = mujoco.MjData(model), model.body("gaingym_object").id
    core.reset(0, 0)
    while not core.step(core.expert(core.state)).terminated[0]:
        data.qpos[:] = core.sim.qpos[0]
        if model.nmocap:
            data.mocap_pos[:], data.mocap_quat[:] = (part[0] for part in core.sim.fixtures)
        mujoco.mj_forward(model, data)
        bodies = model.geom_bodyid[data.contact.geom]
        touching = set(bodies[(bodies == thing).any(axis=1)].ravel()) - {thing}
        links = {model.body_weldid[body] for body in touching} - {0}
        held.append(len(links) > 1)
        agreed.append(held[-1] == (core.state.unheld[0] == 0))
    assert 5 < sum(held) < len(held) - 5
    assert len(agreed) - sum(agreed) <= 2  # the sensors lag the positions by one physics step


def test_a_loose_box_rests_on_another():
    class Tower(Pick):
        def build(self, scene):
            super().build(scene)
            body = scene.spec.worldbody.add_body(name="top")
            body.add_freejoint(name="top")
            scene.add_box(body, [0.015] * 3, [0, 0, 0], (1, 0, 0, 1), loose=True)

        def start(self, draws):
            start = super().start(draws)
            start.joints["top"] = start.joints["gaingym_object"] + 0.05 * np.eye(7)[2]
            return start

    core = Core(Tower)
    core.reset(0, 0)
    for _ in range(10):
        core.step(np.array([[0.0] * 7 + [1.0]]))
    assert core.task.table.local(core.sim.qpos[:, -7:-4])[0, 2] == pytest.approx(0.055, abs=0.001)
