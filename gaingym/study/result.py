"""One cell's result, and its file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gaingym.envs.settings import with_stored_inference
from gaingym.files import pack, unpack
from gaingym.measure.assessment import MEASURES, Assessment, estimate
from gaingym.measure.intervals import Estimate

FORMAT, VERSION = "gaingym result", 1


@dataclass(frozen=True, eq=False)
class Result:
    """What was measured in a cell, and what lay behind it.

    Attributes:
        identity: the cell's settings, learner and seed, as they decide its key.
        settings: the same with defaults filled in.
        versions: of Python and the packages on the worker.
        inertia: the geometric mean of the joints' inertias, in kg·m².
        policy_files: the endings of the files in which its policy was saved.
        measures: this seed's estimates, by name.
    """

    identity: Mapping[str, Any]
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    inertia: float
    assessment: Assessment
    policy_files: tuple[str, ...] = ()
    measures: dict[str, Estimate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.measures:
            self.measures.update({name: estimate(name, [self.assessment]) for name in MEASURES})

    @property
    def policy_saved(self) -> bool:
        """Whether its policy has a file."""
        return bool(self.policy_files)

    def to_bytes(self) -> bytes:
        """The result's file: an NPZ archive with a JSON header."""
        plain = ("identity", "settings", "versions", "inertia", "policy_saved", "policy_files")
        header = {name: getattr(self, name) for name in plain} | {
            "numbers": self.assessment.numbers,
            "failure": self.assessment.failure,
            "measures": {name: asdict(one) for name, one in self.measures.items()},
        }
        return pack(FORMAT, VERSION, header, self.assessment.arrays)

    @classmethod
    def load(cls, source: str | Path | bytes) -> "Result":
        """Read a result's file, or its content."""
        header, arrays = unpack(
            source if isinstance(source, bytes) else Path(source), FORMAT, VERSION
        )
        chunk = header["settings"]["chunk"]
        execute = header["settings"].get("execute", chunk)
        return cls(
            header["identity"]
            | {"settings": with_stored_inference(header["identity"]["settings"])},
            with_stored_inference(header["settings"]),
            header["versions"],
            header["inertia"],
            Assessment(header["numbers"], arrays, header["failure"], chunk, execute),
            tuple(header.get("policy_files", [".npz"] * header["policy_saved"])),
            {name: Estimate(**one) for name, one in header["measures"].items()},
        )
