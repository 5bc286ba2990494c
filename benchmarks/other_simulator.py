"""Recoveries for a Panda in PyBullet: `python -m benchmarks.other_simulator panda.xml FOLDER`.

It needs `pybullet`, `scikit-learn`, and MuJoCo Menagerie's panda.xml. gaingym sees only that model
and the demonstrations' files. The learner is scikit-learn's `MLPRegressor`.
"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pybullet as bullet
import pybullet_data
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gaingym import cli
from gaingym.checks import Array
from gaingym.data import read
from gaingym.measure.intervals import paired_difference, rate

SEEDS, DEMOS, EPISODES = (0, 1, 2), 20, 50
RATE, SUBSTEPS, STEPS = 20, 12, 160
NOISE = 0.03  # rad, added to each target during evaluation
ARM, FINGERS, GRASP = list(range(7)), [9, 10], 11
HOME, OPEN, CUBE = np.array([0, 0.1, 0, -2.0, 0, 2.1, 0.785]), 0.04, 0.02
JOINTS = [*(f"joint{number}" for number in range(1, 8)), "gripper"]

Policy = Callable[[Array, Array], Array]
"""From the positions (8,) and the features (6,) to the targets (8,)."""


class Scene:
    """Carry a cube to within 3 cm of a goal in the air."""

    def __init__(self) -> None:
        bullet.connect(bullet.DIRECT)
        bullet.setAdditionalSearchPath(pybullet_data.getDataPath())
        bullet.setGravity(0, 0, -9.81)
        bullet.loadURDF("plane.urdf")
        self.robot = bullet.loadURDF("franka_panda/panda.urdf", useFixedBase=True)
        shape = bullet.createCollisionShape(bullet.GEOM_BOX, halfExtents=[CUBE] * 3)
        self.cube = bullet.createMultiBody(0.1, shape)
        bullet.changeDynamics(self.cube, -1, lateralFriction=1.0)
        for finger in FINGERS:
            bullet.changeDynamics(self.robot, finger, lateralFriction=2.0)
        ends = self.robot, FINGERS[0], self.robot, FINGERS[1]
        gear = bullet.createConstraint(*ends, bullet.JOINT_GEAR, [1, 0, 0], [0] * 3, [0] * 3)
        bullet.changeConstraint(gear, gearRatio=-1, erp=0.1, maxForce=50)

    def run(self, policy: Policy, noise: float, rng: np.random.Generator) -> tuple[bool, dict]:
        """One episode's success, and its log."""
        start = np.r_[HOME + rng.uniform(-0.03, 0.03, 7), OPEN, OPEN]
        for joint, position in zip(ARM + FINGERS, start, strict=True):
            bullet.resetJointState(self.robot, joint, position)
        place = [*rng.uniform([0.48, -0.18], [0.6, -0.06]), CUBE]
        bullet.resetBasePositionAndOrientation(self.cube, place, [0, 0, 0, 1])
        goal, log = rng.uniform([0.45, 0.1, 0.15], [0.55, 0.2, 0.22]), []
        for _ in range(STEPS):
            positions = np.array([s[0] for s in bullet.getJointStates(self.robot, ARM + FINGERS)])
            positions = np.r_[positions[:7], positions[7:].mean()]
            cube = np.array(bullet.getBasePositionAndOrientation(self.cube)[0])
            hand = bullet.getLinkState(self.robot, GRASP, computeForwardKinematics=True)[4]
            features = np.r_[cube - hand, goal - cube]
            targets = policy(positions, features)
            log.append((positions, targets, features))
            if success := bool(np.linalg.norm(goal - cube) < 0.03):
                break
            sent = np.r_[targets[:7] + noise * rng.normal(size=7), targets[7], targets[7]]
            gains = {
                "positionGains": [0.025] * 7 + [0.05] * 2,
                "forces": [87] * 4 + [12] * 3 + [20] * 2,
            }
            bullet.setJointMotorControlArray(
                self.robot, ARM + FINGERS, bullet.POSITION_CONTROL, sent, **gains
            )
            for _ in range(SUBSTEPS):
                bullet.stepSimulation()
        columns = map(np.array, zip(*log, strict=True))
        return success, dict(zip(("qpos", "action", "features"), columns, strict=True))

    def expert(self, positions: Array, features: Array) -> Array:
        to_cube, to_goal = features[:3], features[3:]
        around = np.linalg.norm(to_cube) < (0.025 if positions[7] < 0.03 else 0.012)
        velocity = 4 * (to_cube + np.array([0, 0, min(0.08, 2 * np.linalg.norm(to_cube[:2]))]))
        if around and positions[7] < CUBE + 0.002:
            velocity = 3 * to_goal
        velocity /= max(1.0, np.linalg.norm(velocity) / 0.2)
        q = [*positions, positions[7]]
        linear, angular = bullet.calculateJacobian(self.robot, GRASP, [0] * 3, q, [0] * 9, [0] * 9)
        down = bullet.getLinkState(self.robot, GRASP)[5]
        axes = np.reshape(bullet.getMatrixFromQuaternion(down), (3, 3))
        spin = 2 * np.cross(axes.T, np.diag([1.0, -1, -1])).sum(axis=0)
        speeds = np.linalg.pinv(np.vstack([linear, angular])[:, :7]) @ np.r_[velocity, spin]
        return np.r_[positions[:7] + 0.19 * speeds, 0.0 if around else OPEN]


