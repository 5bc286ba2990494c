"""A recipe for an environment, from which batches of any size are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gaingym.envs.core import Core
from gaingym.envs.settings import Execution


@dataclass(frozen=True)
class Setup:
    """A task and its settings, as in `Setup("slalom", {"gust": 1.5, "latency": 0.1})`.

    `arguments` holds the settings of both the environment and the executor.
    """

    task: str | type = "slalom"
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def core(self, size: int = 1) -> Core:
        """A new batch of `size` simulations."""
        arguments = {k: v for k, v in self.arguments.items() if k not in Execution.model_fields}
        return Core(self.task, size, **arguments)

    @property
    def execution(self) -> Execution:
        arguments = {k: v for k, v in self.arguments.items() if k in Execution.model_fields}
        return Execution.parse(arguments)

    def changed(self, **arguments: Any) -> "Setup":
        return Setup(self.task, {**self.arguments, **arguments})

    def calm(self) -> "Setup":
        """An undisturbed copy."""
        return self.changed(gust=0.0, disturbances=())
