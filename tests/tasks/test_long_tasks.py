"""Stack, Stow and a user's task from the same parts: the expert wins, and no shortcut does."""

import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from gaingym.envs.core import Core
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.rollout import rollout
from gaingym.tasks import Block, Grasping, Place
from gaingym.testing import check_task
from tests.tasks.test_contacts import Script, above_goal, still
from tests.tasks.test_grasping import drive

W = 0.04


def position(script, body):
    """A body's centre on the table, in widths, from MuJoCo's coordinates and not the task's."""
    sim = script.core.sim
    start = sim.model.joint(f"gaingym_{body}").qposadr[0]
    return script.core.task.table.local(sim.qpos[:, start : start + 3])[0] / W


def carrying(subtask):
    return lambda now: now.subtask == subtask and now.object[2] > 0.01 and not now.unheld


@pytest.mark.parametrize(
    ("task", "arm"), list(product(["stack", "stow"], ["so101", "panda"])), indirect=["arm"]
)
def test_the_expert_wins_on_other_arms(task, arm, expert_wins):
    assert expert_wins(Core(task, 2, arm=arm)).all()


@pytest.mark.parametrize("cubes", [1, 2, 4])
def test_a_won_stack_is_a_tower_that_stays_up(cubes):
    script = Script("stack", 0, cubes=cubes)
    script.expert()
    assert script.won
    assert script.now.stage == 4 * cubes - 1 == len(script.core.task.stages) - 1
    script.over = False
    for _ in range(30):
        script.core.step(np.array([[0, 0, 0.005, 0, 0, 0, 1.0]]))
    centres = np.array([position(script, f"cube_{index + 1}") for index in range(cubes)])
    np.testing.assert_allclose(centres[:, 2], np.arange(cubes) + 0.5, atol=0.02)
    assert np.abs(centres[:, :2] - script.now.spot[:2] / W).max() < 0.6


def test_a_won_stow_has_the_cube_in_a_shut_drawer():
    script = Script("stow", 0)
    script.expert()
    sim = script.core.sim
    assert script.won
    assert sim.qpos[0, sim.model.joint("gaingym_drawer").qposadr[0]] < 0.25 * W
    behind, aside, above = position(script, "cube") - script.now.handle / W
    assert 2.2 < behind < 3.7
    assert abs(aside) < 1.7
    assert above == pytest.approx(-0.38, abs=0.03)


@pytest.mark.parametrize("cubes", [0, 5, 2.5])
def test_a_wrong_number_of_cubes_is_refused(cubes):
    with pytest.raises(InputError, match="cubes"):
        Core("stack", cubes=cubes)


@pytest.mark.parametrize("task", ["stack", "stow"])
def test_the_expert_recovers_from_a_drop(task):
    core, dropped_at = Core(task, 6), np.full(6, np.inf)

    def clumsy(state):
        commands = core.expert(state)
        in_the_air = (state.subtask == 1) & (state.object[:, 2] > 0.7 * W)
        dropped_at[in_the_air] = np.minimum(dropped_at, state.step)[in_the_air]
        commands[(dropped_at <= state.step) & (state.step < dropped_at + 6), -1] = 1
        return commands

    assert drive(core, clumsy)[0].all()
    assert np.isfinite(dropped_at).all()


@pytest.mark.parametrize(("task", "height"), [("stack", 0.02), ("stow", 0.05)])
def test_a_cube_that_is_dropped_on_its_goal_does_not_count(task, height):
    script = Script(task, 0, force_limit=1000)
    script.expert(until=carrying(1))
    script.go(lambda now: [0, 0, 0.09 - now.object[2]], -1)
    script.go(above_goal(0.06), -1, 2.5, lambda now: -now.heading)
    script.go(above_goal(height), -1)
    script.go(still, 1)
    assert script.core.task.at_goal(script.core.state)[0]
    script.go(lambda now: now.to_object, 1)
    script.go(lambda now: now.to_object - np.array([0, 0, 0.001]), -1, 0.6)  # a pinch is no carry
    script.go(still, 1)
    assert script.now.subtask == 1
    script.expert()
    assert script.won


def test_a_tower_that_the_hand_holds_up_is_not_done():
    script = Script("stack", 0, cubes=2)
    script.expert(until=lambda now: now.subtask == 1 and now.placed)
    script.go(still, -1, 2)
    assert not script.over
    script.expert()
    assert script.won


