"""Diagnosis against brute force, against processes with a known pull-back, and on the slalom."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from gaingym.data import Episode, Episodes, Metadata
from gaingym.diagnose.diagnosis import diagnose
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.measure.distance import distance, distinct
from gaingym.measure.recording import record


def along_a_line(sideways, unit=1.0, length=1.0):
    """Episodes that advance along x, with `sideways` (episodes, frames) as y."""
    x = np.linspace(0, length, sideways.shape[1])
    episodes = [Episode(positions=unit * np.column_stack([x, y])) for y in sideways]
    return Episodes(episodes, Metadata(joint_names=("x", "y")))


def wander(keep, noise, episodes=30):
    """y[t + 1] = keep × y[t] + noise."""
    kicks = np.random.default_rng(0).normal(0, noise, (episodes, 200))
    return lfilter([1], [1, -keep], kicks, axis=1)


def bends(progress, joints=2):
    """Poses (frames, joints) along a winding path, in length scales."""
    waves = [12 * np.cos((11 - joint) * progress + joint) for joint in range(1, joints)]
    return np.column_stack([60 * progress, *waves])


def named(paths, names=None):
    names = names or [f"q_{joint}" for joint in range(paths[0].shape[1])]
    return Episodes([Episode(positions=path) for path in paths], Metadata(joint_names=names))


LINE = along_a_line(np.zeros((5, 200)))


def test_distances_and_departures_match_brute_force():
    demos, runs = along_a_line(wander(0.9, 0.002, 4)), along_a_line(wander(1, 0.003))
    result = diagnose(demos, runs, bandwidth=0.02)
    gaps = cdist(runs.stacked("positions"), demos.stacked("positions")).min(axis=1) / 0.02
    d = np.minimum(gaps, 3).reshape(30, 200)
    np.testing.assert_allclose(result.distances, d, atol=1e-12)
    assert result.rollouts.beyond_one_bandwidth.value == pytest.approx((d >= 1).mean())
    near = (d[:, :-1] >= 0.5) & (d[:, :-1] < 1)
    expected = -np.diff(d)[near].mean() / d[:, :-1][near].mean()
    assert result.rollouts.pull_back.value == pytest.approx(expected)
    leaving = [(i, np.argmax(run >= 1), "y") for i, run in enumerate(d) if run.max() >= 1]
    assert [(x.episode, x.step, x.joint) for x in result.rollouts.departures] == leaving


def test_a_known_return_is_measured():
    decays = along_a_line(np.outer(np.linspace(0.03, 0.05, 10), 0.8 ** np.arange(200)))
    assert diagnose(LINE, decays, bandwidth=0.02).rollouts.pull_back.value == pytest.approx(0.2)
    # Steps that are long beside the kicks keep the distance from a path a distance in y.
    y = wander(0.8, 0.008)
    demos = diagnose(along_a_line(y, length=10), bandwidth=0.02).demos
    assert demos.verdict == "holds"
    assert demos.displaced.value == pytest.approx((y[:, 1:] * y[:, :-1] > 0.01**2).mean(), abs=0.03)
    assert demos.correction.value == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    ("sideways", "verdicts"),
    [
        (np.zeros((30, 200)), {"lacks"}),
        (np.linspace(-0.03, 0.03, 30)[:, None] + wander(0, 0.002), {"lacks"}),
        (wander(0, 0.008), {"lacks"}),
        (wander(1, 0.002), {"lacks", None}),
    ],
    ids=["one path", "parallel paths", "sensor noise", "random walks"],
)
def test_what_only_looks_like_recovery_does_not_pass(sideways, verdicts):
    assert diagnose(along_a_line(sideways), bandwidth=0.02).demos.verdict in verdicts


@pytest.mark.parametrize(
    ("joints", "frames", "noise"), [(2, 150, 0), (2, 150, 0.3), (2, 40, 0), (6, 150, 0.1)]
)
def test_shifted_copies_of_a_winding_path_have_no_correction(joints, frames, noise):
    rng, paths = np.random.default_rng(0), []
    for pace in rng.uniform(0.8, 1.25, 16):
        path = bends(np.linspace(0, 1, int(frames * pace)) ** pace, joints)
        paths.append(rng.normal(path + rng.normal(0, 2 / joints, joints), noise))
    demos = diagnose(named(paths), bandwidth=1).demos
    assert demos.displaced.value > 0.25
    assert demos.correction.low <= 0 <= demos.correction.high + 1e-12
    assert demos.correction.value == pytest.approx(0, abs=1e-3)
    assert demos.verdict == "lacks"


def test_shifted_copies_are_one_route_even_when_they_lie_far_apart():
    paths = bends(np.linspace(0, 1, 100)) + np.linspace(0, [0, 20], 14)[:, None]
    assert diagnose(named(paths), bandwidth=1).demos.verdict == "lacks"


def test_concentric_arcs_that_start_at_different_places_have_no_correction():
    rng = np.random.default_rng(0)
    angles = np.linspace(rng.uniform(0, 0.4, 16), 4, 90).T
    paths = [rng.normal(12) * np.column_stack([np.cos(a), np.sin(a)]) for a in angles]
    demos = diagnose(named(paths), bandwidth=1).demos
    assert demos.correction.value == pytest.approx(0, abs=1e-3)
    assert demos.verdict == "lacks"


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_a_known_return_to_a_winding_path_is_measured_through_noise(rate):
    rng = np.random.default_rng(0)
    kicks = rng.normal(0, 0.6 * np.sqrt(2 * rate), (20, 300, 3))
    offsets = lfilter([1], [1, rate - 1], kicks, axis=1)[:, 100:]
    paths = rng.normal(bends(np.linspace(0, 1, 200), 3) + offsets, 0.1)
    demos = diagnose(named(paths), bandwidth=1).demos
    assert demos.correction.low < rate < demos.correction.high < 1.4 * rate
    assert demos.verdict == "holds"


@pytest.mark.parametrize(("noise", "tick"), [(0, 0), (0.01, 0), (0.01, 0.02)])
@pytest.mark.parametrize("apart", [0, 0.04, 0.5])
def test_distances_are_exact_where_half_the_frames_rest(noise, tick, apart):
    rng, path = np.random.default_rng(0), bends(np.linspace(0, 1, 1200), 4)
    data, frames = (
        rng.normal(np.vstack([0 * path + path[0] - gap, path]), noise) for gap in (0, apart)
    )
    if tick:
        data, frames = (tick * np.round(x / tick) for x in (data, frames))
    assert len(distinct(data)) == len(np.unique(data, axis=0))
    d = distance(frames, data, 1.0)
    np.testing.assert_allclose(d, cdist(frames, data).min(axis=1), atol=1e-12)
    assert (diagnose(named([data]), named([frames]), bandwidth=1).distances[0] == d).all()


def test_joints_pair_by_name():
    rng, path = np.random.default_rng(0), bends(np.linspace(0, 1, 50), 3)
    demos, runs = named([path], ["pan", "lift", "elbow"]), rng.normal(path, 0.5, (5, 50, 3))

    def measured(columns, names):
        result = diagnose(demos, named(runs[..., columns], names), bandwidth=[1, 2, 0.5]).rollouts
        return result.pull_back, [(d.step, d.position, d.joint[:3]) for d in result.departures]

    expected = measured([0, 1, 2], ["pan", "lift", "elbow"])
    assert measured([2, 0, 1], ["elbow.pos", "pan.pos", "lift.pos"]) == expected
    assert measured([1, 1, 0, 2], ["gripper", "lift", "pan", "elbow"]) == expected
    assert measured([0, 1, 2], None)[0] == expected[0]
    for columns, names in (([0, 1, 2], ["pan", "lift", "wrist"]), ([0, 1], None)):
        with pytest.raises(InputError, match="the rollouts'"):
            measured(columns, names)


def test_demonstrations_to_different_goals_get_no_verdict():
    demos = diagnose(record(Setup("reach", {"gust": 3}), 30)).demos
    assert demos.verdict is None
    assert "different routes" in demos.explanation


@pytest.mark.parametrize(("gust", "verdict"), [(0, "lacks"), (3, "holds")])
def test_the_verdict_on_undisturbed_and_gusted_slalom_demonstrations(gust, verdict):
    assert diagnose(record(Setup("slalom", {"gust": gust}))).demos.verdict == verdict


def test_the_estimated_bandwidth_follows_the_unit():
    radians, degrees = (
        diagnose(along_a_line(wander(0.8, 0.004), unit), along_a_line(wander(1, 0.003), unit))
        for unit in (1, 57.3)
    )
    assert degrees.bandwidth[0] == pytest.approx(57.3 * radians.bandwidth[0])
    assert degrees.rollouts.pull_back.value == pytest.approx(radians.rollouts.pull_back.value)
    assert degrees.demos.displaced.value == pytest.approx(radians.demos.displaced.value)


def test_what_cannot_be_measured_is_null_with_a_reason():
    single = replace(LINE, episodes=[Episode(positions=np.array([[0.5, 0.0]]))] * 3)
    result = json.loads(json.dumps(diagnose(LINE.select([0]), single).to_dict(), allow_nan=False))
    assert result["demos"]["verdict"] is result["rollouts"]["pull_back"]["value"] is None
    assert "there were 0" in result["rollouts"]["pull_back"]["reason"]
    assert diagnose(along_a_line(wander(0.8, 0.008, 5)), bandwidth=0.02).demos.verdict is None
    with pytest.raises(InputError, match="never move"):
        diagnose(single)


def test_mismatched_recordings_are_caught():
    with pytest.raises(InputError, match="joints"):
        diagnose(LINE, replace(LINE, metadata=Metadata(joint_names=("y", "z"))))
    assert "units" in diagnose(LINE, along_a_line(np.ones((5, 200)), 57.3)).notes[0]
