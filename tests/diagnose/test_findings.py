"""Made-up runs with one known fault each, against demonstrations to different goals."""

import json
import os
import re

import numpy as np
import pytest
from scipy.signal import lfilter

from gaingym.data import Episode, Episodes, Metadata, read
from gaingym.diagnose.diagnosis import diagnose
from gaingym.sim.arm import load_arm

NAMES = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
FRAMES = 180
ELBOW, PROGRESS = np.eye(6)[2], np.linspace(0, 1, FRAMES)[:, None]
ARM = np.r_[np.ones(5), 0]


def route(seed):
    """Targets in degrees. The gripper closes at frame 55, and opens at 140."""
    rng = np.random.default_rng(seed)
    goal = np.array([60, 50, -40, 30, 20]) + rng.normal(0, 4, 5)
    wobble = np.sin(rng.uniform(5, 20, 5) * PROGRESS + rng.uniform(0, 6, 5))
    arm = goal * (PROGRESS + 0.05 * np.sin(6 * np.pi * PROGRESS)) + wobble
    return np.c_[arm, np.interp(np.arange(FRAMES), [50, 60, 135, 145], [50, 0, 0, 50])]


def run(sent, applied=None, holds_until=None, width=20, lag=0.1, hz=30):
    """Positions and targets. An object stops the gripper at its width."""
    keep, applied = np.exp(-1 / hz / lag), sent if applied is None else applied
    q = (applied[0] + lfilter([0, 1 - keep], [1, -keep], applied - applied[0], axis=0)).round(1)
    q[:holds_until, -1] = q[:holds_until, -1].clip(width)
    return q, sent


def log(pairs, hz=30):
    episodes = [Episode(positions=q, commands=u) for q, u in pairs]
    return Episodes(episodes, Metadata(joint_names=NAMES, control_hz=hz, action_mode="absolute"))


def frozen(sent, frame, frames=300):
    return sent[np.minimum(np.arange(frames), frame)]


def waiting(sent):
    """After every 16 frames, the targets hold for 8."""
    rows = np.minimum(np.arange(24), 15) + 16 * np.arange(11)[:, None]
    return sent[rows.ravel()]


def unlogged(pair):
    kept = np.arange(len(pair[0])) % 24 < 16
    return pair[0][kept], pair[1][kept]


def noise(sent, *shape):
    return np.random.default_rng(int(1e6 * abs(sent[0, 0]))).normal(size=(*shape, 6)) * ARM


def within(sent, most):
    q = np.array(sent)
    for frame in range(1, len(sent)):
        q[frame] = q[frame - 1] + 0.28 * (sent[frame - 1] - q[frame - 1]).clip(-most, most)
    return np.c_[q[:, :5], run(sent)[0][:, 5]], sent


DEMOS = log(run(route(seed)) for seed in range(20))
FAULTS = [
    ("stall", lambda u: run(frozen(u, 0)), {"seconds": 10, "demonstrations_still_for": 0}),
    ("stall", lambda u: run(frozen(u, 90)), {"seconds": 7}),
    ("pauses", lambda u: run(waiting(u)), {"seconds": 8 / 30, "period": 0.8}),
    ("pauses", lambda u: unlogged(run(waiting(u))), {"period": 16 / 30}),
    ("chunk_jumps", lambda u: run(u + 2 * noise(u, 9).repeat(20, 0)), {"period": 20 / 30}),
    ("missed_grasp", lambda u: run(u, holds_until=0), {"holding": 20}),
    ("drop", lambda u: run(u, holds_until=100), {"holding": 20}),
    ("drop", lambda u: run(np.c_[u[:, :5], np.where(PROGRESS > 0.5, 50, u[:, 5:])]), {}),
    ("offset", lambda u: run(u + 8 * ELBOW), {"offsets": {"elbow_flex": 8}}),
    ("offset", lambda u: run(u, u + 6 * ELBOW), {"offsets": {"elbow_flex": 6}}),
    ("rate", lambda u: run(u, hz=15), {"lag_ratio": 0.5}),
    ("servo", lambda u: run(u, lag=0.2), {"lag_ratio": 2}),
    ("servo", lambda u: run(u, u - [0, 4, 3, 0, 0, 0]), {}),
    ("servo", lambda u: run(u, u * (1 - ELBOW)), {}),
    ("servo", lambda u: run(u, frozen(u, 30, FRAMES) * ARM + u * (1 - ARM)), {}),
    ("missed_grasp", lambda u: run(u * ARM + 50 * (1 - ARM)), {"position": 50}),
    ("clipped", lambda u: run(u.clip(max=[45, *[99] * 5])), {"limit": 45}),
    ("clipped", lambda u: within(u, 1.2), {}),
    ("uncovered", lambda u: run(u + 10 * noise(u) * np.exp(-6 * PROGRESS)), {}),
    ("drift", lambda u: run(u + 40 * noise(u) * (PROGRESS - 0.6).clip(0) * 2), {}),
]


