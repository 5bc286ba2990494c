"""What a policy's logged rollouts show that its demonstrations do not. See docs/diagnose.md."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from gaingym.diagnose.findings import chunks, clipping, grasps, poses, servos, stalls
from gaingym.diagnose.findings.finding import Finding, Unchecked
from gaingym.diagnose.findings.logs import Logs
from gaingym.text import listed

Checks = Mapping[str, Callable[[Logs], Iterable[Finding]]]

_OF_POSES: Checks = {
    "the rate": servos.stated_rate,
    "the joints' zeros": poses.moved_zeros,
    "the starts": poses.uncovered_starts,
    "the grasps": grasps.grasps,
    "drift": poses.drift,
    "stalls": stalls.stalls,
}
_OF_COMMANDS: Checks = {
    "stuck joints": servos.stuck_joints,
    "clipping": clipping.clipping,
    "chunk boundaries": chunks.chunk_boundaries,
}
_APPROACH = 1.0  # s
_FAILED_GRASPS = ("missed_grasp", "drop")
# A kind ranks last if a third of its rollouts also show what usually leads to it.
_FOLLOWS = {"chunk_jumps": ("pauses",), "stall": (*_FAILED_GRASPS, "servo")}


def find(logs: Logs) -> tuple[list[Finding], list[str]]:
    """The findings, most important first, and a sentence for each reason that a check was not made.

    What holds throughout comes first, as it can cause the rest. Of the events, the more important
    is the one that happens first in more rollouts.
    """
    findings: list[Finding] = []
    unchecked: dict[str, list[str]] = {}

    def run(checks: Checks, evidence: Logs) -> None:
        for name, check in checks.items():
            try:
                findings.extend(check(evidence))
            except Unchecked as reason:
                unchecked.setdefault(str(reason), []).append(name)

    def before(*kinds: str) -> Logs:
        ends: dict[int, int] = {}
        for finding in (finding for finding in findings if finding.kind in kinds):
            for number, frame in zip(finding.runs, finding.frames, strict=True):
                ends[number] = min(frame, ends.get(number, frame))
        return logs.until(ends)

    run(_OF_POSES, logs)
    # After a failed grasp come contacts and retries, which look like faults of their own.
    run(_OF_COMMANDS, before(*_FAILED_GRASPS))
    # A stalled arm moves only as it is pushed, which says nothing of its lag.
    run({"the servos": servos.servos}, before(*_FAILED_GRASPS, "stall"))
    distinct = _without_restatements(findings)
    throughout = [finding for finding in distinct if not finding.frames]
    events = [finding for finding in distinct if finding.frames]
    sentences = [f"Could not check {listed(names, 9)}: {why}." for why, names in unchecked.items()]
    return throughout + _by_importance(events, logs), sentences


def _without_restatements(findings: Sequence[Finding]) -> list[Finding]:
    """One finding of each kind, and none that another explains."""
    by_kind: dict[str, Finding] = {}
    for finding in findings:
        by_kind.setdefault(finding.kind, finding)
    restated = ["uncovered", "drift"] if "offset" in by_kind else []
    if "servo" in by_kind and "offsets" in by_kind["servo"].evidence:
        restated.append("offset")  # the sag is what moves the poses
    if "pauses" in by_kind and "rate" in by_kind and "hz" not in by_kind["rate"].evidence:
        restated.append("rate")  # the pauses are what slows the loop
    return [finding for kind, finding in by_kind.items() if kind not in restated]


def _by_importance(events: Sequence[Finding], logs: Logs) -> list[Finding]:
    runs_of = {event.kind: set(event.runs) for event in events}
    first: dict[int, tuple[int, str]] = {}
    for event in events:
        causes = set().union(*(runs_of.get(kind, ()) for kind in _FOLLOWS.get(event.kind, ())))
        if 3 * len(causes & runs_of[event.kind]) >= len(event.runs):
            continue
        for run, frame in zip(event.runs, event.frames, strict=True):
            if event.kind == "missed_grasp":  # it went wrong during the approach
                frame = max(1, frame - logs.runs[run].frames(_APPROACH))
            if run not in first or frame < first[run][0]:
                first[run] = frame, event.kind
    counts = Counter(kind for _, kind in first.values())
    return sorted(events, key=lambda event: -counts[event.kind])
