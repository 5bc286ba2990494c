"""The world that holds an arm: a task's objects, and what may touch."""

from functools import cached_property
from typing import Any

import mujoco

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim import mjcf
from gaingym.sim.arm import Arm

PAIR = "gaingym_pair"
"""Begins the name of a sensor between two bodies, which does not count towards `contact_force`."""
TABLE = "gaingym_table"
_HARD = 0.01  # s, the time constant of a contact in a grasp
_NET_FORCE = 3  # a contact sensor's `reduce`
_TABLE_COLOUR = (0.86, 0.84, 0.8, 1.0)
_DEFAULTS = {
    "geom": (
        *("type", "size", "pos", "quat", "fromto", "mass", "density", "rgba", "material", "group"),
        *("contype", "conaffinity", "condim", "friction", "solref", "solimp", "margin", "gap"),
        "priority",
    ),
    "joint": (
        *("type", "pos", "axis", "ref", "range", "limited", "armature", "damping", "stiffness"),
        *("springref", "frictionloss", "actfrclimited", "actfrcrange"),
    ),
}


class Scene:
    """An arm, and whatever a task and a servo add to it. Joints that they add follow the arm's.

    Attributes:
        longest_substep: a cap on the physics step, in seconds.
    """

    def __init__(self, arm: Arm) -> None:
        self.arm = arm
        self.longest_substep = float("inf")

    @cached_property
    def spec(self) -> mujoco.MjSpec:
        """The model to edit, which starts as the bare arm with all its contacts off."""
        spec = self.arm.spec.copy()
        # New elements would otherwise inherit the arm's defaults, such as its motors' inertia.
        plain = mujoco.MjSpec()
        for kind, names in _DEFAULTS.items():
            for name in names:
                value = getattr(getattr(plain.default, kind), name)
                setattr(getattr(spec.default, kind), name, value)
        return spec

    @property
    def tip(self) -> mujoco.MjsBody:
        """The massless body at the end effector."""
        return self.spec.body(mjcf.TIP)

    def allow_contact(self, longest_substep: float) -> None:
        """Let the geoms that a task adds collide, at a physics step of at most these seconds."""
        self._enable("CONTACT", "CONSTRAINT")
        self.longest_substep = min(self.longest_substep, longest_substep)

    def sense_touch(self, radius: float) -> None:
        """Report the force on the end effector within `radius` metres as `contact_force`."""
        sphere = mujoco.mjtGeom.mjGEOM_SPHERE
        self.tip.add_site(name="gaingym_touch", type=sphere, size=[radius] * 3, group=5)
        self._sense_site("gaingym_touch")

    def add_table(self, centre: Array, half: Array, quaternion: Array) -> None:
        """A table top at `centre` (3,), and the settings that contacts in a grasp need.

        It is drawn `half` (2,) metres each way, but has no edge, so nothing falls off or through.
        """
        self.allow_contact(longest_substep=_HARD / 2)
        option, usual = self.spec.option, mujoco.MjOption()
        # With these, friction holds an object between two pads without creeping.
        option.cone, option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10.0
        for name in ("solver", "iterations", "ls_iterations", "tolerance", "noslip_iterations"):
            setattr(option, name, getattr(usual, name))
        self.spec.memory += 2**21
        table = self.spec.worldbody.add_body(name=TABLE, pos=centre, quat=quaternion)
        plane = self.add_box(table, [*half, 1.0], [0, 0, 0], (0, 0, 0, 0))
        plane.type, plane.group, plane.condim = mujoco.mjtGeom.mjGEOM_PLANE, 5, 3
        top = self.add_box(table, [*half, 0.01], [0, 0, -0.0098], _TABLE_COLOUR)
        top.conaffinity = 0
        self.sense_contact(table)

    def add_box(
        self, body: mujoco.MjsBody, half: Any, at: Any, colour: Any, loose: bool = False
    ) -> mujoco.MjsGeom:
        """A hard box that the arm and `loose` boxes touch. `half` and `at` are (3,) in metres."""
        box = body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=half, pos=at, rgba=colour)
        box.contype = 2 if loose else 0
        box.conaffinity, box.condim = 3, 4
        # Above any that a model gives its fingers, so that every gripper meets the same surface.
        box.priority = 99 if loose else 100
        box.friction = [1.0, 0.005, 0.0001]
        box.solref, box.solimp[:3] = [_HARD, 1.0], [0.99, 0.999, 0.001]
        return box

    def sense_contact(self, body: mujoco.MjsBody, net: bool = False) -> None:
        """Count the force on a body towards `contact_force`.

        That is the sum of the contacts' normal forces or, with `net`, their resultant.
        """
        if net:
            self._sense_net_force(body.name)
        else:
            body.add_site(name=body.name, size=[100.0] * 3, group=5)
            self._sense_site(body.name)

    def _sense_site(self, site: str) -> None:
        touch = mujoco.mjtSensor.mjSENS_TOUCH
        self.spec.add_sensor(type=touch, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=site)
        self._enable("SENSOR")

    def sense_grip(self, name: str) -> None:
        """Sense how the gripper and the table touch the body `name`; see `Physics.squeeze`."""
        hand = self.tip.parent
        links = [hand, *hand.find_all("body")]
        links = [link for link in links if any(geom.contype for geom in link.geoms)]
        for index, link in enumerate(links):
            link.name = link.name or f"gaingym_link_{index}"
        for other in (TABLE, *(link.name for link in links)):
            sensor = self._sense_net_force(name)
            sensor.name = f"{PAIR} {name} {other}"
            sensor.reftype, sensor.refname = mujoco.mjtObj.mjOBJ_BODY, other

    def sense_pair(self, name: str, other: str) -> None:
        """Sense whether two bodies press on each other; see `Physics.touched`."""
        if self.spec.sensor(title := f"{PAIR}_on {name} {other}") is None:
            sensor = self._sense_net_force(name)
            sensor.name, sensor.reftype, sensor.refname = title, mujoco.mjtObj.mjOBJ_BODY, other

    def _sense_net_force(self, body: str) -> mujoco.MjsSensor:
        contact = mujoco.mjtSensor.mjSENS_CONTACT
        sensor = self.spec.add_sensor(type=contact, objtype=mujoco.mjtObj.mjOBJ_BODY, objname=body)
        sensor.intprm[:] = 1 << mujoco.mjtConDataField.mjCONDATA_FORCE.value, _NET_FORCE, 1
        self._enable("SENSOR")
        return sensor

    def _enable(self, *stages: str) -> None:
        for stage in stages:
            self.spec.option.disableflags &= ~getattr(mujoco.mjtDisableBit, f"mjDSBL_{stage}").value

    def compile(self) -> mujoco.MjModel:
        """A new model of the scene."""
        # Compiling a model with meshes is slow, and most scenes are the bare arm.
        edited = "spec" in vars(self) or self.arm.gripper is not None
        try:
            model = self.spec.compile() if edited else self.arm.model.__copy__()
        except ValueError as error:
            raise InputError(f"MuJoCo refuses what `build` added: {str(error).strip()}") from None
        mjcf.skip_idle_stages(model, fixed_drag=self.arm.servo is None)
        return model
