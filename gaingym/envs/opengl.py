"""Start OpenGL, which nothing needs until a frame or an image is asked for."""

import warnings

import mujoco

from gaingym.errors import MissingDependencyError


def start_renderer(model: mujoco.MjModel, height: int, width: int) -> "mujoco.Renderer":
    """MuJoCo's renderer, or an error that says how to get one."""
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
