"""Draw the README's picture of recoveries: `python -m benchmarks.readme_picture FILE`."""

import sys

from matplotlib.figure import Figure
from matplotlib.patches import Circle

from gaingym.learning import Job
from gaingym.learning.recovery.frames import as_episodes
from gaingym.learning.registry import find_learner
from gaingym.measure.intervals import rate
from gaingym.measure.rollout import rollout, stream
from gaingym.policies import TrainedPolicy
from gaingym.recover.dataset import recover
from gaingym.report.figure import COLOURS, GREY, INK, styled
from gaingym.study.settings import Settings

SEED, EPISODES, DRAWN = 0, 200, 40


def draw(path: str) -> None:
    setup = Settings().setup()
    job, task = Job(setup, SEED), setup.core().task
    figure = Figure((10, 1.25), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    made = recover(as_episodes(job.core, job.demonstrations()).select([0]), frames=1).recoveries
    for span in made.spans[:: len(made.spans) // 80]:
        panels[0].plot(*made.tips[span, :2].T, "-o", markevery=[0], ms=2, lw=0.6, color=COLOURS[0])
    panels[0].plot(*made.motion.path.tips[:, :2].T, color=INK)
    panels[0].set_title("A demonstration, and computed recoveries")
    titles = {"bc": "Behaviour cloning", "bc-recover": "With recoveries"}
    for axes, (learner, title) in zip(panels[1:], titles.items(), strict=True):
        model = find_learner(learner)(Job(setup, SEED))
        runs = rollout(setup, TrainedPolicy(model, *job.span), stream(SEED, "runs"), EPISODES)
        for row in range(DRAWN):
            points = task.project(runs.states[row, : runs.lengths[row] + 1])
            axes.plot(*points.T, lw=0.5, color=COLOURS[2 if runs.success[row] else 3])
        axes.set_title(f"{title}: {rate([runs.success]).text('.0%')} of {EPISODES}")
        for x, y, radius in task.outline().posts:
            axes.add_patch(Circle((x, y), radius, color=GREY))
    for axes in panels:
        axes.set(aspect="equal")
        axes.set_axis_off()
    figure.savefig(path, dpi=150, metadata={"Software": None})


if __name__ == "__main__":
    with styled():
        draw(sys.argv[1])
