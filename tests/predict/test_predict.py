"""`gaingym predict`, as a user runs it."""

import json
import subprocess
import sys

import pytest

from gaingym.cli import main

PAPER = "--arm mass --control-hz 50 --noise 1 --radius 0.3 --steps 50"


@pytest.fixture
def predict(capsys):
    def run(line, *more):
        status = main(["predict", "--runs", "2000", *line.split(), *map(str, more)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def figures(predict):
    def run(line):
        status, out, _ = predict(line, "--json")
        assert status == 0
        return json.loads(out, parse_constant=pytest.fail)

    return run


def test_the_papers_figures(figures):
    answer = figures(f"{PAPER} --kp 100 --kd 40 --simulate 1500")
    expected = {
        "spectral_radius": 0.94782,
        "damping_ratio": 2.0,
        "continuous_variance": 1.25,
        "stationary_variance": 0.024922,
        "amplification": 0.024775,
        "failure_bound": 1.0,
        "tip_rms_error": 0.024775**0.5,
    }
    assert {name: answer[name] for name in expected} == pytest.approx(expected, rel=5e-5)
    assert answer["failure_estimate"] == pytest.approx(0.2629, abs=0.04)
    assert (answer["unit"], answer["missing"], answer["outside_model"]) == ("m", {}, [])
    measured = answer["simulation"]
    assert measured["episodes"] == 1500
    assert measured["failure_rate"] == pytest.approx(0.2629, abs=0.045)
    assert measured["variance"] == pytest.approx(0.024775, rel=0.15)
    low, high = measured["failure_rate_interval"]
    assert high - low == pytest.approx(2 * 1.96 * (0.2629 * 0.7371 / 1500) ** 0.5, rel=0.1)


def test_several_settings_are_ranked_and_a_gust_reverses_the_ranking(figures):
    noisy = figures(f"{PAPER} --gains 100/20 50/20")
    assert noisy["ranking"] == ["50/20", "100/20"]
    assert noisy["proxy_order"] == [["equal", "larger"], ["smaller", "equal"]]
    assert all(s["stationary_variance"] <= s["ordering_index"] for s in noisy["settings"])
    assert figures("--arm mass --gust 1 --gains 100/20 50/20")["ranking"] == ["100/20", "50/20"]


def test_gains_for_each_joint(figures):
    flags = figures("--kp 90 60 --kd 20 9 --chunk 5")
    assert figures("--gains 90,60/20,9 --chunk 5")["settings"][0].items() <= flags.items()
    assert figures("--kp 90 --damping-ratio 0.5")["joint_damping_ratios"] == pytest.approx(
        [0.5] * 2
    )


def test_zero_damping_is_an_answer(figures, predict):
    answer = figures(f"{PAPER} --kp 100 --kd 0")
    assert (answer["regime"], answer["stable"]) == ("undamped", False)
    assert answer["failure_estimate"] > 0.9
    for name in ("stationary_variance", "continuous_variance", "ordering_index"):
        assert answer[name] is None
        assert "no damping" in answer["missing"][name]
    assert "no damping" in " ".join(predict(f"{PAPER} --kd 0")[1].split())


def test_a_missing_certificate_is_an_answer(figures):
    for setting in figures(f"{PAPER} --gains 50/1 400/2")["settings"]:
        assert "No certificate exists" in setting["missing"]["ordering_index"]


def test_friction_is_named_with_its_figure(predict, tmp_path):
    (tmp_path / "[red].xml").write_text(
        """<mujoco><worldbody><body><joint name="rail" type="slide" axis="1 0 0" frictionloss="2"/>
        <geom size="0.1" mass="1"/></body></worldbody></mujoco>"""
    )
    status, out, _ = predict("--kp 100 --kd 20 --arm", tmp_path / "[red].xml")
    assert status == 0
    assert "Dry friction of 2 N can hold rail 0.02 m" in " ".join(out.split())


def test_a_simulation_that_cannot_run_leaves_the_prediction(predict):
    status, out, _ = predict("--arm mass --noise 1e6 --kp 1e5 --kd 100 --simulate 2 --json")
    answer = json.loads(out)
    assert (status, answer["simulation"]) == (1, None)
    assert "diverged" in answer["missing"]["simulation"]
    assert answer["failure_estimate"] == 1


@pytest.mark.parametrize("line", ["--gains 100/20 90,60/0 --simulate 20", "--noise 0 --kd 0"])
def test_files_are_written_and_not_overwritten(predict, tmp_path, line):
    status, out, _ = predict(f"{line} --steps 5 --json --out", tmp_path)
    assert status == 0
    assert json.loads((tmp_path / "prediction.json").read_text()) == json.loads(out)
    for name in ("envelopes", "landscape", "failure"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    status, _, err = predict("--out", tmp_path)
    assert (status, "--overwrite" in err) == (2, True)
    assert json.loads((tmp_path / "prediction.json").read_text()) == json.loads(out)


def test_overwrite(predict, tmp_path):
    (tmp_path / "failure.png").write_text("old")
    assert predict("--arm mass --steps 1 --overwrite --out", tmp_path)[0] == 0
    assert (tmp_path / "failure.png").read_text() == "old"
    assert "--overwrite" in predict("--arm mass --steps 1 --out", tmp_path)[2]
    assert predict("--arm mass --steps 1 --overwrite --out", tmp_path)[0] == 0
    assert "not a folder" in predict("--out", tmp_path / "failure.png")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--arm planar3", "planar2"),
        ("--arm mass --kp 50 100", "--gains"),
        ("--gains 50", "KP/KD"),
        ("--gains 50/4 --kp 3", "not both"),
        ("--kd -1", "unstable"),
        ("--kp 0", "above 0"),
        ("--kp nan", "finite"),
        ("--noise -1", "noise"),
        ("--control-hz 0", "control_hz"),
        ("--steps 10001", "10,000"),
        ("--radius 0", "radius"),
        ("--simulate -5", "simulate"),
        ("--gust-correlation-time 1", "without a gust"),
        ("--arm spatial7 --pose 99", "outside"),
    ],
)
def test_bad_input(predict, line, message):
    status, out, err = predict(line)
    assert (status, out) == (2, "")
    assert message in err


def test_no_heavy_import():
    code = (
        "import sys; from gaingym.cli import main; main(['predict', '--runs', '10']); "
        "sys.exit(len({'matplotlib', 'pandas', 'torch', 'scipy.stats'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_delay_that_outlasts_the_horizon_is_refused(command):
    assert "Raise --steps" in command("predict --delay 1 --steps 20 --control-hz 20", status=2).err
