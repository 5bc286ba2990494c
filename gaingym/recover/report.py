"""The text, table and page of `gaingym recover`."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.diagnose.diagnosis import diagnose
from gaingym.measure.intervals import Estimate, ratio
from gaingym.progress import printable
from gaingym.recover.dataset import Recovered
from gaingym.report.page import Answer, Page, Section, TextTable, made_with
from gaingym.text import counted, listed
from gaingym.thinning import evenly

_CAMERAS = (
    "The images stay as recorded, and in our tests a policy that reads images gained nothing from "
    "recoveries. So these are few and small."
)
_DIAGNOSED = 50  # demonstrations
_SLOW = 0.6  # s
_OTHER_LAG = 2.0  # times


@dataclass(frozen=True)
class Summary:
    """What `recover` added to the dataset `out`."""

    result: Recovered
    out: Path

    @cached_property
    def _demos(self) -> int:
        return len(self.result.episodes.recorded())

    @cached_property
    def _distances(self) -> Array:
        """Each added frame's distance (K,) in metres from the end effector's recorded position."""
        made = self.result.recoveries
        return np.linalg.norm(made.tips - made.motion.path.tips[made.frames], axis=1)

    @cached_property
    def pull_back(self) -> Estimate:
        """The fraction of its distance that a recovery removes per step, under the lag's model."""
        made, distances = self.result.recoveries, self._distances
        steps = np.flatnonzero(np.diff(made.episode) == 0)
        demos = made.motion.recording.episode[made.frames[steps]]
        removed = np.bincount(demos, distances[steps] - distances[steps + 1])
        return ratio([removed], [np.bincount(demos, distances[steps])], count=len(steps))

    @cached_property
    def recorded_pull_back(self) -> Estimate:
        """The same for the demonstrations alone, as `gaingym diagnose` measures it."""
        numbers = self.result.recoveries.motion.recording.numbers
        chosen = numbers[evenly(len(numbers), _DIAGNOSED)].tolist()
        return diagnose(self.result.episodes.demonstrations().select(chosen)).demos.correction

    def answer(self) -> Answer:
        made = self.result.recoveries
        added = f"{len(made.spans):,} recoveries" if len(made.spans) > 1 else "1 recovery"
        found = (
            f"Added {added} to {counted(self._demos, 'demonstration')}. "
            f"They start up to {100 * made.size:.2g} cm from the path, and steer back by "
            f"{self.pull_back.text()} of that distance per step."
        )
        out = printable(str(self.out))
        if not self.result.cameras:
            return Answer(found, "", f"train on {out} as you would on the original.")
        step = (
            f"train a policy that reads images on the original. One that reads only the state can "
            f"train on {out}, and learns more with a higher --copies and --size."
        )
        return Answer(found, _CAMERAS, step)

    def table(self) -> TextTable:
        made, recorded = self.result.recoveries, self.recorded_pull_back
        before = f"missing: {recorded.reason}" if recorded.value is None else recorded.text()
        return ["", "demonstrations", "recoveries"], [
            ["episodes", f"{self._demos:,}", f"{len(made.spans):,}"],
            ["frames", f"{len(made.motion.q):,}", f"{len(made.frames):,}"],
            ["pull-back per step (95 % interval)", before, self.pull_back.text()],
        ]

    def remarks(self) -> list[str]:
        """Sentences on what the recoveries were computed from."""
        result, made = self.result, self.result.recoveries
        source = f"from {result.controller}" if result.controller else "as read from the log"
        leads = np.diag(made.lag.lead)
        lag = f"The joints trail their targets by {_span(1000 * leads, '.0f')} ms"
        if made.motion.mode == "velocity":
            lag = f"The commanded velocities are {_span(leads, '.2f')} times the actual ones"
        seconds = made.lag.time_constant(made.motion.dt)
        remarks = [f"{lag}, {source}. Errors decay with a time constant of {seconds:.2g} s."]
        if (near := made.precision.near).any():
            remarks.append(
                f"{near.sum():,} of the {len(near):,} recorded frames are near a grasp, a release "
                "or a contact, where recoveries start closer to the path."
            )
        if result.moving:
            remarks.append(f"These features move with the arm: {_names(result.moving)}.")
        if result.fixed:
            remarks.append(f"These keep their recorded values: {_names(result.fixed)}.")
        return remarks

    def notes(self) -> list[str]:
        made, notes = self.result.recoveries, list(self.result.episodes.notes)
        if made.fit.lag is not None and self.result.episodes.metadata.task is None:
            times = np.median(np.diag(made.fit.lag.lead) / np.diag(made.lag.lead))
            if not 1 / _OTHER_LAG < times < _OTHER_LAG:
                notes.append(
                    f"The log shows {times:.2g} times the lag of the stated gains. Check them, or "
                    "leave them out."
                )
        if (seconds := made.lag.time_constant(made.motion.dt)) > _SLOW:
            notes.append(
                f"The arm appears to respond so slowly that errors take {seconds:.2g} s to decay, "
                "and a policy may gain little. If you know its gains, give them."
            )
        return notes

    def as_json(self) -> dict[str, Any]:
        result, made = self.result, self.result.recoveries
        return {
            "out": str(self.out),
            "demonstrations": result.episodes.recorded(),
            "recoveries": len(made.spans),
            "added_frames": len(made.frames),
            "size": made.size,
            "lag": np.diag(made.lag.lead).tolist(),
            "lag_source": "gains" if result.controller else "log",
            "time_constant": made.lag.time_constant(made.motion.dt),
            "pull_back": asdict(self.pull_back),
            "recorded_pull_back": asdict(self.recorded_pull_back),
            "cameras": result.cameras,
            "moving_features": result.moving,
            "fixed_features": result.fixed,
        }

    def page(self, command: str) -> Page:
        from gaingym.recover.figures import pictures

        lead, *others = pictures(self.result.recoveries, self._distances)
        section = Section("The recoveries", self.remarks(), others, [("", self.table())])
        section.notes = self.notes()
        method = (
            f"Computed with {made_with()}. The recoveries' pull-back is that of their commands "
            "under the model of the servo's lag. No policy was trained."
        )
        return Page("Recoveries", self.answer(), lead, [section], method, command)


def _span(values: Array, style: str) -> str:
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"


def _names(names: list[str]) -> str:
    return listed([printable(name) for name in names], 12)
