"""Train learners in one setting and measure why they fail."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gaingym.control.gains import GAIN_KEYS
from gaingym.errors import InputError
from gaingym.report.invocation import Invocation
from gaingym.study.command import Running
from gaingym.study.settings import Settings
from gaingym.study.study_file import Study
from gaingym.terminal.flags import assignments, command_line, flags_of, given, parse

_Flags: Any = flags_of(Settings)


@dataclass(frozen=True, kw_only=True)
class Options(Running, _Flags):
    """Train learners in one setting, and measure why they fail."""

    learners: tuple[str, ...] | None = None
    """Any of: expert kernel fourier bc dagger hg-dagger dart flow ppo lerobot-act lerobot-diffusion
    kernel-recover bc-recover flow-recover kernel-dagger kernel-dart flow-dagger flow-dart, or
    module:name. Default: those of expert kernel bc bc-recover dagger that are installed."""
    set: tuple[str, ...] = ()
    """Settings of a learner or a task, such as bc.batches=8000."""
    seeds: int | None = None
    """Seeds, each with its own training and episodes. Default: 3."""
    out: Path | None = None
    """The output folder. Default: a folder under runs/."""


def main(argv: list[str]) -> int:
    options = parse(Options, "compare", argv)
    flags = [*Settings.model_fields, "learners", "seeds"]
    values = assignments(options.set, given(options, flags))
    for key in GAIN_KEYS:
        if isinstance(values.get(key), list):
            raise InputError(
                f"--set {key}={values[key]} may mean per-joint gains or several settings. Use "
                f"--{key.replace('_', '-')} for per-joint gains, and `gaingym sweep` for a grid."
            )
    study = replace(
        Study.parse(values, "gaingym compare"),
        command=command_line("compare", argv),
        invocation=Invocation("compare", "", values, flags),
    )
    return options.run(study, options.out)
