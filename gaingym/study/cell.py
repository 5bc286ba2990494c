"""One learner in one setting with one seed: the unit of work, and of stored results."""

import hashlib
import json
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gaingym.envs.core import Core
from gaingym.envs.settings import Execution
from gaingym.envs.setup import Setup
from gaingym.errors import GaingymError, InputError
from gaingym.files import digest
from gaingym.learning import Frames, Job
from gaingym.learning.registry import (
    EXPERT,
    check_settings,
    find_learner,
    learner_module,
    setting_names,
)
from gaingym.measure.assessment import ExpertRuns, assess
from gaingym.measure.rollout import stream
from gaingym.policies.forms import made
from gaingym.policies.operator import OperatorSettings
from gaingym.policies.trained import TrainedPolicy, TrainingData
from gaingym.seeding import seeded, with_torch
from gaingym.sim import mjcf
from gaingym.study import from_dataset
from gaingym.study.attachments import Attachment
from gaingym.study.provenance import SHIPPED_CODE, code_behind, loaded_versions
from gaingym.study.result import Result
from gaingym.study.settings import POLICY_KEYS, Settings
from gaingym.tasks import Track
from gaingym.tasks.loading import find_task, own_settings
from gaingym.tasks.queries import overheard

# Cells seed the global generators, so two cannot share a process at once.
_ONE_AT_A_TIME = threading.Lock()
_last_expert: dict[str, ExpertRuns] = {}
_last_trained: dict[str, TrainedPolicy] = {}