def test_a_tower_that_falls_must_be_built_again_and_earns_nothing_twice():
    core, script = Core("stack"), Script("stack", 0, force_limit=1000)
    script.expert(until=lambda now: now.subtask == 2)
    script.go(lambda now: now.cube_2 + np.array([0.07, 0, 0.06]) - now.hand, -1)
    script.go(lambda now: now.cube_2 + np.array([0.07, 0, 0.005]) - now.hand, -1)
    script.go(lambda now: [-0.03, 0, 0], -1, 1.0)
    assert position(script, "cube_2")[2] < 1
    assert script.now.subtask < 2
    assert script.now.stage >= 8
    core.reset(0, 0)
    there, back = (
        core.task.judge(*pair)
        for pair in ((core.state, script.core.state), (script.core.state, core.state))
    )
    assert there.reward + back.reward <= 0


def test_shutting_an_empty_drawer_starts_the_task_again():
    script = Script("stow", 0)
    script.expert(until=lambda now: now.subtask == 1)
    script.go(lambda now: now.handle - now.hand, 1)
    script.go(still, -1, 0.5)
    script.go(lambda now: [0.03 * (now.handle[0] < 0.04), 0, 0], -1, 3)
    script.go(still, 1)
    assert (script.now.subtask, script.over) == (0, False)


def test_a_cube_on_the_cabinets_roof_is_not_stowed():
    script = Script("stow", 0)
    script.expert(until=carrying(1))
    script.go(lambda now: [0, 0, 0.08 - now.object[2]], -1)
    script.go(lambda now: now.to_goal + np.array([2.6 * W, 0, 0.07]), -1, 3)
    script.go(lambda now: [0, 0, 1.4 * W - now.object[2]], -1)
    script.go(still, 1)
    assert position(script, "cube")[2] == pytest.approx(1.9, abs=0.05)
    assert (script.now.subtask, script.now.placed, script.won) == (1, 0, False)


def test_failures_are_counted_by_stage_and_named_by_cube(command, results):
    Path("stops.py").write_text(
        "from gaingym.envs.core import Core\n"
        "core = Core('stack', cubes=2)\n"
        "def policy(obs):\n"
        "    state = core.observer.state_of(obs, False)\n"
        "    return core.expert(obs) * (state.subtask == 0)[:, None]\n"
        "policy.batched, policy.output = True, 'commands'\n"
    )
    command("evaluate stops:policy --task stack --set cubes=2 --gust 0 --episodes 2 --out a")
    (row,) = results("a", "pooled.csv")
    assert "at the approach of cube 2" in row["how_it_fails"]
    assert (row["failed_at_approach"], row["failed_at_release"]) == ("1", "0")


class OnABase(Grasping):
    """A cube goes on one that never moves, and a third is in no subtask."""

    names, where, placed = ("cube", "base", "decoy"), 2.5, 3

    def plan(self):
        self.blocks = [Block(self.table, name) for name in self.names]
        return [Place(*self.blocks[:2], tolerance=0.3)]

    def start(self, draws):
        places = np.array([[-1, -self.where], [0, 2.5], [1.2, -2.5]]) * self.width
        return self.begin(draws, *map(Block.at, self.blocks[: self.placed], places))


def test_a_task_may_have_blocks_that_stay_where_they_are(expert_wins):
    assert expert_wins(Core(OnABase, 2)).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"placed": 2}, "Give decoy a place"),
        ({"names": ("a", "b", "a")}, "named 'a'"),
        ({"names": ("a", "b", "c d")}, "letters, digits"),
        ({"where": 60}, "outside the work area"),
    ],
)
def test_a_mistake_in_a_grasping_task_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        Core(type("Mistaken", (OnABase,), mistake))


@pytest.mark.parametrize("arm", ["spatial7", "so101"])
def test_the_manuals_own_grasping_task(arm):
    root = Path(__file__).parents[2]
    assert (root / "examples/swap.py").read_text() in (root / "docs/tasks.md").read_text("utf-8")
    swap = runpy.run_path(str(root / "examples/swap.py"))["Swap"]
    runs = rollout(Setup(swap, {"arm": arm}), None, 0, 4)
    assert runs.success.all()
    if arm == "so101":
        check_task(swap, arm=arm, control_hz=10)
