"""Off-screen rendering, with whichever OpenGL back end this machine has."""

import os
import subprocess
import sys
import warnings
import weakref
from contextlib import AbstractContextManager
from ctypes.util import find_library
from functools import cache
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.errors import GaingymError, InputError, MissingDependencyError

_HEADLESS = {"egl": "libegl1 libgl1 libgl1-mesa-dri", "osmesa": "libosmesa6"}  # and their packages
_MOST_GEOMS = 10_000


class Renderer:
    """Draws `scene` as frames (height, width, 3).

    It replaces `mujoco.Renderer`, whose back end is fixed as soon as MuJoCo is imported.
    """

    def __init__(self, model: mujoco.MjModel, height: int, width: int) -> None:
        _refuse_fork()
        self._model, self._context = model, _open_context(width, height)
        with self.active():
            self._resources = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._resources)
        self.scene, self._option = mujoco.MjvScene(model, _MOST_GEOMS), mujoco.MjvOption()
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._frame = np.empty((height, width, 3), np.uint8)
        self.close = weakref.finalize(self, _free, self._context, self._resources)

    def active(self) -> AbstractContextManager[None]:
        """The block in which to call `render`.

        A context that stayed current would be closed to other threads, and open to other code's
        OpenGL calls.
        """
        _refuse_fork()
        return self._context.as_current()

    def update_scene(self, data: mujoco.MjData, camera: mujoco.MjvCamera) -> None:
        """Fill `scene` with the posed model, as `camera` sees it."""
        everything = mujoco.mjtCatBit.mjCAT_ALL.value
        mujoco.mjv_updateScene(
            self._model, data, self._option, None, camera, everything, self.scene
        )

    def render(self) -> Array:
        """A view of a uint8 frame, which the next call overwrites."""
        mujoco.mjr_render(self._viewport, self.scene, self._resources)
        mujoco.mjr_readPixels(self._frame, None, self._viewport, self._resources)
        return self._frame[::-1]  # OpenGL's rows run upwards


@cache
def _first_process() -> int:
    """The id of the process that first drew, which a forked child inherits."""
    return os.getpid()


def _refuse_fork() -> None:
    # The driver's threads do not survive a fork, so drawing would wait for them for ever.
    if _first_process() != os.getpid():
        raise GaingymError(
            "OpenGL does not work in a process that was forked after drawing. Use "
            'gymnasium.make_vec, or start the workers with context="spawn".'
        )


def _free(context: Any, resources: mujoco.MjrContext) -> None:
    with context.as_current():
        resources.free()
    context.free()


def has_display() -> bool:
    """Whether a window can open. DISPLAY alone does not tell, as it outlives an SSH session."""
    if sys.platform != "linux":
        return True
    if not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        return False
    import glfw

    with warnings.catch_warnings(action="ignore"):
        return bool(glfw.init())


@cache
def _headless_back_end() -> str:
    """EGL, which can use a GPU, unless only OSMesa works or PyOpenGL is already bound."""
    if (bound := os.environ.get("PYOPENGL_PLATFORM")) in _HEADLESS:
        return bound
    if find_library("OSMesa") is None:
        return "egl"
    # A process that has tried EGL cannot use OSMesa any more, so another process tries it.
    trial = [sys.executable, "-c", "import mujoco.egl; mujoco.egl.GLContext(1, 1)"]
    return "osmesa" if subprocess.run(trial, capture_output=True, check=False).returncode else "egl"


def _open_context(width: int, height: int) -> Any:
    """A context of the back end in MUJOCO_GL, or else of the display, or else a headless one."""
    back_end = stated = os.environ.get("MUJOCO_GL", "").lower().strip()
    if stated not in _HEADLESS and not has_display():
        if stated:
            raise MissingDependencyError(
                f"MUJOCO_GL={stated} cannot draw without a display. Unset it to use EGL or OSMesa."
            )
        back_end = _headless_back_end()
    if (
        back_end in _HEADLESS
        and (bound := os.environ.get("PYOPENGL_PLATFORM") or back_end) != back_end
    ):
        raise InputError(f"PYOPENGL_PLATFORM={bound} rules out drawing with {back_end}. Unset it.")
    try:
        module = import_module(f"mujoco.{back_end}") if back_end in _HEADLESS else mujoco
        with warnings.catch_warnings():
            # GLFW only warns when it has no OpenGL, and MuJoCo then fails obscurely.
            warnings.filterwarnings("error", module="glfw")
            return module.GLContext(width, height)
    except Exception:  # each back end fails in its own way
        wanted = f"MUJOCO_GL={stated} does not start" if stated else "Drawing needs OpenGL"
        packages = _HEADLESS.get(back_end, "libgl1 libgl1-mesa-dri")
        raise MissingDependencyError(
            f"{wanted}. On Debian or Ubuntu: apt install {packages}"
        ) from None
