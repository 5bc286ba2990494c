"""The report of `compare`, `sweep` and `evaluate`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gaingym.analysis.advice import Advice
from gaingym.analysis.ordering import orderings
from gaingym.analysis.pooling import Grid, Pooled, by_grid, is_one_setting
from gaingym.analysis.scoring import scores
from gaingym.control.gains import DAMPING_KEYS, STIFFNESS_KEYS
from gaingym.envs.settings import Execution
from gaingym.report import grid_figures, setting_figures, summary, tables
from gaingym.report.page import Picture, styled, write_page
from gaingym.report.tables import Table

MOST_ENTRIES = 400
"""Past this many points × learners in a grid, its tables are left to results.csv."""
_OF_CHUNKS = ("chunk", *Execution.model_fields)


@dataclass
class Section:
    """A part of the page. A table with a title is folded away under it."""

    title: str
    sentences: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[tuple[str, Table]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def write_report(
    out: Path,
    pooled: Sequence[Pooled],
    advice: Sequence[Advice],
    *,
    title: str,
    description: str,
    notes: Sequence[str],
    errors: Sequence[str],
) -> None:
    """Write `report.html` and `figures/` under `out`. `errors` are those of the failed cells."""
    with styled():
        found, sections = _one_setting(pooled) if is_one_setting(pooled) else _grids(pooled, advice)
    found += notes
    if errors:
        reasons = Counter(errors).most_common(20)
        found.append(f"{len(errors)} cells failed, and are left out. See the end.")
        sections.append(Section("Failed cells", [f"{count} × {why}" for why, count in reasons]))
    versions = {item for one in pooled for r in one.results for item in r.versions.items()}
    pictures = [one for section in sections for one in section.pictures]
    for old in (out / "figures").glob("*.png"):
        if old.stem.split("-in-grid-")[0] in _OURS and old.stem not in {p.name for p in pictures}:
            old.unlink()
    write_page(
        out,
        "study.html",
        pictures,
        title=title,
        description=description,
        summary=found,
        sample_sizes=summary.sample_sizes(pooled),
        sections=sections,
        versions=", ".join(f"{name} {version}" for name, version in sorted(versions)),
    )


# Figures of an earlier report that this one does not redraw would pass for its own.
_OURS = {
    "course", "distance", "pull-back", "steps-lost", "loop-gain",
    "predictors", "gains", "growth", "success", "jumps",
}  # fmt: skip


def _one_setting(pooled: Sequence[Pooled]) -> tuple[list[str], list[Section]]:
    done = [one for one in pooled if one.outcomes]
    found = [*map(summary.setting, done[:1]), *map(summary.learner, pooled)]
    if not done:
        return found, []
    if any(one.expert_fails for one in done):
        found.insert(1, summary.missing(done, [])[0])
    found += summary.poor_demonstrations(done)
    located = [one for one in done if one.seeds[0].arrays["has_data"]]
    # Without an expert there is no error to set against the distance.
    located = [one for one in located if one.seeds[0].has_expert]
    learners = [one for one in located if not one.is_expert] or located
    pictures = [setting_figures.course(done)]
    pictures += [setting_figures.distances(learners)] if learners else []
    pictures += setting_figures.pull_and_cost(done)
    if forecast := [one for one in done if "forecast_loop_gain" in one.seeds[0].arrays]:
        pictures.append(setting_figures.loop_gains(forecast))
    figures = Section("The figures", tables=[("", tables.side_by_side(pooled))])
    shown = [name for name in tables.LABELS if name not in tables.OF_SOME_TASKS]
    figures.notes = [
        summary.held(pooled),
        summary.index_caveat(done),
        *summary.missing(pooled, shown),
    ]
    sections = [Section("What happened", pictures=pictures), figures]
    if (differences := tables.differences(pooled))[1]:
        sections.append(Section("Learners compared, on the same gusts", tables=[("", differences)]))
    sections += [
        Section(
            f"{one.name}, by distance from the data",
            [] if one.is_expert else [summary.error_growth(one)],
            tables=[("", tables.by_distance(one))],
        )
        for one in learners
    ]
    return found, sections


def _grids(everyone: Sequence[Pooled], advice: Sequence[Advice]) -> tuple[list[str], list[Section]]:
    found, sections = [], []
    grids = by_grid(everyone)
    for index, pooled in enumerate(grids):
        grid = pooled[0].grid
        section = _grid(grid, pooled, f"-in-grid-{index + 1}" if len(grids) > 1 else "")
        found.append(" ".join([f"{grid.title}:"] * bool(grid.title) + section.sentences))
        section.sentences = []
        if len(grids) > 1 and (scored := scores(pooled)):
            section.tables.append(("What predicts success in this grid", tables.predictors(scored)))
        sections.append(section)
    if scored := scores(everyone):
        found += filter(None, [summary.prediction(scored)])
        section = Section("What predicts success", pictures=[grid_figures.predictors(scored)])
        section.tables = [("", tables.predictors(scored))]
        section.notes = [summary.index_caveat(_ends(everyone)[:1])]
        sections.append(section)
    if ends := _ends(everyone):
        sections.append(Section("The worst and the best", pictures=[setting_figures.course(ends)]))
    if advice:
        section = Section("Which setting to use", [summary.advice(one) for one in advice])
        section.tables = [
            (f"Tied with the best: {summary.advised(one)}", tables.advice(one)) for one in advice
        ]
        # A study that is run for its advice opens with it.
        first = any(one.current or one.grid.advised for one in advice)
        sections.insert(0 if first else len(sections), section)
        if first:
            found, section.sentences = section.sentences + found, []
    return found, sections


def _ends(pooled: Sequence[Pooled]) -> list[Pooled]:
    """The learners with the lowest and the highest success."""
    ranked = [one for one in pooled if one.ranked]
    ranked = [one for one in ranked if not one.is_expert] or ranked
    ranked.sort(key=lambda one: one["success"].value or 0.0)
    return ranked if len(ranked) < 2 else [ranked[0], ranked[-1]]


def _grid(grid: Grid, pooled: Sequence[Pooled], suffix: str) -> Section:
    section = Section(grid.title or "Results", summary.extremes(pooled))
    if any(one.finished for one in pooled):
        section.notes.append(summary.held(pooled))
    across, up = (
        [key for key in keys if key in grid.axes] for keys in (STIFFNESS_KEYS, DAMPING_KEYS)
    )
    if across and up:
        section.pictures.append(grid_figures.heat_maps(pooled, across[0], up[0], f"gains{suffix}"))
    elif grid.axes:
        # The longest axis, or the last of those that tie.
        axis = max(reversed(list(grid.axes)), key=lambda key: len(grid.axes[key]))
        section.pictures.append(grid_figures.curves(pooled, axis, f"success{suffix}"))
    if tables.is_chunked(pooled) and (axes := [key for key in grid.axes if key in _OF_CHUNKS]):
        section.pictures.append(grid_figures.jumps(pooled, axes[0], f"jumps{suffix}"))
    for axis in set(grid.axes) & set(grid_figures.HORIZON_KEYS):
        fitted = grid_figures.exponents(pooled, axis)
        for title, (_, slope) in list(fitted.items())[: grid_figures.MOST_PANELS]:
            if slope.value is None:
                section.notes.append(f"{title} has no exponent: {slope.reason}.")
            else:
                said = f"{title} loses steps as the horizon to the power {slope.text('.2f')}."
                section.sentences.append(said)
        if known := {title: fit for title, fit in fitted.items() if fit[1].value is not None}:
            section.pictures.append(grid_figures.growth(known, f"growth{suffix}"))
    if len(pooled) > MOST_ENTRIES:
        section.notes.append(
            f"With over {MOST_ENTRIES} entries, the table is in results.csv alone."
        )
        return section
    section.tables.append(("", tables.by_point(pooled)))
    if found := orderings(pooled):
        section.sentences.append(summary.ordering(found))
        section.tables.append(("Gains in the order of Γ", tables.orderings(found)))
    section.notes.append("results.csv gives the reason for each missing figure.")
    if (differences := tables.differences(pooled))[1]:
        section.tables.append(("Learners compared, on the same gusts", differences))
    return section
