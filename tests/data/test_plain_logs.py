"""CSV and NPZ logs: as people save them, and as they go wrong."""

import subprocess
import sys

import numpy as np
import pytest

from gaingym.data import Columns, read
from gaingym.errors import InputError

TIME = np.arange(120) / 50
TARGETS = np.column_stack([np.sin(3 * TIME), np.cos(2 * TIME)]).round(4)
POSITIONS = np.column_stack([np.sin(3 * TIME - 0.3), np.cos(2 * TIME - 0.2)]).round(4)
HEADER = "time,q0,q1,target0,target1"
ROWS = [",".join(f"{x:.4f}" for x in row) for row in np.column_stack([TIME, POSITIONS, TARGETS])]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture
def csv(tmp_path):
    def load(text, **columns):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / "log.csv", Columns(**columns))

    return load


@pytest.fixture
def npz(tmp_path):
    def load(columns=None, **arrays):
        np.savez(tmp_path / "log.npz", **{"qpos": POSITIONS, "qdes": TARGETS, **arrays})
        return read(tmp_path / "log.npz", columns)

    return load


def lengths(episodes):
    return [len(episode.positions) for episode in episodes]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-", "−"),
        CLEAN.upper(),
        "# " + CLEAN,
        CLEAN.replace(HEADER, HEADER + "\ns,rad,rad,rad,rad") + "End of log\n",
        "Arm log,,,,\nExported 2024\n\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace("\n", ",\n"),
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    ],
    ids=range(12),
)
def test_csv_spellings_agree(csv, text):
    episodes = csv(text)
    assert (len(episodes), episodes.metadata.control_hz, episodes.notes) == (1, 50, ())
    np.testing.assert_allclose(episodes[0].positions, POSITIONS, rtol=1e-12)
    np.testing.assert_allclose(episodes[0].commands, TARGETS, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row of numbers"),
        (bytes(range(256)) * 4, "no row of numbers"),
        ("\n".join(ROWS), "no header"),
        (CLEAN.replace("q0,q1", "a,b"), "--positions"),
        (CLEAN.replace("q1", "q0"), "More than one"),
        (CLEAN.replace(ROWS[7], "0.14,1,oops,1,1"), "'oops' in data row 8"),
        (CLEAN.replace(ROWS[7], ROWS[7] + ",5"), "more cells"),
        (CLEAN.replace(",", ";").replace("0.1400", "0,14"), "decimal mark"),
        ("\n".join([HEADER, *ROWS[::-1]]), "backwards"),
    ],
    ids=range(9),
)
def test_csv_faults_are_named(csv, text, cause):
    with pytest.raises(InputError, match=cause):
        csv(text)


def test_dates_give_the_rate_and_a_bad_one_is_quoted(csv):
    rows = [f"2024-03-05T10:00:0{row}" for row in ROWS]
    assert csv("\n".join([HEADER, *rows])).metadata.control_hz == 50
    with pytest.raises(InputError, match="'Total' in data row 121"):
        csv("\n".join([HEADER, *rows, "Total,1,2,3,4\n"]))


def test_commands_that_do_not_pair_up_are_reported(csv):
    episodes = csv(CLEAN.replace("target1", "torque"))
    assert episodes[0].commands is None
    assert "not one for each position" in episodes.notes[0]


def test_columns_by_name_pattern_and_slice(csv, npz):
    named = csv(
        CLEAN.replace("q", "angle "), positions=("angle *",), commands=("target1", "target0")
    )
    np.testing.assert_allclose(named[0].commands, TARGETS[:, ::-1])
    sliced = npz(Columns(positions=("both[2:4]",)), both=np.hstack([TARGETS, POSITIONS]))
    np.testing.assert_array_equal(sliced[0].positions, POSITIONS)
    with pytest.raises(InputError, match="Did you mean 'qpos'"):
        npz(Columns(positions=("qpso",)))


def test_a_shifted_command_leads_from_its_row(npz):
    episode = npz(Columns(command_shift=1))[0]
    np.testing.assert_array_equal(episode.commands, TARGETS[1:])
    np.testing.assert_array_equal(episode.positions, POSITIONS)


def test_nan_rows_and_a_cut_off_row_split_and_are_reported(csv):
    episodes = csv(CLEAN.replace(ROWS[30], "0.6,NaN,1,1,1")[:-16])
    assert lengths(episodes) == [30, 88]
    assert "Dropped 1" in episodes.notes[0]
    assert "cut off" in episodes.notes[1]


def test_a_row_of_nan_is_a_lost_frame(csv):
    text = CLEAN.replace(ROWS[30], "nan,nan,nan,nan,nan")
    assert lengths(csv(text, time="none")) == [30, 89]


def test_gaps_restarts_and_marks_split(npz):
    assert lengths(npz(time=TIME + (TIME > 0.99) * 0.02)) == [50, 70]
    assert lengths(npz(time=np.tile(TIME[:40], 3))) == [40] * 3
    assert lengths(npz(episode=np.repeat(["a", "b", "c"], [1, 19, 100]))) == [1, 19, 100]


