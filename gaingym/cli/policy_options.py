"""The flags of the commands that open a policy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gaingym.cli.options import assignments, flags_of, given
from gaingym.study.evaluation import Deployment, deploy
from gaingym.study.settings import RunSettings

RunFlags: Any = flags_of(RunSettings)
_TRAINED = ("kp", "kd", "p_gain", "control_hz", "delay")


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """What a policy from elsewhere cannot say of itself. It goes with `RunFlags`, or some."""

    set: tuple[str, ...] = ()
    """A task's own settings, such as size=0.2."""
    vec_normalize: Path | None = None
    """A zip's VecNormalize statistics, if they do not lie beside it, or `off` for none."""
    frame_padding: Literal["zeros", "first"] | None = None
    """What filled a zip's stack of frames as an episode began, if the zip does not show it."""
    trained_kp: tuple[float, ...] | None = None
    """The Kp whose action range it was trained with; the one in use if not given."""
    trained_kd: tuple[float, ...] | None = None
    """The same for Kd."""
    trained_p_gain: tuple[float, ...] | None = None
    """The same for a servo's P register."""
    trained_control_hz: float | None = None
    """The rate that it was trained at; that in its file, or else 20, if not given."""
    trained_delay: float | None = None
    """The delay that it was trained with; that in its file, or else 0, if not given."""
    trained_on: Path | None = None
    """A LeRobot checkpoint's dataset, if it has moved since the training."""

    def settings(self) -> dict[str, Any]:
        """Those that were given."""
        return assignments(self.set, given(self, RunSettings.model_fields))

    def opening(self) -> dict[str, Any]:
        """What was said of the policy, as `deploy`'s arguments."""
        trained = {key: getattr(self, f"trained_{key}") for key in _TRAINED}
        return {
            "trained": {key: value for key, value in trained.items() if value is not None},
            **{key: getattr(self, key) for key in ("vec_normalize", "frame_padding", "trained_on")},
        }

    def deploy(self, policy: str, **more: Any) -> Deployment:
        """Open the policy, with `more` settings."""
        return deploy(policy, more | self.settings(), **self.opening())
