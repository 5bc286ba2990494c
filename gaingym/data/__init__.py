"""Episodes in memory, datasets in and out, and what can be learnt from recordings alone."""

from gaingym.data.columns import Columns
from gaingym.data.diagnosis import diagnose
from gaingym.data.episodes import Episode, Episodes, Metadata
from gaingym.data.identification import identify
from gaingym.data.reading import read
from gaingym.data.recording import record
from gaingym.data.retargeting import retarget
from gaingym.data.trajectories import from_trajectories, to_trajectories
from gaingym.data.writing import make_env, write

__all__ = [
    "Columns",
    "Episode",
    "Episodes",
    "Metadata",
    "diagnose",
    "from_trajectories",
    "identify",
    "make_env",
    "read",
    "record",
    "retarget",
    "to_trajectories",
    "write",
]
