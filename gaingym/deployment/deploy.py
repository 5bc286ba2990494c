"""Merge what a policy's file says with the user's flags, into the setting in which it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gaingym.control.gains import GAINS
from gaingym.deployment.lerobot import with_its_dataset
from gaingym.envs.core import Core
from gaingym.envs.settings import overlay
from gaingym.errors import InputError
from gaingym.policies.forms import Range, Resettable
from gaingym.policies.loading import read_spec, unbounded
from gaingym.policies.sb3.statistics import OFF
from gaingym.policies.spec import CONTROLLER, PolicySpec, controller_of
from gaingym.policies.trained import TrainedPolicy
from gaingym.sim.servo import IDEAL, SHIPPED, load_servo
from gaingym.study.attachments import Attachment, attach
from gaingym.study.cell import Cell
from gaingym.study.plan import check
from gaingym.study.provenance import code_behind
from gaingym.study.settings import TRAINING_KEYS, Settings, as_trained
from gaingym.tasks.loading import find_task
from gaingym.text import describe

_FORMS = {"damping_ratio": "kd"}


@dataclass(frozen=True, kw_only=True)
class Stated:
    """What the user says of a policy, which its file cannot."""

    vec_normalize: Path | None = None
    """A zip's VecNormalize statistics, or `off` for none."""
    frame_padding: Literal["zeros", "first"] | None = None
    """What filled a zip's stack of frames as an episode began."""
    trained_kp: tuple[float, ...] | None = None
    """The Kp that it was trained under. Needed with --kp, unless its file says."""
    trained_kd: tuple[float, ...] | None = None
    """The same for --kd and --damping-ratio."""
    trained_servo: str | None = None
    """The same for --servo; `ideal` for none."""
    trained_p_gain: tuple[float, ...] | None = None
    """The same for --p-gain."""
    trained_control_hz: float | None = None
    """The same for --control-hz."""
    trained_delay: float | None = None
    """The same for --delay."""
    trained_gravity_compensation: bool | None = None
    """The same for --gravity-compensation."""
    trained_on: Path | None = None
    """A LeRobot checkpoint's dataset, if it has moved since the training."""

    @property
    def trained(self) -> dict[str, Any]:
        """The controller that it was trained under, as far as it is stated."""
        return controller_of({key: getattr(self, f"trained_{key}") for key in CONTROLLER})


@dataclass(frozen=True)
class Deployment:
    """A policy, and the setting to run it in. `note` says what its actions are taken to mean.

    `trained` are the controller and the latency that it learned under, as far as they are known.
    """

    policy: TrainedPolicy
    cell: Cell
    note: str
    trained: Mapping[str, Any]


def deploy(source: str, given: Mapping[str, Any], stated: Stated | None = None) -> Deployment:
    """Open a policy, in the settings that it remembers with the `given` ones on top."""
    stated = stated or Stated()
    spec = read_spec(source, stated.vec_normalize, stated.frame_padding)
    spec = with_its_dataset(spec, given, stated.trained_on)
    if not spec.wrapped and (stated.frame_padding or str(stated.vec_normalize or OFF) != OFF):
        raise InputError(
            f"{source} is no policy of Stable-Baselines3. Leave out --vec-normalize and "
            "--frame-padding."
        )
    if stated.trained and "task" in spec.settings:
        raise InputError(f"{source} remembers its controller. Leave out the --trained- flags.")
    return deploy_spec(spec, given, stated.trained)


def deploy_spec(
    spec: PolicySpec, given: Mapping[str, Any], trained: Mapping[str, Any]
) -> Deployment:
    """The same for a policy's spec, and the controller that the user says it `trained` under."""
    cell = cell_for(spec, given)
    core = cell.setup().core()
    if spec.features not in (None, core.observer.features):
        raise InputError(
            f"{spec.source} learned the features {spec.features}, and the task now gives "
            f"{core.observer.features}. Train it again."
        )
    known = overlay(controller_of(spec.settings), trained)
    span, assumed = action_range(spec, cell, given, trained)
    policy = spec.load(span, core)
    if len(policy.low) != core.mode.size:
        raise InputError(
            f"{spec.source} gives {len(policy.low)} commands; this arm takes {core.mode.size}."
        )
    if spec.checkpoint is not None:
        check_executor(spec, policy, given)
        policy = replace(policy, settings=spec.settings, data=spec.data)
    notes = [*policy.notes, origin(spec, cell.settings, known)]
    if assumed and spec.output == "actions":
        flags = ", ".join(_flag(key) for key in assumed)
        notes.append(
            f"Its actions are scaled for {describe(assumed)}, which are only the defaults. If it "
            f"learned under others, give {flags}."
        )
    if spec.settings.get("anchor", cell.settings.anchor) != cell.settings.anchor:
        notes.append(f"Its chunks were not learned with anchor {cell.settings.anchor}.")
    known |= {key: spec.settings[key] for key in spec.settings.keys() & {"latency"}}
    options = {"source": spec.source} | {f"trained_{key}": value for key, value in trained.items()}
    return Deployment(policy, replace(cell, options=options), " ".join(filter(None, notes)), known)


