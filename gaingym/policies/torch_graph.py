"""A torch policy as a graph of Core ATen operators and plain arrays, which needs no pickle.

Opening one runs neither the code that defined the network, nor any operator outside that set.
"""

import copy
import io
import json
import operator
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gaingym.checks import Array
from gaingym.errors import InputError, missing_extra
from gaingym.policies import forms

_OF_SIZES = {name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv")}


@dataclass(frozen=True)
class TorchGraph:
    """Maps observations (N, d) to physical commands (N, n) or chunks (N, H, n).

    Attributes:
        graph: JSON, with the `tensors` in `weights`, the `calls` in order, and the `output`.
        weights: the tensors' bytes, joined.
        span: the commands (2, n) that the outputs −1 and 1 stand for; empty if they are commands.
    """

    kind: ClassVar[str] = "torch"
    graph: Array
    weights: Array
    span: Array

    @property
    def batched(self) -> bool:
        """A graph that samples runs one episode at a time, so that its draws are that episode's."""
        seeded = _torch().Tag.nondeterministic_seeded
        return not any(seeded in getattr(call[1], "tags", ()) for call in self._program[1])

    @cached_property
    def _program(self) -> tuple[dict[str, Any], list[tuple], str]:
        graph, tensors = json.loads(str(self.graph)), {}
        for name, (dtype, shape, start, end) in graph["tensors"].items():
            array = self.weights[start:end].copy().view(dtype).reshape(shape)
            tensors[name] = _torch().from_numpy(array)
        calls = [(name, _operator(target), *rest) for name, target, *rest in graph["calls"]]
        return tensors, calls, graph["output"]

    def __call__(self, obs: Array) -> Array:
        tensors, calls, output = self._program
        values = tensors | {"": _torch().tensor(obs).float()}
        for name, function, args, kwargs in calls:
            keywords = {key: _decoded(value, values) for key, value in kwargs.items()}
            values[name] = function(*_decoded(args, values), **keywords)
        result = values[output].double().numpy()
        return forms.to_commands(result, (self.span[0], self.span[1])) if self.span.size else result

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_program"}


def is_torch(policy: Any) -> bool:
    """Whether it is a torch module or a Stable-Baselines3 model, without importing either."""
    names = {f"{kind.__module__}.{kind.__name__}" for kind in type(policy).__mro__}
    algorithm = "stable_baselines3.common.base_class.BaseAlgorithm"
    return bool(names & {"torch.nn.modules.module.Module", algorithm})


def traced(policy: Any, span: forms.Range, obs: Array) -> TorchGraph:
    """The graph of a policy that `is_torch`, checked on observations (N, d).

    Raises `InputError`, with the reason, if a graph cannot stand in for the policy.
    """
    torch = _torch()
    module, gives_actions = _as_module(policy)
    inputs = torch.tensor(obs).float()
    # torch's distributions branch on their arguments' values in order to check them.
    validates = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        shapes = ({0: torch.export.Dim("episodes")},)
        # A failed trace prints its graph so far, and any trace warns of torch's own internals.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            program = torch.export.export(module, (inputs[:5].clone(),), dynamic_shapes=shapes)
            graph = TorchGraph(*_encoded_program(program.run_decompositions()), np.empty(0))
        difference = _difference(graph, policy, obs)
    except Exception as error:  # the user's network may raise anything
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot trace it ({type(error).__name__}: {reason})"
        ) from None
    finally:
        torch.distributions.Distribution.set_default_validate_args(validates)
    if difference:
        raise InputError(difference)
    return TorchGraph(graph.graph, graph.weights, np.array(span if gives_actions else ()))


def _difference(graph: TorchGraph, policy: Any, obs: Array) -> str:
    """How the policy departs from its graph on observations (N, d); "" if it does not."""
    torch = _torch()

    def called(module: Any, rows: Array) -> Array:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return np.array(module(torch.tensor(rows).float()).tolist())

    used, fresh = (_as_module(policy)[0] for _ in range(2))
    called(used, obs[::-1].copy())
    if not np.array_equal(expected := called(fresh, obs), called(used, obs)):
        return "it has memory, or draws random numbers outside torch"
    if not graph.batched:  # its samples are drawn in another order
        return ""
    if not np.allclose(graph(obs), expected, 1e-3, 1e-5):
        return "its trace gives other commands than it does"
    if not np.allclose(graph(obs[:2]), expected[:2], 1e-3, 1e-5):
        return "its commands depend on the other rows of a batch"
    return ""


def _as_module(policy: Any) -> tuple[Any, bool]:
    """A module on the CPU in evaluation mode, and whether it returns actions in [−1, 1]."""
    if any(hasattr(policy, name) for name in ("reset", "start", "lstm_hidden_state_shape")):
        raise InputError("it has memory")
    if not forms.has_sb3_predict(policy):
        is_actions = forms.output_of(policy, named=False) == "actions"
        return copy.deepcopy(policy).cpu().eval(), is_actions
    from gaingym.policies.sb3.deterministic import Deterministic

    return Deterministic(policy), True


def _encoded_program(program: Any) -> tuple[Array, Array]:
    """The `graph` and `weights` of an `ExportedProgram`."""
    signature, stored = program.graph_signature, {**program.state_dict, **program.constants}
    if len(signature.output_specs) != 1:
        raise ValueError("forward must return one tensor and change no state")
    names = dict.fromkeys(signature.user_inputs, "")
    tensors, weights, calls = {}, b"", []
    for spec in signature.input_specs:
        if spec.target is not None:
            array = stored[spec.target].detach().numpy()
            place = len(weights), len(weights) + array.nbytes
            tensors[spec.arg.name] = array.dtype.str, array.shape, *place
            weights += array.tobytes()
    for node in program.graph.nodes:
        target = getattr(node.target, "__name__", "")
        # Assertions and other calls whose result is unused only repeat what tracing has checked.
        if node.op == "call_function" and node.users:
            keywords = {key: _encoded(value, names) for key, value in node.kwargs.items()}
            calls.append((node.name, target, _encoded(node.args, names), keywords))
    output = signature.user_outputs[0]
    graph = {"tensors": tensors, "calls": calls, "output": names.get(output, output)}
    return np.array(json.dumps(graph)), np.frombuffer(weights, np.uint8)


def _encoded(value: Any, names: dict[str, str]) -> Any:
    """An argument of a call, as JSON."""
    torch = _torch()
    if isinstance(value, torch.fx.Node):
        return {"value": names.get(value.name, value.name)}
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return {"constant": str(value).removeprefix("torch.")}
    if isinstance(value, list | tuple):
        return [_encoded(part, names) for part in value]
    return None if isinstance(value, torch.device) else value


def _decoded(value: Any, values: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_decoded(part, values) for part in value]
    if not isinstance(value, dict):
        return value
    return values[value["value"]] if "value" in value else vars(_torch())[value["constant"]]


def _operator(name: str) -> Callable[..., Any]:
    """The operator of a name such as `addmm.default`, if it only computes."""
    if name in _OF_SIZES:
        return _OF_SIZES[name]
    torch, (packet, _, overload) = _torch(), name.partition(".")
    function: Any = getattr(getattr(torch.ops.aten, packet, None), overload, None)
    tags = set(getattr(function, "tags", ()))
    if not tags & {torch.Tag.core, torch.Tag.pointwise, torch.Tag.nondeterministic_seeded}:
        raise InputError(f"The policy uses {name}, which is not a Core ATen operator.")
    return function


def _torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError:
        raise missing_extra("This policy needs torch", "rl") from None
    return torch
