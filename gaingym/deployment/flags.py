"""The flags of the commands that open a policy."""

from dataclasses import dataclass
from typing import Any

from gaingym.deployment.deploy import Deployment, Stated, deploy
from gaingym.study.settings import RunSettings
from gaingym.terminal.flags import assignments, flags_of, given

RunFlags: Any = flags_of(RunSettings)


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(Stated):
    """A command combines these with `RunFlags`, or with a subset of them."""

    set: tuple[str, ...] = ()
    """A task's own settings, such as size=0.2."""

    def settings(self) -> dict[str, Any]:
        """The settings that the user gave, as flags or with --set."""
        return assignments(self.set, given(self, RunSettings.model_fields))

    def deploy(self, policy: str, **defaults: Any) -> Deployment:
        """Open the policy in the user's settings. `defaults` apply where the user gave none."""
        return deploy(policy, defaults | self.settings(), self)
