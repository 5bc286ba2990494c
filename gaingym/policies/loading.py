"""Open a policy trained anywhere: a file of ours or of another library, or a function."""

from pathlib import Path

import numpy as np

from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.importing import import_named
from gaingym.policies import forms
from gaingym.policies.forms import Range
from gaingym.policies.lerobot.checkpoint import Checkpoint, require_lerobot
from gaingym.policies.lerobot.fit import check_fit
from gaingym.policies.lerobot.keys import ACTION
from gaingym.policies.sb3 import loader as sb3
from gaingym.policies.spec import PolicySpec, stored_fields
from gaingym.policies.trained import TrainedPolicy
from gaingym.tasks.loading import task_name


def read_spec(
    source: str | Path, vec_normalize: str | Path | None = None, frame_padding: str | None = None
) -> PolicySpec:
    """What a policy says of itself. The arguments are those of `load_policy`."""
    checkpoint = Checkpoint.find(source)
    path = None if checkpoint else _file(source)
    # The name decides whether a file may be unpickled, as that is all that the user has seen of it.
    if path is not None and path.suffix.lower() in sb3.SUFFIXES:
        return sb3.read_spec(path, vec_normalize, frame_padding)
    if checkpoint is not None:
        return _checkpoint(str(source), checkpoint)
    return _named(str(source)) if path is None else _stored(path)


def _file(source: str | Path) -> Path | None:
    """The policy's file, or None if `source` names a function."""
    # `imitation`'s `save_stable_model` writes a folder.
    zipped = [Path(f"{source}.zip"), Path(source, "model.zip")]
    for path in [Path(source)] if Path(source).suffix == ".npz" else [Path(source), *zipped]:
        if path.is_file():
            return path
    if ":" in str(source):
        return None
    if Path(source).is_dir():
        raise InputError(
            f"{source} is a folder with no model.zip, and no config.json of LeRobot's. Name the "
            "policy's file."
        )
    raise InputError(f"There is no policy file at {source}, and it is not a module:function.")


def _stored(path: Path) -> PolicySpec:
    try:
        policy = TrainedPolicy.load(path)
    except InputError as error:
        endings = ", ".join(filter(None, sb3.SUFFIXES))
        hint = f" A pickle, which runs code, is opened only if its name ends in {endings}."
        raise InputError(f"{error}{hint if 'damaged' in str(error) else ''}") from None
    return PolicySpec(
        source=str(path),
        load=lambda span, core: policy,
        action_range=(policy.low, policy.high),
        data=policy.data,
        **stored_fields(policy.settings),
    )


def _named(source: str) -> PolicySpec:
    written = forms.made(import_named(source))
    return PolicySpec(
        source=source,
        load=lambda span, core: TrainedPolicy(forms.adapt(written, span, named=True), *span),
        output=forms.output_of(written, named=True),
    )


def _checkpoint(source: str, checkpoint: Checkpoint) -> PolicySpec:
    require_lerobot(source)

    def load(span: Range, core: Core | None) -> TrainedPolicy:
        from gaingym.policies.lerobot.policy import Loaded

        if core is not None:
            check_fit(checkpoint, core)
        task = "" if core is None else task_name(core.settings.task)
        return TrainedPolicy(Loaded(checkpoint, task).as_policy(), *checkpoint.widened(span))

    stated = stored_fields(checkpoint.settings or checkpoint.execution)
    return PolicySpec(source=source, load=load, checkpoint=checkpoint, **stated)


def unbounded(size: int) -> Range:
    """The range of physical commands that nothing is known to limit."""
    return np.full(size, -np.inf), np.full(size, np.inf)


def load_policy(
    source: str | Path,
    core: Core | None = None,
    vec_normalize: str | Path | None = None,
    frame_padding: str | None = None,
    span: Range | None = None,
) -> TrainedPolicy:
    """A policy that gives physical commands.

    Args:
        source: a file that gaingym saved, a Stable-Baselines3 zip or saved policy, a policy or
            folder that `imitation` saved, a LeRobot checkpoint, or `module:function` for a function
            from one observation (d,) to one action (n,) in [-1, 1]. Files of Stable-Baselines3 and
            `imitation` are pickles, so name only those you trust.
        core: gives its action range to a policy that does not remember one.
        vec_normalize: the policy's `VecNormalize` statistics, or "off" to say that it has none.
        frame_padding: "zeros" or "first": what filled its stack of frames as an episode began.
        span: the action range itself, in place of any other.
    """
    spec = read_spec(source, vec_normalize, frame_padding)
    if (span := span or spec.action_range) is not None:
        return spec.load(span, core)
    if core is not None:
        return spec.load(core.action_range, core)
    if spec.checkpoint is None:
        raise InputError(f"{source} does not remember its action range. Pass `core`.")
    return spec.load(unbounded(*spec.checkpoint.features[ACTION]), None)
