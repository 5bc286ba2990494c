"""Draw a simulation to an array or to a window."""

import atexit
import threading
import time

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.envs.drawing import Drawing
from gaingym.envs.opengl import Renderer, has_display
from gaingym.errors import MissingDependencyError


class Camera:
    """Renders uint8 frames (height, width, 3) of the whole scene."""

    def __init__(self, core: Core) -> None:
        self.drawing = Drawing(core)
        self._renderer = Renderer(self.drawing.model, *self.drawing.shape)

    def draw(self, row: int) -> Array:
        self.drawing.pose(row)
        self._renderer.update_scene(self.drawing.data, self.drawing.camera)
        self.drawing.decorate(self._renderer.scene, row)
        with self._renderer.active():
            return self._renderer.render().copy()

    def close(self) -> None:
        self._renderer.close()


class Window:
    """MuJoCo's viewer, paced to real time."""

    def __init__(self, core: Core) -> None:
        # The viewer would end the whole process if it found no display.
        if not has_display():
            raise MissingDependencyError(
                "There is no display to open a window on. Use render_mode='rgb_array', or "
                "`gaingym evaluate --video`."
            )
        from mujoco import viewer

        self.drawing, self._due = Drawing(core), time.monotonic()
        earlier_threads = set(threading.enumerate())
        try:
            self._viewer = viewer.launch_passive(
                self.drawing.model, self.drawing.data, show_left_ui=False, show_right_ui=False
            )
        except RuntimeError as error:  # on macOS, outside mjpython
            raise MissingDependencyError(f"Cannot open a window: {error}") from None
        self._threads = set(threading.enumerate()) - earlier_threads
        atexit.register(self.close)
        for name in ("lookat", "distance", "azimuth", "elevation"):
            setattr(self._viewer.cam, name, getattr(self.drawing.camera, name))

    def draw(self, row: int) -> None:
        """Show simulation `row`, unless the window was closed."""
        if not self._viewer.is_running():
            return
        with self._viewer.lock():
            self.drawing.pose(row)
            self._viewer.user_scn.ngeom = 0
            self.drawing.decorate(self._viewer.user_scn, row)
        self._viewer.sync()
        time.sleep(max(0.0, self._due - time.monotonic()))
        self._due = time.monotonic() + self.drawing.core.dt

    def close(self) -> None:
        atexit.unregister(self.close)
        self._viewer.close()
        # Python crashes at exit if the viewer's thread is still drawing when GLFW is shut down.
        for thread in self._threads:
            thread.join(timeout=10)
