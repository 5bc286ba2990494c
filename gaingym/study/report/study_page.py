"""The report of `compare`, `sweep` and `evaluate`."""

from collections import Counter
from collections.abc import Sequence

from gaingym.control.gains import DAMPING_KEYS, STIFFNESS_KEYS
from gaingym.envs.settings import Execution
from gaingym.measure.measures import Shown
from gaingym.report.figure import MOST_PANELS, styled
from gaingym.report.page import Picture, Section
from gaingym.study.report import grid_figures, setting_figures, settings, summary, tables
from gaingym.study.report.answer import Conclusion
from gaingym.study.statistics.advice import Advice
from gaingym.study.statistics.ordering import orderings
from gaingym.study.statistics.pooling import Pooled, by_grid, is_one_setting
from gaingym.study.statistics.predictors import scores
from gaingym.text import counted

MOST_ENTRIES = 400
"""A grid with more entries than this has its tables only in the CSV files."""
_OF_CHUNKS = ("chunk", *Execution.model_fields)
_MOST_UNFOLDED = 24  # rows
_MOST_ADVICE = 3  # paragraphs


def contents(
    pooled: Sequence[Pooled], advice: Sequence[Advice], outcome: Conclusion, rollouts: Section
) -> tuple[Picture | None, list[Section]]:
    """The leading picture and the sections. A figure of the paths is added to `rollouts`."""
    lead: Picture | None = None
    details: list[Section] = []
    with styled():
        if is_one_setting(pooled):
            drawn = [entry for entry in pooled if entry.outcomes]
            if drawn:
                lead, details = setting_figures.success(drawn), _one_setting(pooled)
        else:
            drawn = list(dict.fromkeys(filter(None, [outcome.best, outcome.worst])))
            lead, details = _grids(pooled, outcome.best)
        if drawn:
            rollouts.pictures.append(setting_figures.paths(drawn))
    sections = []
    if advice:
        sections.append(_advice(advice))
    if drawn:
        sections.append(rollouts)
    sections += details
    if any(entry.errors for entry in pooled):
        sections.append(_errors(pooled))
    return lead, sections


def _errors(pooled: Sequence[Pooled]) -> Section:
    errors = Counter((settings.title(entry), error) for entry in pooled for error in entry.errors)
    sentences = [
        f"{name}, {counted(count, 'seed')}: {error}" for (name, error), count in errors.items()
    ]
    note = "results.csv has every error, and the folder `errors` has the tracebacks."
    return Section("Errors", sentences[:20], notes=[note])


def _one_setting(pooled: Sequence[Pooled]) -> list[Section]:
    done = [entry for entry in pooled if entry.outcomes]
    numbers = Section("Measures", tables=[("", tables.side_by_side(pooled, Shown.PAGE))])
    numbers.notes = [
        summary.sample_sizes(pooled),
        f"Settings: {settings.held(pooled, settings.in_words)}.",
        summary.INDEX_CAVEAT,
        *summary.missing(pooled, Shown.PAGE),
    ]
    if any(not entry["labels"].value and entry["copy_error_own"].value for entry in done):
        numbers.notes.append("A policy trained on reward can succeed at any action error.")
    sections = [numbers]
    if (differences := tables.differences(pooled))[1]:
        sections.append(Section("Learners compared, on the same gusts", tables=[("", differences)]))

    # Without an expert there is no action error to plot against the distance.
    located = [
        entry for entry in done if entry.seeds[0].arrays["has_data"] and entry.seeds[0].has_expert
    ]
    learners = [entry for entry in located if not entry.is_expert] or located
    deviation = Section("How rollouts leave the data")
    if learners:
        deviation.pictures.append(setting_figures.distances(learners))
    deviation.pictures += setting_figures.over_an_episode(done)
    deviation.tables = [
        (f"{entry.name}, by distance from the data", tables.by_distance(entry))
        for entry in learners
    ]
    deviation.notes = [summary.error_growth(entry) for entry in learners if not entry.is_expert]
    return [*sections, deviation] if deviation.pictures else sections


