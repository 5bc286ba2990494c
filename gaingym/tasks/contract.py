"""Checks on a third-party task's results, so that a bug is an error and not a wrong number."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gaingym.checks import Array, whole
from gaingym.control.inverse_model import InverseModel
from gaingym.errors import InputError, blamed, broken_contract
from gaingym.tasks.base import Task
from gaingym.tasks.pictures import Marker, Outline
from gaingym.tasks.state import NEVER, Draws, Physics, Start, State, Verdict

_RESERVED = {"q", "qd", "gains", "scene", "values", "layout"}
_PER_ROW_METHODS = ("start", "update", "observe", "judge", "expert")
_CALLS_RECHECKED = 100
_PHYSICS = ("qpos", "qvel", "tip", "step", "axes", "force", "sensors", "sensor_peaks", "rotations")


class _Breach(Exception):
    """A broken contract. The arguments are what was expected and what was returned."""


@dataclass
class _Checked:
    """A task's method, with a check that takes the task, the result and the arguments."""

    task: Task
    name: str
    check: Callable[..., Any] | None
    calls: int = 0

    @property
    def title(self) -> str:
        return f"{type(self.task).__name__}.{self.name}"

    def __call__(self, *arguments: Any) -> Any:
        self.calls += 1
        rechecked = self.name in _PER_ROW_METHODS and self.calls <= _CALLS_RECHECKED
        rows = _rows_of(arguments) if rechecked else 1
        if rows <= 1:
            return self._call(*arguments)
        # A forgotten `axis` silently mixes the rows, so the first calls are repeated on one row.
        row = slice(self.calls % rows, self.calls % rows + 1)
        row_arguments = [_row(argument, row) for argument in arguments]
        result = self._call(*arguments)
        batched = _result_arrays(result, arguments)
        alone = _result_arrays(self._call(*row_arguments), row_arguments)
        if not all(_agree(*pair, row) for pair in zip(batched, alone, strict=False)):
            raise InputError(
                f"{self.title} gives a simulation a different result in a batch than alone. Reduce "
                "over the last axis only, and take random numbers from `draws`."
            )
        return result

    def _call(self, *arguments: Any) -> Any:
        before = dict(vars(self.task))
        guarded = [_read_only(argument, self.name == "update") for argument in arguments]
        with blamed(self.title):
            result = getattr(type(self.task), self.name)(self.task, *guarded)
        for name, value in vars(self.task).items():
            if isinstance(value, np.ndarray) and before.get(name, value) is not value:
                raise InputError(
                    f"{self.title} keeps {name!r} on the task, which all episodes share. Return it "
                    "from `start` as Start(..., episode={...}), and change it in `update`."
                )
        try:
            return self.check(self.task, result, *arguments) if self.check else None
        except _Breach as breach:
            raise broken_contract(self.title, *breach.args) from None


def enforce(task: Task) -> None:
    """Wrap the task's methods so that every later call is checked."""
    name = type(task).__name__
    if not {"arm", "dt"} <= vars(task).keys():
        raise InputError(f"{name}.__init__ must call super().__init__(arm, dt).")
    if isinstance(task.hidden, str):
        raise InputError(f"{name}.hidden must be a tuple of names, such as ({task.hidden!r},).")
    whole(f"{name}.steps", task.steps, 1, 10**9)
    for method, check in _CHECKS.items():
        setattr(task, method, _Checked(task, method, check))


def _rows_of(arguments: tuple[Any, ...]) -> int:
    """The number of simulations in a call, or 1 if the call cannot be repeated on one row."""
    last = arguments[-1]
    # A controller cannot be cut to one row if its gains differ, or if it is an operator's.
    if isinstance(last, InverseModel) and (len(last.kp) > 1 or type(last) is not InverseModel):
        return 1
    return len(arguments[0].step if isinstance(arguments[0], Physics) else arguments[0])


def _row(argument: Any, row: slice) -> Any:
    if isinstance(argument, Physics):
        parts = {
            name: getattr(argument, name)[row]
            for name in _PHYSICS
            if getattr(argument, name) is not None
        }
        episode = State(argument.episode.values[row].copy(), argument.episode.layout)
        return replace(argument, **parts, episode=episode)
    return argument[row] if isinstance(argument, State | Draws) else argument


def _result_arrays(result: Any, arguments: Sequence[Any]) -> list[Array]:
    """The arrays that a call returned or, for `update`, changed."""
    if result is None:
        return [arguments[0].episode.values]
    if isinstance(result, Start):
        q, qd = np.broadcast_arrays(np.atleast_2d(result.q), np.atleast_2d(result.qd))
        return [q, qd, *result.episode.values(), *result.joints.values(), *result.bodies.values()]
    if isinstance(result, Mapping):
        return list(result.values())
    return list(result) if isinstance(result, Verdict) else [result]


def _agree(batched: Array, alone: Array, row: slice) -> bool:
    part = batched if len(batched) == 1 else batched[row]
    return part.shape == alone.shape and np.allclose(part, alone, rtol=1e-6, atol=1e-9)


