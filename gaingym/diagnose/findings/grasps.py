"""A gripper that closes on nothing or loses its object, where the demonstrations hold one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gaingym.checks import Array
from gaingym.data.logs.grippers import holding, segments
from gaingym.diagnose.findings.ends import unfinished
from gaingym.diagnose.findings.finding import Finding, Unchecked
from gaingym.diagnose.findings.logs import Logs, Track, norm, spacing, typical
from gaingym.thinning import evenly

_OPEN = 0.1  # of its travel, beyond the widest object
_PAST = 0.4  # of the way from the narrowest object to the target that squeezes it
_EMPTY_FOR = 0.1  # s
_FEWEST_RELEASES = 5
_CARRIED, _MOVES_ON = 0.4, 0.7  # of the distance that the demonstrations carry an object


class _Closing(NamedTuple):
    """One time that the gripper is closed.

    Attributes:
        held, empty: the first frame at which it holds something, or has closed further; or None.
        end: the frame at which it is open again, or the episode's length.
        carried: how far the arm gets from where it began to hold.
        position: where the gripper ends up.
    """

    held: int | None
    empty: int | None
    end: int
    carried: float
    position: float


class _Mishap(NamedTuple):
    way: str
    frame: int
    position: float


def grasps(logs: Logs) -> Iterator[Finding]:
    if not logs.gripper_names:
        return
    grippers = [_Gripper.of(logs, column) for column in range(len(logs.gripper_names))]
    if not any(grippers):
        raise Unchecked("no gripper stops short of its target in most of the demonstrations")
    for gripper in filter(None, grippers):
        yield from gripper.findings()


class _Gripper:
    """A gripper that holds something in the demonstrations, at the positions `stops`.

    Its positions and targets are multiplied by `side`, so that they grow as it closes.
    """

    def __init__(
        self, logs: Logs, column: int, travel: float, stops: Sequence[float], squeeze: float
    ) -> None:
        self._logs, self._column, self._travel = logs, column, travel
        self._side, self._stop = np.sign(squeeze), float(np.median(stops))
        widest, narrowest = np.quantile(self._side * np.array(stops), [0.1, 0.9])
        self._open, self._empty = (
            widest - _OPEN * travel,
            narrowest + min(_PAST * abs(squeeze), _OPEN * travel),
        )
        holds = [
            [closing for closing in self._closings(demo) if closing.held is not None]
            for demo in logs.demos
        ]
        self._holds = max(1, int(np.median([len(closings) for closings in holds])))
        distances = [closing.carried for closings in holds for closing in closings]
        self._carried = float(np.median(distances or [0.0]))
        pairs = [
            (demo.q, c) for demo, closings in zip(logs.demos, holds, strict=True) for c in closings
        ]
        self._grasps = np.array([q[closing.held] for q, closing in pairs])
        self._releases = np.array([q[closing.end - 1] for q, closing in pairs])

    @classmethod
    def of(cls, logs: Logs, column: int) -> "_Gripper | None":
        if any(
            np.isnan(run.gripper_targets[:, column]).all() for run in (logs.runs[0], logs.demos[0])
        ):
            raise Unchecked("a log has no target for the gripper")
        pairs = [(demo.grippers[:, column], demo.gripper_targets[:, column]) for demo in logs.demos]
        travel = float(np.ptp(np.concatenate([np.r_[pair] for pair in pairs])))
        stops, squeezes = [], []
        for position, target in pairs:
            if (holds := holding(position, target, logs.demos[0].rate, travel)).any():
                stops.append(float(np.median(position[holds])))
                squeezes.append(np.median((target - position)[holds]))
        if 2 * len(stops) < len(pairs):
            return None
        return cls(logs, column, travel, stops, float(np.median(squeezes)))

    def _closings(self, track: Track) -> list[_Closing]:
        position = self._side * track.grippers[:, self._column]
        target = self._side * track.gripper_targets[:, self._column]
        holds = holding(position, target, track.rate, self._travel) & (target > position)
        closings = []
        for start, end in segments(np.maximum(position, target) > self._open).tolist():
            held = start + np.flatnonzero(holds[start:end])
            if not start and not len(held):
                continue  # it rests closed
            first, beyond = start, self._empty
            if len(held):
                first, beyond = int(held[0]), position[held[0]] + _OPEN * self._travel
            spans = first + segments((position[first:end] > beyond) & ~holds[first:end])
            lasting = spans[spans[:, 1] - spans[:, 0] >= track.frames(_EMPTY_FOR), 0]
            # On its way to a narrower object it passes there too, and then holds that.
            empty = next((int(frame) for frame in lasting if not holds[frame:end].any()), None)
            carried = norm(track.q[first : empty or end] - track.q[first]).max(initial=0)
            reached = self._side * position[first:end].max()
            closings.append(_Closing(first if len(held) else None, empty, end, carried, reached))
        return closings

    def _passing(self, track: Track) -> int | None:
        """The frame at which the arm is where the demonstrations grasp, if it then moves on."""
        distances = norm(track.q[:, None] - self._grasps[evenly(len(self._grasps), 20)]).min(axis=1)
        near = np.flatnonzero(distances <= max(2 * spacing(self._grasps), 2 * self._logs.scale))
        if not len(near):
            return None
        frame = int(near[distances[near].argmin()])
        moves_on = norm(track.q[frame:] - track.q[frame]).max() > _MOVES_ON * self._carried > 0
        return frame if moves_on else None

    def _is_early(self, pose: Array, carried: float, finishes: bool) -> bool:
        """Whether a release at a pose (n,) lies short of the demonstrations' releases."""
        if len(self._releases) < _FEWEST_RELEASES or carried > self._carried:
            return carried < _CARRIED * self._carried
        # In Mahalanobis distance, as releases at different goals still share a height.
        offsets = np.vstack([self._releases, pose]) - self._releases.mean(axis=0)
        spread = np.cov(self._releases.T) + self._logs.scale**2 * np.eye(len(pose))
        *usual, distance = np.sqrt((offsets * np.linalg.solve(spread, offsets.T).T).sum(axis=1))
        # An episode that goes on to finish its task needs stronger evidence.
        limit = 1 + (1.2 + len(pose) / len(usual)) * max(usual) if finishes else max(usual)
        return bool(distance > limit)

    def _mishaps(self, track: Track, finishes: bool = True) -> dict[str, _Mishap]:
        """An episode's first mishap of each kind."""
        mishaps: dict[str, _Mishap] = {}
        carries = 0
        closings = self._closings(track)
        for held, empty, end, carried, position in closings:
            if empty is not None and held is None:
                mishaps.setdefault("missed_grasp", _Mishap("missed", empty, position))
            elif empty is not None:
                mishaps.setdefault("drop", _Mishap("slipped", empty, position))
            elif held is None:
                continue
            elif end < len(track.q) and self._is_early(track.q[end], carried, finishes):
                mishaps.setdefault("drop", _Mishap("released", end, position))
            elif (carries := carries + 1) == self._holds:
                break  # the task is done, and the gripper may close for its rest
        never_holds = not mishaps and all(closing.held is None for closing in closings)
        if never_holds and len(self._grasps) and (frame := self._passing(track)) is not None:
            mishaps["missed_grasp"] = _Mishap("passed", frame, track.grippers[frame, self._column])
        return mishaps

    def findings(self) -> Iterator[Finding]:
        logs, name = self._logs, self._logs.gripper_names[self._column]
        short, in_demos = unfinished(logs), [self._mishaps(demo) for demo in logs.demos]
        in_runs = [self._mishaps(run, number not in short) for number, run in enumerate(logs.runs)]
        for kind in ("missed_grasp", "drop"):
            runs = [number for number, mishaps in enumerate(in_runs) if kind in mishaps]
            if not logs.often(runs, [mishaps for mishaps in in_demos if kind in mishaps]):
                continue
            ways, frames, positions = zip(*(in_runs[run][kind] for run in runs), strict=True)
            what, reasons, advice = _WORDS[max(ways, key=ways.count)]
            position, pose = float(np.median(positions)), typical(logs.poses(runs, frames))
            yield Finding(
                kind=kind,
                runs=runs,
                frames=frames,
                seen=f"In {logs.count(runs)}, {name} {what} {logs.when(runs, frames)}, near "
                f"{logs.pose(pose)}. It stands at {position:z.3g}, and the demonstrations hold "
                f"something at {self._stop:z.3g}.",
                reasons=reasons,
                advice=advice,
                evidence={"position": position, "holding": self._stop, "pose": pose.tolist()},
            )


_WORDS = {
    "missed": (
        "closes on nothing",
        "The policy probably misjudges where the object is, or closes too early.",
        "check that the cameras have not moved, and record more grasps near that pose, some of "
        "them after a missed attempt.",
    ),
    "passed": (
        "moves on without ever holding anything",
        "The gripper probably does not open or close, or the policy never tells it to.",
        "check the sign and range of the gripper's command, and that the gripper follows it.",
    ),
    "slipped": (
        "loses what it holds",
        "The object probably slips out of a weak or shallow grip.",
        "record grasps that are deeper and squeeze harder, or give the fingers more friction.",
    ),
    "released": (
        "lets go too early",
        "The policy probably mistakes that place for the one where it should release.",
        "record more demonstrations that carry the object past that pose.",
    ),
}
