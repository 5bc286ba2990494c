"""Merge a policy's `PolicySpec` with the user's flags, into the settings in which it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gaingym.control.gains import GAINS
from gaingym.deployment.lerobot import with_its_dataset
from gaingym.envs.core import Core
from gaingym.envs.settings import forms, overlay, plain
from gaingym.errors import InputError
from gaingym.measure.changes import Change
from gaingym.policies.forms import Range, Resettable
from gaingym.policies.loading import read_spec, unbounded
from gaingym.policies.sb3.statistics import OFF
from gaingym.policies.spec import CONTROLLER, PolicyMetadata, PolicySpec, controller_of
from gaingym.policies.trained import TrainedPolicy
from gaingym.sim.servo import IDEAL, SHIPPED, load_servo
from gaingym.study.attachments import Attachment, attach
from gaingym.study.cell import Cell
from gaingym.study.plan import check
from gaingym.study.provenance import code_behind
from gaingym.study.settings import TRAINING_KEYS, Settings, as_trained
from gaingym.tasks.loading import find_task
from gaingym.text import describe


@dataclass(frozen=True, kw_only=True)
class Stated:
    """What the user states about a policy's training, where its file does not record it."""

    vec_normalize: Path | None = None
    """The VecNormalize statistics of a Stable-Baselines3 policy, or `off` for none."""
    frame_padding: Literal["zeros", "first"] | None = None
    """What filled a Stable-Baselines3 policy's frame stack at the start of an episode."""
    trained_kp: tuple[float, ...] | None = None
    """Kp in training. Required with --kp, unless the policy's file records it."""
    trained_kd: tuple[float, ...] | None = None
    """Kd in training. Required likewise with --kd or --damping-ratio."""
    trained_servo: str | None = None
    """The servo in training, or `ideal` for none. Required likewise with --servo."""
    trained_p_gain: tuple[float, ...] | None = None
    """The servo's P gain in training. Required likewise with --p-gain."""
    trained_control_hz: float | None = None
    """The control rate in training. Required likewise with --control-hz."""
    trained_delay: float | None = None
    """The delay in training. Required likewise with --delay."""
    trained_gravity_compensation: bool | None = None
    """Gravity compensation in training. Required likewise with --gravity-compensation."""
    trained_on: Path | None = None
    """A LeRobot checkpoint's dataset, if it has moved since training."""

    @property
    def trained(self) -> dict[str, Any]:
        """The controller in training, as far as the user states it."""
        return controller_of({key: getattr(self, f"trained_{key}") for key in CONTROLLER})


@dataclass(frozen=True)
class Deployment:
    """A loaded policy, and the settings to run it in.

    Attributes:
        note: tells the user how the policy was read, and what its actions are taken to mean.
        trained: the controller and the latency in training, as far as they are known.
        restored: the change back to that controller, if the policy runs under another.
    """

    policy: TrainedPolicy
    cell: Cell
    note: str
    trained: Mapping[str, Any]
    restored: Change | None = None


def deploy(source: str, given: Mapping[str, Any], stated: Stated) -> Deployment:
    """Open a policy in its training settings, overridden by the `given` ones."""
    spec = read_spec(source, stated.vec_normalize, stated.frame_padding)
    spec = with_its_dataset(spec, given, stated.trained_on)
    names_statistics = stated.vec_normalize is not None and str(stated.vec_normalize) != OFF
    if not spec.wrapped and (names_statistics or stated.frame_padding):
        raise InputError(
            f"{source} was not trained through Stable-Baselines3's wrappers. Leave out "
            "--vec-normalize and --frame-padding."
        )
    if stated.trained and "task" in spec.settings:
        raise InputError(f"{source} records its controller. Leave out the --trained- flags.")
    return deploy_spec(spec, given, stated.trained)


