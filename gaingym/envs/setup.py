"""A recipe for an environment, from which batches of any size are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gaingym.envs.core import Core
from gaingym.envs.settings import Execution


@dataclass(frozen=True)
class Setup:
    """A task and its settings, as in `Setup("slalom", {"gust": 1.5, "latency": 0.1})`.

    `arguments` are those of the environment, and those of the executor that runs a policy in it.
    """

    task: str | type = "slalom"
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def core(self, size: int = 1) -> Core:
        """A new batch of `size` simulations."""
        own = {k: v for k, v in self.arguments.items() if k not in Execution.model_fields}
        return Core(self.task, size, **own)

    @property
    def execution(self) -> Execution:
        """How a policy's answers become commands."""
        own = {k: v for k, v in self.arguments.items() if k in Execution.model_fields}
        return Execution.parse(own)

    def changed(self, **arguments: Any) -> "Setup":
        """The same with some arguments replaced."""
        return Setup(self.task, {**self.arguments, **arguments})

    def calm(self) -> "Setup":
        """The same with no disturbance."""
        return self.changed(gust=0.0, disturbances=())
