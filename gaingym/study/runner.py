"""Run a study. `compare` is the study with one setting."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gaingym.checks import whole
from gaingym.files import digest
from gaingym.progress import progress, say
from gaingym.sim.simulator import cores
from gaingym.study import workers
from gaingym.study.cell import Cell
from gaingym.study.finished import FinishedStudy
from gaingym.study.plan import Entry, Planner
from gaingym.study.statistics.advice import advise, promising
from gaingym.study.store import Store
from gaingym.study.study_file import Study

_FIRST_FRESH_SEED = 1000
_MOST_DEFAULT_WORKERS = 8  # each may hold torch, at about 1 GB


def default_folder(name: str, entries: Sequence[Entry]) -> Path:
    """A folder under `runs` that no other settings share."""
    keys = sorted(cell.key.encode() for entry in entries for cell in entry.cells)
    return Path("runs", f"{name}-{digest(*keys)[:8]}")


def run_study(
    study: Study,
    out: str | Path | None = None,
    *,
    worker_count: int | None = None,
    scheduler: str | None = None,
    screen: bool = False,
    overwrite: bool = False,
    resume: bool = False,
) -> FinishedStudy:
    """Run the cells that `out` does not hold yet, then write `results.csv` and `report.html`.

    Args:
        worker_count: local processes; by default one a core, up to 8. With more than one, a
            calling script needs the usual `if __name__ == "__main__"` guard.
        scheduler: the address of a Dask scheduler, to use in place of local processes.
        screen: run episodes only where the forecast is promising.
        overwrite: replace the tables and report even if the study drops results that they hold.
        resume: also keep the finished cells of learners and tasks that are not gaingym's own. Their
            code may read anything, so only the caller can know that nothing has changed.
    """
    count = study.workers if worker_count is None else worker_count
    count = whole(
        "workers", min(cores(), _MOST_DEFAULT_WORKERS) if count is None else count, 1, 1024
    )
    planner = Planner(study)
    entries = planner.entries()
    study = replace(study, notes=(*study.notes, *planner.notes))
    for note in study.notes:
        say(note)
    store = Store(Path(out or study.out or default_folder("compare", entries)), resume)

    this_run = uuid.uuid4().hex

    def execute(what: str, cells: Sequence[Cell]) -> None:
        distinct = {cell.key: cell for cell in cells}
        if again := [cell for cell in distinct.values() if store.doubts(cell)]:
            say(
                f"{what}: running the finished ones of {_counted(again)} again, as their code may "
                "read files that have changed. If nothing has, stop and add --resume to keep them."
            )
        if kept := [cell for cell in distinct.values() if store.has(cell)]:
            say(f"{what}: {len(kept)} of {len(distinct)} are already done, of {_counted(kept)}")
        todo = [c for c in distinct.values() if not store.has(c) and c.key not in store.errors]
        if not todo:
            return
        groups = [_ready(group, store, this_run) for group in _sharing_a_policy(todo)]
        if scheduler is not None:
            stream = workers.on_dask(chain(*groups), scheduler, say)
        elif min(count, len(todo)) > 1:
            stream = workers.on_processes(groups, count)
        else:
            stream = workers.in_process(chain(*groups))
        with progress(what, len(todo)) as advance, closing(stream):
            for cell, finished in stream:
                store.keep(cell, finished)
                advance()

    with store.claimed(_cells(entries), overwrite):
        if screen:
            previews = [entry.with_cells(screen=True) for entry in entries]
            execute("Forecasts", _cells(previews))
            forecasts = [store.pooled(entry) for entry in previews]
            chosen = promising(forecasts)
            entries = [
                full if told in chosen or all(map(store.has, full.cells)) else preview
                for full, preview, told in zip(entries, previews, forecasts, strict=True)
            ]
        execute("Cells", _cells(entries))
        pooled = {store.pooled(entry): entry for entry in entries}
        advice = advise(list(pooled))
        checks = [
            _fresh([pooled[one] for one in given.finalists], study.confirm) for given in advice
        ]
        confirming = [entry for some in checks for entry in some]
        execute("Confirming the best", _cells(confirming))
        for given, some in zip(advice, checks, strict=True):
            given.fresh = dict(zip(given.finalists, map(store.pooled, some), strict=False))
        run = FinishedStudy(study, store, entries, list(pooled), advice, confirming)
        say("Writing the report")
        run.write()
    return run


def _counted(cells: Sequence[Cell]) -> str:
    """Their learners, each with its number of cells."""
    return ", ".join(f"{name} ({n})" for name, n in Counter(c.learner for c in cells).items())


def _fresh(finalists: Sequence[Entry], seeds: int) -> list[Entry]:
    """The same on seeds that had no part in choosing them, each with another draw of any twin."""

    def again(cell: Cell, index: int) -> Cell:
        settings = cell.settings
        if (
            "servo" in cell.files
            and cell.files["servo"].content.draws
            and settings.servo_draw is None
        ):
            settings = settings.model_copy(update={"servo_draw": index})
        return replace(cell, settings=settings, seed=_FIRST_FRESH_SEED + index)

    return [
        replace(entry, cells=tuple(again(entry.cells[0], index) for index in range(seeds)))
        for entry in (finalists if seeds else ())
    ]


def _cells(entries: Sequence[Entry]) -> list[Cell]:
    """Learners under the same gusts come together, so that they share the expert's runs.

    The last named goes first. It is usually the slowest, and would end alone on one worker.
    """
    places: dict[tuple, int] = {}
    keyed = [
        (places.setdefault((id(entry.grid), repr(entry.point)), len(places)), cell.seed, -at, cell)
        for at, entry in enumerate(entries)
        for cell in entry.cells
    ]
    return [one[-1] for one in sorted(keyed, key=lambda one: one[:-1])]


def _sharing_a_policy(cells: Sequence[Cell]) -> list[list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.training_key, []).append(cell)
    return list(groups.values())


def _ready(group: Sequence[Cell], store: Store, run: str) -> Iterator[Cell]:
    """The cells, each with the policy that a screening trained for it, if any."""
    for cell in group:
        preview, trained = replace(cell, screen=True), None
        if (result := store.result(preview)) is not None and result.policy_saved:
            trained = store.policy_path(preview).read_bytes()
        yield replace(cell, trained=trained, shares_policy=len(group) > 1, run=run)