def deploy_spec(
    spec: PolicySpec, given: Mapping[str, Any], trained: Mapping[str, Any]
) -> Deployment:
    """Merge a spec with the user's flags, and load the policy.

    Args:
        given: the settings to run in, which override the spec's.
        trained: the controller in training, as far as the user states it.
    """
    cell = cell_for(spec, given)
    core = cell.setup().core()
    if spec.features not in (None, core.observer.features):
        raise InputError(
            f"{spec.source} learned the features {spec.features}, and the task now gives "
            f"{core.observer.features}. Train it again."
        )
    span, assumed = action_range(spec, cell, given, trained)
    policy = spec.load(span, core)
    if len(policy.low) != core.mode.size:
        raise InputError(
            f"{spec.source} gives {len(policy.low)} commands; this arm takes {core.mode.size}."
        )
    if spec.checkpoint is not None:
        check_executor(spec, policy, given)
        policy = replace(policy, settings=spec.settings, data=spec.data)

    known = overlay(controller_of(spec.settings), trained)
    notes = [*policy.notes, origin(spec, cell.settings, known)]
    if assumed and spec.output == "actions":
        flags = ", ".join(_trained_flag(key) for key in assumed)
        notes.append(
            f"The policy's actions are scaled for {describe(assumed)}, which are only the "
            f"defaults. If it was trained under other values, give {flags}."
        )
    if spec.settings.get("anchor", cell.settings.anchor) != cell.settings.anchor:
        notes.append(f"The policy's chunks were not learned with anchor {cell.settings.anchor}.")
    restored = _restored(spec, core, given, trained)
    if "latency" in spec.settings:
        known["latency"] = spec.settings["latency"]
    options = {"source": spec.source} | {f"trained_{key}": value for key, value in trained.items()}
    note = " ".join(filter(None, notes))
    return Deployment(policy, replace(cell, options=options), note, known, restored)


def _restored(
    spec: PolicyMetadata, core: Core, given: Mapping[str, Any], trained: Mapping[str, Any]
) -> Change | None:
    """The change from `core`'s controller to the one in training, as far as that is known."""
    known = CONTROLLER if "task" in spec.settings else [*controller_of(spec.settings), *trained]
    dropped = {form for key in known for form in forms(key)}
    if "servo" in known:
        dropped |= {"p_gain", "servo_draw"}
    changes = dict.fromkeys(dropped & given.keys()) | dict(trained)
    if changes.get("servo") == IDEAL:
        changes["servo"] = None
    if not changes:
        return None
    settings = {key: value for key, value in (dict(given) | changes).items() if value is not None}
    setup = cell_for(spec, settings).setup().changed(fixed_horizon=False)
    now, then = (
        (other.gains(), other.dt, other.delay, other.servo, other.controller.sags)
        for other in (core, setup.core())
    )
    if now == then:
        return None
    return Change("controller", "under the controller of its training", plain(changes), setup)


def origin(spec: PolicyMetadata, settings: Settings, known: Mapping[str, Any]) -> str:
    """Sentences on where `settings` came from, and on the `known` controller in training."""
    sentences = []
    if spec.dataset is not None:
        sentences.append(f"The policy's dataset is {spec.dataset}.")
    controller = dict(known)
    if controller.get("gravity_compensation"):  # the default goes without saying
        del controller["gravity_compensation"]
    if controller:
        sentences.append(f"The policy was trained with {describe(controller)}.")
    if spec.checkpoint is not None and "task" not in spec.settings:
        used = describe(settings.plain(("task", "arm", "action_mode", "control_hz", "delay")))
        sentences.append(f"No gaingym dataset records its environment, so it runs with {used}.")
    return " ".join(sentences)


def cell_for(spec: PolicyMetadata, given: Mapping[str, Any]) -> Cell:
    """The checked cell in which to run a policy that is already trained."""
    if training_keys := given.keys() & {*TRAINING_KEYS, "natural_frequency"}:
        raise InputError(
            f"{min(training_keys)} is a setting of training, and this policy is already trained."
        )
    task = str(spec.settings.get("task"))
    if ":" in task and "task" not in given:
        raise InputError(
            f"{spec.source} names the task {task!r}, and a file may not make gaingym import a "
            "module. If you trust that module, name it yourself with --task."
        )
    if spec.checkpoint is not None and "action_mode" not in {*spec.settings, *given}:
        raise InputError(
            f"The action mode of {spec.source} is unknown, as its dataset has moved or changed. "
            "Name the original with --trained-on, or give --action-mode and the task."
        )
    settings = Settings.parse(as_trained(spec.settings, given))
    files = {}
    for key in ("arm", "servo", "reference"):
        if (path := getattr(settings, key)) is not None:
            trained_digest = None if key in given else spec.digests.get(key)
            files[key] = _attach(key, path, trained_digest)
    name = Path(spec.source).name if spec.name is None else spec.name
    code = code_behind(find_task(settings.task).__module__)
    cell = Cell(settings, name, {}, 0, files, code, spec.seen, learns=bool(spec.settings))
    gust = settings.gust_size(cell.setup(0.0).arguments["arm"])
    cell = replace(cell, settings=settings.model_copy(update={"gust": gust}))
    check(cell)
    return cell


