"""Keep MuJoCo's profiler out of gaingym's own calls.

MuJoCo's Python bindings install a timer that reads the clock around every stage of every step. On
a small arm that is half of the run time. They offer no way to remove it, but the C global
`mjcb_time` is documented, and a null there turns profiling off. It changes no result.
"""

import ctypes
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import mujoco

T = TypeVar("T")


def _find_timer() -> ctypes.c_void_p:
    try:
        # Asking the bindings for the symbol finds the library that they are linked to.
        bindings = ctypes.CDLL(inspect.getfile(sys.modules[mujoco.mj_step.__module__]))
        return ctypes.c_void_p.in_dll(bindings, "mjcb_time")
    except (KeyError, OSError, TypeError, ValueError):
        return ctypes.c_void_p()


_timer = _find_timer()


def untimed(call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """The result of a MuJoCo call. The timer is put back, as the whole process shares it."""
    if (installed := _timer.value) is None:
        return call(*args, **kwargs)
    try:
        _timer.value = None
        return call(*args, **kwargs)
    finally:
        _timer.value = installed
