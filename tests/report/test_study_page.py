"""What a comparison's report says, and the files that it leaves for a paper."""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gaingym.cli import main
from gaingym.report.glossary import TERMS

SMALL = "--posts 2 --episodes 30 --demos 4 --workers 1"
NAME = "[a_b] 100% & \\x"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out, printed = tmp_path_factory.mktemp("run"), io.StringIO()
    words = f"compare {SMALL} --gust 3 --seeds 2 --out {out} --learners expert kernel".split()
    with contextlib.redirect_stdout(printed):
        assert main([*words, NAME, "--set", f"{NAME}.use=kernel-dagger"]) == 0
    return out, printed.getvalue().splitlines()


def test_it_opens_with_the_winner_the_failure_and_a_next_step(run, results):
    out, (finding, why, step, *_) = run
    rates = {
        name: np.mean([float(row["success"]) for row in results(out) if row["learner"] == name])
        for name in ("kernel", NAME)
    }
    assert rates[NAME] > rates["kernel"]
    assert finding.startswith(NAME)
    assert f"succeeds in {rates[NAME]:.1%}" in finding
    assert f"kernel succeeds in {rates['kernel']:.1%}" in why
    assert "hit a post" in why
    assert step.startswith("Next: ")
    assert "kernel-recover" in step


def test_each_term_is_defined_once_by_the_section_that_first_uses_it(run):
    page = (run[0] / "report.html").read_text("utf-8").partition("<body>")[2]
    sections = re.sub(r'(?s)src="[^"]*"|<details>.*?</details>', "", page).split("<h2>")
    for term in ("Length scale", "Pull-back", "Steps lost", "Hazard", "Amplification Γ", "Gust"):
        texts = (re.sub("<dl>.*?</dl>", "", text, flags=re.DOTALL) for text in sections)
        first = next(i for i, text in enumerate(texts) if term.split()[-1].lower() in text.lower())
        (defined,) = [i for i, text in enumerate(sections) if f"<dt>{term}</dt>" in text]
        assert defined <= first  # earlier if a figure uses it


def test_the_terminal_has_the_answer_the_table_and_the_path_and_no_definitions(run):
    out, lines = run
    table_end = max(index for index, line in enumerate(lines) if line.startswith("└"))
    starts = ("Settings: ", "Missing for ", "Each rate is over ", f"Wrote {out / 'report.html'}")
    assert all(line.startswith(starts) for line in lines[table_end + 1 :] if line)
    assert lines[-1].startswith("Wrote ")
    assert not any(definition in line for definition in TERMS.values() for line in lines)


def test_figures_have_one_size_and_a_pdf_with_no_bitmap_font(run):
    figures = list((run[0] / "figures").glob("*.png"))
    assert len(figures) > 5
    assert len({Image.open(path).size for path in figures}) == 1
    for content in (path.with_suffix(".pdf").read_bytes() for path in figures):
        assert content.startswith(b"%PDF")
        assert b"/Type3" not in content


def test_the_pooled_table_is_the_mean_of_the_seeds(run, results):
    for row in results(run[0], "pooled.csv"):
        seeds = [seed for seed in results(run[0]) if seed["learner"] == row["learner"]]
        for name in ("success", "steps_lost", "peak_torque"):
            assert float(row[name]) == pytest.approx(np.mean([float(seed[name]) for seed in seeds]))
        assert (row["seeds"], row["success_count"], row["gust"]) == ("2", "60", "3")
        assert float(row["success_low"]) <= float(row["success"]) <= float(row["success_high"])
        counts = re.findall(r"(\d+) [a-z]", row["how_it_fails"].partition("runs,")[2])
        assert sum(map(int, counts)) == round(60 * (1 - float(row["success"])))


def test_the_latex_table_has_the_figures_and_keeps_names_as_text(run, results):
    table, kernel = (run[0] / "pooled.tex").read_text("utf-8"), results(run[0], "pooled.csv")[1]
    assert r"{[a\_b] 100\% \& \textbackslash{}x} & 60 &" in table
    row = next(line for line in table.splitlines() if line.startswith("{kernel} & 60 & "))
    assert f"${100 * float(kernel['success']):.1f}$" in row.split(" & ")[2]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_sets_the_table_within_the_page(run, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    table = (run[0] / "pooled.tex").read_text("utf-8")
    (tmp_path / "paper.tex").write_text(f"{start}\n{table}\\end{{document}}", "utf-8")
    words = ["pdflatex", "-halt-on-error", "paper.tex"]
    assert b"Output written" in subprocess.check_output(
        words, cwd=tmp_path, stdin=subprocess.DEVNULL
    )


def test_the_method_names_the_versions_and_its_command_repeats_the_run(run, command):
    import mujoco

    method, _, line = (run[0] / "method.txt").read_text("utf-8").splitlines()
    assert f"mujoco {mujoco.__version__}" in method
    assert "control rate 20 Hz" in method
    assert main([*shlex.split(line)[1:], "--workers", "1"]) == 0
    (again,) = Path("runs").iterdir()
    assert (again / "results.csv").read_bytes() == (run[0] / "results.csv").read_bytes()


def test_a_policy_that_stands_still_runs_out_of_time(command, results):
    Path("still.py").write_text("def act(obs):\n    return 0 * obs[:2]\n")
    finding, why, step, *_ = command("evaluate still:act --episodes 5 --gust 0 --out a").out.split(
        "\n"
    )
    assert "succeeds in 0.0%" in finding
    assert why.startswith("Its failed episodes most often run out of time. Nothing disturbs it.")
    assert "check the joints' order" in step
    assert results("a", "pooled.csv")[0]["how_it_fails"] == "of 5 runs, 5 run out of time"


def test_a_learner_that_breaks_is_not_blamed_for_the_runs_of_another(command):
    Path("broken.py").write_text("def train(job):\n    raise RuntimeError('no memory')\n")
    done = command(
        f"compare {SMALL} --gust 3 --seeds 1 --learners kernel broken:train --out a", status=1
    )
    finding, why, step, *_ = done.out.splitlines()
    assert finding.endswith("broken:train stopped with an error.")
    assert why.startswith("kernel succeeds in")
    assert "read the errors" in step
    assert "no memory" in Path("a/report.html").read_text("utf-8")


def test_a_success_and_a_failure_get_a_video(tmp_path):
    words = f"-m gaingym compare {SMALL} --gust 3 --seeds 1 --learners kernel --out a".split()
    if not find_library("EGL"):
        pytest.skip("needs EGL")
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True)
    page = (tmp_path / "a/report.html").read_text("utf-8")
    assert page.count("data:image/gif") == 2
    assert page.index("A success of kernel") < page.index("A failure of kernel")
    assert all(Image.open(path).n_frames > 5 for path in (tmp_path / "a/figures").glob("*.gif"))


def test_a_policy_that_fails_under_other_gains_is_told_so(run, command):
    policy = next(run[0].glob("policies/kernel-seed0-*.npz"))
    _, why, step, *_ = command("evaluate", policy, "--kp 30 --episodes 9 --out a").out.splitlines()
    assert "It ran with Kp 30, and was trained with Kp 100." in why
    assert "restore the controller of its training" in step
    assert "trained with Kp 100" in Path("a/method.txt").read_text("utf-8")
    assert "It ran with" not in command("evaluate", policy, "--episodes 9 --out b").out
