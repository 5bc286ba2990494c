"""One learner in one setting with one seed: the unit of work, and of stored results."""

import hashlib
import json
import threading
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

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
from gaingym.measure.causes import explain
from gaingym.measure.changes import Change
from gaingym.measure.rollout import stream
from gaingym.policies.forms import made
from gaingym.policies.history import WithHistory
from gaingym.policies.torch_graph import is_torch, traced
from gaingym.policies.trained import TrainedPolicy, TrainingData, actor_for
from gaingym.progress import say
from gaingym.seeding import seeded, with_torch
from gaingym.sim import mjcf
from gaingym.study import from_dataset
from gaingym.study.attachments import Attachment
from gaingym.study.provenance import SHIPPED_CODE, code_behind, loaded_versions
from gaingym.study.result import Result
from gaingym.study.settings import DEMO_KEYS, POLICY_KEYS, Settings
from gaingym.tasks import Track
from gaingym.tasks.loading import find_task, own_settings
from gaingym.tasks.queries import overheard
from gaingym.thinning import evenly
from gaingym.threads import one_thread

# Cells seed the global generators, so two cannot share a process at once.
_ONE_AT_A_TIME = threading.Lock()
_last_expert: dict[str, ExpertRuns] = {}
_last_trained: dict[str, tuple[TrainedPolicy, float]] = {}


@dataclass(frozen=True, eq=False)
class Cell:
    """Everything that a worker needs to train and measure one policy.

    Attributes:
        learner, options: an entry point's name or `module:name`, and the learner's settings.
        files: the content of the arm, servo, reference and dataset that the settings name.
        code: a hash or version of each module that affects the result.
        seen: for each environment seed, how many of its first episodes may be training data.
        task: the task that `settings.task` names, as a worker may not have registered that name.
        shares_policy: whether other cells have the same `training_key`.
        learns: false for an external policy, which reads observations in the user's chosen form.
        forecast_only: train and forecast, but run no episodes.
        policy_bytes: the policy's file, if a screening has already trained it.
        run: identifies one run of a study. A worker reuses work only within a run.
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
    forecast_only: bool = False
    policy_bytes: bytes | None = None
    run: str = ""

    @property
    def shipped(self) -> bool:
        """Whether the learner and the task are both part of gaingym."""
        return not self.code.keys() - SHIPPED_CODE

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything that determines the result. Files count by content, not by name."""
        settings = {k: v for k, v in self.settings.plain().items() if v is not None}
        settings |= {name: attached.digest for name, attached in self.files.items()}
        code = digest(json.dumps(self.code, sort_keys=True).encode())
        learner = {"name": self.learner, "code": code, "settings": dict(self.options)}
        return {
            "settings": settings,
            "learner": learner,
            "seed": self.seed,
            "screen": self.forecast_only,
        }

    @cached_property
    def key(self) -> str:
        """A hash of the identity."""
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:24]

    @cached_property
    def training_key(self) -> str:
        """A key shared by cells that differ only in the gust and in how the policy is executed."""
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
        # Learners read the state as one vector, whatever `observation` is set to.
        if self.learns:
            loaded["observation"] = "state"
        return self.settings.setup(gust, **loaded)


@dataclass(frozen=True)
class Finished:
    """A worker's reply: the result's file and the policy's files, or an error."""

    result: bytes = b""
    policies: Mapping[str, bytes] = field(default_factory=dict)
    error: str = ""
    trace: str = ""


def run_cell(cell: Cell) -> Finished:
    """Train and measure a cell. Writes no file, and returns an error instead of raising it."""
    try:
        with _ONE_AT_A_TIME:
            _check_code(cell)
            learner = None if cell.learner == EXPERT else find_learner(cell.learner)
            # With more threads, sums round differently and results depend on the machine's load.
            with one_thread(), with_torch(lambda torch: torch.set_num_threads(1)):
                return _run(cell, learner)
    except (Exception, SystemExit) as error:  # a third-party learner may raise anything
        message = str(error)
        if not isinstance(error, GaingymError):
            message = f"{type(error).__name__}: {message}"
        return Finished(error=message, trace=traceback.format_exc())


def code_of(learner: str, task: str | type) -> dict[str, str]:
    """The hashes and versions of the code behind a learner on a task."""
    return code_behind(learner_module(learner)) | code_behind(find_task(task).__module__)


def _check_code(cell: Cell) -> None:
    installed = code_of(cell.learner, cell.task or cell.settings.task)
    changed = sorted(name for name, code in installed.items() if cell.code.get(name, code) != code)
    if changed:
        raise InputError(
            f"The worker's {', '.join(changed)} differs from the code that the study began with. "
            "It was edited meanwhile, or the worker has another version installed."
        )


