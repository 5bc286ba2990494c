"""The page of `predict`, moved in a browser, against closed forms and the paper's figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

from gaingym import theory

MOVE = """
const move = (wanted) => {
    for (const [id, text] of Object.entries(wanted)) {
        const slider = page.getElementById(id), shown = page.getElementById(id + "-value");
        for (let at = 0; at <= slider.max && shown.textContent !== text; at++) {
            slider.value = at;
            slider.dispatchEvent(new Event("input"));
        }
    }
    const heights = [...page.querySelector("#tube polygon").points].map((point) => point.y);
    const walls = [...page.querySelectorAll("#tube [stroke-dasharray]")];
    return {
        failure: parseFloat(page.getElementById("failure").textContent) / 100,
        poles: [...page.querySelectorAll(".pole")].map(
            (dot) => [(dot.cx.baseVal.value - 240) / 125, (158 - dot.cy.baseVal.value) / 125]),
        share: Math.abs(heights[heights.length / 2] - heights[heights.length / 2 - 1])
            / Math.abs(walls[0].y1.baseVal.value - walls[1].y1.baseVal.value),
        command: page.getElementById("command").textContent,
        width: page.documentElement.scrollWidth,
    };
};
return [{}, {kp: "100"}, {kd: "20"}, {kp: "50"}, {kd: "5", rate: "20 Hz"}].map(move);
"""


def test_the_tube_the_poles_and_the_failure_rate_follow_the_sliders(command, browser, tmp_path):
    command("predict --arm mass --control-hz 50 --noise 1 --kp 50 --kd 40 --out a")
    seen = browser(tmp_path / "a/prediction.html", MOVE, 400)
    # The paper's four corners, from two million runs each.
    assert [state["failure"] for state in seen[:4]] == pytest.approx(
        [0.0151, 0.2629, 0.7448, 0.2227], abs=0.03
    )
    moves = [(50, 40, 50), (100, 40, 50), (100, 20, 50), (50, 20, 50), (50, 5, 20)]
    for state, (kp, kd, hz) in zip(seen, moves, strict=True):
        poles = np.sort_complex([complex(*pole) for pole in state["poles"]])
        exact = np.sort_complex(theory.canonical.eigenvalues(1, kp, kd, 1 / hz))
        assert poles == pytest.approx(exact, abs=1e-3)
        spread = theory.amplification(theory.Loop(1.0, kp, kd, 1 / hz), hz) ** 0.5
        assert state["share"] == pytest.approx(1.96 * spread / 0.3, rel=0.07)
        assert state["width"] <= 400
    again = json.loads(command(seen[-1]["command"].removeprefix("gaingym "), "--json").out)
    assert again["failure_estimate"] == pytest.approx(seen[-1]["failure"], abs=0.02)
    assert again["kd"] == [5]


def test_the_figures_follow_sliders_that_the_browser_has_put_back(command, browser, tmp_path):
    command("predict --arm mass --kp 50 --kd 40 --steps 2 --out a")
    restore = """
    page.getElementById("kp").value = 0;
    page.defaultView.dispatchEvent(new Event("pageshow"));
    return page.getElementById("kp-value").textContent;
    """
    assert browser(tmp_path / "a/prediction.html", restore) == "6.25"


def test_the_change_that_helps_most_is_that_of_the_closed_form(command):
    # Under a gust the variance is 1 / (Kp Kd) once settled.
    printed = command(
        "predict --arm mass --kp 400 --kd 10 --gust 1 --steps 200 --runs 10 --control-hz 200"
    )
    assert "would lower the RMS error by 29%" in printed.out.splitlines()[1]
    assert printed.out.splitlines()[1].startswith("Doubling")


def test_a_servo_that_sticks_is_answered_from_mujoco_and_dragged_by_its_p(command, browser):
    asked = "predict --arm so101 --servo sts3215 --p-gain 24 --radius 0.01 --steps 10"
    assert command(asked).out.startswith("By a linear model that leaves out this arm's friction")
    headline = command(asked, "--simulate 50 --out a").out.splitlines()[0]
    measured = json.loads(Path("a/prediction.json").read_text("utf-8"))["simulation"]
    assert headline.startswith(
        f"In MuJoCo, at P = 24, the error is {measured['rms_error']:.3g} rad"
    )
    labels = "return [...page.querySelectorAll('label')].map((one) => one.textContent.split(/ +/))"
    seen = browser(Path("a/prediction.html").resolve(), labels, 400)
    assert [label[:2] for label in seen] == [["P", "24"], ["Rate", "20"], ["Tube", "0.01"]]


def test_logarithmic_axes_are_labelled_without_raw_markup(command, monkeypatch):
    drawn, draw = [], Text.draw

    def noting(text, renderer):
        drawn.append(text.get_text())
        draw(text, renderer)

    monkeypatch.setattr(Text, "draw", noting)
    command("predict --arm mass --noise 1 --steps 5 --runs 10 --out a")
    assert "stationary variance (m²)" in drawn
    assert [text for text in drawn if "$" in text] == []
