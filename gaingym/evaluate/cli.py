"""Measure or watch a policy trained anywhere."""

from dataclasses import dataclass, fields
from pathlib import Path

from tyro.conf import Positional

from gaingym.deployment.deploy import Stated
from gaingym.deployment.flags import PolicyOptions, RunFlags
from gaingym.evaluate.evaluation import evaluate
from gaingym.progress import say
from gaingym.report.invocation import Invocation
from gaingym.study.clips import check_clip, watch, write_clip
from gaingym.study.command import show
from gaingym.study.settings import RunSettings
from gaingym.terminal.flags import Output, Switch, command_line, given, parse


@dataclass(frozen=True, kw_only=True)
class Options(Output, PolicyOptions, RunFlags):
    """Measure or watch a policy. Settings default to those that its file records."""

    policy: Positional[str]
    """A file of gaingym, Stable-Baselines3 or imitation, a LeRobot checkpoint's folder,
    module:function or module:Class."""
    episodes: int = 200
    """The number of episodes to measure, per seed."""
    seeds: int = 1
    """The number of independent sets of episodes."""
    video: Path | None = None
    """Also write a video of the first episode: .mp4, .webm or .gif."""
    width: int = 640
    """The video's width, in pixels."""
    height: int = 480
    """The video's height, in pixels."""
    watch: Switch = False
    """Also show the first episode in a window."""
    out: Path | None = None
    """The folder to write. Default: a folder under runs/."""


def main(argv: list[str]) -> int:
    options = parse(Options, "evaluate", argv)
    deployment = options.deploy(options.policy, episodes=options.episodes)
    setup = deployment.cell.setup().changed(width=options.width, height=options.height)
    if options.video is not None:
        check_clip(setup, options.video, options.overwrite)
    say(deployment.note)
    if options.watch:
        watch(setup, deployment.policy)
    stated_flags = [flag.name for flag in fields(Stated)]
    flags = [*RunSettings.model_fields, *stated_flags, "episodes", "seeds"]
    invocation = Invocation(
        "evaluate", options.policy, given(options, flags) | options.settings(), flags
    )
    command = command_line("evaluate", argv)
    finished = evaluate(
        deployment, options.seeds, options.out, options.overwrite, command, invocation
    )
    if options.video is not None:
        write_clip(setup, deployment.policy, options.video)
        say(f"Wrote {options.video}")
    return show(finished, options.json)
