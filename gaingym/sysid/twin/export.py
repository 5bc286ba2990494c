"""The twin as a plain MJCF file."""

from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from gaingym.sim import mjcf
from gaingym.sim.chain import joint_name
from gaingym.sim.servo import stick
from gaingym.sim.servo_drive import parameters_on
from gaingym.sim.servo_law import TERMS, Parameters, friction_limit
from gaingym.sysid.twin.twin import Twin

_SHORTEST_PERIOD = 0.001  # s, the finest physics step at which the delay's buffer is long enough


def not_expressed(twin: Twin) -> list[str]:
    """Descriptions of the servo's terms that MJCF cannot express."""
    missing = []
    for name in Parameters.model_fields:
        if TERMS[name].not_in_mjcf and getattr(twin.servo, name):
            missing.append(TERMS[name].not_in_mjcf)
    if twin.servo.encoder_step:
        missing.append("the encoder's steps")
    return missing


def to_mjcf(twin: Twin, source: str) -> str:
    """The model `source` with the twin's servos and zeros. Its meshes stay where they are."""
    spec, model = mjcf.read_spec(source)
    servo, arm, n = twin.servo, twin.arm, twin.arm.n
    joints = {joint_name(model, joint.id): joint for joint in spec.joints}
    motors = {
        name: [motor for motor in spec.actuators if _drives(model, motor.id, joints[name].id)]
        for name in arm.joint_names
    }
    addresses = [model.jnt_qposadr[joints[name].id] for name in arm.joint_names]
    for name in arm.joint_names:
        joints[name].name = name
    servo.install(spec, arm.joint_names)
    friction = friction_limit(parameters_on(arm, servo), twin.weight)
    for index, (name, kp, kd) in enumerate(zip(arm.joint_names, *servo.gains(n), strict=True)):
        joint = joints[name]
        motor = motors[name][0] if motors[name] else spec.add_actuator(name=name)
        for other in motors[name][1:]:
            spec.delete(other)
        motor.target = name
        mjcf.make_servo(motor, mujoco.mjtTrn.mjTRN_JOINT, kp, kd)
        motor.delay = servo.delay
        motor.nsample = int(servo.delay / _SHORTEST_PERIOD + 2) if servo.delay else 0
        stick(joint, friction[index])
        if servo.torque_limit is None and np.isfinite(arm.torque_limit[index]):
            joint.actfrclimited, joint.actfrcrange = 1, arm.torque_range[index]
        joint.actgravcomp = servo.gravity_compensation
        # Shift the joint so that its position in this file equals the logged one.
        zero = twin.zeros[index]
        if spec.compiler.degree and arm.hinges[index]:
            zero *= 180 / np.pi
        joint.ref -= zero
        if model.jnt_limited[joint.id]:
            joint.range = joint.range - zero
    for key in spec.keys:
        qpos = np.array(model.key_qpos[key.id])
        qpos[addresses] -= twin.zeros
        key.qpos, key.ctrl = qpos.tolist(), []
    moving = model.body_rootid == model.body_rootid[model.jnt_bodyid[joints[arm.joint_names[0]].id]]
    for body in spec.bodies[1:]:
        if moving[body.id]:
            body.gravcomp = float(servo.gravity_compensation)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.timestep = min(spec.option.timestep, twin.fit.open_loop.step)
    spec.compile()
    root = ElementTree.fromstring(spec.to_xml())
    _make_asset_paths_absolute(root, spec)
    lacking = "; ".join(not_expressed(twin)) or "nothing"
    root.insert(0, ElementTree.Comment(f" Fitted by gaingym twin. Not expressed here: {lacking}. "))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _drives(model: mujoco.MjModel, actuator: int, joint: int) -> bool:
    on_joint = model.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_JOINT.value
    return bool(on_joint and model.actuator_trnid[actuator, 0] == joint)


def _make_asset_paths_absolute(root: ElementTree.Element, spec: mujoco.MjSpec) -> None:
    if root.find(".//*[@file]") is not None:
        compiler = root.find("compiler")
        if compiler is None:
            compiler = ElementTree.SubElement(root, "compiler")
        for key in ("meshdir", "texturedir"):
            compiler.set(key, str(Path(spec.modelfiledir, getattr(spec, key)).resolve()))
