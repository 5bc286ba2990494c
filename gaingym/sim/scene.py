"""The world that holds an arm: a task's objects, and what may touch."""

from functools import cached_property

import mujoco

from gaingym.errors import InputError
from gaingym.sim import mjcf
from gaingym.sim.arm import Arm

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
        # What is added would otherwise get the arm's defaults, such as its motors' inertia.
        plain = mujoco.MjSpec()
        for kind, names in _DEFAULTS.items():
            for name in names:
                value = getattr(getattr(plain.default, kind), name)
                setattr(getattr(spec.default, kind), name, value)
        return spec

    @property
    def tip(self) -> mujoco.MjsBody:
        """The massless body at the arm's tip."""
        return self.spec.body(mjcf.TIP)

    def allow_contact(self, longest_substep: float) -> None:
        """Let the geoms that a task adds collide, at a physics step of at most these seconds."""
        self._enable("CONTACT", "CONSTRAINT")
        self.longest_substep = min(self.longest_substep, longest_substep)

    def sense_touch(self, radius: float) -> None:
        """Report the force on the tip's geoms within `radius` metres as `contact_force`."""
        sphere = mujoco.mjtGeom.mjGEOM_SPHERE
        self.tip.add_site(name="gaingym_touch", type=sphere, size=[radius] * 3, group=5)
        self.spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_TOUCH,
            objtype=mujoco.mjtObj.mjOBJ_SITE,
            objname="gaingym_touch",
        )
        self._enable("SENSOR")

    def _enable(self, *stages: str) -> None:
        for stage in stages:
            self.spec.option.disableflags &= ~getattr(mujoco.mjtDisableBit, f"mjDSBL_{stage}").value

    def compile(self) -> mujoco.MjModel:
        """A new model of the scene."""
        # Compiling a model with meshes is slow, and most scenes are the bare arm.
        try:
            model = self.spec.compile() if "spec" in vars(self) else self.arm.model.__copy__()
        except ValueError as error:
            raise InputError(f"MuJoCo refuses what `build` added: {str(error).strip()}") from None
        mjcf.skip_idle_stages(model)
        return model
