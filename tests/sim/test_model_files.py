"""A model's gains, limits, inertia and constraints are kept, or it is refused with the cause."""

import copy

import mujoco
import numpy as np
import pytest

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.sim import mjcf
from gaingym.sim.actuator_probe import read_drives
from gaingym.sim.arm import load_arm

SERVOS = '<position joint="hip" kp="70" kv="6"/><position joint="knee" kp="40" kv="3"/>'
CORDS = """<tendon><fixed name="cord"><joint joint="knee" coef="-0.5"/></fixed>
<fixed name="both"><joint joint="hip" coef="1"/><joint joint="knee" coef="2"/></fixed></tendon>"""


def xml(motors=SERVOS, top="", joint="", mass=0.4):
    return f"""<mujoco>{top}<worldbody>
  <body name="thigh"><joint name="hip" axis="0 1 0" {joint}/>
    <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03" mass="2"/>
    <body name="shin" pos="0.3 0 0"><joint name="knee" axis="0 1 0" {joint}/>
      <geom type="capsule" fromto="0 0 0 0.15 0 0" size="0.01" mass="{mass}"/>
      <body pos="0.15 0 0"><site name="tip"/></body>
    </body>
  </body>
</worldbody><actuator>{motors}</actuator></mujoco>"""


def spec(*args, **kwargs):
    return mujoco.MjSpec.from_string(xml(*args, **kwargs))


def shipped(model):
    """As a worker gets it."""
    return mjcf.from_archive(mjcf.to_archive(mjcf.read_spec(model)[0]))


def free(arm, size=1, **kwargs):
    return Core("track", size, arm=arm, action_mode="absolute", radius=np.inf, **kwargs)


def hold(core, target, steps):
    seen = []
    for _ in range(steps):
        core.step(np.zeros((core.num_envs, core.arm.n)) + target)
        seen.append(core.sim.qpos.copy())
    return np.array(seen)


def pid_plugin(**config):
    keys = "".join(f'<config key="{key}" value="{value}"/>' for key, value in config.items())
    instance = f'<instance name="pid">{keys}</instance>'
    return f'<extension><plugin plugin="mujoco.pid">{instance}</plugin></extension>'


def plain_inertia(model, q):
    data, matrix = mujoco.MjData(model), np.empty((2, 2))
    data.qpos[:2] = q
    mujoco.mj_forward(model, data)
    for row, unit in zip(matrix, np.eye(2, model.nv), strict=True):
        column = np.empty(model.nv)
        mujoco.mj_mulM(model, data, column, unit)
        row[:] = column[:2]
    return matrix


def plain_torque(model, ctrl, q=0.0, speed=0.0):
    """The knee's driving and passive torque, after MuJoCo has stepped the actuators for 0.3 s."""
    data = mujoco.MjData(model)
    data.ctrl[:] = ctrl
    for _ in range(150):
        data.qpos[:], data.qvel[:] = [0, q], [0, speed]
        mujoco.mj_step(model, data)
    return data.qfrc_actuator[1] + data.qfrc_passive[1]


def random_drive(rng, kind):
    """A model with a random actuator on the knee, and a disabled one beside it."""
    kp, kv, most = rng.uniform([5, 0.1, 2], [200, 5, 20]).round(2)
    common = rng.choice(['joint="knee" ', 'tendon="cord" '])
    common += f'gear="{rng.choice([1, -2, 3.5])}" armature="{rng.choice([0, 0.02])}" '
    common += f'damping="{rng.choice([0, 0.3])}" '
    common += rng.choice(["", f'forcerange="{-most} {2 * most}"']) if kind[:2] != "dc" else ""
    drive = {
        "position": f'<position kp="{kp}" kv="{kv}" timeconst="0.01" ctrlrange="-1 1"',
        "delayed": f'<position kp="{kp}" kv="{kv}" delay="0.01" nsample="8"',
        "general": f'<general gainprm="{kp / 7}" biastype="affine" biasprm="0 {-kp} {-kv}"',
        "intvelocity": f'<intvelocity kp="{kp}" kv="{kv}" actrange="-1 1"',
        "pid": f'<pid kp="{kp}" kv="{kv}" slewmax="50" input="pos vel ff"',
        "plugin": '<plugin plugin="mujoco.pid" instance="pid" ctrlrange="-1 1"',
        "velocity": f'<velocity kv="{kv}"',
        "motor": '<motor ctrlrange="-3 5"',
        "filtered": '<general dyntype="filter" dynprm="0.01" gainprm="-4" actrange="-1 2"',
        "dcmotor": f'<dcmotor resistance="2" motorconst="{kv}" inductance="0 .01" ctrlrange="-9 9"',
        "dcservo": f'<dcmotor resistance="2" motorconst="1" input="pos" controller="{kp} 0 {kv}"',
    }[kind]
    motors = '<pid joint="hip" kp="9" kv="1" ctrlrange="-1 1"/>'
    motors += f'<position joint="knee" kp="500" group="3" armature="0.01"/>{drive} {common}/>'
    top = CORDS + '<option actuatorgroupdisable="3" gravity="0 0 0" integrator="implicitfast"/>'
    top += pid_plugin(kp=kp, kd=kv) * (kind == "plugin")
    return spec(motors, top, rng.choice(["", 'actuatorfrcrange="-11 13"']))


