"""Show a policy's first measured run, in a clip or a window."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gaingym.envs.core import Core
from gaingym.envs.render import Camera, Window
from gaingym.envs.setup import Setup
from gaingym.errors import InputError, missing_extra
from gaingym.files import refuse_existing, write_atomically
from gaingym.measure.rollout import play, stream
from gaingym.policies.trained import actor_for
from gaingym.progress import say

_MOST_FPS = 30
_ENDINGS = (".mp4", ".webm", ".gif")


def check_clip(setup: Setup, path: Path, overwrite: bool) -> None:
    """Raise now if `write_clip` could not succeed later."""
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(f"A clip's name must end in one of {', '.join(_ENDINGS)}, got {path}.")
    refuse_existing(path, overwrite)
    if not (find_spec("imageio") and find_spec("imageio_ffmpeg")):
        raise missing_extra("A clip needs imageio with ffmpeg", "video")
    Camera(setup.core()).close()


def _first_run(core: Core, setup: Setup, policy: Any, show: Callable[[], object]) -> None:
    core.reset(stream(0, "runs"), 0)
    show()
    play(core, actor_for(policy, core), setup.execution, show)


def write_clip(setup: Setup, policy: Any, path: Path) -> None:
    """Write the run in real time, at up to 30 frames a second. None is the expert."""
    import imageio.v2 as imageio

    core, ending = setup.changed(fixed_horizon=False).core(), path.suffix.lower()
    every = max(1, round(1 / core.dt / _MOST_FPS))
    seconds = every * core.dt
    options: dict = {"fps": 1 / seconds, "codec": "libvpx-vp9" if ending == ".webm" else "libx264"}
    options = {"duration": 1000 * seconds, "loop": 0} if ending == ".gif" else options
    say(f"Drawing up to {core.task.steps // every + 1} frames")
    with tempfile.TemporaryDirectory() as scratch, closing(Camera(core)) as camera:
        draft = Path(scratch, f"clip{ending}")
        with imageio.get_writer(draft, **options) as writer:

            def film() -> None:
                if not core.steps[0] % every:
                    writer.append_data(camera.draw(0))

            _first_run(core, setup, policy, film)
        write_atomically(path, draft.read_bytes())


def watch(setup: Setup, policy: Any) -> None:
    """Show the run in a window."""
    core = setup.changed(fixed_horizon=False).core()
    with closing(Window(core)) as window:
        _first_run(core, setup, policy, lambda: window.draw(0))
