"""The terms that a report defines where it first uses them."""

import re
from collections.abc import Iterable, Mapping

from gaingym.measure.measures import MEASURES

_GENERAL_TERMS = {
    "bc": "Behaviour cloning: a network that is fitted to the demonstrations.",
    "Chunk": "An action chunk: several commands that a policy predicts at once, to be executed in "
    "order.",
    "Chunk boundary": "The step at which a new action chunk replaces the previous one.",
    "Correction": "The share of its lateral offset from the other demonstrations that a "
    "demonstration removes in one step.",
    "DAgger": "Behaviour cloning in rounds, in which the expert labels the states that the learner "
    "reaches.",
    "Damping ratio ζ": "Kd / (2√(Kp × inertia)). Below 1 a joint overshoots, and above 1 it "
    "settles slowly without overshoot.",
    "DART": "Behaviour cloning of demonstrations that were recorded with noise in their commands.",
    "Displaced": "Laterally offset from the other demonstrations by at least half a length scale.",
    "Error ratio": "The fitted servo's error, divided by the error of assuming that the joint is "
    "at its target. Below 1, the fitted servo predicts better.",
    "Expert": "The scripted controller that gives the demonstrations. It sees the true state.",
    "Exponent": "The power of the episode length with which the steps lost grow. At 1 an error "
    "costs a fixed number of steps, and at 2 it costs all the remaining steps.",
    "Failure bound": "A proven upper bound on the probability of leaving the tube. It is often far "
    "above the estimate.",
    "Flow": "gaingym's flow-matching learner. It samples action chunks, as Diffusion Policy does.",
    "Fourier": "A smooth learner: linear regression on random Fourier features.",
    "Fresh seeds": "New trainings and episodes that had no part in choosing a setting, and so are "
    "free of selection bias.",
    "Gust": "A random disturbance of the arm: by default a torque on each joint.",
    "Held-out": "Recorded like the training data, but not trained on.",
    "Kd": "A PD servo's damping.",
    "Kernel clone": "The simplest learner: it averages the expert's commands at the nearest "
    "recorded frames.",
    "Kp": "A PD servo's stiffness.",
    "Latency": "The time from querying a policy to receiving its action chunk.",
    "Length scale": "The unit of distance from the training data: a change in the inputs that "
    "matters to the task, such as 0.02 rad of a joint on the slalom.",
    "Open-loop rollout": "A simulation that starts at a recorded position, and then receives only "
    "the recorded targets.",
    "Ordering index Ψ": "A proven upper bound on the stationary variance of the error, for ranking "
    "the gains within one table.",
    "P": "The register that sets a hobby servo's stiffness.",
    "Poles": "The factors by which each mode of an error is multiplied per step. The largest "
    "magnitude is the spectral radius: near 1, errors decay slowly.",
    "Post": "An obstacle of the slalom, the task in which the arm carries a cup between posts.",
    "Posterior samples": "Servo parameters that are drawn from the uncertainty of a twin's fit.",
    "RMS": "Root mean square.",
    "Stage": "A grasping task has four stages: approach, grasp, carry and release.",
    "Tube": "The largest allowed deviation from the expert's motion.",
    "Twin": "A simulated servo that was fitted to a real robot's logs.",
    "Undisturbed": "With no gust.",
}
TERMS = _GENERAL_TERMS | {
    measure.term or measure.label: measure.definition
    for measure in MEASURES.values()
    if measure.definition
}
"""Every term and its definition, those of the measures included."""

_SPELLINGS = {
    "Chunk boundary": "chunk boundar(y|ies)",
    "Damping ratio ζ": "ζ|damping ratio",
    "Kernel clone": r"\bkernel\b",
    "Open-loop rollout": "open.loop",
    "Ordering index Ψ": "Ψ",
    "P": r"(?-i:\bP\b)|p_gain",
    "Poles": r"\bpoles?\b|spectral radius",
    "Posterior samples": "posterior",
    "Stage": "at the (approach|grasp|carry|release)",
} | {
    measure.term or measure.label: measure.spelling
    for measure in MEASURES.values()
    if measure.spelling
}
"""Regular expressions for the terms that a text may spell differently."""


def _find(term: str, text: str) -> re.Match[str] | None:
    pattern = _SPELLINGS.get(term, rf"\b{re.escape(term)}(s|ed)?\b")
    return re.search(pattern, text, re.IGNORECASE)


class Definitions:
    """Gives each term's definition once."""

    def __init__(self, overrides: Mapping[str, str]) -> None:
        """`overrides` has the terms that this report defines differently."""
        self._undefined = TERMS | dict(overrides)

    def new_in(self, *texts: str | Iterable, folded: bool = False) -> list[tuple[str, str]]:
        """The terms that these texts, or lists of texts, are the first to use, in order of use.

        A reader may never open a `folded` text, so its terms are defined again at their next use.
        """
        text = " ".join(_joined(texts).split())
        matches = {term: _find(term, text) for term in self._undefined}
        starts = {term: match.start() for term, match in matches.items() if match}
        new = [(term, self._undefined[term]) for term in sorted(starts, key=starts.__getitem__)]
        if not folded:
            for term in starts:
                del self._undefined[term]
        return new


def _joined(texts: str | Iterable) -> str:
    return texts if isinstance(texts, str) else " ".join(map(_joined, texts))
