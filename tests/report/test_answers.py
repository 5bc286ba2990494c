"""An answer calls a tie a tie, and its commands run as printed, on the same case."""

import re
import shlex
from pathlib import Path

import pytest

from gaingym.cli import main
from gaingym.study import runner
from gaingym.study.plan import Planner

MINE = """
from gaingym_baselines import kernel

def train(job, width: float = 1.0, chunk: int = 1):
    return kernel.train(job, width, chunk)
"""
SMALL = "--posts 1 --episodes 8 --demos 3 --seeds 1"
STUDY = 'posts = 1\nepisodes = 20\ndemos = 3\nseeds = 1\nconfirm = 0\nlearners = ["kernel"]\n'


def suggested(done):
    """The words of each command in the line that says what to do next."""
    (line,) = [line for line in done.out.splitlines() if line.startswith("Next: ")]
    assert "`" in line
    return [shlex.split(text) for text in re.findall("`(.*?)`", line)]


def planned(words, monkeypatch):
    """The entries that a `compare` or a `sweep` would run, once it has checked them all."""

    class Planned(Exception):
        pass

    def stop(planner):
        raise Planned(Planner.entries(planner))

    with monkeypatch.context() as patch, pytest.raises(Planned) as caught:  # noqa: PT012
        patch.setattr(runner, "Planner", type("Stopping", (Planner,), {"entries": stop}))
        main(words[1:])
    return caught.value.args[0]


@pytest.mark.parametrize(
    "flags",
    [
        "--latency 0.6",
        "--latency 0.6 --kp 80 120 --damping-ratio 1 --sensor-noise 0.001 --inference async",
        "--gust 5 --chunk 4 --execute 2 --label-budget 150",
        "--gust 0 --arm spatial7 --action-mode absolute --no-gravity-compensation --latency 0.05",
    ],
)
def test_what_compare_suggests_keeps_its_learner_and_settings(command, monkeypatch, flags):
    Path("mine.py").write_text(MINE)
    words = f"compare {SMALL} --learners mine:train --set mine:train.width=1.5 {flags}"
    (asked,) = [entry.cells[0] for entry in planned(["gaingym", *words.split()], monkeypatch)]
    for suggestion in suggested(command(words)):
        cell = planned(suggestion, monkeypatch)[0].cells[0]
        assert (cell.learner, cell.options) == ("mine:train", {"width": 1.5})
        changed = {key for key, value in asked.settings if getattr(cell.settings, key) != value}
        data, causes = {"demo_gust", "demos", "label_budget"}, {"gust", "sensor_noise", "latency"}
        assert changed <= {"episodes", "inference", *data, *causes}
        assert bool(changed) == (suggestion[1] == "compare")


@pytest.mark.parametrize(
    "more",
    [
        "gust = 0.5\n[grid]\nkp = [50, [200, 100]]",
        "gust = 0.5\nchunk = 4\nensemble = 0.1\n[grid]\nkd = [20, 21]",
        "gust = 7\n[grid]\nkd = [20, 80]",
        'arm = "so101"\nservo = "sts3215"\n[grid]\ndemos = [3, 4]',
        "gust = 6\n[grid]\ndemos = [1, 2]",
    ],
)
def test_what_a_sweep_suggests_can_run(command, monkeypatch, more):
    Path("s.toml").write_text(STUDY + more)
    for suggestion in suggested(command("sweep s.toml --workers 1 --set sensor_noise=0.0001")):
        cells = [entry.cells[0] for entry in planned(suggestion, monkeypatch)]
        kept = {(c.learner, c.settings.posts, c.settings.sensor_noise) for c in cells}
        assert kept == {("kernel", 1, 0.0001)}


def test_what_evaluate_and_predict_suggest_runs_on_the_same_case(command, results):
    Path("teacher.py").write_text(
        "import gymnasium, gaingym\nact = gymnasium.make('gaingym/Slalom-v0').unwrapped.expert"
    )
    (words,) = suggested(command("evaluate --kp 10 --trained-kp 100 --episodes 8 teacher:act"))
    command(shlex.join(words[1:]), "--out a")
    assert [results("a")[0][key] for key in ("kp", "episodes", "success")] == ["100", "8", "1"]
    (words,) = suggested(command("predict --arm mass --gains 50/4 90/4 --delay 0.05 --steps 3"))
    assert " ".join(words[1:]).endswith("--gains 50/4 90/4 --delay 0.05 --steps 3 --simulate 1000")
    command(shlex.join(words[1:]))


def test_a_near_copy_ties_with_its_original_in_every_command(command, results):
    twins = STUDY.replace(
        '["kernel"]', '["kernel", "copy"]\ncopy.use = "kernel"\ncopy.width = 1.02'
    )
    Path("s.toml").write_text(twins + "[grid]\ngust = [3, 3.1]")
    first = command("sweep s.toml --out a --workers 1").out.splitlines()[0]
    assert re.match(r"(kernel and copy|copy and kernel) tie.* tied with 1 of its other", first)
    command("record --posts 1 --episodes 3 --purpose held-out --out d")
    policies = [Path("a", row["policy"]) for row in results("a")[:2]]
    assert " tie: " in command("rehearse --dataset d --runs 4", *policies).out.splitlines()[0]
    Path("t.toml").write_text(STUDY + "[grid]\nkd = [20, 21]")
    assert "2 settings tie" in command("sweep t.toml --workers 1").out.splitlines()[0]
    assert " tie." in command("predict --gains 100/20 100.1/20 --steps 3").out.splitlines()[0]


def test_a_grid_is_widened_only_where_the_ties_agree(command):
    study = STUDY.replace("posts = 1", "posts = 3").replace("episodes = 20", "episodes = 60")
    Path("s.toml").write_text(study + "gust = 2.5\n[grid]\nkp = [25, 26]\nkd = [12, 40]")
    (words,) = suggested(command("sweep s.toml --workers 1"))
    assert words[words.index("--set") :] == ["--set", "kd=[12,40,80]"]