@pytest.mark.parametrize(
    "kind",
    [
        *("position", "delayed", "general", "intvelocity", "pid", "plugin", "velocity"),
        *("motor", "filtered", "dcmotor", "dcservo"),
    ],
)
def test_random_actuators_do_what_they_do_in_plain_mujoco(kind):
    rng = np.random.default_rng(list(kind.encode()))
    for _ in range(6):
        source = random_drive(rng, kind)
        arm, model = load_arm(shipped(source)), source.compile()
        assert (arm.kp[0], arm.kd[0]) == pytest.approx((9, 1))
        kp, kd = np.nan_to_num([arm.kp[1], arm.kd[1]])
        assert kp == pytest.approx(plain_torque(model, 0, q=-1e-4) / 1e-4, rel=1e-4, abs=1e-6)
        resists = plain_torque(model, 0, speed=-1e-3) / 1e-3
        assert kd + arm.damping[1] == pytest.approx(resists, rel=1e-4, abs=1e-6)
        assert arm.inertia(arm.home) == pytest.approx(plain_inertia(model, arm.home), rel=1e-4)
        # A servo is loaded by holding it far from its target, and a motor by its command.
        loads = [(0, far) if kp else (1e3 * far, 0) for far in (-1e3, 1e3)]
        ends = np.sort([plain_torque(model, *load) for load in loads])
        ends = np.where(np.abs(ends) > 500, [-np.inf, np.inf], ends)
        assert arm.torque_range[1] == pytest.approx(ends, rel=1e-4)


@pytest.mark.parametrize(
    "default",
    [
        '<pid kp="70" kv="6" slewmax="1" input="pos vel ff" velrange="-1 1" ffrange="-1 1"/>',
        '<dcmotor nominal="1 1 1" inductance="0 .1" input="pos" controller="70 0 6"/>',
        '<intvelocity kp="70" kv="6" actrange="-0.1 0.1" group="2"/>',
        '<general dyntype="filter" actdim="1" biastype="affine" biasprm="3 -70 -6"/>',
    ],
)
def test_actuators_given_by_defaults_become_the_same_servos(default):
    tag = default.split()[0]
    given = spec(f'{tag} joint="hip"/>{tag} joint="knee"/>', f"<default>{default}</default>")
    plain = hold(free(spec(), kp=70, kd=6), 0.3, 5)
    assert hold(free(given), 0.3, 5) == pytest.approx(plain)
    assert hold(free(shipped(given)), 0.3, 5) == pytest.approx(plain)


def test_an_attached_model_keeps_the_masses_of_its_own_compiler_options():
    whole = mujoco.MjSpec()
    whole.attach(spec(top='<compiler boundmass="0.7"/>'), "x", frame=whole.worldbody.add_frame())
    for source in (whole, shipped(whole)):
        inertia = plain_inertia(load_arm(source).model, 0.4)
        assert inertia == pytest.approx(plain_inertia(whole.compile(), 0.4), rel=1e-4)


def test_a_plain_motor_leaves_the_other_joints_their_gains():
    core = free(spec('<position joint="hip" kp="70" kv="6"/><motor joint="knee"/>'))
    inertia = core.inertia[1, 1]
    assert core.sim.kp[0] == pytest.approx([70, 100 * inertia])
    assert core.sim.kd[0] == pytest.approx([6, 20 * inertia])
    core.set_gains(kp=9)
    assert core.sim.kd[0] == pytest.approx([6, 6 * np.sqrt(inertia)])


