"""The arm and the controller of a dataset, and whether its commands can be corrected."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gaingym.data.episodes import Episodes
from gaingym.data.logs import log_checks
from gaingym.data.logs.units import OnArm
from gaingym.envs.core import Core
from gaingym.errors import InputError
from gaingym.policies.spec import controller_of
from gaingym.progress import printable
from gaingym.retarget.controllers import described
from gaingym.sim.mjcf import BUILT_IN
from gaingym.tasks.free_space import FreeSpace, FreeSpaceWithGripper
from gaingym.text import listed

ARM = ("arm", "tip", "joints")
GAINS = ("servo", "p_gain", "kp", "kd", "delay")
_WHY = (
    "A recovery is a recorded command plus a correction, so it needs the commands that were sent."
)


def model_of(demos: Episodes, settings: Mapping[str, Any]) -> tuple[Core, str]:
    """The arm in free space, and its controller in words; "" if nobody has stated that."""
    about, rate = demos.metadata, demos.rate("--log.")
    given = {key: value for key, value in settings.items() if value is not None}
    model = {key: given.pop(key) for key in ARM if key in given}
    task: Any = FreeSpace
    if about.task is not None:
        if given:
            raise InputError(
                f"The dataset states its controller. Leave out --{min(given).replace('_', '-')}."
            )
        recorded = about.environment(model.get("arm"))
        stated_arm = about.env_kwargs.get("arm", recorded["arm"])
        if stated_arm in BUILT_IN and recorded["arm"] != stated_arm:
            raise InputError(f"The dataset was recorded on {stated_arm}. Leave out --arm.")
        model = {key: recorded[key] for key in ARM if key in recorded} | model
        given = controller_of(recorded | {"kp": about.kp, "kd": about.kd})
        task = FreeSpaceWithGripper if about.has_gripper else FreeSpace
    elif "arm" not in model:
        raise InputError("A robot's log needs its arm's model. Pass --arm.")
    elif not given:
        given = controller_of(about.env_kwargs)
    if given and "servo" not in given and not given.keys() >= {"kp", "kd"}:
        raise InputError(
            "Give --servo, or both --kp and --kd. With no gains, the lag is read from the log."
        )
    timing: dict[str, Any] = {"action_mode": about.action_mode or "absolute", "control_hz": rate}
    core = Core(task, **(model | given | timing))
    return core, described(core) if given else ""


def check_commands(log: Episodes, placed: OnArm) -> None:
    """Refuse a log whose commands are absent, are copies, or do not belong to its positions."""
    commanded, names = log.commanded or log, placed.episodes.metadata.joint_names
    lacking = [name for name in names if name not in commanded.metadata.joint_names]
    if commanded[0].commands is None or lacking:
        joints = f" for {lacking}" if lacking else ""
        advice = "Name a column for each joint with --log.commands."
        raise InputError(" ".join([f"The log has no commands{joints}.", _WHY, advice, *log.notes]))
    if log.metadata.action_mode == "velocity":
        return
    columns = np.array([commanded.metadata.joint_names.index(name) for name in names])
    runs = [(u[:, columns], q[:, columns]) for u, q in log_checks.target_runs(log)]
    runs = [(u * placed.scale, q * placed.scale) for u, q in runs]
    faults = log_checks.joint_faults(dict(enumerate(runs)), names, log.rate())
    faults = {joint: fault for joint, fault in faults.items() if fault.kind != log_checks.IDLE}
    if faults:
        text = " ".join(dict.fromkeys(fault.message for fault in faults.values()))
        joints = listed([printable(names[joint]) for joint in faults], 8)
        raise InputError(f"Cannot correct {joints}. {text.replace(' --', ' --log.')}")
