"""Each setting of the executor, against a hand-written Gymnasium loop."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

from gaingym.envs.setup import Setup
from gaingym.learning import Job, load_policy
from gaingym.measure.rollout import rollout
from gaingym_baselines import kernel

pytestmark = pytest.mark.usefixtures("undrawn")

STEPS, LENGTH = 25, 5
MODES = ["delta", "absolute", "velocity"]


def arguments(mode):
    return {"action_mode": mode, "steps": STEPS, "radius": 2.0, "gust": 2.0}


def planner(mode):
    """Chunks (N, 5, 2) that differ along the chunk and from one state to the next."""

    def plan(obs):
        wave = 0.05 * np.sin(30 * obs[:, None, :2] + np.arange(LENGTH)[:, None])
        return wave + obs[:, None, :2] * (mode == "absolute")

    return plan


def by_hand(mode, decide, episode):
    """The positions of one episode in which `decide(step, obs)` gives each command."""
    env = gymnasium.make("gaingym/Track-v0", **arguments(mode))
    for index in range(episode + 1):
        obs, _ = env.reset(seed=None if index else 4)
    positions = []
    for step in range(STEPS):
        obs = env.step(env.unwrapped.to_action(decide(step, obs)))[0]
        positions.append(obs[:2])
    return positions


def agree(mode, decider, **execution):
    runs = rollout(Setup("track", arguments(mode) | execution), planner(mode), 4, 2)
    for episode in range(2):
        wanted = by_hand(mode, decider(), episode)
        np.testing.assert_allclose(runs.observations[episode, 1:, :2], wanted, atol=1e-9)
    usual = rollout(Setup("track", arguments(mode)), planner(mode), 4, 2)
    return not np.allclose(usual.observations, runs.observations)


@pytest.mark.parametrize("execute", [1, 2, 5, 9])
def test_execute(execute):
    def decider():
        queue = []

        def decide(step, obs):
            queue.extend([] if queue else planner("delta")(obs[None])[0, :execute])
            return queue.pop(0)

        return decide

    assert agree("delta", decider, execute=execute) == (execute < LENGTH)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("m", [0.0, 0.01, 0.7])
def test_ensembling_is_acts_rule(mode, m):
    def decider():
        # Algorithm 2 of arXiv 2304.13705: a buffer for each step, whose oldest entry has weight 1.
        buffers = [[] for _ in range(STEPS + LENGTH)]

        def decide(step, obs):
            for ahead, command in enumerate(planner(mode)(obs[None])[0]):
                buffers[step + ahead].append(command)
            weights = [np.exp(-m * i) for i in range(len(buffers[step]))]
            return np.average(buffers[step], axis=0, weights=weights)

        return decide

    assert agree(mode, decider, ensemble=m)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("latency", "wait", "execute"), [(0.1, 2, 5), (0.1, 2, 2), (0.06, 2, 4), (0.35, 7, 1)]
)
def test_stale_chunks_under_latency(mode, latency, wait, execute):
    def decider():
        queue, now = [], {"asked": None, "ran": execute, "target": None}

        def decide(step, obs):
            origin = obs[:2] * (mode == "delta")
            if now["asked"] is None and now["ran"] >= execute:
                now.update(asked=step, answer=planner(mode)(obs[None])[0])
            if now["asked"] == step - wait:
                queue[:] = now["answer"]
                now.update(asked=None, ran=0)
            if queue:
                now.update(target=queue.pop(0) + origin, ran=now["ran"] + 1)
            elif now["target"] is None:
                now["target"] = obs[:2] * (mode != "velocity")
            return now["target"] - origin

        return decide

    assert agree(mode, decider, latency=latency, execute=execute, inference="async-stale")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("wait", "execute"), [(2, 5), (2, 2), (7, 1)])
def test_by_default_the_target_holds_while_the_policy_answers(mode, wait, execute):
    def decider():
        queue, target = [], []

        def decide(step, obs):
            origin = obs[:2] * (mode == "delta")
            if not queue:
                queue.extend([*[None] * wait, *planner(mode)(obs[None])[0, :execute]])
            if (command := queue.pop(0)) is not None:
                target[:] = command + origin
            elif not target:
                target[:] = obs[:2] * (mode != "velocity")
            return target - origin

        return decide

    assert agree(mode, decider, latency=0.05 * wait, execute=execute)


@pytest.mark.parametrize("more", [{}, {"execute": 3}, {"ensemble": 0.1}], ids=str)
def test_async_sends_each_command_at_the_step_that_it_was_meant_for(more):
    class Clock:
        """Plans a ramp from the step at which it is asked, less the first wait."""

        reads_state = True

        def start(self, n, rng):
            return None

        def act(self, state, memory):
            ramp = 1e-3 * (np.maximum(state.step - 3, 0)[:, None] + np.arange(10))
            return np.repeat(ramp[..., None], 2, axis=2), None

    settings = arguments("velocity") | {"latency": 0.15} | more
    sent = {
        rule: rollout(Setup("track", settings | {"inference": rule}), Clock(), 0, 1).commands[0, 3:]
        for rule in ("async", "async-stale", "sync")
    }
    ramp = 1e-3 * np.arange(STEPS - 3)
    assert [np.allclose(commands[:, 0], ramp) for commands in sent.values()] == [True, False, False]


def test_ensembling_under_latency_averages_the_answers_that_have_come():
    def decider():
        answers = []

        def decide(step, obs):
            answers.append((planner("absolute")(obs[None])[0], obs[:2]))
            due = [c[step - at - 1] for at, (c, _) in enumerate(answers) if 0 < step - at <= LENGTH]
            return np.mean(due, axis=0) if due else answers[0][1]

        return decide

    assert agree("absolute", decider, ensemble=0, latency=0.05, inference="async-stale")


@pytest.mark.parametrize("mode", MODES)
def test_anchor(mode):
    def decider():
        targets = []

        def decide(step, obs):
            origin = obs[:2] * (mode == "delta")
            targets.extend([] if targets else planner(mode)(obs[None])[0] + origin)
            return targets.pop(0) - origin

        return decide

    assert agree(mode, decider, anchor="chunk") == (mode == "delta")


def test_chunks_learned_from_their_first_position_make_the_experts_motion():
    setup = Setup("slalom", {"posts": 2, "anchor": "chunk"})
    runs = rollout(setup, kernel.train(Job(setup), chunk=12), 1, 20)
    expert = rollout(setup, None, 1, 20)
    assert runs.success.all()
    assert runs.lengths.mean() == pytest.approx(expert.lengths.mean(), rel=0.1)


def test_a_trained_policy_runs_under_other_settings_and_the_table_says_so(command, results):
    command(
        "compare --posts 1 --demos 3 --episodes 4 --seeds 1 --learners kernel --chunk 6 --out a"
    )
    path = Path("a", results("a")[0]["policy"])
    columns = ("chunk", "execute", "ensemble", "latency", "anchor")
    for out, (flags, wanted) in enumerate(
        {
            "": ["6", "6", "", "0", "step"],
            "--execute 9 --latency 0.1": ["6", "6", "", "0.1", "step"],
            "--execute 2": ["6", "2", "", "0", "step"],
            "--ensemble 0.01 --anchor chunk": ["6", "1", "0.01", "0", "chunk"],
        }.items()
    ):
        command("evaluate --episodes 4", path, flags, f"--out {out}")
        assert [results(str(out))[0][name] for name in columns] == wanted
    assert results("2")[0]["forecast_success"]
    assert results("1")[0]["forecast_success"]
    assert "execute must be 1" in command("evaluate --execute 2 --ensemble 0", path, status=2).err
    assert load_policy(path)(np.zeros(9)).shape == (6, 2)


def test_a_sweep_over_the_executor_trains_once(command, results):
    Path("counted.py").write_text(
        "from gaingym_baselines import kernel\n"
        "def train(job, chunk=4):\n"
        "    print('trained')\n"
        "    return kernel.train(job, chunk=chunk)\n"
    )
    Path("s.toml").write_text(
        'posts = 1\ndemos = 2\nepisodes = 3\nseeds = 1\nlearners = ["counted:train"]\n'
        '[grid]\nexecute = [1, "all"]\nlatency = [0, 0.05]\n'
    )
    assert command("sweep s.toml --out a --workers 1").out.count("trained") == 1
    assert [(row["chunk"], row["execute"]) for row in results("a")] == [
        *[("4", "1")] * 2,
        *[("4", "4")] * 2,
    ]
    assert len({row["torque_jitter"] for row in results("a")}) == 4


def test_the_jump_at_a_hand_over_and_its_torque_are_those_of_a_known_staircase(command, results):
    # Each chunk climbs 1 mrad a step from the same target, so it hands over with a fall of 3.
    Path("stairs.py").write_text(
        "import numpy as np\n"
        "def train(job, chunk=4):\n"
        "    stairs = job.core.task.start_pose + np.outer(np.arange(4), [0.001, 0.0005])\n"
        "    return lambda obs: np.tile(stairs, (len(obs), 1, 1))\n"
    )
    setting = "--task track --action-mode absolute --kp 50 400 --gust 0 --episodes 2 --seeds 1"
    assert "chunk boundary" in command("compare --learners stairs:train --out a", setting).out
    (row,) = results("a")
    measured = [float(row[name]) for name in ("target_jump", "target_step", "jump_torque")]
    assert measured == pytest.approx([0.003, 0.001, 400 * 0.0015])
    assert row["target_jump_count"] == str(2 * 12)
