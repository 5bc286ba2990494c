"""Rank policies against recorded episodes, with no simulator of the task."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from gaingym.data import Columns
from gaingym.deployment.flags import PolicyOptions
from gaingym.errors import InputError
from gaingym.progress import say
from gaingym.rehearse import report
from gaingym.rehearse.demonstrations import SETTINGS
from gaingym.rehearse.rehearsing import rehearse_all
from gaingym.rehearse.runs import ENDINGS
from gaingym.rehearse.scores import Attempts, PolicyResult, Rehearsal
from gaingym.study.settings import RunSettings
from gaingym.terminal.flags import Output, command_line, flags_of, parse, report_folder
from gaingym.terminal.printing import Printout, print_json, print_notes

_Flags: Any = flags_of(RunSettings, RunSettings.model_fields.keys() - SETTINGS | {"action_mode"})


@dataclass(frozen=True, kw_only=True)
class Options(Output, PolicyOptions, _Flags):
    """Rank policies by running them on the simulated arm along recorded episodes."""

    policies: Positional[tuple[str, ...]]
    """Anything that `gaingym evaluate` takes. A LeRobot run stands for its checkpoints."""
    dataset: Path
    """Demonstrations: a dataset or a log."""
    episodes: tuple[int, ...] = ()
    """Use these, counted from 0; if not given, up to 20 on which no policy was trained."""
    runs: int | None = None
    """Of each episode; if not given, 200 in all, and at least 2 of each."""
    tolerance: float | None = None
    """How exactly the hand must be placed, in metres; 2 % of the arm's reach if not given."""
    trained_unit: Literal["deg", "normalised", "old-deg"] | None = None
    """That of the positions that a LeRobot checkpoint learned, if its statistics do not tell."""
    out: Path | None = None
    """Also write report.html in this folder."""
    log: Columns = field(default_factory=Columns)


def main(argv: list[str]) -> int:
    """Run the command."""
    options = parse(Options, "rehearse", argv)
    with report_folder(options) as folder:
        found = rehearse_all(
            options.policies,
            options.dataset,
            options.settings(),
            columns=options.log,
            episodes=options.episodes,
            runs=options.runs,
            tolerance=options.tolerance,
            stated=options,
            trained_unit=options.trained_unit,
        )
        refusals = [one.refusal for one in found.entries if one.refusal]
        if len(refusals) == len(found.entries):
            raise InputError("\n".join(dict.fromkeys(refusals)))
        if folder is not None:
            folder.publish(report.page(found, command_line("rehearse", argv)).files())
    if options.json:
        policies = [_as_json(found, entry) for entry in found.entries]
        sample = {name: getattr(found, name) for name in ("episodes", "runs", "tolerance", "notes")}
        ceiling = found.ceiling and _scored(found.ceiling)
        print_json({"version": 1, "policies": policies, "ceiling": ceiling, **sample})
    else:
        printout = Printout(report.answer(found), report.MEANINGS)
        for table in (report.table(found), report.unranked_table(found)):
            if table[1]:
                printout.table(table)
        printout.text(*report.footnotes(found))
    print_notes(found.notes)
    for refusal in refusals:
        say(f"Not scored. {refusal}")
    if folder is None and found.ranked:
        say("--out writes a page that shows where runs fail.")
    return int(bool(refusals))


def _as_json(found: Rehearsal, entry: PolicyResult) -> dict[str, Any]:
    if entry.refusal:
        return {"policy": entry.name, "score": None, "refused": entry.refusal}
    about = {"episodes_trained_on": entry.seen, "settings": entry.settings, "notes": entry.notes}
    if (done := entry.rehearsed) is None:
        assert entry.open_loop_loss is not None
        missing = dict.fromkeys(("score", "low", "high", "rank", "pull_back", "endings"))
        loss = {"validation_loss": asdict(entry.open_loop_loss)}
        return {"policy": entry.name, **missing, "unranked": report.UNRANKED, **loss, **about}
    return {
        "policy": entry.name,
        **_scored(done),
        "rank": next(place for place, one, _ in found.ranked if one is entry),
        "validation_loss": asdict(done.validation_loss),
        "pull_back": asdict(done.pull_back) | {"overshoots": done.overshoots},
        **about,
    }


def _scored(done: Attempts) -> dict[str, Any]:
    endings = {name: int((done.endings == k).sum()) for k, name in enumerate(ENDINGS)}
    score = done.score
    return {"score": score.value, "low": score.low, "high": score.high, "endings": endings}