def action_range(
    spec: PolicyMetadata, cell: Cell, given: Mapping[str, Any], trained: Mapping[str, Any]
) -> tuple[Range, dict[str, Any]]:
    """The action range in training, and the defaults that were assumed to compute it.

    A default is assumed only for a setting that the user has left at its default too.
    """
    if spec.action_range is not None and not trained:
        return spec.action_range, {}
    known = overlay(controller_of(spec.settings), trained)
    if "p_gain" in known:  # a register of the servo in use
        known.setdefault("servo", cell.settings.servo)
    changed = {"kd" if key == "damping_ratio" else key for key in given}
    unknown = changed - known.keys() - _implied_settings(spec, known)
    if missing := [key for key in CONTROLLER if key in unknown]:
        if spec.output == "commands":
            return unbounded(cell.setup().core().mode.size), {}
        raise InputError(
            f"The actions of {spec.source} are scaled by the controller in training, which its "
            f"file does not record. Add {' and '.join(map(_trained_flag, missing))}."
        )
    core = _core_under(cell, known)
    used = controller_of(core.settings.plain(("control_hz", "delay")) | core.gains())
    return core.action_range, {key: value for key, value in used.items() if key not in known}


def _implied_settings(spec: PolicyMetadata, known: Mapping[str, Any]) -> set[str]:
    """The settings of the controller in training that need not be stated, given the `known`."""
    servo = known.get("servo")
    if servo is None:
        # A full record of the training that names no servo means that there was none.
        return {"servo", "p_gain"} if "task" in spec.settings else set()
    if servo != IDEAL and load_servo(servo).has_register:
        return {"gravity_compensation", "kp", "kd"}
    return {"gravity_compensation", "p_gain"}


def _trained_flag(key: str) -> str:
    return f"--trained-{key.replace('_', '-')}"


def _core_under(cell: Cell, controller: Mapping[str, Any]) -> Core:
    """The cell's environment under this controller, with defaults for its missing settings."""
    setup = cell.setup()
    if cell.settings.task == "track":  # the range depends on the reference's speed, so keep that
        setup = setup.changed(reference_hz=cell.settings.reference_hz or cell.settings.control_hz)
    dropped = {*CONTROLLER, *GAINS, "servo_draw"}
    arguments = {key: value for key, value in setup.arguments.items() if key not in dropped}
    arguments |= controller
    if arguments.get("servo") == IDEAL:
        del arguments["servo"]
    return replace(setup, arguments=arguments).core()


def check_executor(spec: PolicySpec, policy: TrainedPolicy, given: Mapping[str, Any]) -> None:
    """Refuse the executor's settings for a checkpoint that executes its chunks itself."""
    if isinstance(policy.model, Resettable) and given.keys() & {"execute", "ensemble", "latency"}:
        raise InputError(
            f"{spec.source} runs its own chunks, so execute, ensemble and latency cannot be set."
        )


def _attach(key: str, path: str, trained_digest: str | None) -> Attachment:
    """The file that the setting `key` names, which must match its digest in training if known."""
    if trained_digest is None:
        return attach(key, path)
    is_built_in = path == trained_digest or path in SHIPPED
    if not is_built_in and not Path(path).exists():
        raise InputError(f"The policy was trained on {path}, which is gone. Name one with --{key}.")
    attachment = attach(key, path)
    if attachment.digest != trained_digest:
        raise InputError(
            f"The policy was trained on {path}, which has changed since. Name one with --{key}."
        )
    return attachment
