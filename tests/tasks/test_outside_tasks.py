"""Tasks that are not ours: by module, by entry point and by registered name."""

import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

import gaingym
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.rollout import rollout
from gaingym.study.runner import run_study
from gaingym.study.study_file import Study
from gaingym.tasks import Start, Task, Verdict
from gaingym.testing import check_task

ROOT = Path(__file__).parents[2]
TOUCH = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tasks.md").read_text(), re.DOTALL)[0]
# Inverse kinematics of planar2 by its Jacobian, as actions.
STEER = """
def steer(obs):
    upper, fore = 0.5 * np.exp(1j * np.cumsum(obs[:2]))
    columns = 1j * np.array([upper + fore, fore])
    return 2 * np.linalg.solve([columns.real, columns.imag], obs[4:6])
"""


def test_an_installed_package_is_swept_locally_and_on_dask(install, tmp_path, results):
    import distributed

    environment = install("examples/figure_eight")
    (tmp_path / "s.toml").write_text(
        'task = "figure-eight"\nlearners = ["expert", "kernel"]\nseeds = 1\nepisodes = 8\n'
        "demos = 3\ngust = 0.5\nseconds = 4\n[grid]\ntolerance = [0.001, 0.06]\n"
    )

    def python(*words):
        subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, check=True)

    python("-m", "gaingym", "sweep", "s.toml", "--out", "a", "--workers", "2")
    rows = results(tmp_path / "a")
    assert [(row["tolerance"], row["size"]) for row in rows[::2]] == [
        ("0.001", "0.15"),
        ("0.06", "0.15"),
    ]
    assert [float(row["success"]) for row in rows[:3]] == [0, 0, 1]
    assert float(rows[3]["success"]) > 0.3
    assert float(rows[3]["copy_error_held_out"]) < 0.2
    python(
        "-c",
        "import gymnasium, gaingym.testing as t; t.check_task('figure-eight', arm='spatial7')\n"
        "env = gymnasium.make_vec('gaingym/FigureEight-v0', 3, vectorization_mode='sync')\n"
        "assert env.reset()[0].shape == (3, 8)",
    )
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=quiet) as cluster:
        words = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        words += ["--no-nanny", "--host", "127.0.0.1", "--no-dashboard"]
        words += ["--dashboard-address", "127.0.0.1:0"]
        with subprocess.Popen(words, env=environment) as worker:
            try:
                python("-m", "gaingym", "sweep", "s.toml", "--out", "b", "--scheduler", words[3])
            finally:
                worker.kill()
    assert results(tmp_path / "b") == rows


def test_the_manuals_task_has_no_expert_and_is_still_measured_and_learned(command, results):
    Path("touch.py").write_text(TOUCH + STEER)
    task = "--task touch:Touch --gust 0.2"
    command("evaluate touch:steer --episodes 10 --out a --radius 0.02", task)
    (row,) = results("a")
    assert (row["success"], row["radius"], row["val_loss"], row["steps_lost"]) == (
        "1",
        "0.02",
        "",
        "",
    )
    assert "val_loss: the task has no expert" in row["missing"]
    command("record --policy touch:steer --episodes 30 --out d", task)
    assert "may not make gaingym import" in command("compare --dataset d", status=2).err
    flags = "--episodes 10 --seeds 1 --workers 1 --learners kernel --out b"
    command("compare --dataset d", task, flags)
    assert float(results("b")[0]["success"]) >= 0.7
    policy = Path("b", results("b")[0]["policy"])
    command("evaluate --task touch:Touch --episodes 10 --out c", policy)
    assert results("c")[0]["success"] == results("b")[0]["success"]
    refused = command("evaluate touch:steer --set history=2", status=2)
    assert "is a setting of training" in refused.err
    Path("touch.py").write_text(TOUCH.replace("to_goal", "offset"))
    assert "learned the features" in command("evaluate", policy, task, status=2).err
    assert "has no expert" in command("compare --learners expert", task, status=2).err
    assert "has no expert" in command("compare", task, flags, "--out e", status=1).err


def test_an_edited_task_runs_again(command, results):
    flags = "evaluate edited:steer --task edited:Touch --episodes 4 --out a"
    for text, success in ((TOUCH, "1"), (TOUCH.replace("now < self", "now + 1 < self"), "0")):
        Path("edited.py").write_text(text + STEER)
        command(flags)
        assert results("a")[0]["success"] == success


class Drop(Task):
    """A ball that falls beside the arm. It counts its steps, and hides the count."""

    seconds, hidden = 1.0, ("count",)

    def __init__(self, arm, dt, floor=0.0):
        super().__init__(arm, dt)
        self.floor = floor

    def build(self, scene):
        ball = scene.spec.worldbody.add_body()
        ball.add_freejoint(name="ball")
        ball.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.02, 0, 0])

    def start(self, draws):
        pose = np.tile([0.0, 0, 1, 1, 0, 0, 0], (len(draws), 1))
        pose[:, 2:3] += draws.uniform(1)
        return Start(
            self.start_pose, episode={"count": np.zeros(len(draws))}, joints={"ball": pose}
        )

    def update(self, physics):
        physics.episode.count += 1

    def observe(self, physics):
        return {"count": physics.episode.count, "height": physics.joint("ball")[0][:, 2]}

    def judge(self, before, after):
        return Verdict(reward=after.count, success=after.height < self.floor)


