"""What a sweep reports: failures, advice, screening, and a page that is safe to open."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from gaingym.study.runner import run_study
from gaingym.study.statistics.predictors import scores
from gaingym.study.study_file import Study

SMALL = {"posts": 1, "episodes": 60, "demos": 5, "seeds": 1, "learners": ["kernel"], "gust": 2.0}
GAINS = SMALL | {
    "name": "<script>alert(1)</script>",
    "posts": 3,
    "gust": 2.5,
    "grid": {"kp": [25, 200], "kd": [0.5, 8, 12, 40]},
}


def run(raw, out, **options):
    return run_study(Study.parse(raw), out, worker_count=1, **options)


@pytest.fixture(scope="module")
def gains(tmp_path_factory):
    return run(GAINS, tmp_path_factory.mktemp("gains"))


def test_advice_is_the_best_gains_confirmed_on_fresh_seeds(gains, results):
    (advice,) = gains.advice
    rows = [row for row in gains.rows() if not row["expert_fails"]]
    assert advice.choice["success"].value == max(row["success"] for row in rows)
    # A torque gust moves the arm least where it is most damped.
    assert {entry.point["kd"] for entry in advice.tied} == {40}
    assert advice.edges["kd"] == "highest"
    finding, why, step = gains.outcome.answer
    assert f"tie for the best success. Among them, Kp {advice.choice.point['kp']}, Kd 40" in finding
    assert f"succeeds in {min(row['success'] for row in rows):.1%}" in why
    assert "posts=3 episodes=60 gust=2.5" in step
    assert {row["seed"] for row in results(gains.store.out, "confirmation.csv")} == {"1000"}


def test_cells_where_the_expert_fails_are_marked_and_not_ranked(gains):
    failing = [row for row in gains.rows() if row["expert_fails"]]
    assert failing
    assert all(row["expert_success"] < 0.9 for row in failing)
    assert scores(gains.pooled)["val_loss"].given.count == 8 - len(failing)


def test_the_scores_are_spearmans(gains):
    rows = [row for row in gains.rows() if not row["expert_fails"]]
    success, loss, forecast = (
        [row[k] for row in rows] for k in ("success", "val_loss", "forecast_success")
    )
    scored = scores(gains.pooled)
    assert scored["val_loss"].correlation.value == pytest.approx(-spearmanr(loss, success)[0])
    assert scored["forecast_success"].correlation.value == pytest.approx(
        spearmanr(forecast, success)[0]
    )
    assert scored["forecast_success"].error.value == pytest.approx(
        np.abs(np.subtract(forecast, success)).mean()
    )


def test_screening_skips_poor_cells_and_gives_the_same_advice(gains, tmp_path):
    screened = run(GAINS, tmp_path, screen=True)
    skipped = [row for row in screened.rows() if row["success"] is None]
    assert len(skipped) >= 4
    assert all("screened out" in row["missing"] for row in skipped)
    assert screened.advice[0].choice.point == gains.advice[0].choice.point
    assert screened.advice[0].choice["success"] == gains.advice[0].choice["success"]


@pytest.mark.parametrize("width", [400, 1400])
def test_the_page_stands_alone_and_opens_with_its_answer(gains, browser, width):
    page = browser(
        gains.store.out / "report.html",
        """return {
            title: page.querySelector("h1").textContent,
            width: page.documentElement.scrollWidth,
            drawn: [...page.images].map((one) => one.naturalWidth > 0),
            bottom: page.querySelector("header img").getBoundingClientRect().bottom,
            last: page.querySelector(".answer p:last-child").textContent,
        };""",
        width,
    )
    assert page["title"] == "<script>alert(1)</script>"
    assert page["width"] <= width
    assert len(page["drawn"]) >= 3
    assert all(page["drawn"])
    assert page["bottom"] < 800
    assert page["last"].startswith("Next: ")


def test_names_stay_text(tmp_path, results):
    names = ["<script>", "=1+1", "$\\bad$"]
    raw = SMALL | {"episodes": 5, "learners": names, "grid": {"demos": [1, 2]}}
    run(raw | {"learner": {name: {"use": "kernel", "width": 2} for name in names}}, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    row = results(tmp_path)[1]
    assert (row["learner"], row["'=1+1.width"]) == ("'=1+1", "2")


def test_a_failing_cell_is_recorded_and_the_others_go_on(command, results):
    Path("moody.py").write_text(
        "from gaingym_baselines import kernel\n"
        "def train(job, divisor: int = 1):\n"
        "    return kernel.train(job, width=1 / divisor)\n"
    )
    Path("s.toml").write_text(
        'posts = 1\nepisodes = 5\nseeds = 1\nlearners = ["mine"]\n'
        'mine.use = "moody:train"\n[grid]\nmine.divisor = [0, 1]\n'
    )
    done = command("sweep s.toml --out a --workers 1", status=1)
    assert "ZeroDivisionError" in done.err
    failed, fine = results("a")
    assert (failed["success"], failed["error"]) == ("", "ZeroDivisionError: division by zero")
    assert fine["success"]
    assert "1 of 1 seeds did not run: ZeroDivisionError" in Path("a/report.html").read_text()


def test_a_grid_over_the_horizon_gets_its_exponent(tmp_path):
    done = run(SMALL | {"gust": 3.0, "grid": {"posts": [1, 2, 3]}}, tmp_path)
    steps, lost = ([row[key] for row in done.rows()] for key in ("steps_allowed", "steps_lost"))
    slope = np.polyfit(np.log(steps), np.log(lost), 1)[0]
    opening, _, details = (tmp_path / "report.html").read_text().partition("</header>")
    assert f"an exponent of {slope:.2f}" in opening
    assert f"an exponent of {slope:.2f}" in details
    assert (tmp_path / "figures/growth.png").exists()


def test_no_gains_are_recommended_where_every_episode_fails(command):
    Path("late.toml").write_text(
        'learners = ["kernel"]\nposts = 1\nlatency = 1\ndemos = 2\nepisodes = 3\nseeds = 1\n'
        "confirm = 0\n[grid]\nkp = [50, 100]\n"
    )
    printed = command("sweep late.toml --workers 1").out
    assert "none is recommended" in printed
    assert "is chosen" not in printed
