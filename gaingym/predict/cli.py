"""Predict from the linear theory how an arm's gains amplify errors."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from gaingym.predict import report
from gaingym.predict.prediction import Prediction, predict
from gaingym.predict.question import Question
from gaingym.progress import SlowProgress, say
from gaingym.terminal.flags import Output, command_line, parse, report_folder
from gaingym.terminal.printing import print_answer, print_table, print_text


@dataclass(frozen=True, kw_only=True)
class Arguments(Output, Question):
    """How much a controller amplifies errors, and how likely a rollout is to leave its tube."""

    out: Path | None = None
    """A folder for prediction.html, a page with sliders, and for prediction.json and the plots."""


def _print(prediction: Prediction) -> None:
    print_answer(report.answer(prediction))
    settings = prediction.settings
    # Few enough settings per table that no number is truncated to fit the terminal.
    per_table = max(1, (shutil.get_terminal_size().columns - 33) // 23)
    for first in range(0, len(settings), per_table):
        print_table(report.table(settings[first : first + per_table], prediction.unit))
    print_text(f"{report.conditions(prediction)}.", *report.notes(prediction))


def main(argv: list[str]) -> int:
    """Exit status 1 if a requested simulation could not be run."""
    arguments = parse(Arguments, "predict", argv)
    progress = SlowProgress()
    with report_folder(arguments, report.FILES) as folder:
        prediction = predict(arguments, progress)
        if folder is not None:
            # Matplotlib takes longer to import than a prediction takes to make.
            from gaingym.predict.page import files

            folder.publish(files(prediction, command_line("predict", argv), progress), figures="")
    if arguments.json:
        print(report.as_json(prediction))
    else:
        _print(prediction)
    if folder is None and not arguments.json:
        say("--out writes a page with sliders for the gains and the control rate.")
    failed = any("simulation" in setting.results["missing"] for setting in prediction.settings)
    return 1 if failed else 0
