"""Read what Minari's collector recorded in a gaingym environment: actions, not commands.

The stored `env_spec` says how the environment was made, but not what `set_gains` did afterwards,
and the meaning of an action depends on the gains. So each episode is replayed as a check.
"""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from gaingym import wrappers
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.simulated import describe, from_actions
from gaingym.data.source_table import SourceTable
from gaingym.envs.observer import AGENT_POS, ENVIRONMENT_STATE
from gaingym.errors import InputError
from gaingym.sim.mjcf import BUILT_IN

_TOLERANCE = 1e-4  # rad; a replay differs only by the rounding of a start to float32
_IGNORED_ARGUMENTS = ("task", "render_mode", "observation", "cameras", "image_size")
_WRAPPERS = {
    f"gaingym.wrappers:{name}": getattr(wrappers, name)
    for name in ("TorqueGust", "VelocityGust", "Wind", "ActionNoise", "Shove")
}


def read_collected(tables: Iterable[SourceTable], spec: dict[str, Any]) -> Episodes:
    """The episodes with their commands, or only their positions if they do not replay."""
    arguments = {
        name: value for name, value in spec["kwargs"].items() if name not in _IGNORED_ARGUMENTS
    }
    layers = spec.get("additional_wrappers", ())
    names = [layer["entry_point"] for layer in layers]
    if arguments.get("arm", BUILT_IN[0]) not in BUILT_IN or not set(names) <= _WRAPPERS.keys():
        raise InputError(
            "Its environment has an arm from a file or third-party wrappers, so its actions "
            "cannot be turned into commands. Name its columns with --positions and --commands."
        )
    env: Any = gymnasium.make(spec["id"], disable_env_checker=True, **arguments)
    with env:
        for layer in layers:
            env = _WRAPPERS[layer["entry_point"]](env, **(layer["kwargs"] or {}))
        core = env.unwrapped.core
        episodes, first_mismatch = [], None
        for index, table in enumerate(tables):
            observations, actions = observations_of(table), table.load("actions")
            rewards, terminated = table.load("rewards"), bool(table.load("terminations")[-1])
            episodes.append(
                from_actions(core, observations, actions, rewards=rewards, terminated=terminated)
            )
            if first_mismatch is None and not _replays(env, table.seed, observations, actions):
                first_mismatch = index
    metadata = describe(core)
    if first_mismatch is None:
        notes = (f"What its wrappers {names} did was not recorded.",) if names else ()
        return Episodes(episodes, metadata, notes)
    note = (
        f"Episode {first_mismatch} does not replay in the environment of its env_spec, as "
        "happens after set_gains. The gains and commands are unknown, so only positions were read."
    )
    known = metadata.model_dump(include={"joint_names", "control_hz", "position_units"})
    positions_only = [Episode(positions=e.positions, terminated=e.terminated) for e in episodes]
    return Episodes(positions_only, Metadata(**known), (note,))


def observations_of(table: SourceTable) -> np.ndarray:
    """An episode's observations as vectors (F, d), whether or not they were stored as a dict."""
    if "observations" in table.names:
        return table.load("observations")
    return np.hstack([table.load(f"observations/{key}") for key in (AGENT_POS, ENVIRONMENT_STATE)])


def _replays(env: Any, seed: int | None, observations: np.ndarray, actions: np.ndarray) -> bool:
    core, start = env.unwrapped.core, observations[0]
    q, qd = core.observer.layout["q"], core.observer.layout["qd"]
    if not np.allclose(env.reset(seed=seed)[0][: qd.stop], start[: qd.stop], atol=1e-6):
        env.reset(seed=seed, options={"qpos": start[q], "qvel": start[qd]})
    for action, recorded in zip(actions, observations[1:], strict=True):
        observation, _, terminated, truncated, info = env.step(action)
        # After a contact, rounding errors can grow without limit. A resting object does not count.
        if info.get("contact_force") and info.get("stage", 1):
            break
        if np.abs(observation[q] - recorded[q]).max() > _TOLERANCE:
            return False
        if terminated or truncated:
            break
    return True
