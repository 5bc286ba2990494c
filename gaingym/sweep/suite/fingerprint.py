"""Whether the suite's tasks are still those on which some scores were measured."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from gaingym.files import digest
from gaingym.measure.rollout import rollout
from gaingym.study.settings import Settings
from gaingym.study.study_file import Study

_DEFINITION = {
    "gaingym": ("tasks/**/*.py", "policies/operator.py"),
    "gaingym_assets": ("arms/*.xml", "servos/*.json", "studies/suite.toml"),
}
_STEPS, _TOLERANCE = 10, 1e-5  # rad; before any contact, processors differ by far less


def fingerprint() -> dict[str, Any]:
    """A hash of the files that define the tasks, and a short rollout of each entry.

    The rollouts show a change in the simulation beneath the tasks, such as in the gust or a servo.
    """
    sources = [
        path.read_text(encoding="utf-8").encode()  # as text, so that line endings do not count
        for package, patterns in _DEFINITION.items()
        for pattern in patterns
        for path in sorted(Path(str(files(package))).glob(pattern), key=Path.as_posix)
    ]
    suite, poses = Study.read("suite"), []
    for grid in suite.grids:
        setup = Settings.parse({**suite.values, **grid.fixed}).setup(threads=1)
        poses += rollout(setup, None, 0, 1, steps=_STEPS).states.q[0, -1].round(8).tolist()
    return {"files": digest(*sources), "poses": poses}


def is_same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two fingerprints are of the same tasks."""
    if first["files"] != second["files"] or len(first["poses"]) != len(second["poses"]):
        return False
    return np.allclose(first["poses"], second["poses"], rtol=0, atol=_TOLERANCE)
