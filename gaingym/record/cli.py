"""Write the expert's or a policy's episodes as a dataset."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.data import write
from gaingym.data.folders import check_destination
from gaingym.data.writing import Format
from gaingym.deployment.flags import PolicyOptions, RunFlags
from gaingym.errors import InputError
from gaingym.measure.intervals import rate
from gaingym.measure.recording import Purpose, record
from gaingym.policies.operator import OperatorSettings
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
    """LeRobot is written as v3.0."""
    policy: str = "expert"
    """expert, a saved policy, a Stable-Baselines3 zip, module:function or module:Class."""
    episodes: int = 20
    """How many to record."""
    seed: int = 0
    """The same seed gives the same episodes."""
    purpose: Purpose | None = None
    """Which of compare's episodes for that seed. If not given, the expert records its demos, and
    a policy episodes on which nothing is measured."""
    gust: float | None = None
    """The gust's size. If not given, demonstrations are calm and runs meet compare's gust."""


def main(argv: list[str]) -> int:
    options = parse(Options, "record", argv)
    check_destination(options.out, overwrite=options.overwrite)
    who, policy = given(options, OperatorSettings.model_fields), None
    if options.policy == "expert":
        settings = RunSettings.parse(options.settings())
    elif who:
        raise InputError(f"{min(who)} is a setting of the expert's demonstrations, not a policy's.")
    else:
        deployment = options.deploy(options.policy)
        settings, policy = deployment.cell.settings, deployment.policy
        say(deployment.note)
    calm = options.gust is None and (options.purpose or ("runs" if policy else "demos")) != "runs"
    setup = settings.setup(0.0 if calm else None)
    if policy is not None and deployment.cell.learns:
        setup = setup.changed(observation="state")
    operator = OperatorSettings.parse(who).demonstrator(setup)
    say(f"Recording {options.episodes:,} episodes")
    episodes = record(
        setup,
        options.episodes,
        seed=options.seed,
        policy=policy or operator,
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
