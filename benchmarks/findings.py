"""How often `diagnose` finds a planted fault first: `python -m benchmarks.findings [SEED [SETS]]`.

An SO-101 with hobby servos is simulated, the human operator demonstrates, and the episodes are
reduced to a plain log in degrees. Each set has 10 to 20 runs with one fault, or none. Seeds 0 to 2
were used in choosing the method.
"""

import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.diagnose.diagnosis import diagnose
from gaingym.envs.setup import Setup
from gaingym.measure.intervals import rate
from gaingym.policies.operator import Operator
from gaingym.tasks import State

GRASPING = ("pick", "insert", "drawer")
TASKS = (*GRASPING, "slalom", "reach", "push")
ROBOT = {"arm": "so101", "servo": "sts3215", "action_mode": "absolute", "threads": 1}
HZ, JOINTS = 30, 5
FAULTS = (
    *("stall at the start", "stall midway", "pauses logged", "pauses unlogged", "chunk_jumps"),
    *("missed_grasp", "drop released", "drop slipped", "offset of both", "offset of the reading"),
    *("rate stated", "rate unstated", "servo soft", "servo stiff", "servo delayed"),
    *("clipped range", "clipped lead", "clipped lead unlogged", "uncovered", "drift"),
)

Log = list[tuple[Array, Array]]


@dataclass
class Robot:
    """How episodes are run.

    Attributes:
        sees: changes the state that the driver sees.
        sends, applies: change the targets (N, n) that are logged, and that the servos then get.
            Each takes the step, the positions, the targets, and those of the last step.
        start: added to the first positions, (N, n).
        steps: how long a run goes on. Default: until it succeeds.
    """

    task: str
    operator: str
    settings: dict[str, Any] = field(default_factory=dict)
    sees: Callable[[State], State] = lambda state: state
    sends: Callable[..., Array] = lambda step, q, u, last: u
    applies: Callable[..., Array] = lambda step, q, u, last: u
    start: Any = 0.0
    steps: int | None = None

    def run(self, seed: int, episodes: Array) -> dict[int, tuple[Array, Array]]:
        """Positions and targets of the episodes, by row. Without `steps`, of those that succeed."""
        setup, count = Setup(self.task, {**ROBOT, "control_hz": HZ, **self.settings}), len(episodes)
        core, driver = setup.core(count), Operator(setup, {"operator": self.operator})
        core.reset(seed, episodes)
        core.reset(seed, episodes, qpos=core.state.q + self.start)
        memory: Any = driver.start(count, np.random.default_rng(seed))
        last, lengths, rows = core.obs[:, : core.mode.joints], np.zeros(count, int), []
        for step in range(self.steps or core.horizon):
            q = core.obs[:, : core.mode.joints]
            wanted, memory = driver.act(self.sees(core.state), memory)
            last = self.sends(step, q, wanted, last)
            rows.append((q, last))
            lengths[core.step(self.applies(step, q, last, last)).success & (lengths == 0)] = (
                step + 1
            )
            if self.steps is None and lengths.all():
                break
        q, u = np.array(rows).transpose(1, 2, 0, 3)
        lengths[:] = self.steps or lengths
        return {row: (q[row, :end], u[row, :end]) for row, end in enumerate(lengths) if end}


def _on_arm(change: Callable[..., Array]) -> Callable[..., Array]:
    def changed(step: int, q: Array, u: Array, last: Array) -> Array:
        arm = change(step, *(values[:, :JOINTS] for values in (q, u, last)))
        return np.hstack([arm, u[:, JOINTS:]])

    return changed


