"""What to tell the user about a joint that no linear servo describes."""

from gaingym.data.logs.log_checks import DRIVER_CLIP
from gaingym.sysid.identify.departures import Departures
from gaingym.sysid.identify.parameters import Joint


def record(
    joint: Joint, departures: Departures, numbers: list[int], speed_unit: float
) -> str | None:
    """Record `departures` in `joint`, and return the reason that it gets no linear parameters.

    Args:
        numbers: the episode's number for each run.
        speed_unit: turns a speed in `departures` into the log's unit per second.
    """
    causes = []
    if departures.saturated:
        joint.findings.append("saturated")
        if departures.top_speed is None:
            causes.append("The joint saturated: its largest moves ran into a limit on torque.")
        else:
            joint.top_speed = departures.top_speed * speed_unit
            causes.append(
                f"The joint saturated, at a top speed of {joint.top_speed:.3g} of the log's units "
                "a second under this load."
            )
        causes.append(DRIVER_CLIP)
        if slower := " ".join(str(numbers[run]) for run in departures.slower_runs[:12]):
            causes.append(f"Of the episodes used, these move more slowly: try --episodes {slower}.")
        else:
            causes.append("For a lag, record smaller or slower moves.")
    if departures.reach is not None and 0.03 < departures.reach < 1:
        joint.findings.append("falls short")
        causes.append(
            f"The joint falls short of its target: it makes about {departures.reach:.0%} of a "
            "move. A load may hold it back, or targets and positions may be in different units."
        )
    elif departures.reach is not None:
        return (
            f"The position does not follow the target: it moves {departures.reach:.3g} times as "
            "far. The columns, units or --action-mode may be wrong."
        )
    if departures.stalled:
        joint.findings.append("stalls")
        causes.append(
            f"The joint stalls: in {departures.stalled:.0%} of the frames it stands still, far "
            "from its target. For a lag, record it moving freely, clear of objects and its end "
            "stops."
        )
    return " ".join(causes) or None
