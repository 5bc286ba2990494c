"""Measure a policy that was trained elsewhere, under any gains."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gaingym.analysis.pooling import Grid, describe
from gaingym.checks import whole
from gaingym.control.gains import GAINS
from gaingym.envs.core import Core
from gaingym.envs.settings import overlay
from gaingym.errors import InputError
from gaingym.policies import TrainedPolicy, load_policy
from gaingym.policies.forms import Resettable
from gaingym.policies.lerobot.checkpoint import Checkpoint
from gaingym.policies.loading import remembered_settings, trained_timing
from gaingym.progress import progress
from gaingym.sim.servo import SHIPPED
from gaingym.study.attachments import Attachment, attach, digest
from gaingym.study.cell import Cell, Finished, measure
from gaingym.study.checkpoints import Origin, controller_of, origin_of
from gaingym.study.plan import Entry, check
from gaingym.study.provenance import code_behind
from gaingym.study.run import Run
from gaingym.study.runner import default_folder
from gaingym.study.settings import TRAINING_KEYS, Settings, as_trained
from gaingym.study.store import Store
from gaingym.study.study_file import Study
from gaingym.tasks.loading import find_task

_TIMING = ("control_hz", "delay")


@dataclass(frozen=True)
class Deployment:
    """A policy, and the setting to run it in. `note` says what its actions are taken to mean.

    `trained` are the controller and the latency that it learned under, as far as they are known.
    """

    name: str
    policy: TrainedPolicy
    cell: Cell
    note: str
    trained: Mapping[str, Any]


def deploy(
    source: str,
    given: Mapping[str, Any],
    trained: Mapping[str, Any] | None = None,
    vec_normalize: Path | None = None,
    frame_padding: Any = None,
    trained_on: Path | None = None,
) -> Deployment:
    """Open a policy, in the settings that it remembers with the `given` ones on top.

    A policy that remembers no action range gets that of the `trained` settings. Gains that are not
    among them are those in use. The rate and delay are those in its file, or else the defaults.
    A LeRobot checkpoint remembers what its dataset says, which may have moved to `trained_on`.
    """
    if decided := given.keys() & {*TRAINING_KEYS, "natural_frequency"}:
        raise InputError(f"{min(decided)} is a setting of training, and this policy is trained.")
    if (checkpoint := Checkpoint.find(source)) is not None:
        if trained or vec_normalize or frame_padding:
            raise InputError(
                f"{source} gives physical commands, and has its own normalisation and history. "
                "Leave out --vec-normalize, --frame-padding and the --trained- gains and timing."
            )
        return _deploy_checkpoint(checkpoint, given, trained_on)
    if trained_on is not None:
        raise InputError(f"--trained-on is for a LeRobot checkpoint, and {source} is none.")
    remembered = remembered_settings(source)
    if remembered and trained:
        raise InputError(f"{source} remembers the settings that it was trained with.")
    cell = cell_for(Path(source).name, remembered, given, learns=bool(remembered))
    settings, setup, trained = cell.settings, cell.setup(), dict(trained or {})
    if not remembered:
        usual = {key: Settings.model_fields[key].default for key in _TIMING}
        trained = usual | trained_timing(source) | trained
        if settings.task == "track":
            setup = setup.changed(reference_hz=settings.reference_hz or settings.control_hz)
    core = replace(setup, arguments=overlay(setup.arguments, trained)).core()
    if (learned := remembered.get("features", core.observer.features)) != core.observer.features:
        raise InputError(
            f"{source} learned the features {learned}, and the task now gives "
            f"{core.observer.features}. Train it again."
        )
    policy = load_policy(source, core, vec_normalize, frame_padding)
    if len(policy.low) != core.mode.size:
        raise InputError(
            f"{source} gives {len(policy.low)} commands; this arm takes {core.mode.size}."
        )
    if remembered:
        note = Origin(remembered).note(settings)
    else:
        gains = core.gains() | trained
        note = (
            f"Its actions are scaled by the action range of {describe(controller_of(gains))}. If "
            "it was trained with others, give --trained-kp, --trained-kd, --trained-control-hz or "
            "--trained-delay."
        )
    if remembered and settings.anchor != remembered.get("anchor", "step"):
        note += f" Its chunks were not learned with anchor {settings.anchor}."
    before = _learned_under(remembered or core.gains() | trained)
    return Deployment(cell.learner, policy, cell, " ".join([*policy.notes, note]), before)


def _learned_under(settings: Mapping[str, Any]) -> dict[str, Any]:
    return controller_of(settings) | {"latency": settings.get("latency") or 0.0}


def cell_for(
    name: str, remembered: Mapping[str, Any], given: Mapping[str, Any], learns: bool = True
) -> Cell:
    """The checked cell in which to run a policy that is already trained."""
    settings = Settings.parse(as_trained(remembered, given))
    files = {
        key: _attach(key, path, None if key in given else remembered.get("digests", {}).get(key))
        for key in ("arm", "servo", "reference")
        if (path := getattr(settings, key)) is not None
    }
    code, seen = code_behind(find_task(settings.task).__module__), dict(remembered.get("seen", ()))
    cell = Cell(settings, name, {}, 0, files, code, seen, learns=learns)
    gust = settings.gust_size(cell.setup(0.0).arguments["arm"])
    cell = replace(cell, settings=settings.model_copy(update={"gust": gust}))
    check(cell)
    return cell


def as_demonstrated(cell: Cell, origin: Origin) -> Core:
    """The cell's environment under the controller of a checkpoint's dataset, if that is known."""
    setup = cell.setup()
    if "task" not in origin.settings:
        return setup.core()
    recorded: dict[str, Any] = {"delay": 0.0, "servo": None, "servo_draw": None}
    recorded |= controller_of(origin.settings)
    if recorded["servo"] is not None:
        recorded["servo"] = attach("servo", recorded["servo"]).content
    kept = {k: v for k, v in setup.arguments.items() if k not in (*GAINS, "gravity_compensation")}
    sags = {k: v for k, v in origin.settings.items() if k == "gravity_compensation"}
    return replace(setup, arguments=kept | recorded | sags).core()


def _deploy_checkpoint(
    checkpoint: Checkpoint, given: Mapping[str, Any], trained_on: Path | None
) -> Deployment:
    origin, kind = origin_of(checkpoint, given, trained_on), checkpoint.config["type"]
    cell = cell_for(f"lerobot-{kind}", origin.settings, given)
    policy = load_policy(checkpoint.folder, as_demonstrated(cell, origin))
    check_executor(policy, checkpoint, given)
    note = origin.note(cell.settings)
    remembered = {key: value for key, value in origin.settings.items() if key in TRAINING_KEYS}
    policy = replace(policy, settings=remembered, data=origin.data)
    return Deployment(cell.learner, policy, cell, note, _learned_under(origin.settings))


def check_executor(policy: TrainedPolicy, checkpoint: Checkpoint, given: Mapping[str, Any]) -> None:
    """Refuse settings of the executor for a checkpoint that has its own."""
    kind = checkpoint.config["type"]
    if isinstance(policy.model, Resettable) and given.keys() & {"execute", "ensemble", "latency"}:
        raise InputError(
            f"LeRobot's {kind} policy runs its own chunks, so execute, ensemble and latency "
            "cannot be set."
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


def evaluate(
    deployment: Deployment,
    seeds: int = 1,
    out: Path | None = None,
    overwrite: bool = False,
    command: str = "gaingym evaluate",
) -> Run:
    """Measure it, and write `results.csv` and `report.html` under `out`."""
    policy, grid = deployment.policy, Grid("", (deployment.name,), {}, {})
    asked = tuple(replace(deployment.cell, seed=s) for s in range(whole("seeds", seeds, 1, 1000)))
    entry = Entry(grid, {}, deployment.name, asked)
    store = Store(out or default_folder("evaluate", [entry]))
    labels = "they are not recorded" if policy.data is None else len(policy.data.frames)
    unknown = dict.fromkeys(set(TRAINING_KEYS) - {"chunk", "demo_gust", *policy.settings})
    with store.claimed(asked, overwrite):
        done = {}
        with progress("Seeds", seeds) as advance:
            for cell in asked:
                result = measure(cell, policy, policy.data, labels)
                # What it did stands for it: a policy can change in ways that no file of it shows.
                arrays, numbers = result.assessment.arrays, result.assessment.numbers
                conduct = digest(repr(numbers).encode(), *(a.tobytes() for a in arrays.values()))
                cell = replace(cell, code={**cell.code, "policy": conduct})
                ran = {**result.settings, **unknown}
                done[cell] = replace(result, identity=cell.identity, settings=ran).to_bytes()
                advance()
        store.begin(done)
        for cell, content in done.items():
            store.keep(cell, Finished(content))
        study = Study(
            f"gaingym evaluate: {deployment.name}",
            deployment.note,
            {},
            (grid,),
            seeds,
            0,
            command=command,
        )
        entry = replace(entry, cells=tuple(done))
        run = Run(study, store, [entry], [store.pooled(entry)], trained=deployment.trained)
        run.write()
    return run
