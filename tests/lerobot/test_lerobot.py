"""Against the real LeRobot: its trainer, its evaluation, and plain loops over `select_action`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

pytest.importorskip("lerobot.policies", reason="scripts/test-lerobot runs these")

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.envs import preprocess_observation
from lerobot.policies import get_policy_class, make_pre_post_processors

from gaingym.deployment.deploy import Stated, deploy
from gaingym.deployment.lerobot import with_dataset
from gaingym.envs.setup import Setup
from gaingym.measure.rollout import rollout, stream
from gaingym.policies import load_policy
from gaingym.policies.spec import PolicyMetadata
from gaingym.study.result import Result

MANUAL = (Path(__file__).parents[2] / "docs/test-a-lerobot-policy.md").read_text("utf-8")
ACT = "act/checkpoints/last/pretrained_model"
OFFLINE = "--num_workers=0 --policy.push_to_hub=false --trackio.enable=false"
PLUG_IN = "--env.type=gaingym --env.discover_packages_path=gaingym.lerobot"


def shell(script, folder, **more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "HF_HOME": str(folder / "hub"), "HF_HUB_OFFLINE": "1"} | more
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stderr


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """The folder in which the manual's commands have run, but for its first, which install."""
    folder = tmp_path_factory.mktemp("manual")
    shell("\n".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[1:]), folder)
    return folder


def measured(out):
    (cell,) = Path(out).glob("cells/*.npz")
    return Result.load(cell)


def plain_loop(folder, env, episodes, overrides=()):
    """Each episode's success and commands, as LeRobot's own examples would run it."""
    config = PreTrainedConfig.from_pretrained(folder, cli_overrides=list(overrides))
    policy = get_policy_class(config.type).from_pretrained(folder, config=config)
    before, after = make_pre_post_processors(config, folder)
    wins, commands = [], []
    for episode in range(episodes):
        obs, _ = env.reset(seed=None if episode else stream(0, "runs"))
        policy.reset()
        over, sent = False, []
        while not over:
            with torch.inference_mode():
                command = after(policy.select_action(before(preprocess_observation(obs))))[0]
            action = env.unwrapped.to_action(command.numpy())
            obs, _, terminated, truncated, info = env.step(action)
            over = terminated or truncated
            sent.append(env.unwrapped.to_command(action))
        wins.append(info["is_success"])
        commands.append(np.array(sent))
    return wins, commands


def test_the_manuals_checkpoint_is_measured_as_it_was_recorded_and_trained(manual):
    trained, soft = measured(manual / "runs/act"), measured(manual / "runs/act-soft")
    assert [trained.settings[key] for key in ("task", "chunk", "execute")] == ["pick", 16, 8]
    assert (soft.settings["kp"][0], soft.settings["latency"]) == (100, 0.1)
    frames = json.loads((manual / "pick-demos/meta/info.json").read_text())["total_frames"]
    assert trained.measures["labels"].value == frames
    assert trained.measures["success"].value > 0.3


def test_the_walk_through_for_recoveries_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/recover.md").read_text("utf-8")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[1:])
    shell(re.sub(r"(--steps=|--episodes )\d+", r"\g<1>3", script), tmp_path)
    plain, recovered = (measured(tmp_path / f"runs/act-{name}") for name in ("demos", "recovered"))
    assert plain.settings["gust"] == recovered.settings["gust"] == 2


def test_lerobot_eval_gives_the_outcomes_of_evaluate(manual):
    theirs = json.loads((manual / "act-eval/eval_info.json").read_text())["per_task"][0]["metrics"]
    ours = measured(manual / "runs/act").assessment.arrays["success"]
    # Single precision rounds by the batch's size, and a long fumbling run can turn on that.
    assert (ours != theirs["successes"]).sum() <= 2
    assert all(Path(manual, path).stat().st_size for path in theirs["video_paths"])


