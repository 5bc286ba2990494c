"""Episodes in memory, datasets in and out, and what can be learnt from recordings alone."""

from gaingym.data.columns import Columns
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.identification import identify
from gaingym.data.reading import read
from gaingym.data.trajectories import from_trajectories, to_trajectories
from gaingym.data.writing import make_env, write

__all__ = [
    "Columns",
    "Episode",
    "Episodes",
    "Metadata",
    "from_trajectories",
    "identify",
    "make_env",
    "read",
    "to_trajectories",
    "write",
]
