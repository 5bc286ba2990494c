"""`gaingym evaluate`."""

from pathlib import Path

from tyro.conf import Positional

from gaingym.cli.options import ForeignPolicyOptions, JsonFlag, given, parse
from gaingym.cli.outcome import show
from gaingym.study.clips import check_clip, watch, write_clip
from gaingym.study.evaluation import deploy, evaluate
from gaingym.study.progress import say
from gaingym.study.settings import EnvSettings


class Options(ForeignPolicyOptions, EnvSettings):
    """Measure or watch a policy. One saved by gaingym defaults to its training settings."""

    policy: Positional[str]
    """A policy saved by gaingym, Stable-Baselines3 or imitation, or module:function."""
    episodes: int = 200
    """Runs to measure, for each seed."""
    seeds: int = 1
    """Sets of runs."""
    video: Path | None = None
    """Also write a clip of the first run: .mp4, .webm or .gif."""
    watch: bool = False
    """Also show the first run in a window."""
    out: Path | None = None
    """The folder to write; one under runs/ if not given."""
    overwrite: bool = False
    """Replace a clip, or the tables and report of another run."""
    as_json: JsonFlag = False
    """Print the rows of results.csv as JSON."""


def main(argv: list[str]) -> int:
    """Run the command."""
    options = parse(Options, "evaluate", argv)
    values = options.model_dump(include=given(argv, [*EnvSettings.model_fields, "episodes"]))
    deployment = deploy(options.policy, values, options.trained(), options.vec_normalize)
    setup = deployment.cell.setup()
    if options.video is not None:
        check_clip(setup, options.video, options.overwrite)
    say(deployment.note)
    if options.watch:
        watch(setup, deployment.policy)
    run = evaluate(deployment, options.seeds, options.out, options.overwrite)
    if options.video is not None:
        write_clip(setup, deployment.policy, options.video)
        say(f"Wrote {options.video}")
    return show(run, options.as_json)
