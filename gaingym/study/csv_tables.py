"""The CSV tables: a row for each setting, learner and seed, and the same pooled over seeds."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gaingym.measure.intervals import Estimate
from gaingym.measure.measures import MEASURES
from gaingym.study.cell import Cell
from gaingym.study.plan import Entry
from gaingym.study.report.tables import how_it_fails
from gaingym.study.statistics.pooling import Pooled
from gaingym.study.store import Store
from gaingym.text import shown

VERSION = 1


def seed_rows(entries: Sequence[Entry], store: Store) -> Iterator[dict[str, Any]]:
    """The rows of `results.csv`, with the same keys in the same order. None marks a missing value.

    A cell that lies in several grids, or that an axis does not affect, has one row.
    """
    # Tasks and learners have settings of their own, which the other rows leave empty.
    blank = {key: None for entry in entries for cell in entry.cells for key in store.settings(cell)}
    blank |= {f"{entry.name}.{key}": None for entry in entries for key in entry.cells[0].options}
    seen = set()
    for entry in entries:
        for cell in entry.cells:
            if (entry.name, cell.key) not in seen:
                seen.add((entry.name, cell.key))
                yield blank | _row(entry.name, cell, store)


def _row(name: str, cell: Cell, store: Store) -> dict[str, Any]:
    result = store.result(cell)
    estimates = {} if result is None else result.measures
    policy = None
    if result is not None and result.policy_files:
        policy = store.policy_path(cell).relative_to(store.out).as_posix()
    return {
        **store.settings(cell),
        **{f"{name}.{key}": value for key, value in cell.options.items()},
        "learner": name,
        "seed": cell.seed,
        **measure_columns(estimates),
        "forecast_failure": None if result is None else result.assessment.failure,
        "expert_fails": None if result is None else result.assessment.expert_fails,
        "cause": None if result is None else result.assessment.explanation.cause or None,
        "missing": missing(estimates),
        "error": store.errors.get(cell.key),
        "policy": policy,
        "format_version": VERSION,
    }


def measure_columns(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """Every measure's value, and then the intervals. A failed cell has no `estimates`."""
    columns = {key: getattr(estimates.get(key), "value", None) for key in MEASURES}
    for key, measure in MEASURES.items():
        if measure.csv_interval:
            for part in ("low", "high", "count"):
                columns[f"{key}_{part}"] = getattr(estimates.get(key), part, None)
    return columns


def missing(estimates: Mapping[str, Estimate]) -> str:
    """The column that says why each measure without a value has none."""
    return "; ".join(
        f"{key}: {estimate.reason}" for key, estimate in estimates.items() if estimate.value is None
    )


def pooled_rows(pooled: Sequence[Pooled]) -> Iterator[dict[str, Any]]:
    """The rows of `pooled.csv`: one for all seeds of a learner and setting."""
    blank = {key: None for entry in pooled for key in (*entry.point, *entry.settings)}
    for entry in pooled:
        estimates = {key: entry[key] for key in MEASURES}
        yield {
            "grid": entry.grid.title,
            "learner": entry.name,
            **blank,
            **entry.point,
            **entry.settings,
            "seeds": len(entry.finished),
            **measure_columns(estimates),
            "how_it_fails": how_it_fails(entry),
            "expert_fails": entry.expert_fails,
            "cause": entry.cause,
            "missing": missing(estimates),
            "format_version": VERSION,
        }


def _text(value: Any) -> str:
    if value is None:
        return ""
    text = shown(value)
    first = value[0] if isinstance(value, list | tuple) and value else value
    # A spreadsheet would run text that starts like a formula.
    if isinstance(first, str) and text.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{text}"
    return text


def to_csv(table: Iterable[dict[str, Any]]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for index, row in enumerate(table):
        if not index:
            writer.writerow(map(_text, row))
        writer.writerow(map(_text, row.values()))
    return buffer.getvalue().encode()
