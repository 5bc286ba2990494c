"""Read what a pickle holds without importing or calling anything that it names."""

import pickle
from typing import Any

import numpy as np

from gaingym.checks import Array


class StandIn:
    """Takes the place of an object in a pickle, and only records the data meant for it.

    Attributes:
        name: of the class or function that would have made the object, without its module.
        args: the arguments of that call.
        state: the object's pickled state, which is usually a dict of its attributes.
        items: the object's items, if it is a kind of dict.
    """

    name = ""
    args: tuple[Any, ...] = ()
    state: Any = None
    items: dict[Any, Any] | None = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.items is None:
            self.items = {}
        self.items[key] = value

    def _ignore(self, *_: Any) -> None:
        """Subclasses of list are filled item by item, and a result may be called."""

    __call__ = append = _ignore


class InertUnpickler(pickle.Unpickler):
    """Gives a `StandIn` for everything but Python's own plain values."""

    def find_class(self, module: str, name: str) -> type[StandIn]:
        return type("StandIn", (StandIn,), {"name": name})


def attributes(value: Any) -> dict[str, Any]:
    """The attributes of a stand-in, or the items of any dict; empty for anything else."""
    if isinstance(value, StandIn):
        value = value.state if value.items is None else value.items
    return value if isinstance(value, dict) else {}


def numbers(value: Any) -> Array:
    """A plain number, or the stand-in of a NumPy scalar or array of numbers, as float64."""
    shape, fortran = (), False
    if not isinstance(value, StandIn):
        return np.array(float(value))
    if value.name == "scalar":
        dtype, content = value.args
    elif value.name == "_reconstruct":
        _, shape, dtype, fortran, content = value.state
    elif value.name == "_frombuffer":  # pickle's protocol 5
        content, dtype, shape, order = value.args
        fortran = order == "F"
    else:
        raise ValueError(f"it holds a {value.name} where numbers belong")
    code, byte_order = dtype.args[0], dtype.state[1]
    if code not in ("f2", "f4", "f8", "i4", "i8", "b1") or byte_order not in ("<", ">", "|", "="):
        raise ValueError(f"it holds an array of type {code!r}")
    flat = np.frombuffer(content, byte_order + code)
    return flat.reshape(shape, order="F" if fortran else "C").astype(float)
