"""Write the expert's or a policy's episodes as a dataset."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.data import write
from gaingym.data.folders import check_destination
from gaingym.data.writing import Format
from gaingym.deployment.flags import PolicyOptions, RunFlags
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.intervals import rate
from gaingym.measure.recording import Purpose, record
from gaingym.policies.operator import Operator, OperatorSettings
from gaingym.policies.trained import TrainedPolicy
from gaingym.progress import say
from gaingym.study.settings import RunSettings
from gaingym.terminal.flags import Output, flags_of, given, parse
from gaingym.terminal.printing import print_json

_OperatorFlags: Any = flags_of(OperatorSettings)


@dataclass(frozen=True, kw_only=True)
class Options(Output, _OperatorFlags, PolicyOptions, RunFlags):
    """Write the expert's or a policy's episodes as a dataset."""

    out: Path
    """The dataset's folder."""
    format: Format = "minari"
    """The dataset's format. LeRobot datasets are written as v3.0."""
    policy: str = "expert"
    """expert, a saved policy, a Stable-Baselines3 zip, module:function or module:Class."""
    episodes: int = 20
    """The number of episodes to record."""
    seed: int = 0
    """The same seed gives the same episodes."""
    purpose: Purpose | None = None
    """Which of compare's sets of episodes to record for that seed. Default: demos for the expert,
    and for a policy a set on which nothing is measured."""
    gust: float | None = None
    """The gust's size. Default: compare's gust for a policy's rollouts and for --purpose runs,
    and otherwise none."""


def main(argv: list[str]) -> int:
    options = parse(Options, "record", argv)
    check_destination(options.out, overwrite=options.overwrite)
    operator_settings = given(options, OperatorSettings.model_fields)
    policy: TrainedPolicy | Operator | None
    if options.policy == "expert":
        settings = RunSettings.parse(options.settings())
        setup = _setup(options, settings, default_purpose="demos")
        policy = OperatorSettings.parse(operator_settings).demonstrator(setup)
    elif operator_settings:
        raise InputError(
            f"{min(operator_settings)} is a setting of the expert's demonstrations, not a policy's."
        )
    else:
        deployment = options.deploy(options.policy)
        say(deployment.note)
        settings, policy = deployment.cell.settings, deployment.policy
        setup = _setup(options, settings, default_purpose="runs")
        if deployment.cell.learns:
            setup = setup.changed(observation="state")
    say(f"Recording {options.episodes:,} episodes")
    episodes = record(
        setup,
        options.episodes,
        seed=options.seed,
        policy=policy,
        name=Path(options.policy).name,
        purpose=options.purpose,
    )
    say(f"Writing {episodes.steps:,} steps")
    write(
        episodes,
        options.out,
        options.format,
        arm=settings.arm,
        task=settings.task,
        overwrite=options.overwrite,
    )
    success = rate([np.array([episode.success for episode in episodes])])
    if options.json:
        counts = {"episodes": len(episodes), "steps": episodes.steps}
        print_json({"version": 1, "out": str(options.out), **counts, "success": asdict(success)})
    else:
        print(f"Wrote {options.out}: success {success.text()} in {len(episodes)} episodes.")
    return 0


def _setup(options: Options, settings: RunSettings, default_purpose: str) -> Setup:
    """The environment to record in. Without --gust, only the purpose `runs` is disturbed."""
    purpose = options.purpose or default_purpose
    if options.gust is None and purpose != "runs":
        return settings.setup(0.0)
    return settings.setup()