def origin(spec: PolicySpec, settings: Settings, known: Mapping[str, Any]) -> str:
    """In words: what it is `known` to have been trained with, and where `settings` came from."""
    said = [] if spec.dataset is None else [f"Its dataset is {spec.dataset}."]
    if shown := {k: v for k, v in known.items() if (k, v) != ("gravity_compensation", True)}:
        said.append(f"It was trained with {describe(shown)}.")
    if spec.checkpoint is not None and "task" not in spec.settings:
        taken = describe(settings.plain(("task", "arm", "action_mode", "control_hz", "delay")))
        said.append(f"No dataset of gaingym's says how it was recorded, so it runs with {taken}.")
    return " ".join(said)


def cell_for(spec: PolicySpec, given: Mapping[str, Any]) -> Cell:
    """The checked cell in which to run a policy that is already trained."""
    if decided := given.keys() & {*TRAINING_KEYS, "natural_frequency"}:
        raise InputError(f"{min(decided)} is a setting of training, and this policy is trained.")
    if ":" in (task := str(spec.settings.get("task"))) and "task" not in given:
        raise InputError(
            f"{spec.source} names the task {task!r}, and a file may not make gaingym import a "
            "module. If you trust that module, name it yourself with --task."
        )
    if spec.checkpoint is not None and "action_mode" not in {*spec.settings, *given}:
        raise InputError(
            f"Nothing says what the commands of {spec.source} mean, as its dataset has moved or "
            "changed. Name the original with --trained-on, or give --action-mode and the task."
        )
    settings = Settings.parse(as_trained(spec.settings, given))
    files = {
        key: _attach(key, path, None if key in given else spec.digests.get(key))
        for key in ("arm", "servo", "reference")
        if (path := getattr(settings, key)) is not None
    }
    name = Path(spec.source).name
    if spec.checkpoint is not None:
        name = f"lerobot-{spec.checkpoint.config['type']}"
    code, learns = code_behind(find_task(settings.task).__module__), bool(spec.settings)
    cell = Cell(settings, name, {}, 0, files, code, spec.seen, learns=learns)
    gust = settings.gust_size(cell.setup(0.0).arguments["arm"])
    cell = replace(cell, settings=settings.model_copy(update={"gust": gust}))
    check(cell)
    return cell


def action_range(
    spec: PolicySpec, cell: Cell, given: Mapping[str, Any], trained: Mapping[str, Any]
) -> tuple[Range, dict[str, Any]]:
    """The range that the policy was trained with, and the defaults that stand in for the unknown.

    A default stands in only for a setting that the user has left at its default too.
    """
    if spec.action_range is not None and not trained:
        return spec.action_range, {}
    known = overlay(controller_of(spec.settings), trained)
    if "p_gain" in known:  # it is a register of the servo in use
        known.setdefault("servo", cell.settings.servo)
    implied = {"servo", "p_gain"} if "task" in spec.settings else set()
    if (servo := known.get("servo")) is not None:
        has_register = servo != IDEAL and load_servo(servo).has_register
        implied = {"gravity_compensation", *(("kp", "kd") if has_register else ("p_gain",))}
    asked = {_FORMS.get(key, key) for key in given}
    if missing := [key for key in CONTROLLER if key in asked - known.keys() - implied]:
        if spec.output == "commands":
            return unbounded(cell.setup().core().mode.size), {}
        raise InputError(
            f"The actions of {spec.source} mean other commands under another controller, and "
            f"nothing says which it was trained under. Add {' and '.join(map(_flag, missing))}."
        )
    core = _under(cell, known)
    used = controller_of(core.settings.plain(("control_hz", "delay")) | core.gains())
    return core.action_range, {key: value for key, value in used.items() if key not in known}


def _flag(key: str) -> str:
    return f"--trained-{key.replace('_', '-')}"


def _under(cell: Cell, controller: Mapping[str, Any]) -> Core:
    """The cell's environment under this controller, and the defaults for what that leaves out."""
    setup, dropped = cell.setup(), {*CONTROLLER, *GAINS, "servo_draw"}
    if cell.settings.task == "track":  # whose motion, and so its range, must stay the same
        setup = setup.changed(reference_hz=cell.settings.reference_hz or cell.settings.control_hz)
    arguments = {key: value for key, value in setup.arguments.items() if key not in dropped}
    arguments |= {
        key: value for key, value in controller.items() if (key, value) != ("servo", IDEAL)
    }
    return replace(setup, arguments=arguments).core()


def check_executor(spec: PolicySpec, policy: TrainedPolicy, given: Mapping[str, Any]) -> None:
    """Refuse settings of the executor for a checkpoint that has its own."""
    if isinstance(policy.model, Resettable) and given.keys() & {"execute", "ensemble", "latency"}:
        raise InputError(
            f"{spec.source} runs its own chunks, so execute, ensemble and latency cannot be set."
        )


def _attach(key: str, path: str, trained_on: str | None) -> Attachment:
    """The file that a setting names. Its digest must be `trained_on`, if that is known."""
    if trained_on is None:
        return attach(key, path)
    attached = attach(key, path) if Path(path).exists() or path in (trained_on, *SHIPPED) else None
    if attached is None or attached.digest != trained_on:
        state = "is gone" if attached is None else "has changed since"
        raise InputError(f"The policy was trained on {path}, which {state}. Name one with --{key}.")
    return attached
