"""Loading other people's models."""

import gymnasium
import mujoco
import numpy as np
import pytest

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.sim.arm import load_arm

# Three links with plain motors, two fingers, a loose box, and no keyframe.
ROBOT = """
<mujoco>
  <default><geom type="capsule" size="0.02"/><joint axis="0 0 1" armature="0.1"/></default>
  <worldbody>
    <body name="one" pos="0 0 0.2"><joint name="a"/><geom fromto="0 0 0 0.3 0 0"/>
      <body name="two" pos="0.3 0 0"><joint name="b" {second}/><geom fromto="0 0 0 0.2 0 0"/>
        <site name="middle" pos="0.2 0 0"/>
        <body name="three" pos="0.2 0 0"><joint name="c"/><geom fromto="0 0 0 0.1 0 0"/>
          <body pos="0.1 0.02 0"><joint name="left_finger"/><geom fromto="0 0 0 0.05 0 0"/></body>
          <body pos="0.1 -0.02 0"><joint name="right_finger"/><geom fromto="0 0 0 0.05 0 0"/></body>
        </body>
      </body>
    </body>
    <body name="box" pos="1 1 0"><freejoint/><geom type="box" size="0.02 0.02 0.02"/></body>
  </worldbody>
  <actuator><motor joint="a" gear="20" ctrlrange="-1 2"/><motor joint="c"/></actuator>
  {more}
</mujoco>
"""


def robot(second="", more=""):
    return mujoco.MjSpec.from_string(ROBOT.format(second=second, more=more))


def test_a_spec_loads_with_its_gripper_held_and_is_left_unchanged():
    spec = robot()
    before = spec.to_xml()
    arm = load_arm(spec)
    assert spec.to_xml() == before
    assert arm.joint_names == ["a", "b", "c"]
    assert arm.tips(np.zeros((1, 3)))[0] == pytest.approx([0.65, 0, 0.2])
    assert arm.reach == pytest.approx(0.65)
    assert arm.torque_range.tolist() == [[-20, 40], [-np.inf, np.inf], [-np.inf, np.inf]]


@pytest.mark.parametrize("task", ["slalom", "reach", "push", "track"])
def test_plain_motors_get_gains_with_which_the_expert_succeeds(task, expert_wins):
    assert expert_wins(Core(task, 10, arm=robot())).all()


def test_a_file_and_its_spec_make_the_same_environment(tmp_path):
    (tmp_path / "robot.xml").write_text(ROBOT.format(second="", more=""))
    ends = []
    for arm in (tmp_path / "robot.xml", str(tmp_path / "robot.xml"), robot()):
        env = gymnasium.make("gaingym/Reach-v0", arm=arm)
        env.reset(seed=0)
        ends.append(env.step(np.full(3, 0.5))[0].tolist())
    assert ends[0] == ends[1] == ends[2]


@pytest.mark.parametrize(
    ("kwargs", "joints", "x"),
    [
        ({"tip": "middle"}, ["a", "b"], 0.5),
        ({"tip": "three"}, ["a", "b", "c"], 0.5),
        ({"joints": ["a", "c"]}, ["a", "c"], 0.65),
        ({"joints": ["b"], "tip": "middle"}, ["b"], 0.5),
    ],
)
def test_joints_and_tip_can_be_named(kwargs, joints, x):
    env = gymnasium.make("gaingym/Track-v0", arm=robot(), **kwargs).unwrapped
    assert env.core.arm.joint_names == joints
    assert env.action_space.shape == (len(joints),)
    assert env.core.sim.tip[0] == pytest.approx([x, 0, 0.2])


def test_a_joint_left_out_is_held_at_the_keyframe():
    key = f'<keyframe><key name="home" qpos="0 {np.pi / 2} 0 0 0 1 1 0 1 0 0 0"/></keyframe>'
    arm = load_arm(robot(more=key), joints=["a", "c"])
    assert arm.tips(np.zeros((1, 2)))[0] == pytest.approx([0.3, 0.35, 0.2])


@pytest.mark.parametrize(
    ("parts", "kwargs", "message"),
    [
        ({"second": 'type="ball"'}, {}, "'b' is a ball joint"),
        ({"more": '<equality><joint joint1="a" joint2="b"/></equality>'}, {}, "open chains"),
        ({}, {"tip": "box"}, "floating base"),
        ({}, {"tip": "midle"}, "Did you mean 'middle'"),
        ({}, {"joints": ["a", "d"]}, "Unknown joint 'd'"),
        ({}, {"joints": ["b", "a"]}, "from base to tip"),
        ({}, {"joints": "a"}, "list of joint names"),
        ({}, {"joints": ["a", "c"], "tip": "middle"}, "not between the base and the tip"),
    ],
)
def test_what_cannot_be_controlled_is_refused(parts, kwargs, message):
    with pytest.raises(InputError, match=message):
        load_arm(robot(**parts), **kwargs)


def test_a_floating_base_is_refused():
    spec = robot()
    spec.delete(spec.joint("a"))
    spec.body("one").add_freejoint(name="root")
    with pytest.raises(InputError, match="floating base"):
        gymnasium.make("gaingym/Reach-v0", arm=spec)


@pytest.mark.parametrize(
    ("arm", "joints", "kp", "torque"),
    [("fr3", 7, 4500, 87), ("panda", 7, 4500, 87), ("so_arm100", 5, 50, 3.5)],
    indirect=["arm"],
)
def test_a_real_arm_keeps_its_gains_limits_kinematics_and_inertia(arm, joints, kp, torque):
    loaded, model = load_arm(arm), mujoco.MjModel.from_xml_path(arm)
    assert (loaded.n, loaded.kp[0], loaded.torque_limit[0]) == (joints, kp, torque)
    data, last, local = mujoco.MjData(model), model.jnt_bodyid[joints - 1], []
    mujoco.mj_resetDataKeyframe(model, data, 0)
    for pose in np.random.default_rng(0).uniform(*loaded.limits.T, (3, joints)):
        data.qpos[:joints] = pose
        mujoco.mj_forward(model, data)
        local.append((loaded.tips(pose[None])[0] - data.xpos[last]) @ data.xmat[last].reshape(3, 3))
        column = np.empty(model.nv)
        mujoco.mj_mulM(model, data, column, np.arange(model.nv) < joints)
        assert loaded.inertia(pose).sum(axis=1) == pytest.approx(column[:joints])
    # The tip is fixed to the last link, at the far end of the hand.
    assert np.ptp(local, axis=0).max() < 1e-9
    assert 0.08 < np.linalg.norm(local[0]) < 0.25