def _with_fault(
    fault: str, robot: Robot, shown: dict, demo_seed: int, count: int, rng: Any
) -> tuple[Log, float]:
    """The runs, and the rate that their log states. `shown` has the demonstrations, by episode."""
    demos, seed, episodes = list(shown.values()), int(rng.integers(2**31)), np.arange(count)
    usual = int(np.median([len(q) for q, _ in demos]))
    q, u = (np.concatenate(part)[:, :JOINTS] for part in zip(*demos, strict=True))
    joint = rng.choice(np.argsort(-q.std(axis=0))[:3])
    period, hold, hz = int(rng.integers(10, 26)), int(rng.integers(3, 9)), HZ
    if fault.startswith(("stall", "missed", "drop", "drift", "clipped", "pauses", "chunk")):
        robot.steps = int(1.5 * usual) + 4 * HZ * fault.startswith("stall")
    if fault.startswith("stall"):
        stop = 0 if "start" in fault else int(usual * rng.uniform(0.1, 0.2))
        robot.sends = lambda step, q, u, last: (
            u if step < stop else last + rng.normal(0, 3e-4, u.shape)
        )
    elif fault.startswith("pauses"):
        robot.sends = lambda step, q, u, last: u if step % (period + hold) < period else last
    elif fault == "chunk_jumps":
        offsets = rng.normal(0, rng.uniform(0.03, 0.06), (100, count, JOINTS))
        robot.sends = _on_arm(lambda step, q, u, last: u + offsets[step // period])
    elif fault == "missed_grasp":

        def sees(state: State) -> State:
            state = State(state.values.copy(), state.layout)
            state.to_object = state.to_object + np.array([0, 0, 0.04])
            return state

        robot.sees = sees
    elif fault == "drop released":
        held, before = np.zeros((2, count))

        def lets_go(step: int, q: Array, u: Array, last: Array) -> Array:
            held[:] += ((u[:, -1] < q[:, -1] - 0.3) & (np.abs(q[:, -1] - before) < 0.003)) | (
                held > 0
            )
            before[:] = q[:, -1]
            return np.c_[u[:, :-1], np.where(held > 10, 0.5, u[:, -1])]

        robot.sends = lets_go
    elif fault.startswith("rate"):
        robot.settings["control_hz"] = slow = rng.choice([12, 15, 20])
        hz = slow if fault == "rate stated" else HZ
    elif fault.startswith("servo"):
        robot.settings |= {
            "servo soft": {"p_gain": rng.uniform(6, 10)},
            "servo stiff": {"p_gain": rng.uniform(28, 40)},
            "servo delayed": {"delay": rng.uniform(0.07, 0.12)},
        }[fault]
    elif fault == "clipped range":
        most = np.where(np.arange(JOINTS) == joint, np.quantile(u[:, joint], 0.8), np.inf)
        robot.sends = _on_arm(lambda step, q, u, last: np.minimum(u, most))
    elif fault.startswith("clipped"):
        most = 0.5 * np.quantile(np.abs(u - q).max(axis=1), 0.9)
        clip = _on_arm(lambda step, q, u, last: q + (u - q).clip(-most, most))
        setattr(robot, "applies" if "unlogged" in fault else "sends", clip)
    elif fault == "uncovered":
        robot.start = rng.normal(0, 0.1, JOINTS) + rng.normal(0, 0.1, (count, JOINTS))
        robot.start[:, 1] = -np.abs(robot.start[:, 1])  # away from the table
    elif fault == "drift":  # a demonstration without feedback, whose error grows after its grasp
        rates = rng.normal(0, 0.25 / usual, (count, JOINTS)) * [1, 0.5, 0.5, 1, 1]
        seed, episodes = demo_seed, np.resize(list(shown), count)  # so the objects are the same
        sent = [shown[episode][1] for episode in episodes]

        def replayed(step: int, *_: Array) -> Array:
            targets = np.array([episode[min(step, len(episode) - 1)] for episode in sent])
            targets[:, :JOINTS] += 2 * max(0, step - usual // 2) * rates
            return targets

        robot.steps, robot.sends = usual, replayed
    if len(runs := list(robot.run(seed, episodes).values())) < 10:  # too few succeed
        robot.steps = int(1.5 * usual)
        runs = list(robot.run(seed, episodes).values())
    shift = rng.choice([-1, 1]) * rng.uniform(0.1, 0.3) * (np.arange(demos[0][0].shape[1]) == joint)
    if fault.startswith("offset"):
        runs = [(q + shift, u + shift * ("both" in fault)) for q, u in runs]
    elif fault == "pauses unlogged":
        kept = np.arange(len(runs[0][0])) % (period + hold) < period
        runs = [(q[kept], u[kept]) for q, u in runs]
    elif fault == "drop slipped":
        for q, u in runs:
            squeezing = np.flatnonzero(u[:, -1] < q[:, -1] - 0.3)[20:]
            q[squeezing, -1] = u[squeezing, -1]
    return runs, hz


def as_log(log: Log, hz: float) -> Episodes:
    names = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
    width = log[0][0].shape[1]
    scale, zero = (
        np.r_[np.full(JOINTS, 180 / np.pi), 25][:width],
        np.r_[np.zeros(JOINTS), 25][:width],
    )
    episodes = [Episode(positions=q * scale + zero, commands=u * scale + zero) for q, u in log]
    return Episodes(
        episodes, Metadata(joint_names=names[:width], control_hz=hz, action_mode="absolute")
    )


def planted(seed: int, number: int) -> tuple[str, str, Episodes, Episodes]:
    """A fault or "healthy", a description, the demonstrations and the runs."""
    rng = np.random.default_rng([seed, number])
    fault = "healthy" if number % 3 == 2 else FAULTS[(number - number // 3) % len(FAULTS)]
    tasks: tuple[str, ...] = TASKS
    if fault.startswith(("missed", "drop")):
        tasks = GRASPING[:2]
    elif fault == "clipped lead unlogged":  # in slower tasks, the clip just stops the arm
        tasks = GRASPING
    elif fault in ("stall midway", "drift"):  # in Reach, any pose may be a goal
        tasks = tuple(task for task in TASKS if task != "reach")
    task, count = str(rng.choice(tasks)), int(rng.integers(10, 21))
    noise = {"gust": rng.choice([0.0, 0.02, 0.04]), "sensor_noise": rng.choice([0.0, 0.001])}
    demo_seed = int(rng.integers(2**31))
    shown = Robot(task, "human", dict(noise)).run(demo_seed, np.arange(rng.integers(15, 41)))
    demos = list(shown.values())
    robot = Robot(task, str(rng.choice(["human", "scripted"])), dict(noise))
    if rng.random() < 0.5:  # as LeRobot's do, the runs go on for a fixed time
        robot.steps = max(len(q) for q, _ in demos) + 3 * HZ
    runs, hz = _with_fault(fault, robot, shown, demo_seed, count, rng)
    text = f"{task}, {robot.operator}, {len(runs)} runs, {len(demos)} demonstrations"
    return fault, text, as_log(demos, HZ), as_log(runs, hz)


def _trial(seed: int, number: int) -> tuple[str, list[str], str]:
    fault, text, demos, runs = planted(seed, number)
    rollouts = diagnose(demos, runs).rollouts
    assert rollouts is not None
    return fault, [finding.kind for finding in rollouts.findings], text


def main(seed: str = "3", sets: str = "240") -> None:
    rows = []
    with ProcessPoolExecutor(2) as pool:
        for fault, kinds, text in pool.map(_trial, [int(seed)] * int(sets), range(int(sets))):
            print(f"{fault} -> {kinds}: {text}", file=sys.stderr, flush=True)
            rows.append((fault.split()[0], kinds[0] if kinds else ""))
    wanted, first = np.array(rows).T
    faulty = wanted != "healthy"
    print(f"{faulty.sum()} faults: {dict(Counter(wanted[faulty].tolist()))}")
    print(f"right {rate([(wanted == first)[faulty]]).text()}")
    print(f"wrong {rate([((wanted != first) & (first != ''))[faulty]]).text()}")
    print(f"{(~faulty).sum()} healthy sets, with a finding {rate([first[~faulty] != '']).text()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
