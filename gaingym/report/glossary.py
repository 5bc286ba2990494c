"""Our terms, defined where a page or the terminal first uses them. docs/glossary.md lists them."""

import re
from collections.abc import Iterable, Mapping

TERMS = {
    # Each has the pattern that finds it in a text, and its meaning.
    "Amplification Γ": (
        r"Γ|amplification",
        "How much of the variance of an error in the commands reaches the joints' positions, by "
        "the linear theory. Lower is better.",
    ),
    "Bandwidth": (
        r"bandwidth",
        "Our unit of distance from the training data: a change of the inputs that matters to the "
        "task, such as 0.02 rad of a joint on the slalom. It is not the servo's bandwidth.",
    ),
    "Calm": (r"\bcalm\b", "With no gust."),
    "Chunk": (r"\bchunk", "Several commands that a policy predicts at once, to run in turn."),
    "Copy error": (
        r"copy error",
        "How far a policy's commands are from the expert's, as a share of the expert's (RMS).",
    ),
    "Correction": (
        r"\bcorrection",
        "The share of a sideways offset from the others that a demonstration undoes in one step.",
    ),
    "Damping ratio ζ": (
        r"ζ|damping ratio",
        "Kd over 2√(Kp × inertia). Below 1 a joint overshoots, and above 1 it creeps in.",
    ),
    "Displaced": (
        r"\bdisplaced",
        "Lying to the side of the other demonstrations, by half a unit of distance or more.",
    ),
    "Error ratio": (
        r"error ratio",
        "The fitted servo's error over that of guessing that the joint is at its target. Below 1, "
        "the servo is the better guess.",
    ),
    "Expert": (r"\bexpert", "The scripted teacher, which sees the true state."),
    "Exponent": (
        r"\bexponent",
        "The power of the episode's length by which lost steps grow. At 1 a slip costs a fixed "
        "number of steps, and at 2 all the steps after it.",
    ),
    "Failure bound": (
        r"failure bound",
        "A proven ceiling on the chance of leaving the tube. It is often far above the estimate.",
    ),
    "Flow": (
        r"\bflow\b",
        "Our flow-matching learner. It samples chunks of commands, as Diffusion Policy does.",
    ),
    "Forecast": (
        r"forecast",
        "The chance of success as predicted from one undisturbed run and the policy's slopes "
        "around it.",
    ),
    "Free run": (
        r"free run",
        "A simulation that starts at a recorded position, and is then given only the targets.",
    ),
    "Fresh seeds": (
        r"fresh seeds",
        "New trainings and runs that had no part in a choice, so that luck does not flatter it.",
    ),
    "Gust": (r"\bgust", "A random disturbance of the arm: by default a torque on each joint."),
    "Hand-over": (r"hand-over", "The step at which a new chunk takes over from the last."),
    "Hazard": (
        r"hazard",
        "The chance at each step of a slip that is never undone: twice the steps lost, over the "
        "square of the steps allowed.",
    ),
    "Held-out": (r"held-out", "Recorded like the training data, but not trained on."),
    "Kernel clone": (
        r"\bkernel\b",
        "The simplest learner: it averages the expert's commands at the nearest recorded frames.",
    ),
    "Labels": (r"\blabels\b", "Frames for which the expert gave the learner its command."),
    "Lag": (r"\blag\b", "The seconds by which a joint trails a steadily moving target."),
    "Loop gain": (
        r"loop gain",
        "The share of a small offset that is left one step later. Above 1, offsets grow.",
    ),
    "Ordering index Ψ": (
        r"Ψ",
        "A proven ceiling on the error's long-run variance, for ranking the gains of one table.",
    ),
    "Own frames": (r"own frames", "The states that a policy reaches when it drives the arm."),
    "Poles": (
        r"\bpoles?\b|spectral radius",
        "The factors by which each mode of an error is multiplied in a step. The largest in size "
        "is the spectral radius: near 1, errors die slowly.",
    ),
    "Pull-back": (
        r"pull-back",
        "The share of its distance from the data that a straying run makes up. Near 0 every slip "
        "stays, and below 0 it grows.",
    ),
    "Stage": (
        r"at the (approach|grasp|carry|release)",
        "A grasping task goes through the approach, the grasp, the carry and the release.",
    ),
    "Steps lost": (
        r"steps lost|lost steps",
        "The steps of a run that are spent off the path or come after its failure, on average.",
    ),
    "Torque jitter": (
        r"jitter",
        "The RMS change of a motor's torque from one control step to the next.",
    ),
    "Tube": (r"\btube\b", "The largest error from the expert's motion that is allowed."),
    "Twin": (r"\btwin\b", "A simulated servo that was fitted to a real robot's logs."),
    "Validation loss": (
        r"validation loss",
        "The mean squared error of a policy's commands on demonstrations it was not trained on.",
    ),
}


class Definitions:
    """Gives each term's meaning once."""

    def __init__(self, own: Mapping[str, str]) -> None:
        """`own` has the terms that mean something else in this report."""
        self._meanings = {term: own.get(term, meaning) for term, (_, meaning) in TERMS.items()}
        self._left = dict(TERMS)

    def new_in(self, *texts: str | Iterable, folded: bool = False) -> list[tuple[str, str]]:
        """The terms that these texts, or lists of them, are the first to use, in their order.

        A reader may never open what is `folded`, so its terms stay new.
        """
        text = " ".join(_joined(texts).split())
        found = {
            term: match.start()
            for term, (pattern, _) in self._left.items()
            if (match := re.search(pattern, text, re.IGNORECASE))
        }
        if not folded:
            self._left = {term: one for term, one in self._left.items() if term not in found}
        return [(term, self._meanings[term]) for term in sorted(found, key=found.__getitem__)]


def _joined(texts: str | Iterable) -> str:
    return texts if isinstance(texts, str) else " ".join(map(_joined, texts))
