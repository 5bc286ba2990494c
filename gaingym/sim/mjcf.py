"""Read an MJCF model and rewrite it as a bare PD-controlled arm."""

import copyreg
import io
import json
import os
import tempfile
import zipfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import TypeAlias

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError, unknown_name
from gaingym.sim.actuator_probe import Drives
from gaingym.sim.chain import joint_name, joints_above, moment_arms
from gaingym.sim.ros_packages import find_ros_meshes
from gaingym.sim.servo import stick

BUILT_IN = ("planar2", "spatial7", "so101", "mass")
TIP = "gaingym_tip"
"""The name of the massless body and the site that mark the end effector in a rewritten model."""

_BODY_EQUALITIES = (mujoco.mjtEq.mjEQ_CONNECT.value, mujoco.mjtEq.mjEQ_WELD.value)
_MASS_OPTIONS = (
    *("boundmass", "boundinertia", "settotalmass"),
    *("inertiafromgeom", "inertiagrouprange"),
)
_PASSIVE = ("_stiffness", "_stiffnesspoly", "_damping", "_dampingpoly")

Source: TypeAlias = str | os.PathLike | mujoco.MjSpec


def as_source(value: object) -> Source:
    """`value`, after checking that it is a name, a path or an `MjSpec`."""
    if not isinstance(value, Source):
        raise InputError(f"arm must be a name, an MJCF path or an MjSpec, got {value!r}.")
    return value


def read_spec(source: Source) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    """A private copy of a built-in arm, an MJCF file or an `MjSpec`, and its compiled model."""
    if as_source(source) in BUILT_IN:
        source = str(files("gaingym_assets") / "arms" / f"{source}.xml")
    if not isinstance(source, mujoco.MjSpec) and not Path(source).is_file():
        if Path(source).suffix or len(Path(source).parts) > 1:
            raise InputError(f"There is no MJCF file at {source}.")
        raise unknown_name("arm", str(source), BUILT_IN)
    try:
        spec = source.copy() if isinstance(source, mujoco.MjSpec) else _parse(Path(source))
        spec.njmax = spec.nconmax = spec.nstack = -1  # older forms of `memory`
        # Ample with the model's contacts off. MuJoCo's default of 13 MB for each MjData fragments
        # the heap of a process that makes many environments.
        spec.memory = 2**18 + 2**10 * (len(spec.bodies) + len(spec.tendons) + len(spec.joints) ** 2)
        return spec, spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load the arm {source}: {str(error).strip()}") from None


def _parse(path: Path) -> mujoco.MjSpec:
    if zipfile.is_zipfile(path):
        return from_archive(path.read_bytes())
    # MuJoCo's parser cannot read UTF-16, and Python's rejects models that MuJoCo accepts.
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")
    # MuJoCo picks its parser by the exact suffix. An alias in the same folder keeps includes and
    # meshes resolvable.
    alias = f"{path.absolute()}.xml"
    try:
        spec = mujoco.MjSpec.from_file(alias, include={alias: text.encode() or b" "})
    except ValueError as error:
        raise ValueError(str(error).replace(alias, str(path))) from None
    find_ros_meshes(spec, path)
    return spec


def to_archive(spec: mujoco.MjSpec) -> bytes:
    """The model with its included files and meshes, as an MJZ archive."""
    spec = spec.copy()
    _keep_masses(spec, spec.compile())  # an archive loses the options of attached models
    with tempfile.TemporaryDirectory() as scratch:
        spec.encode(f"{scratch}/model.mjz", spec.compile())
        return Path(scratch, "model.mjz").read_bytes()


def from_archive(content: bytes) -> mujoco.MjSpec:
    """The model in an MJZ archive."""
    return mujoco.MjSpec.from_zip(io.BytesIO(content))


# An environment holds specs, among its arguments too, and MuJoCo can neither copy nor pickle one.
copyreg.pickle(mujoco.MjSpec, lambda spec: (from_archive, (to_archive(spec),)))