def test_jitter_and_other_time_units_keep_the_rate(npz):
    jitter = np.random.default_rng(0).uniform(-0.002, 0.002, 120)
    assert npz(time=TIME + jitter).metadata.control_hz == pytest.approx(50, rel=0.002)
    nanoseconds = 1_700_000_000_000_000_000 + np.arange(120) * 20_000_000
    assert npz(Columns(time_unit="ns"), time=nanoseconds).metadata.control_hz == 50


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        (np.cumsum(np.random.default_rng(0).uniform(0.005, 0.05, 120)), "uneven"),
        (np.floor(TIME * 10) / 10, "repeated with different positions"),
        (TIME * 1000, "--time-unit"),
    ],
)
def test_bad_timestamps_are_named(npz, time, cause):
    with pytest.raises(InputError, match=cause):
        npz(time=time)


def test_a_row_logged_twice_is_dropped(csv):
    episodes = csv(CLEAN.replace(ROWS[9], f"{ROWS[9]}\n{ROWS[9]}"))
    np.testing.assert_allclose(episodes[0].positions, POSITIONS)


@pytest.mark.parametrize("unit", [1, 57.3])
def test_jumps_split_but_a_quick_servo_does_not(npz, unit):
    twice = npz(qpos=unit * np.tile(POSITIONS, (2, 1)), qdes=unit * np.tile(TARGETS, (2, 1)))
    assert lengths(twice) == [120, 120]
    rng = np.random.default_rng(0)
    targets = np.repeat(rng.normal(size=(12, 2)), 20, axis=0)
    positions = np.vstack([targets[:2], targets[:-2]]) + rng.normal(0, 1e-3, targets.shape)
    assert lengths(npz(qpos=unit * positions, qdes=unit * targets)) == [240]


def test_npz_faults_are_named(npz, tmp_path):
    with pytest.raises(InputError, match="pickle"):
        npz(qpos=np.array([POSITIONS, None], dtype=object))
    with pytest.raises(InputError, match="NaN throughout"):
        npz(qpos=POSITIONS * [1, np.nan])
    with pytest.raises(InputError, match="shape"):
        npz(qdes=TARGETS[:50])
    path = tmp_path / "log.npz"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="truncated"):
        read(path)


def test_format_libraries_load_on_demand(tmp_path):
    (tmp_path / "log.h5").touch()
    script = f"""
import sys, gaingym.data
assert not {{"pyarrow", "h5py", "minari", "pandas"}} & set(sys.modules)
sys.modules["h5py"] = None
gaingym.data.read({str(tmp_path / "log.h5")!r})
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "needs h5py, which is not installed" in run.stderr


def test_a_degree_sign_gives_the_unit_and_in_another_encoding_does_no_harm(csv):
    text = CLEAN.replace(HEADER, "time,q0 (°),q1 (°),target0 (°),target1 (°)").replace("\n", "\r\n")
    assert csv(text).metadata.position_units == ("deg", "deg")
    assert np.array_equal(csv(text.encode("cp1252"))[0].commands, TARGETS)
    with pytest.raises(InputError, match="UTF-8"):
        csv(text.encode("utf-16"))


def test_comments_are_skipped_and_a_second_header_starts_an_episode(csv):
    title = "# arm A, cell B, shift C, tool D, gains E, load F, day G\n"
    paused = CLEAN.replace(ROWS[50], "# paused\n" + ROWS[50])
    first, second = csv(title + paused + CLEAN)
    assert np.array_equal(first.positions, POSITIONS)
    assert np.array_equal(second.commands, TARGETS)


@pytest.mark.parametrize(
    ("header", "units", "scales"),
    [
        ("time,q0 (m),q1 (rad),target0 (m),target1 (rad)", ("m", "rad"), 1),
        ("time,q0 [mm],q1 [mrad],target0 [m],target1 [rad]", ("mm", "mrad"), 1000),
        (f"{HEADER}\ns,m,counts,mm,counts", ("m", "ticks"), [1e-3, 1]),
    ],
)
def test_commands_take_the_unit_of_their_positions(csv, header, units, scales):
    episodes = csv(CLEAN.replace(HEADER, header))
    assert episodes.metadata.position_units == units
    assert np.allclose(episodes[0].commands, TARGETS * scales)


def test_identify_takes_its_log_before_or_after_a_list():
    from gaingym.sysid.identify.cli import Options
    from gaingym.terminal.flags import parse

    for line in ("a.csv --episodes 0 2", "--episodes 0 2 a.csv", "--episodes 0 2 --json a.csv"):
        options = parse(Options, "identify", line.split())
        assert (options.log.name, options.more, options.episodes) == ("a.csv", (), (0, 2))
    options = parse(Options, "identify", ["a.csv", "b.csv", "--positions", "q"])
    assert [path.name for path in (options.log, *options.more)] == ["a.csv", "b.csv"]
