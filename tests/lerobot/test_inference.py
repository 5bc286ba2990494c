"""`sync` and `async` against LeRobot's own engine and scheduler, on a clock of control steps."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

pytest.importorskip("lerobot.policies", reason="scripts/test-lerobot runs these")

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.inference.contracts import ActionChunk, ActionProvenance, ObservationSnapshot
from lerobot.inference.execution import ChunkRuntime, ExecutionMode
from lerobot.inference.sync import SyncInferenceEngine
from lerobot.policies import (
    get_policy_class,
    make_pre_post_processors,
    prepare_observation_for_inference,
)

from gaingym.cli import main
from gaingym.deployment.deploy import Stated, deploy
from gaingym.measure.rollout import rollout, stream
from gaingym.policies import load_policy

CHUNK, WAIT, DT, STEPS = 12, 3, 0.05, 40
SETTING = {"posts": 2, "action_mode": "absolute", "gust": 1.5}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("act")
    flags = "--posts 2 --action-mode absolute --learners lerobot-act --seeds 1 --episodes 2"
    flags += f" --chunk {CHUNK} --set lerobot-act.batches=400 --out {folder}"
    assert main(["compare", *flags.split()]) == 0
    load_policy(next(folder.glob("policies/*.npz"))).save_pretrained(folder / "pretrained")
    return folder / "pretrained"


def opened(folder, *overrides):
    config = PreTrainedConfig.from_pretrained(folder, cli_overrides=list(overrides))
    policy = get_policy_class(config.type).from_pretrained(folder, config=config)
    return policy, *make_pre_post_processors(config, folder)


class Robot:
    """Holds its last target through a step in which none is sent."""

    def __init__(self):
        self.env = gymnasium.make("gaingym/Slalom-v0", **SETTING)
        self.obs = self.env.reset(seed=stream(0, "runs"))[0]
        self.targets = [self.obs[:2]]

    def frame(self):
        state, rest = np.split(self.obs.astype(np.float32), [2])
        return {"observation.state": state, "observation.environment_state": rest}

    def step(self, target=None):
        self.targets.append(self.targets[-1] if target is None else target.numpy())
        self.obs = self.env.step(self.env.unwrapped.to_action(self.targets[-1]))[0]


def assert_ours_sends(robot, checkpoint: Path, **execution):
    deployment = deploy(str(checkpoint), {"latency": WAIT * DT, **execution}, Stated())
    runs = rollout(deployment.cell.setup(), deployment.policy, stream(0, "runs"), 1)
    steps = min(STEPS, runs.lengths[0])
    assert steps > 2 * CHUNK
    np.testing.assert_allclose(runs.commands[0, :steps], robot.targets[1 : steps + 1], atol=2e-5)


@pytest.mark.parametrize(
    ("execution", "overrides"),
    [
        ({}, []),
        ({"execute": 4}, ["--n_action_steps=4"]),
        ({"ensemble": 0.05}, ["--temporal_ensemble_coeff=0.05", "--n_action_steps=1"]),
    ],
)
def test_sync_sends_what_lerobots_default_engine_sends(checkpoint, execution, overrides):
    policy, before, after = opened(checkpoint, *overrides)
    engine, robot = SyncInferenceEngine(policy, before, after, {}, [], "", "cpu", ""), Robot()
    # Each pass through the network blocks the loop, while the robot goes on.
    policy.model.register_forward_hook(lambda *_: [robot.step() for _ in range(WAIT)] and None)
    engine.reset()
    while len(robot.targets) <= STEPS:
        robot.step(engine.get_action(robot.frame()))
    assert_ours_sends(robot, checkpoint, **execution)


@pytest.mark.parametrize("execute", [CHUNK, 6, 1])
def test_async_sends_what_lerobots_remote_inference_sends(checkpoint, execute):
    (policy, before, after), robot, step, awaited = opened(checkpoint), Robot(), 0, None
    runtime = ChunkRuntime(
        mode=ExecutionMode.CHUNK,
        chunk_merge="aligned",
        action_interval=DT,
        refill_seconds=(CHUNK - execute) * DT,
        max_observation_age_s=99,
        action_timeout_s=99,
        startup_timeout_s=99,
        clock=lambda: step * DT,
    )
    runtime.activate()
    for step in range(STEPS):
        if awaited is not None and awaited[0] == step:
            assert runtime.accept(*awaited[1:], task_version=0)
        seen = runtime.anchor_observation(ObservationSnapshot(robot.frame(), step * DT, ""))
        if (request := runtime.begin(seen)) is not None:
            batch = before(prepare_observation_for_inference(robot.frame(), torch.device("cpu")))
            actions = after(policy.predict_action_chunk(batch))[0]
            chunk = ActionChunk(None, actions, ActionProvenance(step * DT, ""), CHUNK)
            awaited = step + WAIT, request, chunk
        popped = runtime.pop()
        robot.step(popped and popped[0])
    assert runtime.failure is None
    assert_ours_sends(robot, checkpoint, inference="async", execute=execute)