def test_a_task_may_add_objects_keep_values_and_hide_them():
    check_task(Drop)
    runs = rollout(Setup(Drop), lambda obs: 0 * obs[:, :2], 0, 20)
    assert runs.observations.shape[2] == 5
    falls = np.sqrt(2 * runs.observations[:, 0, 4] / 9.81)
    assert runs.lengths * 0.05 == pytest.approx(falls + 0.02, abs=0.035)
    assert runs.rewards[0, :4].tolist() == [1, 2, 3, 4]


@pytest.mark.gym_api
def test_a_registered_name_serves_gymnasium_and_studies(make_sb3, tmp_path):
    gaingym.register_task("ball-drop", Drop)
    try:
        assert gymnasium.make("gaingym/BallDrop-v0", floor=0.5).reset()[0].shape == (5,)
        assert make_sb3("gaingym/Task-v0", 2, task=Drop).reset().shape == (2, 5)
        raw = {"task": "ball-drop", "learners": "ppo", "ppo.timesteps": 64, "ppo.n_envs": 1}
        study = Study.parse(raw | {"seeds": 1, "episodes": 4, "grid": {"floor": [0, -99]}})
        assert [row["success"] for row in run_study(study, tmp_path, worker_count=1).rows()] == [
            1,
            0,
        ]
        with pytest.raises(InputError, match="is taken"):
            gaingym.register_task("reach", Drop)
    finally:
        del gaingym.registry.TASKS["ball-drop"], gaingym.ENVIRONMENTS["gaingym/BallDrop-v0"]
        del gymnasium.registry["gaingym/BallDrop-v0"]


def broken(**methods):
    return type("Mine", (Drop,), methods)


def keeping(self, draws):
    self.goal = draws.uniform(3)
    return Drop.start(self, draws)


def test_a_forgotten_axis_is_caught_in_any_batch(make_sb3):
    def judge(self, before, after):
        return Verdict(after.count, failure=np.full(len(after), after.height.min() < 0))

    env = make_sb3("gaingym/Task-v0", 8, 0, task=broken(judge=judge))
    env.reset()
    with pytest.raises(InputError, match="in a batch than alone"):  # noqa: PT012
        for _ in range(40):
            env.step(np.zeros((8, 2)))


def test_a_tasks_settings_keep_their_type_and_their_files_count(command, results):
    Path("filed.py").write_text(
        TOUCH + "class Filed(Touch):\n"
        "    def __init__(self, arm, dt, path='r.txt', easy=True, most=np.inf, **more):\n"
        "        super().__init__(arm, dt, **more)\n"
        "        self.radius += easy * float(open(path).read())\n"
        "def train(job):\n    return lambda obs: 0 * obs[:, :2]\n"
        "class Lagged(Touch):\n    def __init__(self, arm, dt, lag=0): ...\n"
    )
    flags = "compare --task filed:Filed --learners filed:train --episodes 2 --seeds 1 --gust 0"
    for content, more, success in (("9", "", "1"), ("0", "", "0"), ("9", "easy=False", "0")):
        Path("r.txt").write_text(content)
        command(flags, "--out a --overwrite --set radius=0.01", more)
        assert (results("a")[0]["success"], results("a")[0]["most"]) == (success, "inf")
    assert "cannot be 'no'" in command(flags, "--set easy=no", status=2).err
    assert "'lag', and so has gaingym" in command(flags, "--task filed:Lagged", status=2).err


def remembering(self, before, after):
    self.calls = getattr(self, "calls", 0) + 1
    return Verdict(after.count + self.calls)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            broken(start=lambda self, draws: self.start_pose),
            r"Mine.start must return a Start, .* shape \(2,\)",
        ),
        (
            broken(start=lambda self, draws: Start(np.zeros(3))),
            r"Mine.start must return q .* shape \(3,\)",
        ),
        (broken(observe=lambda self, physics: physics.tip), "Mine.observe must return a dict"),
        (
            broken(observe=lambda self, p: {"count": p.tip[0, :2]}),
            r"Mine.observe must return 'count' .* shape \(2,\)",
        ),
        (broken(observe=lambda self, p: {"count": p.tip * np.nan}), "Mine.observe .* NaN"),
        (
            broken(judge=lambda self, a, b: None),
            "Mine.judge must return a Verdict, but returned None",
        ),
        (
            broken(judge=lambda self, a, b: Verdict(b.count, b.height.any())),
            "Mine.judge must return success",
        ),
        (
            broken(judge=lambda self, a, b: Verdict(b.count, b.height)),
            "success as booleans .* float64",
        ),
        (
            broken(judge=lambda self, a, b: b.heigth),
            "Mine.judge raised AttributeError: There is no 'heigth'",
        ),
        (
            broken(expert=lambda self, state, c: state.q[0]),
            r"Mine.expert must return .* shape \(2,\)",
        ),
        (broken(__init__=lambda self, arm, dt: None), r"must call super\(\).__init__"),
        (type("Mine", (Task,), {}), "Mine must define judge and observe and start"),
        (
            broken(judge=lambda self, a, b: Verdict(b.height - b.height.mean())),
            "in a batch than alone",
        ),
        (broken(judge=remembering), "in a batch than alone"),
        (broken(start=keeping), "Mine.start keeps 'goal' on the task"),
        (broken(judge=lambda self, a, b: np.negative(b.q, out=b.q)), "Mine.judge .* read-only"),
        (broken(hidden="count"), "must be a tuple"),
        (broken(__init__=lambda self, arm, dt, delay=1: None), "'delay', and so has gaingym"),
    ],
)
def test_a_broken_contract_names_the_method_and_what_it_returned(task, message):
    with pytest.raises(InputError, match=message):
        check_task(task)
