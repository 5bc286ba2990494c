"""The answer, tables and page for an `Evaluation`."""

from typing import Any

import numpy as np

from gaingym.evaluate.outside.evaluation import NO_SUCCESS, Evaluation
from gaingym.measure.measures import MEASURES
from gaingym.report.page import REPORT, Answer, Page, Section, TextTable, made_with
from gaingym.study.csv_tables import VERSION, measure_columns, missing, to_csv
from gaingym.study.store import RESULTS
from gaingym.text import counted, describe

FILES = (REPORT, RESULTS, "episodes.csv")
_OWN = {
    "success_at_any_step": ("Success at any step", ".1%"),
    "return": ("Return", ".4g"),
    "steps": ("Steps", ".1f"),
}
_SHOWN = ("success", *_OWN, "beyond_one_bandwidth", "pull_back")


def answer(evaluation: Evaluation) -> Answer:
    estimates, episodes = evaluation.estimates, counted(len(evaluation.episodes), "episode")
    success, ever = estimates["success"], estimates["success_at_any_step"]
    returns = f"The mean return is {estimates['return'].text('.4g')}"
    if success.value is None:
        found = f"{returns} over {episodes} of {evaluation.env}. Success is missing: {NO_SUCCESS}."
    else:
        found = (
            f"{evaluation.policy} succeeds in {success.text()} of {episodes} of {evaluation.env}"
        )
        if ever.value != success.value:
            found += f" at their last step, and in {ever.text()} at some step"
        found += f". {returns}."
    if evaluation.demonstrations is None:
        return Answer(found, "", "add --demos DATASET to measure distance from the data.")
    far = f"{estimates['beyond_one_bandwidth'].text()} of its states are far from the data."
    return Answer(found, far, "see what inference time costs, with --latency.")


def table(evaluation: Evaluation) -> TextTable:
    rows = []
    for key in _SHOWN:
        label, style = _OWN.get(key) or (MEASURES[key].label, MEASURES[key].style)
        estimate = evaluation.estimates[key]
        if estimate.value is None:
            rows.append([label, f"missing: {estimate.reason}", ""])
        else:
            rows.append([label, estimate.text(style), f"{estimate.count:,}"])
    return ["Measure", "Value (95% interval)", "Sample size"], rows


def notes(evaluation: Evaluation) -> list[str]:
    settings = {k: v for k, v in evaluation.settings.items() if v is not None}
    made = f" ({describe(evaluation.arguments)})" if evaluation.arguments else ""
    lines = [
        f"Episodes of {evaluation.env}{made} begin with the seeds 0 to "
        f"{len(evaluation.episodes) - 1}. Settings: {describe(settings)}."
    ]
    silent = sum(episode.reports[-1] is None for episode in evaluation.episodes)
    if silent and evaluation.reports_success:
        lines.append(
            f"No success is reported at the end of {counted(silent, 'episode')}, which fail."
        )
    if evaluation.demonstrations is not None:
        lines.append(evaluation.demonstrations.note)
    return [*lines, "The other measures, and the cause of failure, need gaingym's arm or expert."]


def result(evaluation: Evaluation) -> dict[str, Any]:
    """The row of `results.csv`."""
    estimates = evaluation.estimates
    own: dict[str, Any] = {}
    for key in _OWN:
        estimate = estimates[key]
        own |= {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}
    return {
        "env": evaluation.env,
        "env_arguments": describe(evaluation.arguments),
        **evaluation.settings,
        "learner": evaluation.policy,
        "episodes": len(evaluation.episodes),
        **own,
        **measure_columns(estimates),
        "cause": None,
        "missing": missing(estimates),
        "format_version": VERSION,
    }


def files(evaluation: Evaluation, command: str) -> dict[str, bytes]:
    """Each of `FILES`, and the figures."""
    from gaingym.report.figure import COLOURS, PALE, legend, panel, picture, styled

    rows = evaluation.rows()
    returns, won = np.array([[row["return"], bool(row["success"])] for row in rows]).T
    with styled():
        axes = panel(xlabel="return", ylabel="episodes")
        if evaluation.reports_success:
            groups, labels = [returns[won > 0], returns[won == 0]], ["success", "failure"]
            axes.hist(groups, 20, stacked=True, color=[COLOURS[0], PALE], label=labels)
            legend(axes)
        else:
            axes.hist(returns, 20, color=COLOURS[0])
        lead = picture("returns", [axes], "The return of each episode.")
    measures = Section("Measures", tables=[("", table(evaluation))], notes=notes(evaluation))
    title, method = f"gaingym evaluate: {evaluation.policy}", f"Measured with {made_with()}."
    page = Page(title, answer(evaluation), lead, [measures], method, command)
    return page.files() | {RESULTS: to_csv([result(evaluation)]), FILES[2]: to_csv(rows)}
