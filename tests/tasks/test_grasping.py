"""Pick, Insert and Drawer: the experts win and recover, and no shortcut does."""

from itertools import product

import gymnasium
import numpy as np
import pytest

from gaingym import data
from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.recording import record
from gaingym.measure.rollout import rollout
from gaingym.retarget.retargeting import retarget
from gaingym.sim.kinematics import apply, joint_motion

TASKS = ("pick", "insert", "drawer")


def drive(core, policy):
    """Each simulation's success, and its state as it ended. `policy` maps a state to commands."""
    core.reset(0, np.arange(core.num_envs))
    active, won, last = np.ones(core.num_envs, bool), False, core.state.values.copy()
    while active.any():
        outcome = core.step(policy(core.state), active)
        last[active] = core.state.values[active]
        won |= active & outcome.success
        active &= ~(outcome.terminated | outcome.truncated)
    return won, type(core.state)(last, core.state.layout)


def moving(core, state, velocity, grip):
    """Commands that move the hand at `velocity`, in the table's coordinates."""
    twist = np.c_[apply(core.task.table.axes.T, velocity), 0 * velocity]
    wanted = joint_motion(core.arm.frames(state.q)[2], twist, 0.25, 0.01)
    return np.c_[core.controller.command(state.q, state.qd, wanted), grip + 0 * state.step]


@pytest.mark.parametrize(
    ("task", "arm"),
    [
        *product(TASKS, ("so101", "panda")),
        *product(["pick"], ("menagerie_so101", "so_arm100", "fr3")),
    ],
    indirect=["arm"],
)
def test_the_expert_wins_on_other_arms(task, arm, expert_wins):
    assert expert_wins(Core(task, 2, arm=arm)).all()


