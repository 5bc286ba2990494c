"""Rewrite demonstrations for another controller, and run them to see how well that went."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

from gaingym.checks import choice
from gaingym.data.episodes import Episodes
from gaingym.data.logs.columns import Columns
from gaingym.errors import InputError
from gaingym.policies.spec import CONTROLLER
from gaingym.retarget.logs import retarget_log
from gaingym.retarget.result import Retargeted
from gaingym.retarget.simulated import Method, retarget_simulated
from gaingym.text import counted

CHANGEABLE = (*CONTROLLER, "damping_ratio", "action_mode", "servo_draw")


def retarget(
    episodes: Episodes,
    *,
    method: Method | None = None,
    arm: str | None = None,
    task: str | None = None,
    recorded: Mapping[str, Any] | None = None,
    columns: Columns | None = None,
    progress: Callable[[range], Iterable[int]] = iter,
    **changes: Any,
) -> Retargeted:
    """Find the commands that make the same motion under `changes`, and run them.

    Args:
        method: for a dataset of a gaingym task.
        arm: needed for a robot's log, and where the dataset's arm is a file.
        task: needed where the dataset's task is a `module:Class`.
        recorded: the servo, gains and delay under which a robot's log was recorded.
        columns: its units, if it is still in those of its file.
        progress: wraps the loop over steps or episodes.
        changes: any of `CHANGEABLE`.
    """
    changes = {choice("change", k, CHANGEABLE): v for k, v in changes.items() if v is not None}
    if any(episode.recovery for episode in episodes):
        raise InputError(
            "The dataset has recoveries, which suit only its own controller. Retarget the original "
            "demonstrations, and then run `gaingym recover` on the result."
        )
    rate = episodes.rate("--log.")
    if changes.setdefault("control_hz", rate) > rate * (1 + 1e-9):
        raise InputError(
            f"The recording is at {rate:g} Hz and does not hold the motion between its frames, so "
            "the new rate cannot be higher."
        )
    usable = [number for number, episode in enumerate(episodes) if len(episode.positions) > 1]
    if not usable:
        raise InputError("No episode has more than one frame, so there is no motion to keep.")
    source = episodes.select(usable)
    if dropped := len(episodes) - len(usable):
        note = f"Left out {counted(dropped, 'one-frame episode')}."
        source = replace(source, notes=(*source.notes, note))
    if method is not None:
        choice("method", method, get_args(Method))
    if episodes.metadata.task is not None:
        if recorded:
            raise InputError("The dataset states its controller. Leave out the --recorded- flags.")
        return retarget_simulated(source, method, arm, task, changes, progress)
    if arm is None:
        raise InputError("A robot's log needs its arm's model. Pass --arm.")
    if method == "held-step":
        raise InputError("A robot's log is retargeted by matching torques. Leave out --method.")
    return retarget_log(source, arm, recorded or {}, changes, columns or Columns(), progress)