@pytest.mark.parametrize(
    ("given", "overrides"),
    [({}, []), ({"ensemble": 0.05}, ["--temporal_ensemble_coeff=0.05", "--n_action_steps=1"])],
)
def test_act_sends_what_select_action_sends(manual, given, overrides):
    env = gymnasium.make("gaingym/Pick-v0", observation="dict", gust=1.1)
    wins, commands = plain_loop(manual / ACT, env, 10, overrides)
    deployment = deploy(str(manual / "act"), given, Stated())
    runs = rollout(deployment.cell.setup(), deployment.policy, stream(0, "runs"), 10)
    assert deployment.policy.actor.batches
    for ours, theirs in zip(runs.commands, commands, strict=True):
        np.testing.assert_allclose(ours[:20], theirs[:20], atol=2e-4)
    assert (runs.success != wins).sum() <= 1


def test_a_checkpoint_runs_in_an_outside_environment(manual, monkeypatch):
    from gaingym.evaluate.outside.evaluation import evaluate_outside

    sent = []

    class TakesCommands(gymnasium.ActionWrapper):
        def reset(self, seed=None, options=None):
            return self.env.reset(seed=stream(0, "runs"))

        def action(self, command):
            sent.append(command)
            return self.unwrapped.to_action(command)

    env = gymnasium.make("gaingym/Pick-v0", observation="dict")
    expected = plain_loop(manual / ACT, env, 1)[1][0]
    monkeypatch.setattr(gymnasium, "make", lambda id: TakesCommands(env))
    found = evaluate_outside(str(manual / "act"), "Outside-v0", {}, {}, 1)
    assert found.settings["execute"] == 8
    np.testing.assert_allclose(
        np.clip(sent, *env.unwrapped.core.action_range)[:20], expected[:20], atol=2e-4
    )


def test_a_checkpoints_own_ensembling_is_the_default(manual, tmp_path):
    shutil.copytree(manual / ACT, folder := tmp_path / "ensembled")
    config = json.loads((folder / "config.json").read_text())
    config |= {"temporal_ensemble_coeff": 0.01, "n_action_steps": 1}
    (folder / "config.json").write_text(json.dumps(config))
    moved = Stated(trained_on=manual / "pick-demos")
    assert deploy(str(folder), {}, moved).cell.settings.ensemble == 0.01
    assert deploy(str(folder), {"execute": 4}, moved).cell.settings.ensemble is None


def test_what_does_not_fit_is_refused_with_both_sides(manual, command):
    shutil.copytree(manual / ACT, "moved")
    assert "--trained-on, or give --action-mode" in command("evaluate moved", status=2).err
    refused = command("evaluate moved --action-mode delta", status=2)
    assert re.search(
        r"checkpoint has: .*state \[8\].*\n.*environment has: .*state \[2\]", refused.err
    )
    assert "task = 'pick'" in command("evaluate --task insert", manual / "act", status=2).err
    command("record --task pick --episodes 2 --format lerobot --out other")
    assert "was not trained on other" in command("evaluate moved --trained-on other", status=2).err
    Path("moved/model.safetensors").write_bytes(b"cut")
    refused = command("evaluate moved --task pick --action-mode delta", status=2)
    assert "Loading moved raised" in refused.err


def test_diffusion_has_the_rate_of_select_action_and_its_history(command, results):
    setting = "--posts 1 --action-mode absolute --gust 6 --episodes 40"
    learner = "--learners lerobot-diffusion --history 2 --set lerobot-diffusion.batches=300"
    command("compare", setting, learner, "--seeds 1 --out run")
    (row,) = results("run")
    stored = load_policy(Path("run", row["policy"]))
    stored.save_pretrained("folder")
    command("evaluate folder --episodes 40 --out again")
    assert results("again")[0]["success"] == row["success"]

    arguments = {"posts": 1, "action_mode": "absolute", "gust": 6}
    torch.manual_seed(0)
    env = gymnasium.make("gaingym/Slalom-v0", observation="dict", **arguments)
    wins, commands = plain_loop("folder", env, 40)
    assert 0.1 < np.mean(wins) < 1
    assert float(row["success_low"]) <= np.mean(wins) <= float(row["success_high"])

    # With the noise made equal, every command must be.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "randn", lambda size, **_: torch.zeros(size))
        _, commands = plain_loop("folder", env, 1)
        runs = rollout(Setup("slalom", arguments), stored, stream(0, "runs"), 3)
    assert stored.actor.batches
    np.testing.assert_allclose(runs.commands[0, :20], commands[0][:20], atol=1e-4)


