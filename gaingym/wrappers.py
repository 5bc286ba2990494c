"""Disturbance wrappers. They stack, and also wrap Gymnasium and Stable-Baselines3 batches.

A gust's `std` is that of its mean over 50 ms, at any control rate. `std` is one value or one per
joint. With a `correlation_time` in seconds the noise is AR(1); otherwise it is white.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import ArrayLike

from gaingym.checks import finite
from gaingym.envs.adapter import Adapter
from gaingym.errors import InputError

__all__ = ["ActionNoise", "Shove", "TorqueGust", "VelocityGust", "Wind"]


class _Layer:
    """One wrapper's disturbance. It acts only in steps taken through that wrapper."""

    def __init__(self, env: Any, settings: dict[str, Any]) -> None:
        if not isinstance(adapter := getattr(env, "unwrapped", None), Adapter):
            raise InputError(
                "This wrapper needs a gaingym environment or native batch. For other vector "
                "environments, wrap each single environment or pass `disturbances=`."
            )
        self.core = adapter.core
        beside = list(self.core.disturbances)
        while env is not adapter:
            if "_gaingym_layer" in vars(env):
                beside.append(env._gaingym_layer.disturbance)
            env = env.venv if "venv" in vars(env) else env.env
        self.disturbance = self.core.make_disturbance(settings, beside)

    @contextmanager
    def acting(self) -> Iterator[None]:
        self.core.disturbances.append(self.disturbance)
        try:
            yield
        finally:
            self.core.disturbances.remove(self.disturbance)


def _wrap_batch(env: Any, layer: _Layer) -> Any:
    """The same disturbance on a Gymnasium `VectorEnv` or a Stable-Baselines3 `VecEnv`."""
    if hasattr(env, "step_wait"):
        from stable_baselines3.common.vec_env import VecEnvWrapper

        class DisturbedVecEnv(VecEnvWrapper):
            _gaingym_layer: _Layer

            def reset(self) -> Any:
                return self.venv.reset()

            def step_wait(self) -> Any:
                with self._gaingym_layer.acting():
                    return self.venv.step_wait()

            def __reduce__(self) -> tuple[Any, ...]:
                return _wrap_batch, (self.venv, self._gaingym_layer)

        wrapped: Any = DisturbedVecEnv(env)
    else:

        class DisturbedVectorEnv(gymnasium.vector.VectorWrapper):
            _gaingym_layer: _Layer

            def step(self, actions: Any) -> Any:
                with self._gaingym_layer.acting():
                    return self.env.step(actions)

            def __reduce__(self) -> tuple[Any, ...]:
                return _wrap_batch, (self.env, self._gaingym_layer)

        wrapped = DisturbedVectorEnv(env)
    wrapped._gaingym_layer = layer
    return wrapped


class _Disturbed(gymnasium.Wrapper, RecordConstructorArgs):
    kind: ClassVar[str]

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if env is None or isinstance(env, gymnasium.Env):
            return super().__new__(cls)
        return _wrap_batch(env, _Layer(env, {"kind": cls.kind, **cls._settings(*args, **kwargs)}))

    def __init__(self, env: gymnasium.Env, *args: Any, **kwargs: Any) -> None:
        settings = self._settings(*args, **kwargs)
        RecordConstructorArgs.__init__(self, **settings)
        gymnasium.Wrapper.__init__(self, env)
        self._gaingym_layer = _Layer(env, {"kind": self.kind, **settings})

    @staticmethod
    def _settings(std: ArrayLike, correlation_time: float | None = None) -> dict[str, Any]:
        # Plain numbers, so that the environment's spec can be written as JSON.
        plain = np.asarray(correlation_time).tolist()
        return {"std": finite("std", std).tolist(), "correlation_time": plain}

    def step(self, action: Any) -> Any:
        with self._gaingym_layer.acting():
            return self.env.step(action)


class TorqueGust(_Disturbed):
    """`TorqueGust(env, std, correlation_time=None)`: N·m on each joint, the same at all gains."""

    kind = "torque"


class VelocityGust(_Disturbed):
    """`VelocityGust(env, std, correlation_time=None)`: a torque of Kd times a speed in rad/s."""

    kind = "velocity"


class Wind(_Disturbed):
    """`Wind(env, std, correlation_time=None)`: N on the end effector, along each world axis."""

    kind = "wind"


class ActionNoise(_Disturbed):
    """`ActionNoise(env, std, correlation_time=None)`: added to each command after clipping.

    `std` is in the command's unit, and is that of one control step's draw.
    """

    kind = "action"


class Shove(_Disturbed):
    """`Shove(env, std, step=10)`: move the joints by exactly `std` rad at the end of one step.

    This state perturbation happens once per episode, so `correlation_time` has no effect.
    """

    kind = "shove"

    @staticmethod
    def _settings(
        std: ArrayLike, correlation_time: float | None = None, step: int = 10
    ) -> dict[str, Any]:
        return {**_Disturbed._settings(std, correlation_time), "step": np.asarray(step).tolist()}
