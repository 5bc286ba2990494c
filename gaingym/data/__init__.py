"""Episodes in memory, and the reading and writing of datasets and logs."""

from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.logs.columns import Columns
from gaingym.data.reading import read
from gaingym.data.simulated import make_env
from gaingym.data.trajectories import from_trajectories, to_trajectories
from gaingym.data.writing import write

__all__ = [
    "Columns",
    "Episode",
    "Episodes",
    "Metadata",
    "from_trajectories",
    "make_env",
    "read",
    "to_trajectories",
    "write",
]