def clone(positions: Array, features: Array, targets: Array, seed: int) -> Policy:
    """A network for the targets relative to the positions, after the same number of updates."""
    offsets = targets - positions * [*[1] * 7, 0]
    scaler, epochs = StandardScaler().fit(offsets), 1_500_000 // len(offsets)
    network = MLPRegressor(
        hidden_layer_sizes=(128, 128), max_iter=epochs, n_iter_no_change=epochs, random_state=seed
    )
    model = make_pipeline(StandardScaler(), network)
    model.fit(np.hstack([positions, features]), scaler.transform(offsets))

    def policy(positions: Array, features: Array) -> Array:
        offset = scaler.inverse_transform(model.predict([np.r_[positions, features]]))[0]
        return offset + positions * [*[1] * 7, 0]

    return policy


def main(model: str, folder: str) -> None:
    scene = Scene()
    outcomes: dict[str, list[Array]] = {"expert": [], "plain": [], "recover": []}
    for seed in SEEDS:
        (demos := Path(folder, f"demos-{seed}")).mkdir(parents=True)
        for number in range(DEMOS):
            success, log = scene.run(scene.expert, 0.0, np.random.default_rng([seed, 0, number]))
            assert success
            np.savez(demos / f"episode_{number}.npz", joint_names=JOINTS, **log)
        out = f"{demos}-recovered"
        with redirect_stdout(sys.stderr):
            assert not cli.main(
                [
                    "recover",
                    str(demos),
                    "--arm",
                    model,
                    "--out",
                    out,
                    "--log.control-hz",
                    str(RATE),
                    "--format",
                    "lerobot",
                ]
            )
        policies: dict[str, Policy] = {"expert": scene.expert}
        for name, episodes in (("plain", read(out).demonstrations()), ("recover", read(out))):
            features = np.vstack([episode.extras["log.features"] for episode in episodes])
            policies[name] = clone(
                episodes.stacked("positions"), features, episodes.stacked("commands"), seed
            )
        for name, policy in policies.items():
            rngs = (np.random.default_rng([seed, 1, number]) for number in range(EPISODES))
            outcomes[name].append(np.array([scene.run(policy, NOISE, rng)[0] for rng in rngs]))
    for name, successes in outcomes.items():
        print(name, rate(successes).text(), [int(seed.sum()) for seed in successes])
    print("gain", paired_difference(outcomes["recover"], outcomes["plain"]).text())


if __name__ == "__main__":
    main(*sys.argv[1:])
