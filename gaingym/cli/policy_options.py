"""The flags of the commands that open a policy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import FlagConversionOff

from gaingym.cli.options import assignments, flags_of, given
from gaingym.policies.spec import CONTROLLER
from gaingym.study.deployment import Deployment, Stated, deploy
from gaingym.study.settings import RunSettings

RunFlags: Any = flags_of(RunSettings)


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """What a policy from elsewhere cannot say of itself. It goes with `RunFlags`, or some."""

    set: tuple[str, ...] = ()
    """A task's own settings, such as size=0.2."""
    vec_normalize: Path | None = None
    """A zip's VecNormalize statistics, or `off` for none."""
    frame_padding: Literal["zeros", "first"] | None = None
    """What filled a zip's stack of frames as an episode began."""
    trained_kp: tuple[float, ...] | None = None
    """The Kp that it was trained under. Needed with --kp, unless its file says."""
    trained_kd: tuple[float, ...] | None = None
    """The same for --kd and --damping-ratio."""
    trained_servo: str | None = None
    """The same for --servo; `ideal` for none."""
    trained_p_gain: tuple[float, ...] | None = None
    """The same for --p-gain."""
    trained_control_hz: float | None = None
    """The same for --control-hz."""
    trained_delay: float | None = None
    """The same for --delay."""
    trained_gravity_compensation: Annotated[bool | None, FlagConversionOff] = None
    """The same for --gravity-compensation."""
    trained_on: Path | None = None
    """A LeRobot checkpoint's dataset, if it has moved since the training."""

    def settings(self) -> dict[str, Any]:
        """Those that were given."""
        return assignments(self.set, given(self, RunSettings.model_fields))

    def stated(self) -> Stated:
        """What was said of the policy."""
        flags = {key: getattr(self, f"trained_{key}") for key in CONTROLLER}
        trained = {key: value for key, value in flags.items() if value is not None}
        return Stated(trained, self.vec_normalize, self.frame_padding, self.trained_on)

    def deploy(self, policy: str, **more: Any) -> Deployment:
        """Open the policy, with `more` settings."""
        return deploy(policy, more | self.settings(), self.stated())
