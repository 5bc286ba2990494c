"""The twin as a plain MJCF file."""

from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from gaingym.sim import mjcf
from gaingym.sim.chain import joint_name
from gaingym.sim.servo import stick
from gaingym.sysid.twin.twin import Twin

_SHORTEST_PERIOD = 0.001  # s, the finest physics step at which the delay's buffer is long enough


def not_expressed(twin: Twin) -> list[str]:
    """The parts of the servo that MJCF has no words for."""
    servo = twin.servo
    parts = {
        "friction that grows with the load (it has its mean in the log)": servo.load_friction,
        "the speed limit on the target": servo.speed_limit,
        "backlash": servo.backlash,
        "the encoder's steps": servo.encoder_step,
    }
    return [part for part, value in parts.items() if value]


def to_mjcf(twin: Twin, source: str) -> str:
    """The model `source` with the twin's servos and zeros. Its meshes stay where they are."""
    spec, model = mjcf.read_spec(source)
    servo, arm, n = twin.servo, twin.arm, twin.arm.n
    joints = {joint_name(model, joint.id): joint for joint in spec.joints}
    motors = {
        name: [one for one in spec.actuators if _drives(model, one.id, joints[name].id)]
        for name in arm.joint_names
    }
    addresses = [model.jnt_qposadr[joints[name].id] for name in arm.joint_names]
    for name in arm.joint_names:
        joints[name].name = name
    servo.install(spec, arm.joint_names)
    friction = servo.each("friction", n) + servo.load_friction * twin.weight
    for index, (name, kp, kd) in enumerate(zip(arm.joint_names, *servo.gains(n), strict=True)):
        joint, (motor, *others) = joints[name], motors[name] or [spec.add_actuator(name=name)]
        for other in others:
            spec.delete(other)
        motor.target = name
        mjcf.make_servo(motor, mujoco.mjtTrn.mjTRN_JOINT, kp, kd)
        motor.delay = servo.delay
        motor.nsample = int(servo.delay / _SHORTEST_PERIOD + 2) * bool(servo.delay)
        stick(joint, friction[index])
        if servo.torque_limit is None and np.isfinite(arm.torque_limit[index]):
            joint.actfrclimited, joint.actfrcrange = 1, arm.torque_range[index]
        joint.actgravcomp = servo.gravity_compensation
        # So that a position in this file is the log's.
        zero = twin.zeros[index] * (
            180 / np.pi if spec.compiler.degree and arm.hinges[index] else 1
        )
        joint.ref, joint.range = joint.ref - zero, joint.range - zero * model.jnt_limited[joint.id]
    for key in spec.keys:
        qpos = np.array(model.key_qpos[key.id])
        qpos[addresses] -= twin.zeros
        key.qpos, key.ctrl = qpos.tolist(), []
    moving = model.body_rootid == model.body_rootid[model.jnt_bodyid[joints[arm.joint_names[0]].id]]
    for body in spec.bodies[1:]:
        if moving[body.id]:
            body.gravcomp = float(servo.gravity_compensation)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.timestep = min(spec.option.timestep, twin.fit.runs.dt / twin.fit.runs.substeps)
    spec.compile()
    root = ElementTree.fromstring(spec.to_xml())
    _find_files_from_anywhere(root, spec)
    lacking = "; ".join(not_expressed(twin)) or "nothing"
    root.insert(0, ElementTree.Comment(f" Fitted by gaingym twin. Not expressed here: {lacking}. "))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _drives(model: mujoco.MjModel, actuator: int, joint: int) -> bool:
    on_joint = model.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_JOINT.value
    return bool(on_joint and model.actuator_trnid[actuator, 0] == joint)


def _find_files_from_anywhere(root: ElementTree.Element, spec: mujoco.MjSpec) -> None:
    if root.find(".//*[@file]") is not None:
        compiler = root.find("compiler")
        compiler = ElementTree.SubElement(root, "compiler") if compiler is None else compiler
        for key in ("meshdir", "texturedir"):
            compiler.set(key, str(Path(spec.modelfiledir, getattr(spec, key)).resolve()))
