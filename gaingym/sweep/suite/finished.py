"""A finished run of the suite, set beside the shipped scores."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from gaingym.learning.registry import EXPERT
from gaingym.report.page import Answer, Page, Section, made_with
from gaingym.study.csv_tables import to_csv
from gaingym.study.finished import FinishedStudy
from gaingym.study.report import summary
from gaingym.study.report.answer import Conclusion
from gaingym.study.settings import POLICY_KEYS
from gaingym.study.statistics.pooling import group_by
from gaingym.study.study_file import shipped_studies
from gaingym.sweep.suite import table
from gaingym.sweep.suite.fingerprint import fingerprint, is_same
from gaingym.sweep.suite.scores import (
    Method,
    Score,
    as_stale,
    asks_the_expert,
    read_scores,
    to_json,
)
from gaingym.terminal.printing import print_answer, print_table, print_text
from gaingym.text import describe, listed

SUITE, SCORES = "suite", "suite.json"
_OF_A_METHOD = ("chunk", "history", "inputs", "execute", "ensemble", "inference", "anchor")
_OF_THE_RUN = ("learners", "seeds", "episodes", "workers", "out")


class FinishedSuite(FinishedStudy):
    """Its report leads with the table of methods by entries, which it also writes for a paper."""

    @property
    def _changes(self) -> Mapping[str, Any]:
        return self.study.invocation.values if self.study.invocation else {}

    @cached_property
    def _altered(self) -> list[str]:
        """The settings that the user changed, of those that define the entries."""
        altered = []
        for key in self._changes:
            learner, _, setting = key.rpartition(".")
            is_a_learners_own = learner and setting not in POLICY_KEYS
            if not (is_a_learners_own or setting in (*_OF_A_METHOD, *_OF_THE_RUN)):
                altered.append(key)
        return altered

    @cached_property
    def _fingerprint(self) -> Mapping[str, Any]:
        return fingerprint()

    @cached_property
    def _measured(self) -> list[Method]:
        methods = []
        for name, pooled in group_by(self.pooled, lambda entry: entry.name).items():
            versions = {
                item for entry in pooled for r in entry.results for item in r.versions.items()
            }
            scores = {entry.grid.title: Score.of(entry) for entry in pooled}
            own = {k: v for k, v in self._changes.items() if k.rpartition(".")[0] == name}
            own |= {key: value for key, value in self._changes.items() if key in _OF_A_METHOD}
            methods.append(Method(name, scores, describe(own), made_with(versions)))
        return methods

    @cached_property
    def methods(self) -> list[Method]:
        """Those of this run and the shipped ones, best first."""
        shipped: list[Method] = []
        if not self._altered:
            path = shipped_studies()[SUITE].with_name(SCORES)
            shipped, tasks = read_scores(path, list(self._measured[0].scores))
            if not is_same(tasks, self._fingerprint):
                shipped = as_stale(shipped)
        by_name = {(m.name, m.settings): m for m in (*shipped, *self._measured)}
        return sorted(by_name.values(), key=lambda method: -(method.mean.value or 0.0))

    @cached_property
    def outcome(self) -> Conclusion:
        return replace(super().outcome, answer=self._answer())

    def _answer(self) -> Answer:
        scored = [m for m in self.methods if m.mean.value is not None and m.name != EXPERT]
        current = [method for method in scored if method.source != "stale"]
        subject = next(
            (m for m in current if m.source == "this run"), current[0] if current else None
        )
        step = "add your own method, with `--set learners=module:function`."
        if any(method.name != EXPERT for method in self._measured):
            step = "put suite.tex or figures/suite.pdf in your paper."
        if self._altered:
            step = f"leave out {listed(self._altered)}, for scores that compare with others'."
        if self.store.errors:
            step = "read the errors at the end of the report."
        if subject is None:
            return Answer("No learner has a current score on every entry.", "", step)
        mean, entries = subject.mean.text(), len(subject.scores)
        found = f"{subject.name} has a mean success of {mean} over {entries} entries"
        found += " that differ from the suite's." if self._altered else "."
        rival = next((method for method in current if method is not subject), None)
        if rival is None:
            return Answer(found, "", step)
        gap = subject.minus(rival)
        verb = (
            "beats" if (gap.low or 0) > 0 else "is behind" if (gap.high or 0) < 0 else "ties with"
        )
        why = (
            f"It {verb} the best other learner, {rival.name}: on the same episodes, the difference "
            f"is {gap.text('+.1%').replace('%', '')} percentage points."
        )
        return Answer(found, why, step)

    @property
    def _title(self) -> str:
        return (
            f"Not the suite, but a variant of {self.study.name}"
            if self._altered
            else self.study.name
        )

    def _notes(self) -> list[str]:
        notes = [
            f"{self._title}. Success is in percent. {summary.sample_sizes(self.pooled)} The mean's "
            "interval is over entries and seeds. Labels and seconds are those of one training on "
            "one core, as a mean over the entries."
        ]
        if self._altered:
            notes.append(
                f"The shipped scores are left out, as you changed {listed(self._altered)}."
            )
        notes += [f"{m.name} ran with {m.settings}." for m in self._measured if m.settings]
        for name in dict.fromkeys(entry.name for entry in self.pooled if asks_the_expert(entry)):
            notes.append(f"{name} has no score where its policy asks the expert as it runs.")
        shipped = [method for method in self.methods if method.source != "this run"]
        if shipped and (score := next(filter(None, shipped[0].scores.values()), None)):
            seeds, episodes = score.successes.shape
            notes.append(
                f"The scores of {listed([m.name for m in shipped], 99)} ship with gaingym. "
                f"They are over {seeds} seeds × {episodes} episodes, with {shipped[0].made_with}."
            )
            if shipped[0].source == "stale":
                notes.append(
                    "They are stale: the tasks have changed since. Add them to `learners`."
                )
        return notes

    def amended(self, page: Page, files: dict[str, bytes]) -> Page:
        from gaingym.report.figure import styled

        notes = self._notes()
        with styled():
            lead, by_entry = table.figures(self.methods, self._title)
        files["suite.csv"] = to_csv(table.csv_rows(self.methods, self._title))
        files["suite.tex"] = table.as_latex(self.methods, " ".join(notes)).encode()
        tasks = {"files": self._title, "poses": []} if self._altered else self._fingerprint
        files[SCORES] = to_json(self._measured, tasks)
        tables = [("", table.as_text(self.methods))]
        section = Section("Methods by entries", pictures=[by_entry], tables=tables, notes=notes)
        return replace(page, title=self._title, lead=lead, sections=[section, *page.sections])

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {SUITE: list(table.csv_rows(self.methods, self._title))}

    def print(self) -> None:
        print_answer(self.outcome.answer)
        print_table(table.as_text(self.methods))
        print_text(*self._notes(), "suite.csv, suite.tex and figures/suite.pdf hold this table.")
