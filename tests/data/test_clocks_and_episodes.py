"""Ordinary untidiness in when things were logged does not break a log up or bend it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaingym.data import Columns, read


def lengths(episodes):
    return [len(episode.positions) for episode in episodes]


def test_marked_episodes_are_not_split_at_jumps_or_late_rows(motion, table):
    q, u = motion(1, 200)
    q[60:] += 1
    columns = {"q": q[:, 0], "target": u[:, 0], "time": np.delete(np.arange(201), 150) / 25}
    assert lengths(read(table(columns))) == [60, 90, 50]
    assert lengths(read(table(columns | {"episode": np.arange(200) // 100}))) == [100, 101]
    assert lengths(read(table(columns, "episode_3.csv"))) == [201]


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_sensor_is_not_a_jump_and_does_not_hide_one(motion, table, seed):
    q = motion(1, 600, seed)[0][:, 0]
    refreshed = np.cumsum([0, *np.random.default_rng(seed).integers(2, 8, 300)])
    held = q[np.repeat(refreshed[:-1], np.diff(refreshed))[:600]]
    assert lengths(read(table({"q": held}))) == [600]
    assert lengths(read(table({"q": held + 3 * (np.arange(600) >= 250)}))) == [250, 350]


@pytest.mark.parametrize("slowing", [1.08, 1.25, 1.6, 2.0])
def test_a_loop_that_slows_keeps_its_episode_and_its_timing(table, slowing):
    steps = np.full(600, 0.02)
    steps[200:300] *= slowing
    time = steps.cumsum() - 0.02
    log = read(table({"time": time, "q": np.sin(time), "target": np.cos(time)}))
    assert len(log) == 1
    assert log.metadata.control_hz == pytest.approx(50, rel=0.005)
    if slowing > 1.1:
        even = np.arange(len(log[0].positions)) / 50
        assert_allclose(log[0].positions[:, 0], np.sin(even), atol=0.03)
        assert_allclose(log[0].commands[:, 0], np.cos(even), atol=0.05)


@pytest.mark.parametrize("logged", [[1, 0, 0, 0], [1, 1, 0], [1] + [0] * 40])
def test_targets_that_are_logged_less_often_are_held(motion, table, logged):
    q, u = (x[:, 0] for x in motion(1))
    present = np.resize(logged, 150).astype(bool)
    (episode,) = read(table({"q": q, "target": np.where(present, u, np.nan)}))
    assert_allclose(episode.commands[:, 0], u[present][present.cumsum() - 1])


def test_targets_that_stop_are_not_held(motion, table):
    q, u = (x[:, 0] for x in motion(1))
    assert lengths(read(table({"q": q, "target": np.where(np.arange(150) < 70, u, np.nan)}))) == [
        70
    ]


def test_targets_on_rows_of_their_own(motion, table):
    q, u = (x[:, 0] for x in motion(1))
    blank, time = np.full(150, np.nan), np.arange(150) / 25
    pairs = {"time": (time - 0.001, time), "q": (blank, q), "target": (u, blank)}
    (episode,) = read(table({name: np.column_stack(x).ravel() for name, x in pairs.items()}))
    assert_allclose(np.hstack([episode.positions, episode.commands]).T, [q, u])


@pytest.mark.parametrize("style", ["%.3f", "%.4e", None])
def test_a_file_cut_anywhere_in_its_last_row_gives_no_wrong_number(motion, table, style):
    q, u = (x[:, 0] / 100 + 0.02 for x in motion(1, 60))
    path = table({"q": q, "target": u, "torque": q}, float_format=style)
    whole = path.read_bytes()
    for columns in (Columns(), Columns(commands=("torque",))):
        path.write_bytes(whole)
        truth = read(path, columns)[0].commands
        for cut in range(1, len(whole.splitlines()[-1]) + 1):
            path.write_bytes(whole[:-cut])
            commands = read(path, columns)[0].commands
            assert len(commands) == 60 or (cut > 1 and len(commands) == 59)
            assert_allclose(commands, truth[: len(commands)], atol=1e-9)


def test_a_unit_of_time_in_the_header(motion, table):
    path = table({"q": motion(1)[0][:, 0], "time": np.arange(150) * 8})
    path.write_text(path.read_text().replace("time", "Time (ms)"))
    log = read(path)
    assert_array_equal([log.metadata.control_hz, len(log)], [125, 1])


@pytest.mark.parametrize(("rate", "tick"), [(30, 1 / 64), (50, 1 / 64), (60, 0.01)])
def test_a_coarse_clock_does_not_change_the_rate(motion, table, rate, tick):
    q, u = motion(1, 600)
    time = np.floor(np.arange(600) / rate / tick + 0.3) * tick
    episodes = read(table({"time": time, "q": q[:, 0], "target": u[:, 0]}))
    assert lengths(episodes) == [600]
    assert episodes.metadata.control_hz == pytest.approx(rate, rel=0.005)


def test_rows_lost_at_even_intervals_are_not_a_coarse_clock(motion, table):
    q, u = motion(1, 600)
    kept = np.arange(600) % 10 != 5
    columns = {"time": np.arange(600) / 64, "q": q[:, 0], "target": u[:, 0], "trial": np.ones(600)}
    episodes = read(table({name: values[kept] for name, values in columns.items()}))
    assert (lengths(episodes), episodes.metadata.control_hz) == ([600], 64)


@pytest.mark.parametrize(("name", "scale"), [("time [msec]", 1e3), ("Time (\u03bcs)", 1e6)])
def test_a_clock_says_its_unit_in_many_ways(motion, tmp_path, name, scale):
    rows = np.column_stack([np.arange(150) / 25 * scale, *motion(1)])
    header = f"{name},q,target"
    np.savetxt(tmp_path / "arm.log", rows, delimiter=",", header=header, encoding="utf-8")
    assert read(tmp_path / "arm.log").metadata.control_hz == 25
