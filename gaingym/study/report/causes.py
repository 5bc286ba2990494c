"""Why an entry fails and what to do about it, in words, from the reruns of `measure/causes.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gaingym.control.gains import GAIN_KEYS
from gaingym.measure.causes import GOOD
from gaingym.measure.intervals import rate
from gaingym.measure.outcomes import Explanation, Rerun
from gaingym.report.invocation import Invocation
from gaingym.study.report.next_commands import tune
from gaingym.study.statistics.pooling import Pooled, success_of
from gaingym.text import listed

_HIGH_ACTION_ERROR = 0.15
_STIFFER = 3.0
_FORCES = ("torque", "wind")  # the gusts that stiffer gains resist
_NO_EXPERT = "Nothing disturbs it, and the task has no expert to compare it with."
_ADD_RECOVERIES = "If it learns from demonstrations without recoveries, gaingym recover adds them"
_CHECK_UNITS = "If gaingym did not record its data, also check the joints' order and units"
_FEW_FAILURES = 20  # per seed
_ENOUGH_BATCHES = 3000


def why(entry: Pooled) -> str:
    """Sentences on the cause of the entry's failures, about "it"."""
    if not (found := entry.explanations):
        return "Its seeds do not agree on a cause; results.csv has each one's."
    cause, cures, tried = found[0].cause, found[0].cures, found[0].tried
    remain = f"It does not do far better {', or '.join(tried)}." if tried else ""
    if cause == "expert":
        return "The expert itself fails there."
    if not cures:
        if best := found[0].best:
            remain = f"It does best {best.words}, where it {_figures([best])}, and that is not "
            remain += "shown to remove most of the failures."
        elif not tried:
            remain = "Too few episodes fail." if _few_failures(entry) else _NO_EXPERT
        return f"{remain} So no test singles out a cause."
    figures = _figures([explanation.cures[0] for explanation in found])
    if cause == "fit":
        return (
            f"{remain or 'Nothing disturbs it.'} The expert {figures}. So the cause is the "
            f"policy's own action error, which is {entry['copy_error_held_out'].text()} on "
            "held-out demonstrations."
        )
    words = cures[0].words[0].upper() + cures[0].words[1:]
    sentences = [f"{words}, it {figures}.", cures[0].evidence]
    if len(cures[0].causes) > 1:
        sentences.append("These changes are needed together: no fewer of them is enough.")
    if others := [cure.words for cure in cures[1:]]:
        sentences.append(f"Most failures also vanish {listed(others)}, so both contribute.")
    return " ".join(filter(None, sentences))


def _few_failures(entry: Pooled) -> bool:
    return (1 - success_of(entry)) * entry.settings["episodes"] < _FEW_FAILURES


def _figures(seeds: Sequence[Rerun]) -> str:
    after = rate([np.array(cure.after) for cure in seeds])
    before = np.concatenate([cure.before for cure in seeds]).mean()
    return (
        f"succeeds in {after.text('.0%')} of {after.count:,} of the same episodes, not {before:.0%}"
    )


