"""A finished study, and the tables and report that it writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gaingym.errors import GaingymError
from gaingym.measure.measures import Shown
from gaingym.report.page import Page, Picture, Section
from gaingym.study.clips import replay
from gaingym.study.csv_tables import pooled_rows, seed_rows, to_csv
from gaingym.study.plan import Entry
from gaingym.study.report import paper, settings, summary, tables
from gaingym.study.report.answer import Conclusion, answer
from gaingym.study.statistics.advice import Advice
from gaingym.study.statistics.pooling import Pooled, by_grid, is_one_setting
from gaingym.study.store import CONFIRMATION, LATEX, METHOD, POOLED, RESULTS, Store
from gaingym.study.study_file import Study
from gaingym.terminal.printing import print_answer, print_table, print_text

_MOST_ROWS = 60


@dataclass(frozen=True)
class FinishedStudy:
    """A finished study. `store.out` is its folder and `store.errors` its failed cells."""

    study: Study
    store: Store
    entries: list[Entry]
    pooled: list[Pooled]
    advice: Sequence[Advice] = ()
    confirming: Sequence[Entry] = ()
    trained: Mapping[str, Any] = field(default_factory=dict)
    """The controller and latency under which an external policy was trained."""

    def rows(self) -> list[dict]:
        """The rows of `results.csv`, with None for what could not be measured."""
        return list(seed_rows(self.entries, self.store))

    @cached_property
    def outcome(self) -> Conclusion:
        """The study's answer in words."""
        return answer(self.pooled, self.advice, self.study.invocation, self.trained, self.store.out)

    def write(self) -> None:
        """Write the tables and the report."""
        # Imported here, so that workers never load Matplotlib.
        from gaingym.study.report import study_page as report

        study, store, method = self.study, self.store, paper.method(self.pooled)
        if keys := settings.changed(self.pooled[0], self.trained):
            before = settings.in_words({key: self.trained[key] for key in keys})
            method += f" It was trained with {before}."
        files = {
            RESULTS: to_csv(seed_rows(self.entries, store)),
            POOLED: to_csv(pooled_rows(self.pooled)),
            LATEX: paper.latex(self.pooled).encode(),
            METHOD: f"{method}\n\n{study.command}\n".encode(),
        }
        if self.confirming:
            files[CONFIRMATION] = to_csv(seed_rows(self.confirming, store))
        rollouts = Section("Rollouts")
        try:
            success = self._clip("success", self.outcome.best)
            failure = self._clip("failure", self.outcome.worst)
            rollouts.pictures = [clip for clip in (success, failure) if clip is not None]
        except GaingymError as error:
            rollouts.notes = [f"There are no clips. {error}"]
        lead, sections = report.contents(self.pooled, self.advice, self.outcome, rollouts)
        if study.notes or study.text:
            sections.append(Section("Setup", list(study.notes), listing=study.text))
        method += f" {POOLED} and {LATEX} hold the table over all seeds."
        page = Page(
            study.name,
            self.outcome.answer,
            lead,
            sections,
            method,
            study.command,
            study.description,
        )
        page = self.amended(page, files)
        cells = (cell for entry in self.entries for cell in entry.cells)
        store.publish(cells, files | page.files())

    def amended(self, page: Page, files: dict[str, bytes]) -> Page:
        """The page to publish. A subclass may change it, and add to the other `files`."""
        return page

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "out": str(self.store.out),
            "results": self.rows(),
            "answer": self.outcome.answer.sentences(),
            "advice": [summary.advice(advice) for advice in self.advice],
        }

    def print(self) -> None:
        """Print the answer and the main tables."""
        print_answer(self.outcome.answer)
        for advice in self.advice:
            # The answer may have given the recommendation already.
            print_text(summary.advice(advice).removeprefix(f"{self.outcome.answer.found} "))
            print_table(tables.advice(advice))
        if is_one_setting(self.pooled):
            print_table(tables.side_by_side(self.pooled, Shown.TERMINAL))
            print_text(f"Settings: {settings.held(self.pooled)}.")
            print_text(*summary.missing(self.pooled, Shown.TERMINAL))
        elif len(self.pooled) <= _MOST_ROWS:
            for pooled in by_grid(self.pooled):
                print_table(tables.by_point(pooled), pooled[0].grid.title)
                print_text(f"Settings: {settings.held(pooled)}.")
        print_text(summary.sample_sizes(self.pooled))

    def _clip(self, ending: str, preferred: Pooled | None) -> Picture | None:
        """A clip of a `success` or a `failure`, from the `preferred` entry if it has one."""
        entries = dict(zip(self.pooled, self.entries, strict=True))
        candidates = self.pooled if preferred is None else [preferred, *self.pooled]
        for pooled in candidates:
            for cell in entries[pooled].cells:
                result = self.store.result(cell)
                if result is not None and f"replay_{ending}" in result.assessment.arrays:
                    return replay(cell, result.assessment, ending, settings.title(pooled))
        return None