def test_a_dc_motor_has_its_cold_stall_torque_and_its_no_load_speed():
    motor = (
        '<dcmotor joint="hip" nominal="24 3 8" ctrlrange="-24 24" thermal="5 40 0 0.004 25 25"/>'
    )
    core = free(spec(motor, '<option gravity="0 0 0"/>'), joints=["hip"], kp=50, kd=0)
    assert core.arm.torque_range[0] == pytest.approx([-3, 3])
    hold(core, 1000.0, 100)
    assert core.sim.qvel[0, 0] == pytest.approx(8, rel=1e-3)


def test_one_actuator_on_two_joints_is_shared_between_them():
    model = spec('<position name="m" tendon="both" kp="10" forcerange="-4 4"/>', CORDS).compile()
    drives = read_drives(model, model.qpos0, [0, 1])
    assert (drives.kp.tolist(), drives.linked) == ([30, 60], ["m"])
    assert drives.torque_range.tolist() == [[-4, 4], [-8, 8]]


@pytest.mark.parametrize(
    ("motors", "top", "message"),
    [
        ('<pid joint="knee" kp="30" ki="2"/>', "", "integral gain"),
        ('<pid joint="knee" kp="30" ki="2" imax="0.1"/>', "", "integral gain"),
        (
            '<plugin joint="knee" plugin="mujoco.pid" instance="pid" actdim="1"/>',
            pid_plugin(kp=30, ki=2),
            "integral gain",
        ),
        ('<dcmotor joint="knee" nominal="24 3 8" cogging="0.1 6 0"/>', "", "cogging"),
        ('<dcmotor joint="knee" nominal="24 3 8" lugre="100 1 0.1 0.2 0.1"/>', "", "LuGre"),
        ('<muscle joint="knee" lengthrange="-1 1"/>', "", "muscle"),
        ('<general joint="knee" biastype="affine" biasprm="0 5 0"/>', "", "negative"),
        ('<position name="m" tendon="both"/>', CORDS, "m drives several"),
        ('<motor site="tip" gear="0 0 1 0 0 0"/>', "", "drives several"),
        (SERVOS, CORDS + '<equality><tendon tendon1="both"/></equality>', "open chains"),
    ],
)
def test_what_a_pd_servo_cannot_stand_for_is_refused(motors, top, message):
    with pytest.raises(InputError, match=message):
        load_arm(spec(motors, top))


def test_a_spring_to_a_held_joint_is_refused_and_a_disabled_equality_is_not():
    with pytest.raises(InputError, match="tendon 'both'"):
        load_arm(spec(top=CORDS.replace('"both"', '"both" stiffness="3"')), joints=["hip"])
    tied = (
        '<equality><tendon tendon1="both"/></equality><option><flag equality="disable"/></option>'
    )
    assert load_arm(spec(top=CORDS + tied)).n == 2


@pytest.mark.parametrize(
    "top",
    [
        '<compiler boundmass="0.7" boundinertia="0.01"/>',
        '<compiler settotalmass="9"/>',
        '<compiler inertiafromgeom="true"/>',
        '<compiler inertiafromgeom="false"/>',
        '<compiler inertiagrouprange="0 0" balanceinertia="true"/>',
        '<compiler fusestatic="true" discardvisual="true" boundmass="0.1"/>',
        '<size njmax="300" nconmax="40" nstack="90000"/>',
    ],
)
@pytest.mark.filterwarnings("ignore:.*settotalmass")
def test_compiler_options_give_plain_mujocos_inertia_and_leave_a_tasks_objects_alone(top):
    last = 0.9 if "balance" in top else 0.02
    inertial = f'<inertial pos="0.1 0 0" mass="1.5" diaginertia="0.01 0.02 {last}"/><geom'
    text = xml(top=top).replace("<geom", inertial, 2 if "false" in top else 1)
    model = mujoco.MjModel.from_xml_string(text)
    source = mujoco.MjSpec.from_string(text)
    for arm in (source, shipped(source)):
        scene = Core("push", arm=arm).sim.model
        assert plain_inertia(scene, 0.4) == pytest.approx(plain_inertia(model, 0.4), rel=1e-4)
        assert scene.body("gaingym_puck").mass[0] == 0.3


@pytest.mark.parametrize(
    ("top", "home"),
    [
        ('<size nkey="2"/>', [0.6, 0.6]),
        ('<keyframe><key name="home" ctrl="1 1"/></keyframe>', [0.6, 0.6]),
        ('<keyframe><key/><key qpos="0.3 2"/></keyframe>', [0.3, 1.0]),
    ],
)
def test_the_home_pose_is_within_the_limits(top, home):
    source = spec(top='<compiler angle="radian"/>' + top, joint='range="0.2 1"')
    assert load_arm(source).home == pytest.approx(home)
    assert load_arm(shipped(source)).home == pytest.approx(home)


