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
    """Any of expert kernel fourier bc dagger dart flow ppo lerobot-act lerobot-diffusion,
    kernel- or flow- before dagger or dart, or module:name.
    If not given, those of expert kernel bc dagger that can run here."""
    set: tuple[str, ...] = ()
    """A learner's or a task's own settings, such as bc.batches=8000."""
    seeds: int | None = None
    """How many times to repeat everything; 3 if not given."""
    out: Path | None = None
    """The folder to write; one under runs/ if not given."""


def main(argv: list[str]) -> int:
    """Run the command."""
    options = parse(Options, "compare", argv)
    flags = [*Settings.model_fields, "learners", "seeds"]
    raw = assignments(options.set, given(options, flags))
    for key in GAIN_KEYS:
        if isinstance(raw.get(key), list):
            raise InputError(
                f"--set {key}={raw[key]} may mean one gain a joint or several settings. For the "
                f"first use --{key.replace('_', '-')}, and for the second `gaingym sweep`."
            )
    study = replace(
        Study.parse(raw, "gaingym compare"),
        command=command_line("compare", argv),
        invocation=Invocation("compare", "", raw, flags),
    )
    return options.run(study, options.out)
