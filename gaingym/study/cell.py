"""One learner in one setting with one seed: the unit of work, and of stored results."""

import hashlib
import json
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import GaingymError, InputError
from gaingym.learning import Frames, Job, TrainedPolicy
from gaingym.learning.registry import EXPERT, check_settings, find_learner, learner_module
from gaingym.measure.assessment import ExpertRuns, assess
from gaingym.measure.distance import TrainingData
from gaingym.measure.rollout import stream
from gaingym.seeding import seeded, with_torch
from gaingym.sim import mjcf
from gaingym.study import recorded
from gaingym.study.attachments import Attachment, digest
from gaingym.study.provenance import code_behind
from gaingym.study.result import Result
from gaingym.study.settings import EnvSettings, Settings

_PACKAGES = ("gaingym", "mujoco", "numpy", "scipy", "gymnasium")
_LEARNING_PACKAGES = ("torch", "stable_baselines3", "imitation")
# Cells seed the global generators, so two cannot share a process at once.
_ONE_AT_A_TIME = threading.Lock()
_last_expert: dict[str, ExpertRuns] = {}


@dataclass(frozen=True, eq=False)
class Cell:
    """All that a worker needs.

    Attributes:
        learner, options: an entry point's name or `module:name`, and its own settings.
        files: the content of the arm, reference and dataset that the settings name.
        code: a hash or version of each module that decides the result.
        seen: for each environment seed, how many first episodes may be in the training data.
        screen: train and forecast, but run no episodes.
        trained: the policy's file, if a screening already trained it.
    """

    settings: Settings
    learner: str
    options: Mapping[str, Any]
    seed: int
    files: Mapping[str, Attachment] = field(default_factory=dict)
    code: Mapping[str, str] = field(default_factory=dict)
    seen: Mapping[int, int] = field(default_factory=dict)
    screen: bool = False
    trained: bytes | None = None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What decides the result. Files count by content, not by name."""
        settings = self.settings.model_dump(mode="json", exclude_none=True)
        settings |= {name: attached.digest for name, attached in self.files.items()}
        code = digest(json.dumps(self.code, sort_keys=True).encode())
        learner = {"name": self.learner, "code": code, "settings": dict(self.options)}
        return {"settings": settings, "learner": learner, "seed": self.seed, "screen": self.screen}

    @cached_property
    def key(self) -> str:
        """A hash of the identity."""
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:24]

    def setup(self, gust: float | None = None) -> Setup:
        """The environment, on one thread, as cells run side by side."""
        loaded: dict[str, Any] = {"threads": 1}
        if "arm" in self.files and self.files["arm"].content is not None:
            loaded["arm"] = mjcf.from_archive(self.files["arm"].content)
        if "reference" in self.files:
            loaded["reference"] = self.files["reference"].content
        return self.settings.setup(gust, **loaded)


@dataclass(frozen=True)
class Finished:
    """What comes back from a worker: a result's file and its policy's files, or an error."""

    result: bytes = b""
    policies: Mapping[str, bytes] = field(default_factory=dict)
    error: str = ""
    trace: str = ""


def run_cell(cell: Cell) -> Finished:
    """Train and measure. It touches no file, and reports a failure instead of raising."""
    try:
        with _ONE_AT_A_TIME:
            _check_code(cell)
            learner = None if cell.learner == EXPERT else find_learner(cell.learner)
            # With more threads, sums round differently and results depend on the machine's load.
            with threadpool_limits(1), with_torch(lambda torch: torch.set_num_threads(1)):
                return _run(cell, learner)
    except (Exception, SystemExit) as error:  # an outsider's learner may raise anything
        kind = "" if isinstance(error, GaingymError) else f"{type(error).__name__}: "
        return Finished(error=f"{kind}{error}", trace=traceback.format_exc())


def _check_code(cell: Cell) -> None:
    here = code_behind(learner_module(cell.learner))
    if others := sorted(name for name in cell.code if here.get(name) != cell.code[name]):
        raise InputError(
            f"The worker has another {', '.join(others)} than the study began with. It was edited "
            "meanwhile, or the worker has another version installed."
        )


def _run(cell: Cell, learner: Any) -> Finished:
    settings, setup = cell.settings, cell.setup()
    demos: int | Frames = settings.demos
    if "dataset" in cell.files:
        demos = recorded.frames_for(cell.files["dataset"].content, setup)
    demo_setup = cell.setup(settings.demo_gust)
    job = Job(setup, cell.seed, demos, demo_setup, settings.inputs, settings.label_budget)
    policy: TrainedPolicy | None = None
    if cell.trained is not None:
        policy = TrainedPolicy.load(cell.trained)
    elif learner is not None:
        options = check_settings(cell.learner, cell.options)
        options |= {"chunk": settings.chunk} if settings.chunk > 1 else {}
        with seeded(stream(cell.seed, "training")):
            model = learner(job, **options)
        if not callable(model):
            raise InputError(f"{cell.learner} must return a policy (a function), got {model!r}.")
        low, high = job.core.to_command(np.array([[-1.0], [1.0]]))
        policy = TrainedPolicy(model, low, high, _remembered(cell, job.core), _training_data(job))
    else:
        job.demonstrations()
    data = _training_data(job) if policy is None else policy.data
    labels = 0 if policy is None or data is None else len(data.frames)
    result = measure(cell, policy, data, labels, job.core)
    files = {}
    if policy is not None and policy.storable:
        files[".npz"] = policy.to_bytes()
        if hasattr(policy.model, "export") and settings.chunk == 1:
            files[".zip"] = policy.model.export(policy)
    return Finished(replace(result, policy_files=tuple(files)).to_bytes(), files)


def _remembered(cell: Cell, core: Core) -> dict[str, Any]:
    """What a policy must know to be measured again, from any folder."""
    used = resolved(cell.settings, core)
    files = {name: one for name, one in cell.files.items() if name != "dataset"}
    return {
        **{name: used[name] for name in (*EnvSettings.model_fields, "demo_gust")},
        **{name: one.path for name, one in files.items()},
        "digests": {name: one.digest for name, one in files.items()},
        "seen": sorted(cell.seen.items()),
    }


def _training_data(job: Job) -> TrainingData | None:
    frames = job.frames.observations[:, job.columns]
    return TrainingData(frames, job.columns, job.bandwidth) if len(frames) else None


def measure(
    cell: Cell,
    policy: TrainedPolicy | None,
    data: TrainingData | None,
    labels: int | str,
    core: Core,
) -> Result:
    """Measure a policy in the cell's setting, of which `core` is a simulation."""
    settings, episodes = cell.settings, 0 if cell.screen else cell.settings.episodes
    setup, demo_setup = (
        cell.setup(gust).changed(fixed_horizon=False) for gust in (None, settings.demo_gust)
    )
    # Neighbouring cells are other learners under the same gusts.
    same = {*EnvSettings.model_fields, "demo_gust"}
    shared = [item for item in cell.identity["settings"].items() if item[0] in same]
    weather = repr((shared, cell.seed, episodes, cell.seen))
    if weather not in _last_expert:
        _last_expert.clear()
        _last_expert[weather] = ExpertRuns.record(setup, demo_setup, cell.seed, episodes, cell.seen)
    with seeded(stream(cell.seed, "runs")):
        assessment = assess(setup, policy, data, _last_expert[weather], cell.seed, labels)
    inertia = float(np.exp(np.log(np.diag(core.inertia)).mean()))
    return Result(cell.identity, resolved(settings, core), _versions(), inertia, assessment)


def resolved(settings: Settings, core: Core) -> dict[str, Any]:
    """The settings, with the defaults that the model and the task chose filled in."""
    values = settings.model_dump(mode="json")
    values |= {"kp": core.sim.kp[0].tolist(), "kd": core.sim.kd[0].tolist()}
    if settings.task == "slalom":
        values["posts"] = getattr(core.task, "posts", None)
    if settings.task == "track":
        values["steps"] = getattr(core.task, "reference_steps", None)
        values["radius"] = getattr(core.task, "radius", None)
    return values


def _versions() -> dict[str, str]:
    found = {"python": sys.version.split()[0]}
    for package in (*_PACKAGES, *(name for name in _LEARNING_PACKAGES if name in sys.modules)):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
