"""Read an MJCF model and rewrite it as a bare PD-controlled arm."""

import copyreg
import io
import os
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import TypeAlias

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError, unknown_name
from gaingym.sim.chain import joint_name

BUILT_IN = ("planar2", "spatial7", "mass")
TIP = "gaingym_tip"
"""The name of the massless body, and of its site, that marks the tip in a rewritten model."""

_BODY_EQUALITIES = (mujoco.mjtEq.mjEQ_CONNECT.value, mujoco.mjtEq.mjEQ_WELD.value)

Source: TypeAlias = str | os.PathLike | mujoco.MjSpec


def read_spec(source: Source) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    """A private copy of a built-in arm, an MJCF file or an `MjSpec`, and its compiled model."""
    if not isinstance(source, Source):
        raise InputError(f"arm must be a name, an MJCF path or an MjSpec, got {source!r}.")
    if source in BUILT_IN:
        source = str(files("gaingym_assets") / "arms" / f"{source}.xml")
    if not isinstance(source, mujoco.MjSpec) and not Path(source).is_file():
        if Path(source).suffix or len(Path(source).parts) > 1:
            raise InputError(f"There is no MJCF file at {source}.")
        raise unknown_name("arm", str(source), BUILT_IN)
    try:
        if isinstance(source, mujoco.MjSpec):
            spec = source.copy()
        else:
            spec = mujoco.MjSpec.from_file(str(Path(source).absolute()))
        # Ample with the model's contacts off. MuJoCo's default of 13 MB for each MjData fragments
        # the heap of a process that makes many environments.
        spec.memory = 2**18 + 2**10 * (len(spec.bodies) + len(spec.tendons) + len(spec.joints) ** 2)
        return spec, spec.compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load the arm {source}: {str(error).strip()}") from None


def to_archive(spec: mujoco.MjSpec) -> bytes:
    """The model with its included files and meshes, as an MJZ archive."""
    spec = spec.copy()
    with tempfile.TemporaryDirectory() as scratch:
        spec.encode(f"{scratch}/model.mjz", spec.compile())
        return Path(scratch, "model.mjz").read_bytes()


def from_archive(content: bytes) -> mujoco.MjSpec:
    """The model in an MJZ archive."""
    return mujoco.MjSpec.from_zip(io.BytesIO(content))


# An environment holds specs, among its arguments too, and MuJoCo can neither copy nor pickle one.
copyreg.pickle(mujoco.MjSpec, lambda spec: (from_archive, (to_archive(spec),)))


def own_servos(model: mujoco.MjModel, chain: list[int]) -> tuple[Array, Array, Array]:
    """Kp (n,), Kd (n,) and the torque range (n, 2) that the model's actuators give its joints."""
    kp, kd = np.zeros((2, len(chain)))
    limits = np.tile([-np.inf, np.inf], (len(chain), 1))
    for i, joint in enumerate(chain):
        drives = _actuators_on(model, joint)
        if len(drives):
            limits[i] = sum(_torque_range(model, drive) for drive in drives)
        for drive in drives[model.actuator_biastype[drives] == mujoco.mjtBias.mjBIAS_AFFINE.value]:
            kp[i] -= model.actuator_biasprm[drive, 1] * model.actuator_gear[drive, 0] ** 2
            kd[i] -= model.actuator_biasprm[drive, 2] * model.actuator_gear[drive, 0] ** 2
        if model.jnt_actfrclimited[joint]:
            limits[i] = np.clip(limits[i], *model.jnt_actfrcrange[joint])
    return kp, kd, limits


def _actuators_on(model: mujoco.MjModel, joint: int) -> Array:
    direct = model.actuator_trntype <= mujoco.mjtTrn.mjTRN_JOINTINPARENT.value
    return np.flatnonzero(direct & (model.actuator_trnid[:, 0] == joint))


def _torque_range(model: mujoco.MjModel, drive: int) -> Array:
    force = np.array([-np.inf, np.inf])
    is_motor = model.actuator_biastype[drive] == mujoco.mjtBias.mjBIAS_NONE.value
    if is_motor and model.actuator_ctrllimited[drive]:
        force = np.sort(model.actuator_ctrlrange[drive] * model.actuator_gainprm[drive, 0])
    if model.actuator_forcelimited[drive]:
        force = np.clip(force, *model.actuator_forcerange[drive])
    return np.sort(force * model.actuator_gear[drive, 0])