def rewrite(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    chain: list[int],
    tip: tuple[int, Array],
    drives: Drives,
    kept: Sequence[int] = (),
) -> None:
    """Leave in `spec` only the joints of `chain`, each with one servo and gravity compensation.

    Every other joint but a gripper's `kept` ones is welded at its pose in `data`. The model's own
    contacts are turned off; a task adds the ones it needs.
    """
    bodies = {body.id: body for body in spec.bodies}
    joints = {joint.id: joint for joint in spec.joints}
    _keep_masses(spec, model)
    _keep_rotors(spec, model)
    _drop_couplings(spec, model, data, chain, kept)
    for element in (*spec.keys, *spec.sensors, *spec.actuators, *spec.pairs):
        spec.delete(element)
    moving = [*chain, *kept]
    _weld(spec, model, data, bodies, [joints[j] for j in joints if j not in moving], moving)
    for index in kept:
        joints[index].name = joint_name(model, index)

    for index, limit, drag in zip(chain, drives.torque_range, drives.drag, strict=True):
        joint = joints[index]
        joint.name = joint_name(model, index)
        joint.damping[0] += drag
        stick(joint, joint.frictionloss)
        # Through the motors, so that holding the arm up counts against their limits.
        joint.actgravcomp = True
        joint.actfrclimited = int(np.isfinite(limit).all())
        joint.actfrcrange = limit if joint.actfrclimited else [0, 0]
        servo = spec.add_actuator(name=joint.name, target=joint.name)
        make_servo(servo, mujoco.mjtTrn.mjTRN_JOINT, 1.0, 1.0)
    for index, body in bodies.items():
        body.gravcomp = float(index > 0)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0

    body, point = tip
    local = data.xmat[body].reshape(3, 3).T @ (point - data.xpos[body])
    # Forces act at a body's centre of mass, so wind on the end effector needs its own body.
    marker = bodies[body].add_body(name=TIP, pos=local, ipos=[0, 0, 0], explicitinertial=True)
    marker.add_site(name=TIP, pos=[0, 0, 0], group=5)

    bits = mujoco.mjtDisableBit
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.enableflags = spec.option.disableactuator = 0
    for bit in (bits.mjDSBL_ACTUATION, bits.mjDSBL_AUTORESET, bits.mjDSBL_REFSAFE):
        spec.option.disableflags &= ~bit.value
    for bit in (bits.mjDSBL_CONTACT, bits.mjDSBL_SENSOR, bits.mjDSBL_ISLAND):
        spec.option.disableflags |= bit.value


def make_servo(
    servo: mujoco.MjsActuator, transmission: mujoco.mjtTrn, kp: float, kd: float
) -> None:
    """Make an actuator a plain PD servo without limits."""
    servo.trntype = transmission
    servo.set_to_position(kp=kp, kv=kd)
    # The model's defaults class may carry any of these.
    servo.dyntype, servo.gear = mujoco.mjtDyn.mjDYN_NONE, [1, 0, 0, 0, 0, 0]
    servo.ctrllimited = servo.forcelimited = servo.actlimited = 0
    servo.inheritrange = servo.armature = servo.delay = servo.nsample = 0
    servo.damping[:] = servo.biasprm[:1] = 0


def skip_idle_stages(model: mujoco.MjModel, fixed_drag: bool) -> None:
    """Turn off the constraint solver, gravity and passive forces where they can do nothing.

    `fixed_drag` promises that no simulation is given joint damping of its own.
    """
    bits, data = mujoco.mjtDisableBit, mujoco.MjData(model)
    touches = not model.opt.disableflags & bits.mjDSBL_CONTACT.value
    if not (touches or model.ntendon or model.jnt_limited.any() or model.dof_frictionloss.any()):
        model.opt.disableflags |= bits.mjDSBL_CONSTRAINT.value
    mujoco.mj_kinematics(model, data)
    # Hinges about the vertical stay so in every pose, and gravity has no torque about them.
    hinges = (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value).all()
    if hinges and not np.cross(data.xaxis, model.opt.gravity).any():
        model.opt.disableflags |= bits.mjDSBL_GRAVITY.value
        forces = [name for name in dir(model) if name.endswith(_PASSIVE)]
        others = touches or model.nflex or model.nplugin or model.opt.density or model.opt.viscosity
        if fixed_drag and not (others or any(getattr(model, name).any() for name in forces)):
            model.opt.disableflags |= bits.mjDSBL_SPRING.value | bits.mjDSBL_DAMPER.value


