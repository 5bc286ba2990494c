"""A third-party learner: the mean command of the k nearest demonstrated frames."""

from scipy.spatial import cKDTree

from gaingym.learning import Job


def train(job: Job, k: int = 5):
    """Keyword arguments are the learner's settings, which a study can set and sweep."""
    demos = job.demonstrations()
    tree = cKDTree(demos.observations[:, job.columns] / job.bandwidth)

    def policy(obs):
        """Observations (N, d) to physical commands (N, n)."""
        _, nearest = tree.query(obs[:, job.columns] / job.bandwidth, range(1, k + 1))
        return demos.commands[nearest].mean(axis=1)

    policy.batched = True  # it has no memory, so many episodes can run at once
    return policy