def _advice(all_advice: Sequence[Advice]) -> Section:
    section = Section("Which setting to use")
    if len(all_advice) > _MOST_ADVICE:
        rows = [[summary.advised(advice), summary.advice(advice)] for advice in all_advice]
        section.tables = [
            ("", tables.choices(all_advice)),
            ("Control effort and caveats of each choice", (["For", "Advice"], rows)),
        ]
        section.notes = [summary.sample_sizes([advice.choice for advice in all_advice])]
    else:
        section.sentences = [summary.advice(advice) for advice in all_advice]
    for advice in all_advice:
        title = f"Tied with the best: {summary.advised(advice)}" if len(all_advice) > 1 else ""
        section.tables.append((title, tables.advice(advice)))
    return section


def _grids(
    all_entries: Sequence[Pooled], best: Pooled | None
) -> tuple[Picture | None, list[Section]]:
    grids, sections, lead = by_grid(all_entries), [], None
    for index, pooled in enumerate(grids):
        section = _grid(pooled, best, f"-in-grid-{index + 1}" if len(grids) > 1 else "")
        if len(grids) > 1 and (scored := scores(pooled)):
            section.tables.append(("What predicts success in this grid", tables.predictors(scored)))
        has_answer = best is not None and (best in pooled or best.grid.is_current)
        if lead is None and has_answer and section.pictures and not pooled[0].grid.is_current:
            lead = Picture(section.pictures[0].panels[:1], section.pictures[0].caption)
            if len(section.pictures[0].panels) == 1:  # one of several stays beside the others
                del section.pictures[0]
        sections.append(section)
    if lead is None and best is not None:
        lead = setting_figures.success([entry for entry in all_entries if entry.outcomes])
    sections[-1].notes.append(summary.sample_sizes(all_entries))
    if scored := scores(all_entries):
        section = Section("What predicts success", pictures=[grid_figures.predictors(scored)])
        section.tables, section.notes = [("", tables.predictors(scored))], [summary.INDEX_CAVEAT]
        sections.append(section)
    return lead, sections


def _grid(pooled: Sequence[Pooled], best: Pooled | None, suffix: str) -> Section:
    grid = pooled[0].grid
    section = Section(grid.title or "All settings", summary.extremes(pooled))
    if any(entry.finished for entry in pooled):
        section.notes.append(f"Settings: {settings.held(pooled, settings.in_words)}.")
    stiffness = [key for key in STIFFNESS_KEYS if key in grid.axes]
    damping = [key for key in DAMPING_KEYS if key in grid.axes]
    if stiffness and damping:
        gains = stiffness[0], damping[0]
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
                section.sentences.append(f"For {title}, the {summary.growth(slope)}.")
        if lines := {title: fit for title, fit in fitted.items() if len(fit[0]) > 2}:
            section.pictures.append(grid_figures.growth(lines, axis, f"growth{suffix}"))
    if len(pooled) > MOST_ENTRIES:
        section.notes.append(f"With over {MOST_ENTRIES} entries, the table is only in pooled.csv.")
        return section
    folded = f"All {len(pooled)} entries" if len(pooled) > _MOST_UNFOLDED else ""
    section.tables.append((folded, tables.by_point(pooled)))
    section.tables.append(("Deviation from the data", tables.by_point(pooled, Shown.DEVIATION)))
    if tables.is_chunked(pooled):
        section.tables.append(("Jumps at chunk boundaries", tables.by_point(pooled, Shown.CHUNKS)))
    if ordered := orderings(pooled):
        section.sentences.append(summary.ordering(ordered))
        section.tables.append(("Gains in the order of Γ", tables.orderings(ordered)))
    section.notes.append("pooled.csv has every measure, and the reason for each missing one.")
    if (differences := tables.differences(pooled))[1]:
        section.tables.append(("Learners compared, on the same gusts", differences))
    return section
