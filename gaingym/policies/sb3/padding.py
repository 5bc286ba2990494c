"""What filled a policy's stack of frames at the start of an episode.

`VecFrameStack` pads with zeros. Gymnasium's wrappers pad with the first observation, unless they
are told otherwise. Flattened, they have the very same space, so only other traces tell them apart.
"""

from pathlib import Path

import numpy as np

from gaingym.checks import Array, choice
from gaingym.errors import InputError
from gaingym.policies.sb3.statistics import Statistics
from gaingym.policies.sb3.statistics_match import Traces

ZEROS, FIRST = "zeros", "first"
_WORDS = {ZEROS: "zeros", FIRST: "the first observation"}
_CHOICES = (
    f"--frame-padding {ZEROS} for VecFrameStack, or --frame-padding {FIRST} for Gymnasium's "
    "FrameStack and FrameStackObservation"
)
_LONGEST_STEP = 0.3
"""In rad. Joints usually move far less in a control step, and unrelated columns differ by more."""


def choose_padding(
    path: Path, traces: Traces, statistics: Statistics | None, named: str | None
) -> tuple[str, tuple[str, ...]]:
    """`ZEROS` or `FIRST`, and what to tell the user.

    Args:
        statistics: the policy's own, aligned with its frames.
        named: what the user gave, if anything.
    """
    layout = traces.layout
    if named is not None:
        choice("frame padding", named, _WORDS)
    if layout.frames == 1:
        if named is not None:
            raise InputError(f"{path} does not stack frames. Leave out --frame-padding.")
        return ZEROS, ()
    stacks = _raw_stacks(traces, statistics)
    padding, reason = _shown(traces, statistics, stacks)
    if padding is not None and named not in (None, padding):
        raise InputError(
            f"{path} was padded with {_WORDS[padding]}, as {reason}. Leave out --frame-padding."
        )
    doubt = ""
    if layout.side_by_side and not _consecutive(stacks, traces.joints):
        doubt = (
            f"its last observations do not look like {layout.frames} frames of this task and arm"
        )
        if named is None:
            raise InputError(
                f"{path} is {layout.frames} times as wide as the observation, but {doubt}. Give "
                "the task, the arm and the settings that it was trained in. If these are they, "
                f"and it reads whole frames, oldest first, give {_CHOICES}."
            )
    if named is not None:
        padding, reason = named, f"you say so{doubt and f', though {doubt}'}"
    elif padding is None and layout.side_by_side:
        raise InputError(
            f"{path} seems to stack {layout.frames} frames of this task and arm, but does not tell "
            f"what filled the stack as an episode began. Give {_CHOICES}."
        )
    elif padding is None:
        padding = FIRST
        reason = (
            "that is Gymnasium's default and the file does not tell. If it was trained with "
            f"padding_type='zero', give --frame-padding {ZEROS}"
        )
    return padding, (
        f"It reads the last {layout.frames} frames, padded with {_WORDS[padding]}, as {reason}.",
    )


def _raw_stacks(traces: Traces, statistics: Statistics | None) -> Array:
    """The whole stacks (M, k, d) that the files hold of raw observations."""
    layout, data = traces.layout, traces.data
    kept = [data.get("_last_obs")] if statistics is None else []
    if not traces.stacked_last:
        kept.append(data.get("_last_original_obs"))
    stacks = [layout.split(obs) for obs in kept if obs is not None]
    if statistics is not None and statistics.latest is not None and len(statistics.mean) > 1:
        stacks.append(statistics.latest)
    return np.concatenate([np.empty((0, layout.frames, layout.width)), *stacks])


def _shown(traces: Traces, statistics: Statistics | None, stacks: Array) -> tuple[str | None, str]:
    """The padding that the files prove, if any, and a clause that says how."""
    if traces.stacked_last or (statistics is not None and len(statistics.mean) == 1):
        return ZEROS, "only VecFrameStack can wrap VecNormalize"
    began = "an observation that was saved with it shows"
    if (~stacks[:, 0].any(axis=1)).any():
        return ZEROS, began
    if (stacks[:, 0] == stacks[:, 1]).all(axis=1).any():
        return FIRST, began
    # Our batch reports a return as NumPy's float64, Monitor as Python's and VecMonitor as float32.
    returns = {type(episode.get("r")) for episode in traces.data.get("ep_info_buffer") or ()}
    if returns == {np.float64} and traces.layout.side_by_side:
        return ZEROS, "it was trained in gaingym's batch, which only VecFrameStack can stack"
    return None, ""


def _consecutive(stacks: Array, joints: int) -> bool:
    """Whether the joints move little from frame to frame, as far as stacks (M, k, d) show."""
    moves = np.abs(np.diff(stacks[..., :joints], axis=1)).max(axis=2)
    moves = moves[stacks[:, :-1].any(axis=2)]
    return not moves.size or bool(np.median(moves) < _LONGEST_STEP)
