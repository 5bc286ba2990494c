"""A task as LeRobot's evaluation wants it: physical commands, a dict, and always an image."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from gaingym.checks import Array, finite
from gaingym.errors import MissingDependencyError
from gaingym.measure.rollout import stream
from gaingym.progress import say
from gaingym.study.settings import RunSettings
from gaingym.tasks.loading import task_name

_VIDEO = {"cameras": ["front"], "image_size": 192}


class LeRobotEnv(gymnasium.Env):
    """`reset(seed=i)` begins the i-th episode that `gaingym evaluate` measures.

    Args:
        settings: those of `RunSettings`.
        limits: the lowest and the highest command, (n,) each; by default the action range.
        seen: pairs of an environment seed and the episodes of it that the policy has learned.
    """

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        limits: Sequence[Sequence[float]] | None = None,
        seen: Sequence[tuple[int, int]] = (),
    ) -> None:
        setup = RunSettings.parse(settings or {}).setup(fixed_horizon=False, threads=1)
        # LeRobot films each run from an observed image, so a policy of the state gets one too.
        self._only_films = not setup.arguments.get("cameras")
        self.core = core = (setup.changed(**_VIDEO) if self._only_films else setup).core()
        self._limits = core.action_range if limits is None else limits
        self.observation_space = core.observer.space()
        self.action_space = gymnasium.spaces.Box(*np.array(self._limits, np.float32))
        self.task_description, self._max_episode_steps = task_name(setup.task), core.horizon
        self._source, self._draws = stream(0, "runs"), True
        self._first = dict(seen).get(self._source, 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        episode = int(self.np_random.integers(2**40)) if seed is None else seed
        self.core.reset(np.uint64(self._source), self._first + episode)
        return self._observation(), {"is_success": False}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        command = np.clip(finite("The action", action), *self._limits)
        reward, terminated, truncated, success = (
            one.item() for one in self.core.step(command[None])
        )
        return self._observation(), reward, terminated, truncated, {"is_success": success}

    def _observation(self) -> Any:
        core = self.core
        if self._draws:
            try:
                return core.present(core.obs[0], core.state[0])
            except MissingDependencyError as error:
                if not self._only_films:
                    raise
                say(f"The videos will be black. {error}")
                self._draws = False
        black = np.zeros(core.cameras.shape, np.uint8)
        return core.observer.present(core.obs[0]) | {"pixels": {"front": black}}

    def close(self) -> None:
        self.core.cameras.close()
