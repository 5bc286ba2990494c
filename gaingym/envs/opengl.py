"""Starts OpenGL, which is needed only to render a frame or a camera image."""

import warnings

import mujoco

from gaingym.errors import MissingDependencyError


def start_renderer(model: mujoco.MjModel, height: int, width: int) -> "mujoco.Renderer":
    """Create MuJoCo's renderer, or raise an error that says how to install a back end."""
    try:
        with warnings.catch_warnings():
            # GLFW only warns when it has no display, and MuJoCo then fails obscurely.
            warnings.filterwarnings("error", module="glfw")
            return mujoco.Renderer(model, height, width)
    except Exception as error:  # each OpenGL back end fails in its own way
        raise MissingDependencyError(
            f"Cannot start OpenGL to draw ({error}). Without a display, set MUJOCO_GL=egl "
            "before starting Python (on Debian or Ubuntu: apt install libegl1 "
            "libgl1-mesa-dri), or MUJOCO_GL=osmesa (apt install libosmesa6)."
        ) from None
