"""Advice on gains: keep the current ones, prefer low torque among ties, use a servo's units."""

import json
from pathlib import Path

import pytest

from gaingym.study.study_file import Study

HOLD = "sweep tune --arm so101 --servo sts3215 --task track --workers 1 --json --out a"
SMALL = "--set learners=kernel demos=1 episodes=30 seeds=2 confirm=2 steps=20"


def test_a_servo_is_tried_over_its_register_at_its_logs_rate():
    current, grid = Study.read("tune", {"servo": "sts3215", "p_gain": (24.0,)}).grids
    assert (current.fixed, current.axes) == ({"p_gain": (24.0,)}, {})
    assert grid.axes == {"p_gain": [6, 12, 24, 48, 96, 192, 254]}
    assert Study.read("tune", {"servo": "sts3215"}).values["control_hz"] == 30
    assert Study.read("tune", {"servo": "sts3215", "p_gain": [8, 9]}).grids[1].axes == {
        "p_gain": [8, 9]
    }
    assert Study.read("tune", {"current.kp": 50}).grids[0].fixed == {"kp": 50}
    assert Study.read("tune").grids[1].learners == ("flow",)


def test_gains_that_nothing_beats_are_kept(command, results):
    (advice,) = json.loads(command(HOLD, SMALL, "p_gain=[8,16,64]").out)["advice"]
    assert "keep your gains, P = 16: it succeeds in 100.0%" in advice
    assert {row["servo_draw"] for row in results("a", "confirmation.csv")} == {"0", "1"}
    page = Path("a/report.html").read_text("utf-8")
    assert page.index("current: P = 16") < page.index("P 64</td>")


def test_of_the_gains_that_hold_against_a_gust_the_lowest_peak_torque_is_chosen(command, results):
    # The higher torque comes first, so that taking the first of the ties would be wrong.
    gust = "gust=0.6 radius=0.06 p_gain=[16,254,128] current.p_gain=4"
    (advice,) = json.loads(command(HOLD, SMALL, gust).out)["advice"]
    rows = {(row["p_gain"], row["seed"]): row for row in results("a")}
    assert (
        float(rows["4", "0"]["success"])
        < 0.5
        < float(rows["128", "0"]["success"])
        == float(rows["254", "0"]["success"])
    )
    assert float(rows["128", "0"]["peak_torque"]) < float(rows["254", "0"]["peak_torque"])
    assert "tie for the best success. Among them, P = 128 is chosen for its low torque" in advice
    assert "may buzz" in advice


def test_a_tie_over_few_episodes_is_not_called_a_small_difference(command):
    done = command(HOLD, SMALL.replace("episodes=30", "episodes=2"), "p_gain=[16,32] current=false")
    assert "may still differ widely" in json.loads(done.out)["answer"][1]


def test_a_motor_at_its_limit_is_reported(command, results):
    done = command(HOLD, SMALL, "gust_kind=action gust=0.1 radius=3 p_gain=[128,254] current=false")
    output = json.loads(done.out)
    assert "a motor is at its torque limit in" in output["advice"][0]
    assert "a motor is at its torque limit in" in output["answer"][1]
    assert float(results("a")[-1]["at_torque_limit"]) == pytest.approx(1, abs=0.05)


def test_timing_advises_a_rate_and_a_chunk(command, results):
    # With no confirmation, every tied setting is a candidate, and not only the finalists.
    changes = "learners=kernel demos=2 episodes=10 seeds=1 confirm=0 posts=1 gust=0 chunk=[6,12]"
    done = command("sweep timing --workers 1 --json --out a --set", changes)
    (advice,) = json.loads(done.out)["advice"]
    rows = results("a", "pooled.csv")
    best = max(float(row["success"]) for row in rows)
    close = [row for row in rows if float(row["success"]) >= best - 0.03]
    lowest = min(float(row["peak_torque"]) for row in close)
    low_torque = [row for row in close if float(row["peak_torque"]) <= 1.05 * lowest]
    chosen = min(low_torque, key=lambda row: float(row["torque_jitter"]))
    assert chosen is not rows[0]
    assert [row["torque_jitter"] for row in rows].count(chosen["torque_jitter"]) == 1
    assert (
        f"Among them, control rate {chosen['control_hz']} Hz, chunk length {chosen['chunk']} "
        f"steps, executing {chosen['execute']} of each chunk is chosen"
    ) in advice


def test_low_torque_is_not_the_reason_if_a_tied_setting_needs_less(command, results):
    small = "learners=kernel demos=5 episodes=8 seeds=1 confirm=0 posts=3 gust=2"
    Path("a.toml").write_text("[grid]\nkp = [25, 400]\nkd = [20]\n")
    (advice,) = json.loads(command("sweep a.toml --workers 1 --json --out a --set", small).out)[
        "advice"
    ]
    soft, stiff = results("a", "pooled.csv")
    assert float(soft["success"]) + 0.03 < float(stiff["success"])
    assert float(soft["peak_torque"]) * 1.05 < float(stiff["peak_torque"])
    assert "2 settings tie" in advice
    assert "Kp 400 is chosen for its measured success" in advice
