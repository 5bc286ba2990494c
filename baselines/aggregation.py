"""DAgger's loop (Ross et al., 2011), for any way of fitting a clone."""

from collections.abc import Callable
from typing import Any

from gaingym.learning import Frames, Job


def aggregate(
    job: Job, fit: Callable[[Frames], Any], rounds: int, runs: int, chunk: int = 1
) -> Any:
    """Alternate between fitting all the frames so far and labelling on-policy rollouts.

    Each of the `rounds` adds `runs` rollouts, labelled with the expert's chunks of length `chunk`.
    Under a budget the demonstrations take half of it, and the rounds share the rest equally.
    """
    job.demonstrations(share=0.5)
    for rounds_left in range(rounds, 0, -1):
        policy = job.with_history(fit(job.frames))
        job.collect(policy, runs, rounds_left, chunk=chunk)
    return job.with_history(fit(job.frames))
