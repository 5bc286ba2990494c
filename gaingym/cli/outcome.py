"""Print a finished run."""

from gaingym.cli.options import print_json, print_table
from gaingym.study.progress import say
from gaingym.study.report import tables, words
from gaingym.study.runner import Run

_MOST_ROWS = 60


def show(run: Run, as_json: bool) -> int:
    """Print the figures, and return the exit status: 1 if any cell failed."""
    errors = run.store.errors
    if as_json:
        advice = [words.advice(one) for one in run.advice]
        print_json({"out": str(run.store.out), "results": run.rows(), "advice": advice})
    else:
        if len(run.study.grids) == 1 and not run.study.grids[0].axes:
            print_table(*tables.side_by_side(run.pooled, brief=True))
            print(words.held(run.pooled))
            print(*words.missing(run.pooled, tables.BRIEF), sep="\n")
        elif len(run.pooled) <= _MOST_ROWS:
            for grid in run.study.grids:
                pooled = [one for one in run.pooled if one.entry.grid is grid]
                print_table(*tables.by_point(pooled, brief=True), title=grid.title)
                print(words.held(pooled))
        print(words.sample_sizes(run.pooled))
        for one in run.advice:
            print("\n" + words.advice(one))
            print_table(*tables.advice(one))
        print(f"\nWrote {run.store.out / 'results.csv'} and {run.store.out / 'report.html'}")
    if errors:
        say(f"gaingym: {len(errors)} cells failed. Tracebacks are in {run.store.out / 'errors'}.")
        for reason in list(dict.fromkeys(errors.values()))[:5]:
            say(f"  {reason}")
    return 1 if errors else 0
