"""A task as LeRobot's evaluation expects it: physical commands, a dict, and always an image."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from gaingym.checks import Array, finite
from gaingym.envs.observer import PIXELS
from gaingym.errors import MissingDependencyError
from gaingym.measure.rollout import stream
from gaingym.progress import say
from gaingym.study.settings import RunSettings
from gaingym.tasks.loading import task_name

_VIDEO = {"cameras": ["front"], "image_size": 192}


class LeRobotEnv(gymnasium.Env):
    """`reset(seed=i)` begins the i-th episode that `gaingym evaluate` measures.

    Args:
        settings: the fields of `RunSettings`.
        limits: the lowest and the highest command, (n,) each. Default: the action range.
        seen: pairs of an environment seed and how many of its first episodes are training data.
    """

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        limits: Sequence[Sequence[float]] | None = None,
        seen: Sequence[tuple[int, int]] = (),
    ) -> None:
        setup = RunSettings.parse(settings or {}).setup(fixed_horizon=False, threads=1)
        # LeRobot makes its videos from an observed image, so a state-based policy gets one too.
        self._camera_only_for_video = not setup.arguments.get("cameras")
        if self._camera_only_for_video:
            setup = setup.changed(**_VIDEO)
        self.core = core = setup.core()
        self._limits = core.action_range if limits is None else limits
        self.observation_space = core.observer.space()
        self.action_space = gymnasium.spaces.Box(*np.array(self._limits, np.float32))
        self.task_description, self._max_episode_steps = task_name(setup.task), core.horizon
        self._can_render = True
        self._stream = stream(0, "runs")
        self._first_unseen = dict(seen).get(self._stream, 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        episode = int(self.np_random.integers(2**40)) if seed is None else seed
        self.core.reset(np.uint64(self._stream), self._first_unseen + episode)
        return self._observation(), {"is_success": False}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        command = np.clip(finite("The action", action), *self._limits)
        reward, terminated, truncated, success = (
            value.item() for value in self.core.step(command[None])
        )
        return self._observation(), reward, terminated, truncated, {"is_success": success}

    def _observation(self) -> Any:
        core = self.core
        if self._can_render:
            try:
                return core.present(core.obs[0], core.state[0])
            except MissingDependencyError as error:
                if not self._camera_only_for_video:
                    raise
                say(f"The videos will be black. {error}")
                self._can_render = False
        black = np.zeros(core.cameras.shape, np.uint8)
        return core.observer.present(core.obs[0]) | {PIXELS: {"front": black}}

    def close(self) -> None:
        self.core.cameras.close()