@dataclass(frozen=True, eq=False)
class Cell:
    """All that a worker needs.

    Attributes:
        learner, options: an entry point's name or `module:name`, and its own settings.
        files: the content of the arm, servo, reference and dataset that the settings name.
        code: a hash or version of each module that decides the result.
        seen: for each environment seed, how many first episodes may be in the training data.
        task: what `settings.task` stands for, as a worker may not have registered that name.
        shares_policy: whether other cells have its `training_key`.
        learns: false for a policy from elsewhere that reads the observation in the user's form.
        screen: train and forecast, but run no episodes.
        trained: the policy's file, if a screening already trained it.
        run: marks the cells of one run of a study. A worker shares work only among those.
    """

    settings: Settings
    learner: str
    options: Mapping[str, Any]
    seed: int
    files: Mapping[str, Attachment] = field(default_factory=dict)
    code: Mapping[str, str] = field(default_factory=dict)
    seen: Mapping[int, int] = field(default_factory=dict)
    task: str | type | None = None
    shares_policy: bool = False
    learns: bool = True
    screen: bool = False
    trained: bytes | None = None
    run: str = ""

    @property
    def shipped(self) -> bool:
        """Whether its learner and its task are gaingym's own."""
        return not self.code.keys() - SHIPPED_CODE

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What decides the result. Files count by content, not by name."""
        settings = {k: v for k, v in self.settings.plain().items() if v is not None}
        settings |= {name: attached.digest for name, attached in self.files.items()}
        code = digest(json.dumps(self.code, sort_keys=True).encode())
        learner = {"name": self.learner, "code": code, "settings": dict(self.options)}
        return {"settings": settings, "learner": learner, "seed": self.seed, "screen": self.screen}

    @cached_property
    def key(self) -> str:
        """A hash of the identity."""
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:24]

    @cached_property
    def training_key(self) -> str:
        """The same for cells that differ only in the gust and in how their policy is run."""
        # The anchor stays, as it decides a chunk's labels.
        unused = Execution().plain(("execute", "ensemble", "latency", "inference")) | {"gust": 0.0}
        if not self.settings.demo_gust:
            unused |= {"gust_kind": "torque", "correlation_time": None}
        return replace(self, settings=self.settings.model_copy(update=unused)).key

    def setup(self, gust: float | None = None) -> Setup:
        """The environment, on one thread, as cells run side by side."""
        loaded: dict[str, Any] = {"threads": 1, "task": self.task or self.settings.task}
        if "arm" in self.files and self.files["arm"].content is not None:
            loaded["arm"] = mjcf.from_archive(self.files["arm"].content)
        loaded |= {
            key: self.files[key].content for key in ("servo", "reference") if key in self.files
        }
        # Learners and their policies read one vector, in whatever form the environment offers it.
        if self.learns:
            loaded["observation"] = "state"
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


def code_of(learner: str, task: str | type) -> dict[str, str]:
    """The hashes and versions of the code behind a learner on a task."""
    return code_behind(learner_module(learner)) | code_behind(find_task(task).__module__)


def _check_code(cell: Cell) -> None:
    here = code_of(cell.learner, cell.task or cell.settings.task)
    if others := sorted(name for name in here if here[name] != cell.code.get(name, here[name])):
        raise InputError(
            f"The worker has another {', '.join(others)} than the study began with. It was edited "
            "meanwhile, or the worker has another version installed."
        )


def _run(cell: Cell, learner: Any) -> Finished:
    policy, data = None, None
    if cell.trained is not None:
        policy = TrainedPolicy.load(cell.trained)
    elif learner is not None:
        policy = train(cell, learner)
    else:
        (job := _job(cell)).demonstrations()
        data = job.training_data()
    labels = 0 if policy is None or policy.data is None else len(policy.data.frames)
    result = measure(cell, policy, data if policy is None else policy.data, labels)
    files = {}
    if policy is not None and policy.storable:
        files[".npz"] = policy.to_bytes()
        if hasattr(policy.model, "export") and result.assessment.chunk == 1:
            files[".zip"] = policy.model.export(policy)
    return Finished(replace(result, policy_files=tuple(files)).to_bytes(), files)


def _job(cell: Cell) -> Job:
    settings, setup = cell.settings, cell.setup()
    demos: int | Frames = settings.demos
    if "dataset" in cell.files:
        demos = from_dataset.frames_for(cell.files["dataset"].content, setup)
    demo_setup = cell.setup(settings.demo_gust)
    operator = settings.demonstrator(demo_setup)
    return Job(
        setup, cell.seed, demos, demo_setup, settings.inputs, settings.label_budget, operator
    )


def train(cell: Cell, learner: Any) -> TrainedPolicy:
    """The cell's policy, which remembers the cell's settings."""
    if (key := cell.run + cell.training_key) in _last_trained:
        return replace(_last_trained[key], settings=_remembered(cell))
    job, options = _job(cell), check_settings(cell.learner, cell.options)
    options |= cell.settings.plain({"chunk", "history"} & set(setting_names(cell.learner)))
    with seeded(stream(cell.seed, "training")), overheard(job.hear):
        if (model := learner(job, **options)) is None:
            raise InputError(f"{cell.learner} must return a policy, but returned None.")
        model = made(model)
    policy = TrainedPolicy(model, *job.span, _remembered(cell), job.training_data())
    if cell.shares_policy and not job.used_setup:
        _last_trained.clear()
        _last_trained[key] = policy
    return policy


def _remembered(cell: Cell) -> dict[str, Any]:
    """What a policy must know to be measured again, from any folder."""
    used = resolved(cell.settings, core := cell.setup().core())
    files = {name: one for name, one in cell.files.items() if name != "dataset"}
    return {
        **{k: v for k, v in used.items() if k not in ("episodes", "natural_frequency")},
        **{name: one.path for name, one in files.items()},
        "digests": {name: one.digest for name, one in files.items()},
        "features": core.observer.features,
        "seen": sorted(cell.seen.items()),
    }


def measure(
    cell: Cell, policy: TrainedPolicy | None, data: TrainingData | None, labels: int | str
) -> Result:
    """Measure a policy in the cell's setting. None is the expert."""
    settings, episodes = cell.settings, 0 if cell.screen else cell.settings.episodes
    setup, demo_setup = (
        cell.setup(gust).changed(fixed_horizon=False) for gust in (None, settings.demo_gust)
    )
    core, expert = setup.core(), None
    if core.task.has_expert():
        # Neighbouring cells are other learners under the same gusts.
        shared = {k: v for k, v in cell.identity["settings"].items() if k not in POLICY_KEYS}
        task_code = code_behind(type(core.task).__module__)
        demos = settings.plain(("demo_gust", *OperatorSettings.model_fields))
        weather = repr((shared, demos, cell.seed, episodes, cell.seen, task_code, cell.run))
        if weather not in _last_expert:
            _last_expert.clear()
            operator = settings.demonstrator(demo_setup)
            runs = ExpertRuns.record(setup, demo_setup, cell.seed, episodes, cell.seen, operator)
            _last_expert[weather] = runs
        expert = _last_expert[weather]
    first = cell.seen.get(stream(cell.seed, "runs"), 0)
    with seeded(stream(cell.seed, "runs")):
        assessment = assess(setup, policy, data, expert, cell.seed, episodes, first, labels)
    inertia = float(np.exp(np.log(np.diag(core.inertia)).mean()))
    ran = resolved(settings, core) | {"chunk": assessment.chunk, "execute": assessment.execute}
    return Result(cell.identity, ran, loaded_versions(), inertia, assessment)


def resolved(settings: Settings, core: Core) -> dict[str, Any]:
    """The settings, with the defaults that the model and the task chose filled in."""
    values = settings.plain() | core.gains()
    for name, default in own_settings(type(core.task)).items():
        if values.get(name) is None and isinstance(default, int | float | str):
            values[name] = default
    if isinstance(core.task, Track):
        values["steps"] = core.task.reference_steps
    return values
