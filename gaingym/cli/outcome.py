"""Print a finished run."""

from gaingym.analysis.pooling import by_grid, is_one_setting
from gaingym.cli.options import print_json, print_table
from gaingym.progress import say
from gaingym.report import summary, tables
from gaingym.study.runner import Run

_MOST_ROWS = 60


def show(run: Run, as_json: bool) -> int:
    """Print the figures, and return the exit status: 1 if any cell failed."""
    errors = run.store.errors
    if as_json:
        advice = [summary.advice(one) for one in run.advice]
        print_json({"out": str(run.store.out), "results": run.rows(), "advice": advice})
    else:
        if is_one_setting(run.pooled):
            print_table(*tables.side_by_side(run.pooled, brief=True))
            print(summary.held(run.pooled))
            print(*summary.missing(run.pooled, tables.BRIEF), sep="\n")
        elif len(run.pooled) <= _MOST_ROWS:
            for pooled in by_grid(run.pooled):
                print_table(*tables.by_point(pooled, brief=True), title=pooled[0].grid.title)
                print(summary.held(pooled))
        print(summary.sample_sizes(run.pooled))
        for one in run.advice:
            print("\n" + summary.advice(one))
            print_table(*tables.advice(one))
        print(f"\nWrote {run.store.out / 'results.csv'} and {run.store.out / 'report.html'}")
    if errors:
        say(f"gaingym: {len(errors)} cells failed. Tracebacks are in {run.store.out / 'errors'}.")
        for reason in list(dict.fromkeys(errors.values()))[:5]:
            say(f"  {reason}")
    return 1 if errors else 0