def _keep_masses(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Make masses that compiler options set explicit, so that the options affect no new body."""
    plain = mujoco.MjSpec().compiler
    compilers = [spec.compiler, *(body.compiler for body in spec.bodies)]  # attached models' too
    if all(
        np.array_equal(getattr(compiler, name), getattr(plain, name))
        for compiler in compilers
        for name in _MASS_OPTIONS
    ):
        return
    for body in spec.bodies[1:]:
        compiled = model.body(body.id)
        body.explicitinertial, body.mass, body.inertia = True, compiled.mass[0], compiled.inertia
        body.ipos, body.iquat = compiled.ipos, compiled.iquat
        body.fullinertia[0], body.ialt.type = np.nan, mujoco.mjtOrientation.mjORIENTATION_QUAT
    # Not those of attached models, which a copy shares with the user's own spec.
    for name in _MASS_OPTIONS:
        setattr(spec.compiler, name, getattr(plain, name))


def _keep_rotors(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Give each actuator's own inertia and drag to its joint or tendon, as it will be replaced."""
    joints, tendons = ({part.id: part for part in parts} for parts in (spec.joints, spec.tendons))
    for actuator in spec.actuators:
        if actuator.armature or actuator.damping.any():
            parts = tendons if actuator.trntype == mujoco.mjtTrn.mjTRN_TENDON else joints
            part = parts[model.actuator_trnid[actuator.id, 0]]
            part.armature += actuator.armature * actuator.gear[0] ** 2
            part.damping[:] += actuator.damping * actuator.gear[0] ** 2


def _drop_couplings(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    chain: list[int],
    kept: Sequence[int],
) -> None:
    """Delete equalities, and tendons over held joints. Refuse those that act on the arm."""
    on_arm = np.count_nonzero(moment_arms(model, data.qpos, chain, "tendon"), axis=(0, 2)) > 0
    bits = mujoco.mjtDisableBit
    off = model.opt.disableflags & (bits.mjDSBL_EQUALITY.value | bits.mjDSBL_CONSTRAINT.value)
    held: list[mujoco.MjsEquality | mujoco.MjsTendon] = []
    for equality in spec.equalities:
        ties_arm = in_gripper = False
        ends = [model.eq_obj1id[equality.id], model.eq_obj2id[equality.id]]
        if model.eq_type[equality.id] == mujoco.mjtEq.mjEQ_JOINT.value:
            ties_arm = any(end in chain for end in ends)
            in_gripper = all(end in kept for end in ends if end >= 0)
        elif model.eq_type[equality.id] == mujoco.mjtEq.mjEQ_TENDON.value:
            ties_arm = any(on_arm[end] for end in ends if end >= 0)
            in_gripper = bool(
                kept and moment_arms(model, data.qpos, kept, "tendon")[:, ends[0]].any()
            )
        elif model.eq_type[equality.id] in _BODY_EQUALITIES:
            if model.eq_objtype[equality.id] == mujoco.mjtObj.mjOBJ_SITE.value:
                ends = model.site_bodyid[ends]
            moved_by = [set(chain).intersection(joints_above(model, end)) for end in ends]
            ties_arm = moved_by[0] != moved_by[1]
            in_gripper = any(set(kept).intersection(joints_above(model, end)) for end in ends)
        if ties_arm and model.eq_active0[equality.id] and not off:
            raise InputError(
                f"The equality constraint {equality.name or equality.id!r} ties the arm's joints. "
                "gaingym controls open chains only."
            )
        if not in_gripper:
            held.append(equality)
    for tendon in spec.tendons:
        wraps = model.tendon_adr[tendon.id] + np.arange(model.tendon_num[tendon.id])
        over = model.wrap_objid[wraps][model.wrap_type[wraps] == mujoco.mjtWrap.mjWRAP_JOINT.value]
        if np.isin(over, [*chain, *kept]).all():
            continue
        forces = [*tendon.stiffness, *tendon.damping, tendon.frictionloss, tendon.armature]
        if on_arm[tendon.id] and (any(forces) or model.tendon_limited[tendon.id]):
            raise InputError(
                f"The tendon {tendon.name or tendon.id!r} ties the arm to a joint that is held "
                "rigid. Name that joint in `joints`, or remove the tendon."
            )
        held.append(tendon)
    for element in held:
        spec.delete(element)


def _weld(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    bodies: dict[int, mujoco.MjsBody],
    held: list[mujoco.MjsJoint],
    chain: list[int],
) -> None:
    # With the arm's joints at their reference, a body's offset comes from held joints alone.
    posed = mujoco.MjData(model)
    posed.qpos[:] = data.qpos
    posed.qpos[model.jnt_qposadr[chain]] = model.qpos0[model.jnt_qposadr[chain]]
    mujoco.mj_kinematics(model, posed)
    for index in {int(model.jnt_bodyid[joint.id]) for joint in held}:
        body, parent = bodies[index], model.body_parentid[index]
        undo, quat = np.empty((2, 4))
        mujoco.mju_negQuat(undo, posed.xquat[parent])
        mujoco.mju_mulQuat(quat, undo, posed.xquat[index])
        body.set_frame(bodies[parent].add_frame())
        body.pos = posed.xmat[parent].reshape(3, 3).T @ (posed.xpos[index] - posed.xpos[parent])
        body.quat, body.alt.type = quat, mujoco.mjtOrientation.mjORIENTATION_QUAT
    for joint in held:
        spec.delete(joint)