@dataclass(frozen=True)
class NextStep:
    """The advice for an entry of the run that `command` made, or that Python made if that is None.

    `trained` has the controller under which an external policy was trained, as far as it is known.
    """

    entry: Pooled
    command: Invocation | None
    learners: Sequence[Pooled] = ()
    trained: Mapping[str, Any] | None = None

    def text(self) -> str:
        """The rest of a sentence that starts with "Next:"."""
        entry, settings = self.entry, self.entry.settings
        if entry.cause == "expert" or (entry.expert_fails and not entry.cause):
            if (entry["expert_calm_success"].value or 0.0) >= GOOD:
                stiffer = "raise Kd, or " if settings["gust_kind"] in _FORCES else ""
                return f"{stiffer}lower the gust: {self._again(gust=settings['gust'] / 2)}."
            return f"try other gains, a higher control rate or less delay{self._tune(', from')}."
        if success_of(entry) >= GOOD:
            gust, latency = settings["gust"], settings["latency"]
            harder = {"gust": 2 * gust} if gust else {"latency": latency + 0.1}
            return f"find where it starts to fail, with {self._again(**harder)}."
        found = entry.explanations[0] if entry.explanations else Explanation()
        if not found.cures and _few_failures(entry):
            return f"run more episodes, with {self._again(episodes=4 * settings['episodes'])}."
        if (cure := found.cures[0] if found.cures else found.best) is None or found.cause == "fit":
            return self._for_a_better_fit()
        if {*cure.causes} == {"disturbance"}:
            return self._against_disturbance(cure)
        if entry.cause in ("joint", "gripper") and self._is_trained_here and ":" not in entry.name:
            return self._for_a_better_fit()  # our learners have no sign or unit to correct
        step = listed([_REMEDIES[cause] for cause in dict.fromkeys(cure.causes)])
        step += f", and measure it with {self._again(**cure.settings)}"
        if entry.cause == "latency" and settings["chunk"] > 1 and settings["inference"] != "async":
            step += f". If it cannot be faster, try {self._again(inference='async')}"
        if entry.cause == "controller":
            step += ". To keep this controller, retrain it; the command retarget converts a dataset"
        return f"{step}."

    @property
    def _is_trained_here(self) -> bool:
        return self.command is None or self.command.command != "evaluate"

    def _again(self, **changes: Any) -> str:
        """The user's command with some settings changed. From Python, a `compare` of the entry."""
        own = Invocation("compare", "", self.entry.case, ("learners", *GAIN_KEYS))
        return (self.command or own).text(**changes)

    def _tune(self, before: str) -> str:
        return f"{before} {tune(self.entry)}" if self._is_trained_here else ""

    def _against_disturbance(self, cure: Rerun) -> str:
        settings = self.entry.settings
        if self._is_trained_here:
            if step := self._recoveries() or self._gusted_demonstrations():
                return f"{step}{self._tune(', or try other gains with')}."
            return f"{self._tune('try other gains with')}."
        step = f"retrain it under the disturbance. {_ADD_RECOVERIES}"
        if "gust" in cure.settings and settings["gust_kind"] in _FORCES and not settings["servo"]:
            # The lag Kd / Kp stays, so the commands keep their meaning.
            gains = {
                key: [float(f"{_STIFFER * x:.4g}") for x in settings[key]] for key in ("kp", "kd")
            }
            stated = {f"trained_{key}": settings[key] for key in {*gains} - {*(self.trained or ())}}
            return f"try stiffer gains with {self._again(**gains, **stated)}, or {step}."
        halved = {key: settings[key] / 2 for key in cure.settings}
        return f"{step}. See whether it tolerates half as much, with {self._again(**halved)}."

    def _recoveries(self) -> str:
        """The advice to add recoveries, with their result if a learner had them; or nothing."""
        entry, names = self.entry, [learner.name for learner in self.learners]
        remedied = entry.name.endswith(("recover", "dagger"))
        if remedied or entry.settings["cameras"] or not entry["labels"].value:
            return ""
        for other in self.learners:
            if other.name.endswith("-recover") and other.beats(entry):
                return (
                    f"recoveries, which need no expert, give {other.name} {success_of(other):.1%}, "
                    "so add them to your own demonstrations with the command gaingym recover"
                )
        if entry.name not in ("kernel", "bc", "flow"):
            return "train it on job.recoveries(), which need no expert"
        if (recovering := f"{entry.name}-recover") in names:
            return ""
        changes = {
            f"{recovering}.{key.rpartition('.')[2]}": value
            for key, value in entry.case.items()
            if key.startswith(f"{entry.name}.")
        }
        alone = self if names else replace(self, command=None)  # not a whole sweep again
        again = alone._again(learners=[*(names or [entry.name]), recovering], **changes)
        return f"add recoveries, which need no expert, with {again}"

    def _gusted_demonstrations(self) -> str:
        settings = self.entry.settings
        if settings["dataset"] or settings["demo_gust"] >= settings["gust"]:
            return ""
        if not self.entry["labels"].value:
            return ""
        return f"record under the gust, with {self._again(demo_gust=settings['gust'])}"

    def _for_a_better_fit(self) -> str:
        entry, settings = self.entry, self.entry.settings
        error = entry["copy_error_held_out"].value
        fits_well = error is not None and error < _HIGH_ACTION_ERROR
        if not self._is_trained_here:
            also = _ADD_RECOVERIES if fits_well else _CHECK_UNITS
            return f"train it longer or on more data, and run {self._again()} again. {also}."
        if (batches := f"{entry.name}.batches") in entry.case:
            longer = max(10 * entry.case[batches], _ENOUGH_BATCHES)
            return f"train it longer, with {self._again(**{batches: longer})}."
        if fits_well and (step := self._recoveries()):
            return f"small errors compound, so {step}."
        if settings["dataset"] or not entry["labels"].value:
            return f"train it longer or on more data, and run {self._again()} again."
        key = "label_budget" if settings["label_budget"] else "demos"
        return f"train it on more data, with {self._again(**{key: 3 * settings[key]})}."


_REMEDIES = {
    "controller": "restore the controller of its training",
    "latency": "make its inference faster",
    "disturbance": "remove the disturbance",
    "gripper": "correct the sign, range or timing of its gripper's command (−1 closes, 1 opens)",
    "joint": "correct the sign, unit or zero of that joint's command",
}
