"""The flags of the commands that open a policy."""

from dataclasses import dataclass
from typing import Any

from gaingym.deployment.deploy import Deployment, Stated, deploy
from gaingym.study.settings import RunSettings
from gaingym.terminal.flags import assignments, flags_of, given

RunFlags: Any = flags_of(RunSettings)


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(Stated):
    """They go with `RunFlags`, or some of those."""

    set: tuple[str, ...] = ()
    """A task's own settings, such as size=0.2."""

    def settings(self) -> dict[str, Any]:
        """Those that were given."""
        return assignments(self.set, given(self, RunSettings.model_fields))

    def deploy(self, policy: str, **more: Any) -> Deployment:
        """Open the policy, with `more` settings."""
        return deploy(policy, more | self.settings(), self)
