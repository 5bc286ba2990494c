"""Our terms, defined where a page or the terminal first uses them. docs/glossary.md lists them."""

import re
from collections.abc import Iterable, Mapping

TERMS = {
    "Amplification Γ": "How much of the variance of an error in the commands reaches the joints' "
    "positions, by the linear theory. Lower is better.",
    "Bandwidth": "Our unit of distance from the training data: a change of the inputs that matters "
    "to the task, such as 0.02 rad of a joint on the slalom. It is not the servo's bandwidth.",
    "bc": "Behaviour cloning: a network that is fitted to the demonstrations.",
    "Calm": "With no gust.",
    "Chunk": "Several commands that a policy predicts at once, to run in turn.",
    "Copy error": "How far a policy's commands are from the expert's, as a share of the expert's "
    "(RMS).",
    "Correction": "The share of a sideways offset from the others that a demonstration undoes in "
    "one step.",
    "DAgger": "Cloning in rounds, in which the expert labels the states that the learner reaches.",
    "Damping ratio ζ": "Kd over 2√(Kp × inertia). Below 1 a joint overshoots, and above 1 it "
    "creeps in.",
    "DART": "Cloning of demonstrations that were recorded with noise in their commands.",
    "Displaced": "Lying to the side of the other demonstrations, by half a unit of distance or "
    "more.",
    "Error ratio": "The fitted servo's error over that of guessing that the joint is at its "
    "target. Below 1, the servo is the better guess.",
    "Expert": "The scripted teacher, which sees the true state.",
    "Exponent": "The power of the episode's length by which lost steps grow. At 1 a slip costs a "
    "fixed number of steps, and at 2 all the steps after it.",
    "Failure bound": "A proven ceiling on the chance of leaving the tube. It is often far above "
    "the estimate.",
    "Flow": "Our flow-matching learner. It samples chunks of commands, as Diffusion Policy does.",
    "Forecast": "The chance of success as predicted from one undisturbed run and the policy's "
    "slopes around it.",
    "Fourier": "A smooth clone: linear regression on random Fourier features.",
    "Free run": "A simulation that starts at a recorded position, and is then given only the "
    "targets.",
    "Fresh seeds": "New trainings and runs that had no part in a choice, so that luck does not "
    "flatter it.",
    "Gust": "A random disturbance of the arm: by default a torque on each joint.",
    "Hand-over": "The step at which a new chunk takes over from the last.",
    "Hazard": "The chance at each step of a slip that is never undone: twice the steps lost, over "
    "the square of the steps allowed.",
    "Held-out": "Recorded like the training data, but not trained on.",
    "Kd": "A PD servo's damping.",
    "Kernel clone": "The simplest learner: it averages the expert's commands at the nearest "
    "recorded frames.",
    "Kp": "A PD servo's stiffness.",
    "Labels": "Frames for which the expert gave the learner its command.",
    "Lag": "The seconds by which a joint trails a steadily moving target.",
    "Latency": "The time that a policy takes to answer.",
    "Loop gain": "The share of a small offset that is left one step later. Above 1, offsets grow.",
    "Ordering index Ψ": "A proven ceiling on the error's long-run variance, for ranking the gains "
    "of one table.",
    "Own frames": "The states that a policy reaches when it drives the arm.",
    "P": "The register that sets a hobby servo's stiffness.",
    "Poles": "The factors by which each mode of an error is multiplied in a step. The largest in "
    "size is the spectral radius: near 1, errors die slowly.",
    "Post": "An obstacle of the slalom, the task in which the arm carries a cup between posts.",
    "Pull-back": "The share of its distance from the data that a straying run makes up. Near 0 "
    "every slip stays, and below 0 it grows.",
    "RMS": "Root mean square.",
    "Stage": "A grasping task goes through the approach, the grasp, the carry and the release.",
    "Steps lost": "The steps of a run that are spent off the path or come after its failure, on "
    "average.",
    "Torque jitter": "The RMS change of a motor's torque from one control step to the next.",
    "Tube": "The largest error from the expert's motion that is allowed.",
    "Twin": "A simulated servo that was fitted to a real robot's logs.",
    "Validation loss": "The mean squared error of a policy's commands on demonstrations it was not "
    "trained on.",
}
_SPELLINGS = {
    "Amplification Γ": "Γ|amplification",
    "Damping ratio ζ": "ζ|damping ratio",
    "Kernel clone": r"\bkernel\b",
    "Ordering index Ψ": "Ψ",
    "P": r"(?-i:\bP\b)|p_gain",
    "Poles": r"\bpoles?\b|spectral radius",
    "Stage": "at the (approach|grasp|carry|release)",
    "Steps lost": "steps lost|lost steps",
    "Torque jitter": "jitter",
}
"""The patterns of the terms that a text may not spell as they are listed."""


def _find(term: str, text: str) -> re.Match[str] | None:
    return re.search(_SPELLINGS.get(term, rf"\b{term}(s|ed)?\b"), text, re.IGNORECASE)


class Definitions:
    """Gives each term's meaning once."""

    def __init__(self, own: Mapping[str, str]) -> None:
        """`own` has the terms that mean something else in this report."""
        self._left = TERMS | dict(own)

    def new_in(self, *texts: str | Iterable, folded: bool = False) -> list[tuple[str, str]]:
        """The terms that these texts, or lists of them, are the first to use, in their order.

        A reader may never open what is `folded`, so its terms stay new.
        """
        text = " ".join(_joined(texts).split())
        places = {term: found.start() for term in self._left if (found := _find(term, text))}
        new = [(term, self._left[term]) for term in sorted(places, key=places.__getitem__)]
        if not folded:
            self._left = {term: said for term, said in self._left.items() if term not in places}
        return new


def _joined(texts: str | Iterable) -> str:
    return texts if isinstance(texts, str) else " ".join(map(_joined, texts))
