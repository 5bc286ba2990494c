"""A format is one module in gaingym/data/formats, and nothing else needs to know about it."""

import subprocess
import sys

FORMAT = """
import numpy as np

from gaingym.data.formats import DatasetFormat
from gaingym.data.logs.assembly import assemble
from gaingym.data.source_table import SourceTable


def read(path, columns):
    arrays = dict(zip(("qpos", "qdes"), np.load(path)))
    return assemble([SourceTable(list(arrays), arrays.__getitem__, one_episode=True)], columns)


def write(episodes, root, options):
    for number, episode in enumerate(episodes):
        np.save(root / f"episode_{number}.npy", [episode.positions, episode.commands])


FORMAT = DatasetFormat(title="Toy", suffixes=(".npy",), read=read, write=write)
"""

# The toy format's folder joins the package's search path as soon as the package is imported.
PROGRAM = """
import pkgutil, typing
import numpy as np

iter_modules = pkgutil.iter_modules

def with_toy(path=None, prefix=""):
    if path and path[0].endswith("formats"):
        path.append("plugins")
    return iter_modules(path, prefix)

pkgutil.iter_modules = with_toy

from gaingym import data
from gaingym.data.writing import Format
from gaingym.errors import InputError

assert typing.get_args(Format) == ("lerobot", "minari", "toy")
q = np.sin(np.arange(40) / 9).reshape(20, 2)
episodes = data.Episodes(
    [data.Episode(positions=q, commands=q + shift) for shift in (1, 2)],
    data.Metadata(joint_names=("a", "b")),
)
data.write(episodes.select([0]), "set", "toy")
data.write(episodes, "set", "toy", overwrite=True)
assert np.array_equal(data.read("set").stacked("commands"), episodes.stacked("commands"))
open("set/notes.txt", "w").close()
try:
    data.write(episodes, "set", "toy", overwrite=True)
except InputError as error:
    print(error)
"""


def test_one_module_adds_a_format_that_is_read_written_and_safely_replaced(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/toy.py").write_text(FORMAT)
    command = [sys.executable, "-B", "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "['notes.txt']" in done.stdout
