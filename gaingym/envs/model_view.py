"""The model that users see. It is a copy, so an edit would have no effect and is an error."""

import mujoco
import numpy as np

from gaingym.errors import InputError

_PARTS = ("body_", "jnt_", "dof_", "geom_", "site_", "actuator_", "tendon_", "qpos")
_FIELD_NAMES = [name for name in dir(mujoco.MjModel) if name.startswith(_PARTS)]


def _fields(model: mujoco.MjModel) -> dict[str, bytes]:
    values = {name: getattr(model, name) for name in _FIELD_NAMES}
    options = (name for name in dir(model.opt) if not name.startswith("_"))
    values |= {f"opt.{name}": getattr(model.opt, name) for name in options}
    return {name: np.asarray(value).tobytes() for name, value in values.items()}


class ModelView:
    """Hands out one copy of a model, and detects edits to that copy.

    Attributes:
        just_lent: whether the copy was accessed since the last `check`.
    """

    def __init__(self) -> None:
        self._copy: mujoco.MjModel | None = None
        self._fields: dict[str, bytes] = {}
        self.just_lent = False

    def lend(self, model: mujoco.MjModel) -> mujoco.MjModel:
        """The copy, with the gains and physics step that `model` has now."""
        copy = model.__copy__() if self._copy is None else self._copy
        edited = self._edited()
        if not edited:
            copy.actuator_gainprm[:] = model.actuator_gainprm
            copy.actuator_biasprm[:] = model.actuator_biasprm
            copy.opt.timestep = model.opt.timestep
            self._copy, self._fields = copy, _fields(copy)
        self.just_lent = True
        return copy

    def _edited(self) -> list[str]:
        now = {} if self._copy is None else _fields(self._copy)
        return [name for name, content in now.items() if content != self._fields[name]]

    def check(self) -> None:
        """Raise if the copy was edited, and discard the edit."""
        self.just_lent = False
        if edited := self._edited():
            self._copy = None
            raise InputError(
                f"model.{edited[0]} was edited, but the simulations run on a copy. Use set_gains, "
                "or edit an MjSpec and pass it as `arm`."
            )
