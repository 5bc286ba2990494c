"""A model's own gripper is found and measured, whatever its mechanism."""

import os
from pathlib import Path

import mujoco
import numpy as np
import pytest

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.sim.arm import load_arm
from gaingym.sim.mjcf import read_spec

FINGERS = """
<mujoco><worldbody><body name="palm"><geom size=".02"/>
  <body pos=".05 0 .06"><joint name="a" type="slide" axis="-1 0 0" range="0 .045"/>
    <geom type="box" size=".005 .01 .04"/></body>
  <body pos="-.05 0 .06"><joint name="b" type="slide" axis="{axis} 0 0" range="{range}"/>
    <geom type="box" size=".005 .01 .04"/></body>
</body></worldbody>{drive}</mujoco>"""
DRIVES = {
    "a tendon, on which more closes": {
        "axis": 1,
        "range": "0 .045",
        "drive": """<tendon><fixed name="t"><joint joint="a" coef="1"/><joint joint="b" coef="1"/>
            </fixed></tendon><equality><joint joint1="a" joint2="b"/></equality>
            <actuator><position tendon="t" kp="50" forcerange="-7 7"/></actuator>""",
    },
    "one driven finger": {
        "axis": -1,
        "range": "-.045 0",
        "drive": """<equality><joint joint1="a" joint2="b" polycoef="0 -1 0 0 0"/></equality>
            <actuator><motor joint="b" ctrlrange="-14 14"/></actuator>""",
    },
    "a motor each": {
        "axis": -1,
        "range": "-.045 0",
        "drive": """<actuator><motor joint="a" ctrlrange="-7 7"/>
            <motor joint="b" ctrlrange="-7 7"/></actuator>""",
    },
}


def spatial7_with(hand):
    spec = read_spec("spatial7")[0]
    spec.delete(spec.body("flange").geoms[1])
    spec.attach(hand, prefix="hand/", site="flange")
    return spec


@pytest.mark.parametrize("drive", DRIVES.values(), ids=DRIVES)
def test_any_drive_gives_the_gap_and_the_force_of_the_file(drive, expert_wins):
    spec = spatial7_with(mujoco.MjSpec.from_string(FINGERS.format(**drive)))
    gripper = load_arm(spec, gripper=True).gripper
    assert gripper.gap(np.array([-1, 0, 1])) == pytest.approx([0, 0.045, 0.09], abs=1e-3)
    assert gripper.squeeze == pytest.approx(7, rel=0.01)
    assert expert_wins(Core("pick", 2, arm=spec)).all()


JAW = """
<mujoco><compiler angle="radian"/><worldbody><body name="palm"><geom size=".02"/>
  <geom type="box" pos="-.005 0 .07" size=".005 .015 .05"/>
  <body pos=".005 0 .02"><joint name="jaw" axis="0 1 0" range="0 1.5"/>
    <geom type="box" pos="0 0 .05" size=".005 .015 .05"/></body>
</body></worldbody><actuator><motor joint="jaw" ctrlrange="-3 3"/></actuator></mujoco>"""
PARALLEL = FINGERS.format(**DRIVES["one driven finger"])
HANDS = {
    "with the friction of a large joint": PARALLEL.replace(
        "<worldbody>", '<default><joint frictionloss="8" damping="900"/></default><worldbody>'
    ),
    "whose fingers never meet": PARALLEL.replace('.05 0 .06"', '.026 0 .06"').replace(
        ".045", ".009"
    ),
    "with short fingers": PARALLEL.replace("0 .06", "0 .032").replace(".01 .04", ".01 .012"),
    "with a straight jaw that meets the cube's edge": JAW,
}


@pytest.mark.parametrize("hand", HANDS.values(), ids=HANDS)
def test_the_expert_picks_with_a_hand(hand, expert_wins):
    assert expert_wins(Core("pick", 2, arm=spatial7_with(mujoco.MjSpec.from_string(hand)))).all()


