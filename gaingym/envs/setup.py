"""A recipe for an environment, from which batches of any size are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gaingym.envs.core import Core


@dataclass(frozen=True)
class Setup:
    """A task's name and its environment's arguments, as in `Setup("slalom", {"gust": 1.5})`."""

    task: str = "slalom"
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def core(self, size: int = 1) -> Core:
        """A new batch of `size` simulations."""
        return Core(self.task, size, **self.arguments)

    def changed(self, **arguments: Any) -> "Setup":
        """The same with some arguments replaced."""
        return Setup(self.task, {**self.arguments, **arguments})

    def calm(self) -> "Setup":
        """The same with no disturbance."""
        return self.changed(gust=0.0, disturbances=())
