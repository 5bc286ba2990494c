"""Values, counts and lists as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def shown(value: Any) -> str:
    """A setting's value as short text. Equal gains on all joints are shown as one number."""
    if isinstance(value, list | tuple):
        parts = [shown(part) for part in value]
        all_equal = len(set(parts)) == 1 and isinstance(value[0], float)
        return parts[0] if all_equal else " ".join(parts)
    return f"{value:.12g}" if isinstance(value, float | np.floating) else str(value)


def describe(settings: Mapping[str, Any]) -> str:
    """Settings as text, such as `kp 100, kd 20`."""
    return ", ".join(f"{key} {shown(value)}" for key, value in settings.items())


def listed(parts: Sequence[str], most: int = 4) -> str:
    """As `a, b and c`, or past `most` of them, `a, b, c and 5 others`."""
    if len(parts) > most:
        parts = [*parts[: most - 1], f"{len(parts) - most + 1} others"]
    if len(parts) == 1:
        return parts[0]
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def counted(count: int, noun: str) -> str:
    """As `1 joint` or `1,200 joints`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
