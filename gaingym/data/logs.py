"""From the named columns of someone else's log to unbroken, evenly sampled episodes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gaingym.data.columns import Columns, Table, not_numbers
from gaingym.data.discontinuities import JITTER, find_jumps, sampling_period
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.errors import InputError

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
NOTES = {
    "missing": "Dropped {} row(s) with a missing value, and split the episode there.",
    "repeated": "Dropped {} row(s) that repeat the row before, timestamp and all.",
    "gap": "Split at {} place(s) where the timestamps skip or start again.",
    "jump": "Split at {} jump(s) in position, which are not motion.",
    "unpaired": "Ignored columns that look like commands: there is not one for each position.",
}


@dataclass(frozen=True)
class _Run:
    """Consecutive rows of a log. `commands` may be one row shorter than the others."""

    positions: np.ndarray
    commands: np.ndarray | None
    times: np.ndarray | None

    def rows(self, chosen: slice | np.ndarray) -> "_Run":
        commands = self.commands
        if commands is not None:
            commands = commands[chosen if isinstance(chosen, slice) else chosen[: len(commands)]]
        return _Run(
            self.positions[chosen], commands, None if self.times is None else self.times[chosen]
        )

    def split(self, breaks: np.ndarray) -> list["_Run"]:
        """Cut between rows t and t + 1 wherever `breaks[t]`."""
        edges = [0, *(np.flatnonzero(breaks) + 1), len(self.positions)]
        return [self.rows(slice(start, stop)) for start, stop in pairwise(edges)]


def assemble(
    tables: Iterable[Table], columns: Columns, *, control_hz: float | None = None
) -> Episodes:
    """Episodes from one table, or a table an episode. `control_hz` is what the source states."""
    counts: Counter[str] = Counter()
    runs: list[_Run] = []
    names: list[str] = []
    for table in tables:
        whole, names, marks = _choose(table, columns, counts)
        for run in whole.split(marks[1:] != marks[:-1]):
            runs += _complete_rows(run, counts)
    if not runs:
        raise InputError("It holds no row with all of its values.")
    if None not in (control_hz, columns.control_hz) and control_hz != columns.control_hz:
        raise InputError(f"It states a rate of {control_hz} Hz, not {columns.control_hz} Hz.")
    runs, rate = _even_in_time(runs, columns, columns.control_hz or control_hz, counts)
    episodes: list[Episode] = []
    for run in runs:
        pieces = [run]
        if not columns.keep_jumps:
            pieces = run.split(find_jumps(run.positions, run.commands))
            counts["jump"] += len(pieces) - 1
        episodes += _episodes(pieces, columns.command_shift)
    metadata = Metadata(joint_names=tuple(names), control_hz=rate, action_mode=columns.action_mode)
    notes = tuple(text.format(counts[kind]) for kind, text in NOTES.items() if counts[kind])
    return Episodes(episodes, metadata, notes)


def _choose(
    table: Table, columns: Columns, counts: Counter[str]
) -> tuple[_Run, list[str], np.ndarray]:
    """The table's rows, its joints' names, and a mark a row that changes between episodes."""
    wanted = columns.positions or table.find("positions")
    if not wanted:
        raise InputError(
            f"No column looks like joint positions. Name them with --positions, from "
            f"{list(table.names)}."
        )
    positions, names = table.numbers(wanted)
    rows, joints = positions.shape
    if not rows:
        raise InputError("It holds no rows.")
    _refuse_empty(positions, names)
    commands = None
    if wanted := columns.commands or table.find("commands"):
        commands, command_names = table.numbers(wanted)
        if commands.shape[1] != joints and not columns.commands:
            commands = None  # a guess that proved to be something other than joint commands
            counts["unpaired"] += 1
        elif commands.shape not in ((rows, joints), (rows - 1, joints)):
            raise InputError(
                f"The commands {list(wanted)} have shape {commands.shape}, but the positions "
                f"have {positions.shape}."
            )
        else:
            _refuse_empty(commands, command_names)
    times = marks = None
    if name := _single(table, "time", columns.time):
        times = _seconds(name, _one_a_row(table, name, rows), columns)
        _refuse_empty(times[:, None], [name])
    if name := _single(table, "episode", columns.episode):
        marks = _filled(_one_a_row(table, name, rows))
    return _Run(positions, commands, times), names, np.zeros(rows) if marks is None else marks


def _single(table: Table, role: str, name: str | None) -> str | None:
    return None if name == "none" else name or next(iter(table.find(role)), None)


def _one_a_row(table: Table, name: str, rows: int) -> np.ndarray:
    values = table.column(name)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(f"Expected {name!r} to have shape ({rows},), got {values.shape}.")
    return values.ravel()


def _filled(marks: np.ndarray) -> np.ndarray:
    """Episode marks as integers. A blank one belongs with the mark above it."""
    import pandas as pd

    return pd.factorize(pd.Series(marks).ffill())[0]


def _seconds(name: str, values: np.ndarray, columns: Columns) -> np.ndarray:
    if values.dtype.kind in "iu":
        values = values.astype(np.int64)
        values = values - values[0]  # nanoseconds since 1970 do not fit a float
    if values.dtype.kind in "if":
        return values.astype(float) * SECONDS[columns.time_unit or "s"]
    import pandas as pd

    moments = pd.to_datetime(pd.Series(values), format="ISO8601", utc=True, errors="coerce")
    if (bad := (moments.isna() & pd.notna(values)).to_numpy()).any():
        culprits = np.where(bad, values.astype(object), 0)
        raise InputError(f"{not_numbers(name, culprits)} Dates must be ISO 8601.")
    return (moments - moments.min()).dt.total_seconds().to_numpy()


def _refuse_empty(values: np.ndarray, names: list[str]) -> None:
    for name, has_values in zip(names, np.isfinite(values).any(axis=0), strict=True):
        if len(values) and not has_values:
            raise InputError(f"Column {name!r} is empty or NaN throughout.")


def _complete_rows(run: _Run, counts: Counter[str]) -> list[_Run]:
    """The stretches between rows with a missing value. Nothing is made up to fill them."""
    good = np.isfinite(run.positions).all(axis=1)
    if run.commands is not None:
        good[: len(run.commands)] &= np.isfinite(run.commands).all(axis=1)
    if run.times is not None:
        good &= np.isfinite(run.times)
    counts["missing"] += int((~good).sum())
    return run.split(good[1:] != good[:-1])[0 if good[0] else 1 :: 2]


def _even_in_time(
    runs: list[_Run], columns: Columns, stated_hz: float | None, counts: Counter[str]
) -> tuple[list[_Run], float | None]:
    runs = [_without_repeats(run, counts) for run in runs]
    steps = [np.diff(run.times) for run in runs if run.times is not None]
    if len(steps) < len(runs) or not any(step.size for step in steps):
        return runs, stated_hz
    every = np.concatenate(steps)
    if (every < 0).mean() >= 0.5:
        raise InputError("The timestamps run backwards. Sort the rows by time, oldest first.")
    period = sampling_period(every[every > 0])
    if stated_hz is None and period >= 1 and columns.time_unit is None:
        raise InputError(
            f"The timestamps are {period:.6g} apart, which is unlikely to be seconds. Pass "
            "--time-unit, or --time none and --control-hz if they count frames."
        )
    if stated_hz is not None and abs(period * stated_hz - 1) > 0.02:
        raise InputError(
            f"The timestamps give {1 / period:.6g} Hz, not the stated {stated_hz:g} Hz. Pass "
            "--time-unit if they are not seconds, or --time none to ignore them."
        )
    pieces = [
        piece
        for run, step in zip(runs, steps, strict=True)
        for piece in run.split(np.abs(step / period - 1) > JITTER)
    ]
    counts["gap"] += len(pieces) - len(runs)
    return pieces, stated_hz or float(f"{1 / period:.6g}")


def _without_repeats(run: _Run, counts: Counter[str]) -> _Run:
    if run.times is None:
        return run
    repeated = np.diff(run.times) == 0
    differs = repeated & np.diff(run.positions, axis=0).any(axis=1)
    if differs.any():
        raise InputError(
            f"The timestamp {run.times[differs.argmax()]:.10g} s is repeated with different "
            "positions. If the rows are evenly spaced, pass --time none and --control-hz."
        )
    counts["repeated"] += int(repeated.sum())
    # The later of two rows holds the command that stayed in force.
    return run.rows(np.append(~repeated, True))


def _episodes(runs: list[_Run], shift: int) -> Iterator[Episode]:
    for run in runs:
        commands = None if run.commands is None else run.commands[shift:]
        frames = None if commands is None else len(commands) + 1
        yield Episode(positions=run.positions[:frames], commands=commands)
