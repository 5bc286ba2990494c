"""`results.csv`: one row for each setting, learner and seed."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from gaingym.analysis.pooling import shown
from gaingym.measure.assessment import FAILURES, MEASURES, expert_fails
from gaingym.measure.jumps import JUMPS
from gaingym.study.cell import Cell
from gaingym.study.plan import Entry
from gaingym.study.store import Store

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
    row |= {key: getattr(measures.get(key), "value", None) for key in MEASURES}
    for key in _WITH_INTERVAL:
        row |= {
            f"{key}_{end}": getattr(measures.get(key), end, None)
            for end in ("low", "high", "count")
        }
    policy = store.policy_path(cell).relative_to(store.out).as_posix()
    return row | {
        "forecast_failure": result and result.assessment.failure,
        "expert_fails": result and expert_fails([result.assessment]),
        "missing": "; ".join(
            f"{k}: {one.reason}" for k, one in measures.items() if one.value is None
        ),
        "error": store.errors.get(cell.key),
        "policy": policy if result and result.policy_saved else None,
        "format_version": VERSION,
    }


def _text(value: Any) -> str:
    if value is None:
        return ""
    text = shown(value)
    is_words = isinstance(value[0] if isinstance(value, list | tuple) and value else value, str)
    # A spreadsheet would run text that starts like a formula.
    return f"'{text}" if is_words and text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(entries: Sequence[Entry], store: Store) -> bytes:
    """The rows as UTF-8 text."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for index, row in enumerate(rows(entries, store)):
        if not index:
            writer.writerow(map(_text, row))
        writer.writerow(map(_text, row.values()))
    return buffer.getvalue().encode()
