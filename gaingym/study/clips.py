"""Show a measured rollout, in a clip or a window."""

import io
import math
import tempfile
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.envs.core import Core
from gaingym.envs.render import Camera, Window
from gaingym.envs.setup import Setup
from gaingym.errors import GaingymError, InputError, missing_extra
from gaingym.files import write_atomically
from gaingym.measure.assessment import Assessment
from gaingym.measure.rollout import play, stream
from gaingym.policies.closed_loop import ClosedLoop
from gaingym.policies.executor import RecordedCommands, executing
from gaingym.policies.trained import actor_for
from gaingym.progress import say
from gaingym.report.page import Panel, Picture
from gaingym.study.cell import Cell

_MOST_FPS = 30
_IN_A_REPORT = {"width": 400, "height": 275}
_MOST_FRAMES, _LONGEST_FRAME = 32, 0.1  # in a report; s
_ENDINGS = (".mp4", ".webm", ".gif")


def check_clip(setup: Setup, path: Path, overwrite: bool) -> None:
    """Raise now if `write_clip` could not succeed later."""
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(f"A clip's name must end in one of {', '.join(_ENDINGS)}, got {path}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
    if not (find_spec("imageio") and find_spec("imageio_ffmpeg")):
        raise missing_extra("A clip needs imageio with ffmpeg", "video")
    Camera(setup.core()).close()


def _first_run(core: Core, setup: Setup, policy: Any, show: Callable[[], object]) -> None:
    core.reset(stream(0, "runs"), 0)
    show()
    with executing(actor_for(policy, core), core, setup.execution) as executor:
        play(core, executor, show)


def write_clip(setup: Setup, policy: Any, path: Path) -> None:
    """Write the first rollout in real time, at up to 30 frames a second. None is the expert."""
    import imageio.v2 as imageio

    core, ending = setup.changed(fixed_horizon=False).core(), path.suffix.lower()
    every = max(1, round(1 / core.dt / _MOST_FPS))
    seconds = every * core.dt
    formats: dict[str, dict[str, Any]] = {
        ".mp4": {"fps": 1 / seconds, "codec": "libx264"},
        ".webm": {"fps": 1 / seconds, "codec": "libvpx-vp9"},
        ".gif": {"duration": 1000 * seconds, "loop": 0},
    }
    say(f"Drawing up to {core.task.steps // every + 1} frames")
    with tempfile.TemporaryDirectory() as scratch, closing(Camera(core)) as camera:
        draft = Path(scratch, f"clip{ending}")
        with imageio.get_writer(draft, **formats[ending]) as writer:

            def add_frame() -> None:
                if core.steps[0] % every == 0:
                    writer.append_data(camera.draw(0))

            _first_run(core, setup, policy, add_frame)
        write_atomically(path, draft.read_bytes())


def replay(cell: Cell, assessment: Assessment, ending: str, name: str) -> Picture:
    """A short GIF of the stored `success` or `failure`, from its commands. No policy is needed."""
    from PIL import Image

    commands = assessment.arrays[f"replay_{ending}"]
    episode = assessment.arrays[f"replay_{ending}_episode"]
    core = cell.setup().changed(fixed_horizon=False, **_IN_A_REPORT).core()
    every = math.ceil(len(commands) / _MOST_FRAMES)
    with closing(Camera(core)) as camera:
        core.reset(np.uint64(stream(cell.seed, "runs")), episode)
        frames = [camera.draw(0)]
        for step in ClosedLoop(core, RecordedCommands([commands]), len(commands)):
            won, steps_left = step.outcome.success[0], len(commands) - 1 - step.number
            if steps_left % every == 0:
                frames.append(camera.draw(0))
    if won != (ending == "success"):
        raise GaingymError("The stored rollout ends differently on this machine.")
    # One palette, so that a frame stores only what changed.
    palette = Image.fromarray(np.vstack(frames[:: len(frames) // 3 + 1])).quantize(128)
    first, *rest = (
        Image.fromarray(f).quantize(palette=palette, dither=Image.Dither.NONE) for f in frames
    )
    seconds, gif = min(max(every * core.dt, 0.02), _LONGEST_FRAME), io.BytesIO()
    durations = [1000 * seconds] * len(rest) + [1500]
    first.save(
        gif, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False
    )
    speed = f"{every * core.dt / seconds:.2g}× speed"
    how = "" if won else f", one of those that {assessment.commonest_failure()}"
    panel = Panel("clip" if won else "clip-2", {"gif": gif.getvalue()})
    return Picture([panel], f"A {ending} of {name}{how}, at {speed}.")


def watch(setup: Setup, policy: Any) -> None:
    """Show the first rollout in a window."""
    core = setup.changed(fixed_horizon=False).core()
    with closing(Window(core)) as window:
        _first_run(core, setup, policy, lambda: window.draw(0))
