"""One thing that the rollouts' logs show, and the demonstrations' do not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


class Unchecked(Exception):
    """The logs lack what a check needs. The message says what."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A symptom.

    Attributes:
        kind: one of those in docs/diagnose.md.
        runs: the numbers of the rollouts that show it.
        frames: for each of those, the frame at which it first does. Empty if it holds throughout.
        seen, reasons: sentences on what was seen and where, and on its likely reasons.
        advice: what to do, as the rest of a sentence.
        evidence: the figures of `seen`, in seconds and in the log's unit.
    """

    kind: str
    runs: Sequence[int]
    frames: Sequence[int] = ()
    seen: str
    reasons: str
    advice: str
    evidence: Mapping[str, Any] = field(default_factory=dict)
