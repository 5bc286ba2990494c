"""The report of `compare`, `sweep` and `evaluate`."""

from collections import Counter
from collections.abc import Sequence

from gaingym.control.gains import DAMPING_KEYS, STIFFNESS_KEYS
from gaingym.envs.settings import Execution
from gaingym.report.figure import MOST_PANELS, styled
from gaingym.report.page import Picture, Section
from gaingym.study.report import grid_figures, setting_figures, settings, summary, tables
from gaingym.study.report.answer import Conclusion
from gaingym.study.statistics.advice import Advice
from gaingym.study.statistics.ordering import orderings
from gaingym.study.statistics.pooling import Pooled, by_grid, is_one_setting
from gaingym.study.statistics.predictors import scores

MOST_ENTRIES = 400
"""Past this many points × learners in a grid, its tables are left to the CSV files."""
_OF_CHUNKS = ("chunk", *Execution.model_fields)
_MOST_UNFOLDED = 24  # rows
_MOST_ADVICE = 3  # paragraphs


def contents(
    pooled: Sequence[Pooled], advice: Sequence[Advice], outcome: Conclusion, runs: Section
) -> tuple[Picture | None, list[Section]]:
    """The leading picture and the sections. `runs` holds any clips, and gains the runs' paths."""
    done = [one for one in pooled if one.outcomes]
    with styled():
        if is_one_setting(pooled):
            lead = setting_figures.success(done) if done else None
            drawn, sections = done, _one_setting(pooled) if done else []
        else:
            drawn = list(dict.fromkeys(filter(None, [outcome.best, outcome.worst])))
            lead, sections = _grids(pooled, outcome.best)
        if drawn:
            runs.pictures.append(setting_figures.course(drawn))
    first = [_advice(advice)] if advice else []
    sections = [*first, *[runs] * bool(drawn), *sections]
    if errors := Counter((settings.title(one), why) for one in pooled for why in one.errors):
        said = [
            f"{name}, {count} seed{'s' * (count > 1)}: {why}"
            for (name, why), count in errors.items()
        ]
        rest = "results.csv has every error, and the folder errors has the tracebacks."
        sections.append(Section("What did not run", said[:20], notes=[rest]))
    return lead, sections


def _one_setting(pooled: Sequence[Pooled]) -> list[Section]:
    done = [one for one in pooled if one.outcomes]
    numbers = Section("The numbers", tables=[("", tables.side_by_side(pooled))])
    shown = [name for name in tables.LABELS if name not in tables.OF_SOME_TASKS]
    numbers.notes = [
        summary.sample_sizes(pooled),
        f"Settings: {settings.held(pooled, settings.in_words)}.",
        summary.INDEX_CAVEAT,
        *summary.missing(pooled, shown),
    ]
    if any(not one["labels"].value and one["copy_error_own"].value for one in done):
        numbers.notes.append("A policy that learned from reward can succeed at any copy error.")
    sections = [numbers]
    if (differences := tables.differences(pooled))[1]:
        sections.append(Section("Learners compared, on the same gusts", tables=[("", differences)]))

    # Without an expert there is no error to set against the distance.
    located = [one for one in done if one.seeds[0].arrays["has_data"] and one.seeds[0].has_expert]
    learners = [one for one in located if not one.is_expert] or located
    why = Section("How runs leave the data")
    why.pictures = [setting_figures.distances(learners)] if learners else []
    why.pictures += setting_figures.over_a_run(done)
    why.tables = [
        (f"{one.name}, by distance from the data", tables.by_distance(one)) for one in learners
    ]
    why.notes = [summary.error_growth(one) for one in learners if not one.is_expert]
    return [*sections, why] if why.pictures else sections


def _advice(advice: Sequence[Advice]) -> Section:
    section = Section("Which setting to use", [summary.advice(one) for one in advice])
    section.tables = [
        (f"Tied with the best: {summary.advised(one)}" * (len(advice) > 1), tables.advice(one))
        for one in advice
    ]
    if len(advice) > _MOST_ADVICE:
        rows = [
            [summary.advised(a), said] for a, said in zip(advice, section.sentences, strict=True)
        ]
        in_full = "The price of each choice, and its caveats", (["For", "Advice"], rows)
        section.sentences, section.tables[:0] = [], [("", tables.choices(advice)), in_full]
        section.notes = [summary.sample_sizes([one.choice for one in advice])]
    return section


