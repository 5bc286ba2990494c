"""What `gaingym retarget` prints."""

from dataclasses import asdict
from typing import Any

from gaingym.report.page import TextTable
from gaingym.retarget.result import Retargeted

_ROWS = {  # label, format, and what the sample size counts
    "success": ("success of the replay", ".1%", "episodes"),
    "original_success": ("success of the originals", ".1%", "episodes"),
    "rms_error": ("RMS distance from the originals (rad)", ".2g", "frames"),
    "unchanged_rms_error": ("the same for the unchanged commands (rad)", ".2g", "frames"),
    "clipped": ("episodes with a clipped command", ".1%", "episodes"),
}


def table(result: Retargeted) -> TextTable:
    """A row for each figure that could be measured."""
    rows = []
    for name, (label, style, unit) in _ROWS.items():
        estimate = getattr(result, name)
        if estimate.value is not None:
            sample = estimate.reason or f"{estimate.count:,} {unit}"
            rows.append([label, estimate.text(style), sample])
    rows.append(["largest distance (rad)", f"{result.max_error:.2g}", ""])
    return ["", "value (95 % interval)", "from"], rows


def as_json(result: Retargeted) -> dict[str, Any]:
    """The same figures, including those that are missing."""
    estimates = {name: asdict(getattr(result, name)) for name in _ROWS}
    return estimates | {"max_error": result.max_error}