@pytest.mark.parametrize("name", ["arm.XML", "arm.mjcf", "arm.xml.txt", "arm.xml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_model_loads_however_it_was_saved(tmp_path, name, encoding):
    parts = tmp_path / "Büro 机器人" / "parts"
    parts.mkdir(parents=True)
    (parts / "arm.xml").write_text('<mujoco><asset><mesh file="parts\\foot.obj"/></asset></mujoco>')
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n"
    (parts / "foot.obj").write_text(corners + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    text = "<!-- Größe -->\n" + xml(top='<include file="parts\\arm.xml"/>')
    (parts.parent / name).write_text(text, encoding=encoding, newline="\r\n")
    for source in (parts.parent / name, shipped(parts.parent / name)):
        arm = load_arm(source)
        assert (arm.kp.tolist(), arm.model.nmesh) == ([70, 40], 1)


def test_a_urdf_keeps_its_effort_limit_and_what_is_bolted_on(tmp_path):
    inertia = '<inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/>'
    inertial = f'<inertial><mass value="2"/>{inertia}</inertial>'
    (tmp_path / "arm.URDF").write_text(f"""<robot name="r"><link name="base"/>
    <link name="arm">{inertial}</link><link name="tool">{inertial}</link>
    <joint name="turn" type="revolute"><parent link="base"/><child link="arm"/>
      <limit effort="5" lower="-1" upper="1"/></joint>
    <joint name="bolt" type="fixed"><parent link="arm"/><child link="tool"/>
      <origin xyz="0 0.5 0"/></joint></robot>""")
    for source in (tmp_path / "arm.URDF", shipped(tmp_path / "arm.URDF")):
        arm = load_arm(source)
        assert (arm.torque_limit[0], arm.inertia(arm.home)[0, 0]) == pytest.approx((5, 0.7))


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b"<mujoco><worldbody>"])
def test_a_broken_file_is_refused(tmp_path, content):
    (tmp_path / "arm.xml").write_bytes(content)
    with pytest.raises(InputError, match="cannot load the arm"):
        load_arm(tmp_path / "arm.xml")


@pytest.mark.parametrize("limit", ["", 'actuatorfrcrange="-20 20"'])
@pytest.mark.parametrize("mass", [0.4, 0.004])
def test_dry_friction_holds_a_joint_below_its_threshold_and_no_further(mass, limit):
    arm = spec(joint=f'frictionloss="0.8" {limit}', mass=mass)
    core = free(arm, 2, joints=["knee"], kp=10, kd=2)
    below, above = hold(core, [[0.07], [0.3]], 100)[-1, :, 0]
    assert abs(below) < 4e-4  # in 5 s, of the 0.07 rad that it is pulled towards
    assert above == pytest.approx(0.3 - 0.8 / 10, abs=1e-3)


def light_wrist(**kwargs):
    servos = '<position joint="hip" kp="900" kv="80"/><position joint="knee" kp="1200" kv="90"/>'
    return spec(servos, joint='actuatorfrcrange="-25 25"', mass=0.008, **kwargs)


@pytest.mark.parametrize("target", [[0.02, -0.01], [0.4, -0.8]])
def test_a_stiff_limited_servo_on_a_light_wrist_moves_as_it_does_at_a_tiny_step(target):
    source = light_wrist(top='<option gravity="0 0 0" timestep="1e-6" integrator="implicitfast"/>')
    core, model = free(source), source.compile()
    assert (core.sim.kd[0].tolist(), core.sim.substeps[0] < 500) == ([80, 90], True)
    data = mujoco.MjData(model)
    data.ctrl[:] = target
    for q in hold(core, target, 3)[:, 0]:
        mujoco.mj_step(model, data, 50_000)
        assert np.abs((q - data.qpos) / target).max() < 0.015


def test_a_light_wrist_moves_the_same_alone_in_a_batch_and_in_a_copy():
    batch = copy.deepcopy(free(light_wrist(), 2, kd=[[90], [0.5]]))
    alone = [hold(free(light_wrist(), kd=kd), 0.3, 2)[-1, 0] for kd in (90, 0.5)]
    assert hold(batch, 0.3, 2)[-1] == pytest.approx(np.array(alone), abs=0, rel=0)