def findings(runs, demos=DEMOS):
    return diagnose(demos, runs).rollouts.findings


@pytest.mark.parametrize(("kind", "spoil", "evidence"), FAULTS)
def test_a_planted_fault_comes_first_with_its_size(kind, spoil, evidence):
    first = findings(log(spoil(route(seed)) for seed in range(50, 62)))[0]
    assert (first.kind, len(first.runs) > 8) == (kind, True)
    for name, size in evidence.items():
        assert first.evidence[name] == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize(
    "healthy",
    [
        run,
        lambda u: run(u, width=9),
        lambda u: run(np.vstack([u, frozen(u[-1:] * ARM, 0, 100)]), holds_until=FRAMES, width=32),
        lambda u: run(frozen(u, FRAMES - 1, 400)),
        lambda u: run(np.vstack([u, frozen(u[-1:] * ARM, 0, 100)]), holds_until=FRAMES),
        lambda u: run(
            np.column_stack([np.interp(np.arange(0, 179, 0.7), range(180), x) for x in u.T])
        ),
    ],
)
def test_healthy_runs_have_no_finding_when_they_rest_close_the_gripper_or_take_longer(healthy):
    rollouts = diagnose(DEMOS, log(healthy(route(seed)) for seed in range(50, 62))).rollouts
    assert (rollouts.findings, rollouts.unchecked) == ([], [])


def test_only_the_runs_that_stall_are_named_and_the_demonstrations_wait_is_measured():
    demos = log(run(np.vstack([frozen(route(seed), 0, 45), route(seed)])) for seed in range(20))
    runs = log(run(frozen(route(50 + n), 0) if n % 3 == 0 else route(50 + n)) for n in range(12))
    (stall,) = findings(runs, demos)
    assert (stall.runs, stall.frames) == ([0, 3, 6, 9], [0] * 4)
    assert stall.evidence["demonstrations_still_for"] == pytest.approx(1.5, abs=0.1)


def test_what_cannot_be_checked_is_said():
    runs = log((run(frozen(route(seed), 0))[0], None) for seed in range(3))
    rollouts = diagnose(DEMOS.select(range(3)), runs).rollouts
    assert [finding.kind for finding in rollouts.findings] == ["stall"]
    assert re.search(
        "drift: this needs 5.*grasps.*boundaries: the rollouts have no", str(rollouts.unchecked)
    )


def test_commands_that_copy_the_positions_blame_no_servo():
    copies = log((demo.positions[:-1], demo.positions[1:]) for demo in DEMOS)
    rollouts = diagnose(copies, log(run(route(seed)) for seed in range(50, 60))).rollouts
    assert (rollouts.findings, "a copy" in rollouts.unchecked[-1]) == ([], True)


def test_runs_that_end_early_are_listed_as_unfinished():
    runs = log(run(route(50 + n)[: 70 if n % 2 else FRAMES]) for n in range(6))
    assert diagnose(DEMOS, runs).rollouts.unfinished == [1, 3, 5]


@pytest.mark.parametrize("frames", [1, 2, 5, 12])
def test_runs_of_a_few_frames_have_no_finding(frames):
    assert findings(log(run(route(seed)[:frames]) for seed in range(50, 55))) == []


def test_the_command_opens_with_the_finding_in_centimetres(robot, command):
    robot.save("demos", [(demo.positions, demo.commands) for demo in DEMOS], NAMES)
    robot.save("runs", [run(route(seed) + 8 * ELBOW) for seed in range(50, 60)], NAMES)
    words = "diagnose --demos demos --rollouts runs --arm so101 --unit deg"
    arm, poses = load_arm("so101"), np.radians(route(0)[36:135, :5])
    moved = np.linalg.norm(arm.tips(poses + np.radians(8) * ELBOW[:5]) - arm.tips(poses), axis=1)
    stated = re.search(
        r" deg in elbow_flex \((.*) cm", command(words, "--out why").out.splitlines()[0]
    )
    assert float(stated[1]) == pytest.approx(100 * np.median(moved), rel=0.1)
    assert json.loads(command(words, "--json").out)["rollouts"]["findings"][0]["kind"] == "offset"


def test_a_real_robots_episodes_are_healthy_against_each_other():
    if not (folder := os.environ.get("GAINGYM_TEST_DATA")):
        pytest.skip("GAINGYM_TEST_DATA is unset")
    episodes = read(f"{folder}/logs/so101")
    for runs in ([0], [1], [2], [3], [0, 1], [2, 3], [0, 2], [1, 3]):
        demos = episodes.select({*range(4)} - {*runs})
        assert findings(episodes.select(runs), demos) == []
