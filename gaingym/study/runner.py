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
from gaingym.study.cell import Cell, run_cell
from gaingym.study.finished import FinishedStudy
from gaingym.study.plan import Entry, Planner
from gaingym.study.statistics.advice import advise, promising
from gaingym.study.statistics.pooling import group_by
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
    finished_as: type[FinishedStudy] = FinishedStudy,
) -> FinishedStudy:
    """Run the cells that `out` does not hold yet, then write `results.csv` and `report.html`.

    Args:
        worker_count: local processes. Default: one per core, up to 8. With more than one, a
            calling script needs the usual `if __name__ == "__main__"` guard.
        scheduler: the address of a Dask scheduler, to use in place of local processes.
        screen: run episodes only where the forecast is promising.
        overwrite: replace the tables and report even if the study drops results that they hold.
        resume: also reuse the finished cells of third-party learners and tasks. Their code may
            read any file, so only the caller can know that nothing has changed.
        finished_as: a subclass that adds to the report.
    """
    if worker_count is None:
        worker_count = study.workers
    if worker_count is None:
        worker_count = min(cores(), _MOST_DEFAULT_WORKERS)
    count = whole("workers", worker_count, 1, 1024)
    planner = Planner(study)
    entries = planner.entries()
    study = replace(study, notes=(*study.notes, *planner.notes))
    for note in study.notes:
        say(note)
    store = Store(Path(out or study.out or default_folder("compare", entries)), resume)

    this_run = uuid.uuid4().hex

    def execute(stage: str, cells: Sequence[Cell]) -> None:
        distinct = {cell.key: cell for cell in cells}
        if unverified := [cell for cell in distinct.values() if store.is_unverified(cell)]:
            say(
                f"{stage}: rerunning the finished cells of {_counted(unverified)}, as their code "
                "may read files that have changed. If none has, stop and add --resume to keep them."
            )
        if kept := [cell for cell in distinct.values() if store.has(cell)]:
            say(f"{stage}: {len(kept)} of {len(distinct)} are already done, of {_counted(kept)}")
        todo = [
            cell for cell in distinct.values() if not (store.has(cell) or cell.key in store.errors)
        ]
        if not todo:
            return
        by_policy = group_by(todo, lambda cell: cell.training_key)
        groups = [_ready(group, store, this_run) for group in by_policy.values()]
        if scheduler is not None:
            stream = workers.on_dask(chain(*groups), scheduler, say)
        elif min(count, len(todo)) > 1:
            stream = workers.on_processes(groups, count)
        else:
            stream = ((cell, run_cell(cell)) for cell in chain(*groups))
        with progress(stage, len(todo)) as advance, closing(stream):
            for cell, finished in stream:
                store.save(cell, finished)
                advance()

    with store.claimed(_cells(entries), overwrite):
        if screen:
            previews = [
                replace(
                    entry, cells=tuple(replace(cell, forecast_only=True) for cell in entry.cells)
                )
                for entry in entries
            ]
            execute("Forecasts", _cells(previews))
            entries = _after_screening(entries, previews, store)
        execute("Cells", _cells(entries))
        pooled = {store.pooled(entry): entry for entry in entries}
        advice = advise(list(pooled))
        confirmations = [
            (recommendation, finalist, _on_fresh_seeds(pooled[finalist], study.confirm))
            for recommendation in advice
            for finalist in recommendation.finalists
            if study.confirm
        ]
        confirming = [entry for _, _, entry in confirmations]
        execute("Confirming the best", _cells(confirming))
        for recommendation, finalist, entry in confirmations:
            recommendation.fresh[finalist] = store.pooled(entry)
        run = finished_as(study, store, entries, list(pooled), advice, confirming)
        say("Writing the report")
        run.write()
    return run


def _counted(cells: Sequence[Cell]) -> str:
    """The cells' learners, each with its number of cells."""
    counts = Counter(cell.learner for cell in cells)
    return ", ".join(f"{learner} ({count})" for learner, count in counts.items())


def _after_screening(
    entries: Sequence[Entry], previews: Sequence[Entry], store: Store
) -> list[Entry]:
    """The entries that are promising or already finished, and the previews of the others."""
    forecasts = [store.pooled(preview) for preview in previews]
    chosen = promising(forecasts)
    return [
        entry if forecast in chosen or all(map(store.has, entry.cells)) else preview
        for entry, preview, forecast in zip(entries, previews, forecasts, strict=True)
    ]


def _on_fresh_seeds(entry: Entry, seeds: int) -> Entry:
    """The entry on seeds that had no part in choosing it, with a twin's posterior sample each."""
    cell, cells = entry.cells[0], []
    has_samples = "servo" in cell.files and cell.files["servo"].content.draws
    for index in range(seeds):
        settings = cell.settings
        if has_samples and settings.servo_draw is None:
            settings = settings.model_copy(update={"servo_draw": index})
        cells.append(replace(cell, settings=settings, seed=_FIRST_FRESH_SEED + index))
    return replace(entry, cells=tuple(cells))


def _cells(entries: Sequence[Entry]) -> list[Cell]:
    """The cells in running order: by point and seed, so that learners share the expert's rollouts.

    The last learner goes first. It is usually the slowest, and would finish alone on one worker.
    """
    by_point = group_by(entries, lambda entry: (id(entry.grid), repr(entry.point)))
    ordered = []
    for learners in by_point.values():
        cells = [cell for entry in reversed(learners) for cell in entry.cells]
        ordered += sorted(cells, key=lambda cell: cell.seed)
    return ordered


def _ready(group: Sequence[Cell], store: Store, run: str) -> Iterator[Cell]:
    """The cells, each with the policy that a screening trained for it, if any."""
    for cell in group:
        preview, trained = replace(cell, forecast_only=True), None
        if (result := store.result(preview)) is not None and result.policy_files:
            trained = store.policy_path(preview).read_bytes()
        yield replace(cell, policy_bytes=trained, shares_policy=len(group) > 1, run=run)
