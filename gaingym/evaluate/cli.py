"""Measure or watch a policy trained anywhere."""

from dataclasses import dataclass, fields
from pathlib import Path

from tyro.conf import Positional

from gaingym.checks import whole
from gaingym.deployment.deploy import Stated
from gaingym.deployment.flags import PolicyOptions, RunFlags
from gaingym.errors import InputError
from gaingym.evaluate.evaluation import evaluate
from gaingym.evaluate.outside import report
from gaingym.evaluate.outside.evaluation import FLAGS, evaluate_outside
from gaingym.files import digest
from gaingym.output import claim
from gaingym.progress import say
from gaingym.report.invocation import Invocation
from gaingym.study.clips import check_clip, watch, write_clip
from gaingym.study.command import show
from gaingym.study.settings import RunSettings
from gaingym.terminal.flags import Output, Switch, assignments, command_line, given, parse
from gaingym.terminal.printing import print_answer, print_json, print_table, print_text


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
    env: str | None = None
    """Run in this Gymnasium environment, ID or module:ID, and give its arguments with --set."""
    demos: Path | None = None
    """With --env: a dataset of demonstrations, from which to measure distance and pull-back."""
    demo_columns: tuple[str, ...] = ()
    """Its columns that hold the observation; for a dict, KEY=COLUMN. Default: the usual names."""
    bandwidth: tuple[float, ...] = ()
    """The length scales of those columns. Default: from the demonstrations' own scatter."""


_OF_DEMOS = ("demos", "demo_columns", "bandwidth")
_WITH_ENV = {*FLAGS, *_OF_DEMOS, "env", "policy", "episodes", "seeds", "set", "vec_normalize"}
_WITH_ENV |= {"out", "overwrite", "json"}


def main(argv: list[str]) -> int:
    options = parse(Options, "evaluate", argv)
    used = {flag.name for flag in fields(options) if getattr(options, flag.name) != flag.default}
    if options.env is not None:
        _refuse(used - _WITH_ENV, "applies only to gaingym's own tasks, and not with --env")
        _refuse(used & {*_OF_DEMOS} if options.demos is None else set(), "needs --demos")
        return _outside(options, options.env, command_line("evaluate", argv))
    _refuse(used & {*_OF_DEMOS}, "needs --env")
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


def _refuse(flags: set[str], reason: str) -> None:
    if flags:
        raise InputError(f"--{min(flags).replace('_', '-')} {reason}.")


def _outside(options: Options, env: str, command: str) -> int:
    out = options.out or Path("runs", f"evaluate-{digest(command.encode())[:8]}")
    with claim(out, report.FILES, options.overwrite) as folder:
        evaluation = evaluate_outside(
            options.policy,
            env,
            assignments(options.set, {}),
            given(options, FLAGS),
            options.episodes * whole("seeds", options.seeds, 1, 1000),
            options.vec_normalize,
            options.demos,
            options.demo_columns,
            options.bandwidth,
        )
        folder.publish(report.files(evaluation, command))
    answer = report.answer(evaluation)
    if options.json:
        results = {"results": [report.result(evaluation)], "episodes": evaluation.rows()}
        print_json({"out": str(out), **results, "answer": answer.sentences()})
        return 0
    print_answer(answer)
    print_table(report.table(evaluation))
    print_text(*report.notes(evaluation))
    print(f"\nWrote {out / report.FILES[0]}, with results.csv and episodes.csv beside it")
    return 0