def test_act_learns_takes_its_configuration_and_opens_again(command, results):
    words = ["batches=300", "dim_model=32", "chunk_size=6", "n_action_steps=3"]
    settings = [f"lerobot-act.{word}" for word in words]
    command(
        "compare --posts 1 --episodes 20 --seeds 1 --learners lerobot-act --out run --set",
        *settings,
    )
    (row,) = results("run")
    assert (row["chunk"], row["execute"]) == ("6", "3")
    assert float(row["copy_error_held_out"]) < 0.2
    policy = load_policy(Path("run", row["policy"]))
    policy.save_pretrained("folder")
    assert json.loads(Path("folder/config.json").read_text())["dim_model"] == 32
    obs = Setup("slalom", {"posts": 1}).core().obs
    np.testing.assert_allclose(policy(obs), policy(obs + (np.arange(9) >= 2)), atol=1e-7)
    refused = command("compare --learners lerobot-act --set lerobot-act.dim_mode=8", status=2)
    assert "dim_model" in refused.err


def test_images_train_as_recorded_and_are_evaluated_on_the_way(tmp_path):
    log = shell(
        f"""
        gaingym record --posts 1 --episodes 2 --cameras front --image-size 48 --control-hz 5 \\
            --action-mode absolute --format lerobot --out demos
        lerobot-train --dataset.repo_id=local/d --dataset.root=demos --output_dir=run {OFFLINE} \\
            --policy.type=diffusion --policy.down_dims=[8,16] --policy.num_train_timesteps=4 \\
            --policy.horizon=8 --policy.n_action_steps=4 \\
            --policy.pretrained_backbone_weights=null \\
            --steps=2 --batch_size=2 {PLUG_IN} --env_eval_freq=2 --eval.n_episodes=2 \\
            --eval.batch_size=2
        mv demos moved
        lerobot-train --config_path=run/checkpoints/last/pretrained_model/train_config.json \\
            --resume=true --steps=3 --env_eval_freq=0 --dataset.root=moved {PLUG_IN}
        gaingym evaluate run --episodes 3 --out out
        gaingym compare --dataset moved --learners lerobot-act --episodes 2 --seeds 1 \\
            --set lerobot-act.batches=2 --out learned
        """,
        tmp_path,
    )
    assert "pc_success" in log
    assert "gaingym: The policy's dataset is moved" in log
    ran = measured(tmp_path / "out").settings
    assert (ran["cameras"], ran["control_hz"], ran["chunk"], ran["execute"]) == (["front"], 5, 7, 4)
    assert measured(tmp_path / "learned").settings["cameras"] == ["front"]


def test_a_dataset_without_our_sidecar_still_names_its_action_mode(command):
    command("record --action-mode velocity --control-hz 10 --episodes 1 --format lerobot --out d")
    Path("d/gaingym.json").unlink()
    spec = with_dataset(PolicyMetadata(source=""), Path("d"), {})
    assert spec.settings == {"action_mode": "velocity", "control_hz": 10}


def test_a_trainings_checkpoints_are_rehearsed_on_episodes_that_it_has_not_seen(manual):
    shell(
        "gaingym record --task pick --episodes 54 --gust 1.1 --format lerobot --out more\n"
        "gaingym rehearse act --dataset more --runs 6 --json > calm.json\n"
        "gaingym rehearse act --dataset more --runs 6 --json --gust 15 > gusty.json",
        manual,
    )
    calm, gusty = (json.loads((manual / f"{name}.json").read_text()) for name in ("calm", "gusty"))
    assert calm["episodes"] == [50, 51, 52, 53]
    assert calm["policies"][0]["settings"]["execute"] == 8
    assert calm["policies"][0]["score"] > gusty["policies"][0]["score"] + 0.1
