"""Dataset formats. Each module or folder here is one format, and defines `FORMAT`.

To add a format, add a module. Its name is the format's name, as in `--format`. All of these modules
are imported at start-up, so they import their own libraries inside their functions.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gaingym.data.episodes import Episodes
from gaingym.data.logs.columns import Columns
from gaingym.errors import missing_extra


@dataclass(frozen=True)
class WriteOptions:
    """What a writer may need besides the episodes."""

    name: str
    """The name of the dataset's final folder. The writer itself fills a scratch folder."""
    arm: str | None
    """The arm's MJCF file, if the user named one."""
    task: str | None
    """The task's `module:Class`, if the user named one."""


@dataclass(frozen=True, kw_only=True)
class DatasetFormat:
    """How to recognise, read and optionally write one format."""

    title: str
    """The format's name in messages."""
    read: Callable[[Path, Columns], Episodes]
    """Reads one file or folder, usually by passing `SourceTable`s to `logs.assembly.assemble`."""
    index_file: str | None = None
    """If a dataset is a folder: the file inside it that identifies the format."""
    suffixes: tuple[str, ...] = ()
    """If a dataset is a file: its suffixes, in lower case. A folder of such files is read too."""
    generic_suffixes: tuple[str, ...] = ()
    """Suffixes such as .txt, which are read when the user names the file but not from a folder."""
    last_resort: bool = False
    """Whether a folder's files of this format are read only if it holds no other dataset."""
    libraries: tuple[str, ...] = ()
    """The modules of the `data` extra that the format imports."""
    write: Callable[[Episodes, Path, WriteOptions], None] | None = None
    """Fills an empty folder. None if the format is read-only."""
    copy: Callable[[Episodes, Episodes, Path], list[str]] | None = None
    """Fills an empty folder with a copy of the old episodes' source that has the new episodes'
    commands, and returns notes. `rewrite` prefers this to `write` if `is_source_of` is true."""
    extend: Callable[[Episodes, Path, WriteOptions], list[str]] | None = None
    """As `copy`, but the source's episodes are unchanged, and each is followed by its recoveries.
    A recovery has the source's rows at its `origin`, except for the arrays in its `extras`."""
    is_source_of: Callable[[Episodes], bool] = lambda episodes: False
    """Whether these episodes were all read from third-party datasets of this format."""

    def is_dataset_folder(self, path: Path) -> bool:
        return self.index_file is not None and (path / self.index_file).is_file()

    @contextmanager
    def requiring_libraries(self, job: str) -> Iterator[None]:
        """Turn a failed import of one of `libraries` into installation advice."""
        try:
            yield
        except ImportError as error:
            # Minari raises an ImportError of its own from the real one.
            module = error.name or getattr(error.__context__, "name", None) or ""
            library = module.partition(".")[0]
            if library not in self.libraries:
                raise
            raise missing_extra(f"{job} needs {library}", "data") from error


@cache
def all_formats() -> dict[str, DatasetFormat]:
    """Every format, by name."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: importlib.import_module(f"{__name__}.{name}").FORMAT for name in names}