def _read_only(argument: Any, episode_writable: bool = False) -> Any:
    """A view through which a task cannot change the simulation, as `x /= norm` would."""
    if isinstance(argument, np.ndarray):
        view = argument.view()
        view.flags.writeable = False
        return view
    if isinstance(argument, State):
        return State(_read_only(argument.values), argument.layout)
    if isinstance(argument, Physics):
        names = _PHYSICS if episode_writable else (*_PHYSICS, "episode")
        return replace(argument, **{name: _read_only(getattr(argument, name)) for name in names})
    return argument


def _has_shape(array: Array, shape: tuple[int, ...]) -> bool:
    if array.ndim != len(shape):
        return False
    return all(wanted in (-1, size) for wanted, size in zip(shape, array.shape, strict=True))


def _array(what: str, value: Any, *shapes: tuple[int, ...], dtype: type = float) -> Array:
    """`value` as a finite array of one of these shapes, in which −1 is any size."""
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    kinds = "b" if dtype is bool else "biuf"
    fits = any(_has_shape(array, shape) for shape in shapes)
    if not fits or array.dtype.kind not in kinds or not np.isfinite(array).all():
        listed = " or ".join(str(shape).replace("-1", "k") for shape in shapes)
        kind = "booleans" if dtype is bool else "finite numbers"
        raise _Breach(f"{what}{kind} of shape {listed}", value)
    return array.astype(dtype)


def _blocks(what: str, values: Any, count: int) -> dict[str, Array]:
    names = list(values) if isinstance(values, Mapping) else [None]
    if not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise _Breach(f"{what}a dict of arrays, by names that could be attributes", values)
    if taken := _RESERVED & set(names):
        raise _Breach(f"{what}no {min(taken)!r}, as the state has its own", values)
    return {name: _array(f"{name!r} as ", values[name], (count,), (count, -1)) for name in values}


def _start(task: Task, start: Any, draws: Draws) -> Start:
    if not isinstance(start, Start):
        raise _Breach("a Start", start)
    count, shapes = len(draws), ((task.arm.n,), (len(draws), task.arm.n))
    joints = {k: _array(f"{k!r} as ", v, (count,), (count, -1)) for k, v in start.joints.items()}
    return Start(
        _array("q as ", start.q, *shapes),
        _array("qd as ", start.qd, (), *shapes),
        _blocks("as `episode` ", start.episode, count),
        {name: value.reshape(count, -1) for name, value in joints.items()},
        {name: _array(f"{name!r} as ", pose, (count, 7)) for name, pose in start.bodies.items()},
    )


def _observe(task: Task, features: Any, physics: Physics) -> dict[str, Array]:
    features = _blocks("", features, len(physics.step))
    if task.uses_gripper and "gripper" in features:
        raise _Breach("no 'gripper', as the state has its own", features)
    if task.stages and "stage" not in features:
        raise _Breach("'stage', as the task has `stages`", features)
    if absent := {*task.hidden, *(task.policy_inputs or ())} - set(features):
        raise _Breach(f"{min(absent)!r}, which `hidden` or `policy_inputs` names", features)
    return features


def _flags(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    if value is NEVER:
        return np.zeros(shape, bool)
    # A scalar is refused: it most likely comes from a sum or an `any` over the wrong axis.
    return _array(f"{name} as ", value, shape, dtype=bool)


def _judge(task: Task, verdict: Any, before: State, after: State) -> Verdict:
    if not isinstance(verdict, tuple) or len(verdict) != len(Verdict._fields):
        raise _Breach("a Verdict", verdict)
    rows = (len(after),)
    success, failure = _flags("success", verdict[1], rows), _flags("failure", verdict[2], rows)
    return Verdict(_array("reward as ", verdict[0], rows), success & ~failure, failure)


def _expert(
    task: Task, commands: Any, state: State, controller: InverseModel, *way: Array
) -> Array:
    return _array("", commands, (len(state), controller.mode.size + task.uses_gripper))


def _off_path(task: Task, frames: Any, runs: State) -> Array:
    return _array("", frames, runs.values.shape[:2], dtype=bool)


def _project(task: Task, points: Any, state: State) -> Array:
    return _array("", points, (*state.values.shape[:-1], 2))


def _outline(task: Task, outline: Any) -> Outline:
    if not isinstance(outline, Outline):
        raise _Breach("an Outline", outline)
    path = _array("path as ", outline.path, (-1, 2))
    return Outline(outline.axes, path, _array("posts as ", outline.posts, (-1, 3)))


def _markers(task: Task, markers: Any, _: State) -> list[Marker]:
    if not isinstance(markers, list) or not all(isinstance(marker, Marker) for marker in markers):
        raise _Breach("a list of Markers", markers)
    return markers


_CHECKS: dict[str, Callable[..., Any] | None] = {
    "build": None,
    "start": _start,
    "update": None,
    "observe": _observe,
    "judge": _judge,
    "expert": _expert,
    "expert_by": _expert,
    "off_path": _off_path,
    "project": _project,
    "outline": _outline,
    "markers": _markers,
}
