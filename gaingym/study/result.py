"""One cell's result, and its file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gaingym.envs.settings import with_stored_inference
from gaingym.files import pack, unpack
from gaingym.measure.intervals import Estimate
from gaingym.measure.measures import MEASURES
from gaingym.measure.outcomes import Assessment, Explanation

FORMAT, VERSION = "gaingym result", 1


@dataclass(frozen=True, eq=False)
class Result:
    """A cell's measurements, and the settings and software that produced them.

    Attributes:
        identity: the cell's settings, learner and seed, which determine its key.
        settings: the cell's settings with defaults filled in.
        versions: of Python and the packages on the worker.
        inertia: the geometric mean of the joints' inertias, in kg·m².
        policy_files: the extensions of the files in which the policy was saved.
        seconds: that the learner took, with collecting its labels; None if unknown.
        measures: this seed's estimates, by key.
    """

    identity: Mapping[str, Any]
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    inertia: float
    assessment: Assessment
    policy_files: tuple[str, ...] = ()
    seconds: float | None = None
    measures: dict[str, Estimate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.measures:
            for key, measure in MEASURES.items():
                self.measures[key] = measure.estimate([self.assessment])

    def to_bytes(self) -> bytes:
        """The result's file: an NPZ archive with a JSON header."""
        plain = ("identity", "settings", "versions", "inertia", "policy_files", "seconds")
        header = {name: getattr(self, name) for name in plain} | {
            "policy_saved": bool(self.policy_files),
            "numbers": self.assessment.numbers,
            "failure": self.assessment.failure,
            "explanation": asdict(self.assessment.explanation),
            "measures": {name: asdict(estimate) for name, estimate in self.measures.items()},
        }
        return pack(FORMAT, VERSION, header, self.assessment.arrays)

    @classmethod
    def load(cls, source: str | Path | bytes) -> "Result":
        """Read a result's file, or its content."""
        if not isinstance(source, bytes):
            source = Path(source)
        header, arrays = unpack(source, FORMAT, VERSION)
        identity, settings = header["identity"], header["settings"]
        # Version 0.1.0 stored neither `execute` nor `policy_files`.
        chunk = settings["chunk"]
        execute = settings.get("execute", chunk)
        policy_files = header.get("policy_files", [".npz"] if header["policy_saved"] else [])
        explanation = Explanation.from_plain(header.get("explanation", {}))
        return cls(
            identity | {"settings": with_stored_inference(identity["settings"])},
            with_stored_inference(settings),
            header["versions"],
            header["inertia"],
            Assessment(header["numbers"], arrays, header["failure"], chunk, execute, explanation),
            tuple(policy_files),
            header.get("seconds"),
            {key: Estimate(**fields) for key, fields in header["measures"].items()},
        )
