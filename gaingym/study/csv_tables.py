"""The CSV tables: a row for each setting, learner and seed, and the same pooled over seeds."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gaingym.measure.assessment import FAILURES, MEASURES, expert_fails
from gaingym.measure.intervals import Estimate
from gaingym.measure.jumps import JUMPS
from gaingym.study.cell import Cell
from gaingym.study.plan import Entry
from gaingym.study.report.tables import how_it_fails
from gaingym.study.statistics.pooling import Pooled
from gaingym.study.store import Store
from gaingym.text import shown

VERSION = 1
_WITH_INTERVAL = (
    "success", "steps_lost", "hazard", "copy_error_held_out", "copy_error_own",
    "beyond_one_bandwidth", "pull_back", "expert_success", "expert_calm_success",
    "expert_pull_back", *FAILURES, *JUMPS, "demo_success", "at_torque_limit",
)  # fmt: skip


def rows(entries: Sequence[Entry], store: Store) -> Iterator[dict[str, Any]]:
    """Rows with the same keys in the same order. None is a value that could not be measured.

    A cell that lies in several grids, or that an axis does not affect, is given once.
    """
    # Tasks and learners have settings of their own, which the others leave empty.
    own = {key: None for entry in entries for cell in entry.cells for key in store.settings(cell)}
    own |= {f"{entry.name}.{key}": None for entry in entries for key in entry.cells[0].options}
    seen = set()
    for entry in entries:
        for cell in entry.cells:
            if (entry.name, cell.key) not in seen:
                seen.add((entry.name, cell.key))
                yield _row(entry.name, cell, store, own)


def _row(name: str, cell: Cell, store: Store, own: dict[str, Any]) -> dict[str, Any]:
    result = store.result(cell)
    row = own | store.settings(cell)
    row |= {f"{name}.{key}": value for key, value in cell.options.items()}
    row |= {"learner": name, "seed": cell.seed}
    measures = {} if result is None else result.measures
    policy = store.policy_path(cell).relative_to(store.out).as_posix()
    return (
        row
        | _figures(measures)
        | {
            "forecast_failure": result and result.assessment.failure,
            "expert_fails": result and expert_fails([result.assessment]),
            "missing": _missing(measures),
            "error": store.errors.get(cell.key),
            "policy": policy if result and result.policy_saved else None,
            "format_version": VERSION,
        }
    )


def _figures(measures: Mapping[str, Estimate]) -> dict[str, Any]:
    values = {key: getattr(measures.get(key), "value", None) for key in MEASURES}
    return values | {
        f"{key}_{end}": getattr(measures.get(key), end, None)
        for key in _WITH_INTERVAL
        for end in ("low", "high", "count")
    }


def _missing(measures: Mapping[str, Estimate]) -> str:
    return "; ".join(f"{key}: {one.reason}" for key, one in measures.items() if one.value is None)


def _pooled_rows(pooled: Sequence[Pooled]) -> Iterator[dict[str, Any]]:
    settings = {key: None for one in pooled for key in (*one.point, *one.settings)}
    for one in pooled:
        measures = {name: one[name] for name in MEASURES}
        yield {
            "grid": one.grid.title,
            "learner": one.name,
            **settings | dict(one.point) | dict(one.settings),
            "seeds": len(one.finished),
            **_figures(measures),
            "how_it_fails": how_it_fails(one),
            "expert_fails": one.expert_fails,
            "missing": _missing(measures),
            "format_version": VERSION,
        }


def _text(value: Any) -> str:
    if value is None:
        return ""
    text = shown(value)
    is_words = isinstance(value[0] if isinstance(value, list | tuple) and value else value, str)
    # A spreadsheet would run text that starts like a formula.
    return f"'{text}" if is_words and text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(table: Iterable[dict[str, Any]]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for index, row in enumerate(table):
        if not index:
            writer.writerow(map(_text, row))
        writer.writerow(map(_text, row.values()))
    return buffer.getvalue().encode()


def by_seed(entries: Sequence[Entry], store: Store) -> bytes:
    """`results.csv`, as UTF-8 text."""
    return _csv(rows(entries, store))


def over_seeds(pooled: Sequence[Pooled]) -> bytes:
    """`pooled.csv`: the same with one row for all seeds of a learner and setting."""
    return _csv(_pooled_rows(pooled))