@pytest.mark.parametrize(
    "setting",
    [
        *({"action_mode": mode} for mode in ("absolute", "velocity", "tip")),
        *({"kp": kp, "kd": kd} for kp, kd in ((40, 2), (40, 20), (1000, 10), (1000, 200))),
        {"delay": 0.08},
        {"control_hz": 5},
        {"gravity_compensation": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("task", TASKS)
def test_the_expert_wins_under_other_controllers(task, setting, expert_wins):
    assert expert_wins(Core(task, 2, **setting)).all()


@pytest.mark.parametrize("arm", ["planar2", "mass"])
def test_an_arm_that_cannot_grasp_is_told_why(arm):
    with pytest.raises(InputError, match="4 joints or more"):
        Core("pick", arm=arm)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("grip", "steps"), [(1.0, (26, 32)), (-1.0, (0, 14))])
def test_the_expert_recovers_from_a_drop_and_from_closing_too_soon(task, grip, steps):
    core = Core(task, 4)
    steps = (2, 8) if (task, grip) == ("insert", 1) else steps

    def clumsy(state):
        commands = core.expert(state)
        commands[(steps[0] <= state.step) & (state.step < steps[1]), -1] = grip
        return commands

    assert drive(core, clumsy)[0].all()


def test_a_cube_that_is_pushed_or_dragged_to_the_goal_loses():
    core = Core("pick", 4)

    def drag(state):
        along = moving(core, state, state.to_goal * [3, 3, 0] - [0, 0, 0.005], -1)
        return np.where(core.task.holds(state)[:, None], along, core.expert(state))

    def push(state):
        way = state.to_goal / np.linalg.norm(state.to_goal, axis=1, keepdims=True)
        behind = state.to_object - 0.06 * way
        over = np.linalg.norm(behind[:, :2], axis=1, keepdims=True) > 0.01
        approach = 4 * (behind + over * [0, 0, 0.06])
        return moving(core, state, np.where(state.step[:, None] < 40, approach, 0.1 * way), -1)

    for cheat in (drag, push):
        won, last = drive(core, cheat)
        assert not won.any()
        assert (last.slid > 0.09).any()


@pytest.mark.parametrize("task", ["pick", "insert"])
def test_an_object_that_is_dropped_onto_its_goal_has_not_been_placed(task):
    core, dropped = Core(task, 6), np.zeros(6, bool)

    def drop(state):
        high = core.task.holds(state) & (state.object[:, 2] > 0.035)
        dropped[:] |= high & (np.linalg.norm(state.to_goal[:, :2], axis=1) < 0.003)
        hover = moving(core, state, 4 * (state.to_goal + np.array([0, 0, 0.05])), -1)
        hover[dropped] = [0] * 7 + [1]
        return np.where((dropped | core.task.holds(state))[:, None], hover, core.expert(state))

    won, last = drive(core, drop)
    assert dropped.all()
    assert core.task.at_goal(last).any()
    assert not won.any()


def test_a_drawer_that_is_hooked_open_loses():
    core = Core("drawer", 4)

    def hook(state):
        # An open finger comes down behind the handle, beside its stalk.
        spot = state.to_object + np.array([0.04, 0.025, 0])
        over = np.linalg.norm(spot[:, :2], axis=1, keepdims=True) > 0.003
        pull = np.array([-0.1, 0, 0])
        return moving(
            core,
            state,
            np.where(state.step[:, None] < 50, 4 * (spot + over * [0, 0, 0.06]), pull),
            0.9,
        )

    won, last = drive(core, hook)
    assert not won.any()
    assert (last.slid > 0.03).any()


@pytest.mark.parametrize("task", ["insert", "drawer"])
def test_the_same_slip_breaks_a_stiff_arms_run_and_not_a_compliant_ones(task):
    forces = []
    for kp, kd in ((60, 12), (2000, 400)):
        core = Core(task, 3, kp=kp, kd=kd)

        def sidling(state, core=core):
            commands = core.expert(state)
            engaged = core.task.holds(state) & (state.object[:, 2] < 0.018 + (task == "drawer"))
            slip = moving(
                core, state, np.tile([0, 0.06 if task == "drawer" else 0.04, 0], (3, 1)), 0
            )
            return commands + engaged[:, None] * (slip - moving(core, state, np.zeros((3, 3)), 0))

        won, last = drive(core, sidling)
        forces.append(last.force.max())
        assert won.all() == (kp == 60)
    assert forces[1] > core.task.force_limit


@pytest.mark.parametrize("task", TASKS)
def test_a_batch_is_its_single_environments_and_a_replay_repeats(task):
    setup = Setup(task, {"gust": 1.0, "delay": 0.03, "action_mode": "tip"})
    runs = rollout(setup, None, 3, 3)
    core = setup.core()
    core.reset(3, 2)
    for step, command in enumerate(runs.commands[2, : runs.lengths[2]]):
        np.testing.assert_array_equal(core.expert(core.state)[0], command)
        core.step(command[None])
        np.testing.assert_array_equal(core.state.values[0], runs.values[2, step + 1])


def test_the_table_stops_the_arm_and_the_object_under_any_push():
    core = Core("insert", 2, kp=3000, kd=100, force_limit=1e9)
    for _ in range(30):
        core.step(moving(core, core.state, np.tile([0, 0, -1.0], (2, 1)), np.array([-1, 1])))
        assert core.state.object[:, 2].min() > -0.003
        assert core.state.hand[:, 2].min() > 0
    assert core.sim.peak_force.min() > 100


def test_the_info_and_the_table_say_where_a_run_failed(command, results):
    env = gymnasium.make("gaingym/Pick-v0", arm="so101")
    obs, _ = env.reset(seed=0)
    infos = []
    while not infos or not infos[-1]["is_success"]:
        obs, *_, info = env.step(env.unwrapped.expert(obs))
        infos.append(info)
    assert list(dict.fromkeys(info["stage"] for info in infos)) == [0, 1, 2, 3]
    weight = 9.81 * 800 * env.unwrapped.core.task.width**3
    assert infos[2]["contact_force"] == pytest.approx(weight, rel=0.02)

    with open("idle.py", "w") as file:
        file.write("def act(obs):\n    return [0.0] * 6\n")
    command("evaluate idle:act --task pick --arm so101 --episodes 3 --gust 0 --out run")
    (row,) = results("run")
    assert (row["failed_at_approach"], row["failed_at_carry"]) == ("1", "0")


@pytest.mark.parametrize("task", TASKS)
def test_a_recording_is_stored_and_retargeted_with_its_gripper(task, tmp_path):
    pytest.importorskip("pyarrow")
    data.write(record(Setup(task, {"action_mode": "tip"}), 2), tmp_path / "set", "lerobot")
    demos = data.read(tmp_path / "set")
    assert (demos[0].positions.shape[1], demos[0].commands.shape[1]) == (8, 7)
    result = retarget(demos, kp=60, kd=15, action_mode="absolute", control_hz=10)
    assert result.success.value == 1
    assert result.max_error < 0.02


def test_cameras_need_no_opengl_until_an_image_is_wanted_and_no_blind_learner_takes_them(command):
    assert Core("pick", cameras=["wrist"]).observer.space()["pixels"]["wrist"].shape == (96, 96, 3)
    with pytest.raises(InputError, match="Did you mean 'wrist'"):
        Core("pick", cameras=["wirst"])
    refused = command("compare --task pick --cameras front --learners kernel", status=2)
    assert "reads no images" in refused.err