def _run(cell: Cell, learner: Any) -> Finished:
    policy, data = None, None
    seconds: float | None = None
    if cell.policy_bytes is not None:
        policy = TrainedPolicy.load(cell.policy_bytes)
    elif learner is not None:
        policy, seconds = train(cell, learner)
    else:
        job = _job(cell)
        job.demonstrations()
        data = job.training_data()
    labels = 0
    if policy is not None:
        data = policy.data
        labels = 0 if data is None else len(data.frames)
    result = measure(cell, policy, data, labels)
    files = {}
    if policy is not None and policy.storable:
        files[".npz"] = policy.to_bytes()
        if hasattr(policy.model, "export") and result.assessment.chunk == 1:
            files[".zip"] = policy.model.export(policy)
    return Finished(replace(result, policy_files=tuple(files), seconds=seconds).to_bytes(), files)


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


def train(cell: Cell, learner: Any) -> tuple[TrainedPolicy, float]:
    """The cell's policy, and the seconds that it took. The last is reused for the same training."""
    if (key := cell.run + cell.training_key) in _last_trained:
        policy, seconds = _last_trained[key]
        return replace(policy, settings=_remembered(cell)), seconds
    began = time.perf_counter()
    job, options = _job(cell), check_settings(cell.learner, cell.options)
    options |= cell.settings.plain({"chunk", "history"} & set(setting_names(cell.learner)))
    with seeded(stream(cell.seed, "training")), overheard(job.hear):
        if (model := learner(job, **options)) is None:
            raise InputError(f"{cell.learner} must return a policy, but returned None.")
        model = made(model)
    seconds = time.perf_counter() - began
    model = _storable(model, cell.learner, job)
    policy = TrainedPolicy(model, *job.span, _remembered(cell), job.training_data())
    if cell.shares_policy and not job.used_setup:
        _last_trained.clear()
        _last_trained[key] = policy, seconds
    return policy, seconds


def _storable(model: Any, name: str, job: Job) -> Any:
    """A torch policy as its graph, so that what is measured is what is saved."""
    if isinstance(model, WithHistory):
        return replace(model, model=_storable(model.model, name, job))
    if not is_torch(model):
        return model
    try:
        if job.core.cameras.names:
            raise InputError("it reads images")
        starts = np.tile(job.demo_setup.core(8).reset(0, np.arange(8)), job.history)
        labelled = job.frames.observations[evenly(len(job.frames), 200)]
        return traced(model, job.span, np.vstack([starts, labelled]))
    except InputError as reason:
        say(f"The policy of {name} is not saved, as {str(reason).rstrip('.')}.")
        return model


def _remembered(cell: Cell) -> dict[str, Any]:
    """The settings that a policy stores, so that it can be measured again from any folder."""
    core = cell.setup().core()
    used = resolved(cell.settings, core)
    files = {name: attached for name, attached in cell.files.items() if name != "dataset"}
    return {
        **{k: v for k, v in used.items() if k not in ("episodes", "natural_frequency")},
        **{name: attached.path for name, attached in files.items()},
        "digests": {name: attached.digest for name, attached in files.items()},
        "features": core.observer.features,
        "seen": sorted(cell.seen.items()),
    }


def measure(
    cell: Cell,
    policy: TrainedPolicy | None,
    data: TrainingData | None,
    labels: int | str,
    controller: Change | None = None,
) -> Result:
    """Measure a policy in the cell's setting, and find why it fails.

    A `policy` of None is the expert. `controller` restores that of the policy's training.
    """
    settings, episodes = cell.settings, 0 if cell.forecast_only else cell.settings.episodes
    setup = cell.setup().changed(fixed_horizon=False)
    demo_setup = cell.setup(settings.demo_gust).changed(fixed_horizon=False)
    core, expert = setup.core(), None
    if core.task.has_expert():
        # Consecutive cells are learners under the same gusts, and reuse the expert's rollouts.
        shared = {k: v for k, v in cell.identity["settings"].items() if k not in POLICY_KEYS}
        task_code = code_behind(type(core.task).__module__)
        demos = settings.plain(DEMO_KEYS)
        expert_key = repr((shared, demos, cell.seed, episodes, cell.seen, task_code, cell.run))
        if expert_key not in _last_expert:
            _last_expert.clear()
            operator = settings.demonstrator(demo_setup)
            runs = ExpertRuns.record(setup, demo_setup, cell.seed, episodes, cell.seen, operator)
            _last_expert[expert_key] = runs
        expert = _last_expert[expert_key]
    runs_seed = stream(cell.seed, "runs")
    first = cell.seen.get(runs_seed, 0)
    with seeded(runs_seed):
        assessment = assess(setup, policy, data, expert, cell.seed, episodes, first, labels)
        if episodes:
            actor = actor_for(policy, core)
            assessment.explanation = explain(setup, actor, assessment, runs_seed, first, controller)
    inertia = float(np.exp(np.log(np.diag(core.inertia)).mean()))
    used = resolved(settings, core) | {"chunk": assessment.chunk, "execute": assessment.execute}
    return Result(cell.identity, used, loaded_versions(), inertia, assessment)


def resolved(settings: Settings, core: Core) -> dict[str, Any]:
    """The settings, with the defaults that the model and the task chose filled in."""
    values = settings.plain() | core.gains()
    for name, default in own_settings(type(core.task)).items():
        if values.get(name) is None and isinstance(default, int | float | str):
            values[name] = default
    if isinstance(core.task, Track):
        values["steps"] = core.task.reference_steps
    return values