def _grids(everyone: Sequence[Pooled], best: Pooled | None) -> tuple[Picture | None, list[Section]]:
    grids, sections, lead = by_grid(everyone), [], None
    for index, pooled in enumerate(grids):
        section = _grid(pooled, best, f"-in-grid-{index + 1}" if len(grids) > 1 else "")
        if len(grids) > 1 and (scored := scores(pooled)):
            section.tables.append(("What predicts success in this grid", tables.predictors(scored)))
        is_first = best is not None and (best in pooled or best.grid.is_current)
        if lead is None and is_first and section.pictures and not pooled[0].grid.is_current:
            lead = Picture(section.pictures[0].panels[:1], section.pictures[0].caption)
            if len(section.pictures[0].panels) == 1:  # otherwise it is needed beside the others
                del section.pictures[0]
        sections.append(section)
    if lead is None and best is not None:
        lead = setting_figures.success([one for one in everyone if one.outcomes])
    sections[-1].notes.append(summary.sample_sizes(everyone))
    if scored := scores(everyone):
        section = Section("What predicts success", pictures=[grid_figures.predictors(scored)])
        section.tables, section.notes = [("", tables.predictors(scored))], [summary.INDEX_CAVEAT]
        sections.append(section)
    return lead, sections


def _grid(pooled: Sequence[Pooled], best: Pooled | None, suffix: str) -> Section:
    grid = pooled[0].grid
    section = Section(grid.title or "All settings", summary.extremes(pooled))
    if any(one.finished for one in pooled):
        section.notes.append(f"Settings: {settings.held(pooled, settings.in_words)}.")
    across, up = (
        [key for key in keys if key in grid.axes] for keys in (STIFFNESS_KEYS, DAMPING_KEYS)
    )
    if across and up:
        gains = across[0], up[0]
        section.pictures.append(grid_figures.heat_maps(pooled, gains, best, f"gains{suffix}"))
    elif grid.axes:
        # The longest axis, or the last of those that tie.
        axis = max(reversed(list(grid.axes)), key=lambda key: len(grid.axes[key]))
        section.pictures.append(grid_figures.curves(pooled, axis, best, f"success{suffix}"))
    if tables.is_chunked(pooled) and (axes := [key for key in grid.axes if key in _OF_CHUNKS]):
        section.pictures += grid_figures.jumps(pooled, axes[0], suffix)
    for axis in set(grid.axes) & set(summary.HORIZON_KEYS):
        fitted = summary.exponents(pooled, axis)
        for title, (_, slope) in list(fitted.items())[:MOST_PANELS]:
            if slope.value is None:
                section.notes.append(f"{title} has no exponent: {slope.reason}.")
            else:
                said = f"{title} loses steps as the horizon to the power {slope.text('.2f')}."
                section.sentences.append(said)
        if known := {title: fit for title, fit in fitted.items() if fit[1].value is not None}:
            section.pictures.append(grid_figures.growth(known, f"growth{suffix}"))
    if len(pooled) > MOST_ENTRIES:
        section.notes.append(f"With over {MOST_ENTRIES} entries, the table is in pooled.csv alone.")
        return section
    folded = f"All {len(pooled)} entries" * (len(pooled) > _MOST_UNFOLDED)
    section.tables.append((folded, tables.by_point(pooled)))
    section.tables.append(("How far each strays", tables.by_point(pooled, tables.STRAYING)))
    if tables.is_chunked(pooled):
        section.tables.append(("The jumps between chunks", tables.by_point(pooled, tables.JUMPS)))
    if found := orderings(pooled):
        section.sentences.append(summary.ordering(found))
        section.tables.append(("Gains in the order of Γ", tables.orderings(found)))
    section.notes.append("pooled.csv has every measure, and the reason for each missing one.")
    if (differences := tables.differences(pooled))[1]:
        section.tables.append(("Learners compared, on the same gusts", differences))
    return section