def test_a_hollow_finger_is_measured_by_its_hull_which_is_what_touches():
    hand = mujoco.MjSpec.from_string(PARALLEL)
    # Two thin rails, with nothing between them for a ray to meet.
    rails = [[x, y, z] for y in (-0.01, 0.01) for x in (-0.005, 0.005) for z in (-0.04, 0.04)]
    points = np.vstack([rails, np.multiply(rails, [1, 0.8, 1])])
    faces = [[0, 1, 2], [1, 3, 2], [0, 2, 8], [1, 0, 9], [4, 6, 5], [5, 6, 7], [4, 12, 6]]
    mesh = hand.add_mesh(name="rails", uservert=points.ravel(), userface=np.ravel(faces))
    mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
    for geom in hand.geoms[1:]:
        geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, mesh.name
    gripper = load_arm(spatial7_with(hand), gripper=True).gripper
    assert gripper.gaps[-1] == pytest.approx(0.09, abs=1e-3)


@pytest.mark.parametrize(
    ("height", "quat", "table"),
    [(0.9, [1, 0, 0, 0], 0.9), (1.5, [1, 0, 1, 0], None), (1.5, [0, 1, 0, 0], None)],
    ids=["pedestal", "wall", "ceiling"],
)
def test_the_table_is_found_for_an_arm_on_a(height, quat, table, expert_wins):
    room = mujoco.MjSpec()
    mount = room.worldbody.add_body(name="stand").add_body(pos=[1, 2, height], quat=quat)
    room.attach(read_spec("spatial7")[0], prefix="arm/", frame=mount.add_frame())
    core = Core("pick", 2, arm=room)
    level = core.task.table.origin[2]
    assert level == pytest.approx(table) if table else level < height - 0.1
    assert expert_wins(core).all()


def test_the_pads_press_with_that_force():
    core = Core("insert")
    core.reset(0, 0)
    for _ in range(10):
        core.step(np.array([[0.0] * 7 + [-1.0]]))
    model, force, total = core.sim.model, np.zeros(6), 0.0
    data = mujoco.MjData(model)
    mujoco.mj_setState(model, data, core.sim.batch.state[0], mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(model, data)
    for contact in range(data.ncon):
        mujoco.mj_contactForce(model, data, contact, force)
        total += force[0]
    assert total == pytest.approx(2 * core.arm.gripper.squeeze, rel=0.02)


def test_a_hand_that_cannot_grip_is_refused():
    text = FINGERS.format(**DRIVES["a motor each"]).replace("0 .045", "0 .002")
    with pytest.raises(InputError, match="gripper"):
        Core("pick", arm=spatial7_with(mujoco.MjSpec.from_string(text.replace("-.045", "-.002"))))


@pytest.mark.parametrize("arm", ["menagerie_so101"], indirect=True)
def test_our_so101_moves_and_weighs_as_the_published_one(arm):
    ours, theirs = load_arm("so101"), load_arm(arm)
    assert ours.joint_names == theirs.joint_names
    np.testing.assert_allclose(ours.limits, theirs.limits, atol=1e-4)
    poses = np.random.default_rng(0).uniform(-1.5, 1.5, (50, 5))
    wrists = [[arm.anchors(q)[-1] for q in poses] for arm in (ours, theirs)]
    np.testing.assert_allclose(*wrists, atol=1e-3)
    np.testing.assert_allclose(ours.gravity(poses), theirs.gravity(poses), atol=0.05)


@pytest.mark.parametrize("arm", ["fr3"], indirect=True)
@pytest.mark.filterwarnings("ignore")
def test_a_linkage_opens_as_far_as_its_maker_says(arm, expert_wins):
    spec = mujoco.MjSpec.from_file(arm)
    hand = Path(os.environ["GAINGYM_TEST_DATA"], "arms/robotiq_2f85/2f85.xml")
    spec.attach(mujoco.MjSpec.from_file(str(hand)), prefix="hand/", site="attachment_site")
    core = Core("pick", 1, arm=spec, kp=300, kd=30)
    assert core.arm.gripper.gaps[-1] == pytest.approx(0.085, abs=0.003)
    assert expert_wins(core).all()