def rewrite(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    chain: list[int],
    tip: tuple[int, Array],
    limits: Array,
) -> None:
    """Leave in `spec` only the joints of `chain`, each with one servo and gravity compensation.

    Every other joint is welded at its pose in `data`, so joint positions and velocities are the
    whole state. The model's own contacts are turned off; a task adds the ones it needs.
    """
    bodies = {body.id: body for body in spec.bodies}
    joints = {joint.id: joint for joint in spec.joints}
    _drop_couplings(spec, model, chain)
    for element in (*spec.keys, *spec.sensors, *spec.actuators, *spec.pairs):
        spec.delete(element)
    _weld(spec, model, data, bodies, [joints[j] for j in joints if j not in chain], chain)

    for index, limit in zip(chain, limits, strict=True):
        joint = joints[index]
        joint.name = joint_name(model, index)
        for drive in _actuators_on(model, index):
            # A motor's own inertia and drag stay with the joint when the motor is replaced.
            joint.armature += model.actuator_armature[drive] * model.actuator_gear[drive, 0] ** 2
            joint.damping[0] += model.actuator_damping[drive] * model.actuator_gear[drive, 0] ** 2
        # Through the motors, so that holding the arm up counts against their limits.
        joint.actgravcomp = True
        joint.actfrclimited = int(np.isfinite(limit).all())
        joint.actfrcrange = limit if joint.actfrclimited else [0, 0]
        servo = spec.add_actuator(name=joint.name, target=joint.name)
        servo.trntype = mujoco.mjtTrn.mjTRN_JOINT
        servo.set_to_position(kp=1, kv=1)
        # The model's defaults class may carry any of these.
        servo.dyntype, servo.gear = mujoco.mjtDyn.mjDYN_NONE, [1, 0, 0, 0, 0, 0]
        servo.ctrllimited = servo.forcelimited = servo.actlimited = 0
        servo.inheritrange = servo.armature = servo.delay = servo.nsample = 0
        servo.damping[:] = servo.biasprm[:1] = 0
    for index, body in bodies.items():
        body.gravcomp = float(index > 0)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0

    body, point = tip
    local = data.xmat[body].reshape(3, 3).T @ (point - data.xpos[body])
    # Forces act at a body's centre of mass, so wind on the tip needs a body of its own.
    marker = bodies[body].add_body(name=TIP, pos=local, ipos=[0, 0, 0], explicitinertial=True)
    marker.add_site(name=TIP, pos=[0, 0, 0], group=5)

    bits = mujoco.mjtDisableBit
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.enableflags = spec.option.disableactuator = 0
    spec.option.disableflags &= ~(bits.mjDSBL_ACTUATION.value | bits.mjDSBL_AUTORESET.value)
    for bit in (bits.mjDSBL_CONTACT, bits.mjDSBL_SENSOR, bits.mjDSBL_ISLAND):
        spec.option.disableflags |= bit.value


def skip_idle_stages(model: mujoco.MjModel) -> None:
    """Turn off the constraint solver and gravity in a rewritten model where they can do nothing."""
    bits, data = mujoco.mjtDisableBit, mujoco.MjData(model)
    touches = not model.opt.disableflags & bits.mjDSBL_CONTACT.value
    if not (touches or model.ntendon or model.jnt_limited.any() or model.dof_frictionloss.any()):
        model.opt.disableflags |= bits.mjDSBL_CONSTRAINT.value
    mujoco.mj_kinematics(model, data)
    # Hinges about the vertical stay so in every pose, and gravity has no torque about them.
    hinges = (model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value).all()
    if hinges and not np.cross(data.xaxis, model.opt.gravity).any():
        model.opt.disableflags |= bits.mjDSBL_GRAVITY.value


def _drop_couplings(spec: mujoco.MjSpec, model: mujoco.MjModel, chain: list[int]) -> None:
    """Delete equalities, and tendons over held joints. Refuse those that tie arm joints."""
    for equality in list(spec.equalities):
        ends = [model.eq_obj1id[equality.id], model.eq_obj2id[equality.id]]
        if model.eq_type[equality.id] == mujoco.mjtEq.mjEQ_JOINT.value:
            ties_arm = any(end in chain for end in ends)
        elif model.eq_type[equality.id] in _BODY_EQUALITIES:
            if model.eq_objtype[equality.id] == mujoco.mjtObj.mjOBJ_SITE.value:
                ends = model.site_bodyid[ends]
            moved_by = [_carriers(model, end) & set(chain) for end in ends]
            ties_arm = moved_by[0] != moved_by[1]
        else:
            ties_arm = False
        if ties_arm and model.eq_active0[equality.id]:
            raise InputError(
                f"The equality constraint {equality.name or equality.id!r} ties the arm's joints. "
                "gaingym controls open chains only."
            )
    held = []
    for tendon in spec.tendons:
        wraps = model.tendon_adr[tendon.id] + np.arange(model.tendon_num[tendon.id])
        over = model.wrap_objid[wraps][model.wrap_type[wraps] == mujoco.mjtWrap.mjWRAP_JOINT.value]
        if not np.isin(over, chain).all():
            held.append(tendon)
    for element in (*spec.equalities, *held):
        spec.delete(element)


def _carriers(model: mujoco.MjModel, body: int) -> set[int]:
    own = set(np.flatnonzero(model.jnt_bodyid == body).tolist())
    return own | _carriers(model, model.body_parentid[body]) if body else own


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
