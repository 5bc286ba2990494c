"""Output folders: one writer at a time, all-or-nothing writes, and users' files left alone."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath

import filelock

from gaingym.errors import InputError
from gaingym.files import PARTIAL, check_version, digest, file_digest, read_object
from gaingym.progress import say

RECORD, VERSION = ".gaingym-files.json", 1
MANIFEST = "run.json"
_LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)
_FIGURES = (".png", ".pdf", ".gif")


class OutputFolder:
    """A folder that this run has locked. Get one from `claim`.

    The folder's record holds a hash of each file that gaingym wrote there. A file that has been
    edited since is moved under `superseded/` before it is replaced. Other files are left alone.
    """

    def __init__(self, path: Path, first: str) -> None:
        self.path, self._record = path, read_record(path)
        # Earlier releases kept no record, so if their main file is there any file may be ours.
        self._unrecorded = not self._record and (path / first).exists()

    def is_foreign(self, name: str) -> bool:
        """Whether something that gaingym did not write has this name."""
        taken = os.path.lexists(self.path / name)
        return taken and name not in self._record and not self._unrecorded

    def _is_as_written(self, name: str) -> bool:
        path = self.path / name
        return path.is_file() and file_digest(path) == self._record.get(name)

    @cached_property
    def _superseded(self) -> Path:
        folders = (self.path / "superseded" / str(number) for number in count(1))
        return next(folder for folder in folders if not folder.exists())

    def set_aside(self, names: Iterable[str]) -> None:
        """Move those of these files that exist into this run's folder under `superseded/`."""
        present = [name for name in names if os.path.lexists(self.path / name)]
        for name in present:
            _move(self.path / name, self._superseded / name)
        if present:
            more = f" and {len(present) - 3} more" if len(present) > 3 else ""
            say(f"Moved the earlier {', '.join(present[:3])}{more} to {self._superseded}.")

    def publish(
        self, files: Mapping[str, bytes], figures: str = "figures", set_aside: Collection[str] = ()
    ) -> None:
        """Write these files, by their paths in the folder. If any write fails, nothing changes.

        Args:
            figures: the subfolder from which gaingym's outdated figures are removed.
            set_aside: earlier files to move under `superseded/` rather than overwrite.
        """
        if foreign := [name for name in files if self.is_foreign(name)]:
            say(f"Not written, as files of yours in {self.path} have their names: {foreign}")
        files = {name: content for name, content in files.items() if name not in foreign}
        outdated = [
            name
            for name in map(PurePosixPath, self._record.keys() - files.keys())
            if name.parent == PurePosixPath(figures) and name.suffix in _FIGURES
        ]
        removed = [str(name) for name in outdated if self._is_as_written(str(name))]
        record = {k: v for k, v in self._record.items() if k not in (*removed, *set_aside)}
        record |= {name: digest(content) for name, content in files.items()}
        # The record is moved first, so that a new file is never mistaken for the user's.
        drafts = {RECORD: _listing(record), **files}
        with _scratch(self.path / PARTIAL, self.path) as scratch:
            for name, content in drafts.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(content)
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            _sync(scratch)
            edited = [name for name in files if not self._is_as_written(name)]
            self.set_aside(dict.fromkeys([*set_aside, *edited]))
            for name in drafts:
                _move(scratch / name, self.path / name)
        for name in removed:
            (self.path / name).unlink()
        self._record = record


@contextmanager
def claim(path: Path, names: Sequence[str], overwrite: bool) -> Iterator[OutputFolder]:
    """Lock a folder for a run that may write the files `names`, and always writes the first."""
    with _locked(path, path):
        folder = OutputFolder(path, names[0])
        for name in names:
            if folder.is_foreign(name):
                raise InputError(
                    f"{path} holds a {name} from something else. Move it, or choose another --out."
                )
            if (path / name).exists() and (path / MANIFEST).exists() and MANIFEST not in names:
                raise InputError(f"{path / name} is a study's. Choose another --out.")
            if (path / name).exists() and not overwrite:
                raise InputError(
                    f"{path / name} already exists. Choose another --out, or pass --overwrite."
                )
        yield folder


@contextmanager
def replacing(path: Path, check: Callable[[], None]) -> Iterator[Path]:
    """An empty folder that becomes `path` once the block has finished, and vanishes otherwise.

    `check` must raise unless what is at `path` may be replaced.
    """
    target = path.resolve()
    beside = target.with_name(f".{target.name}{PARTIAL}")
    old = beside / "old"

    def put_back() -> None:
        if old.exists() and not target.exists():  # stopped between the two renames
            old.rename(target)

    with _locked(beside, path), _scratch(beside / "new", path) as new:
        put_back()
        shutil.rmtree(old, ignore_errors=True)
        check()
        yield new
        _sync(new)
        check()
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            put_back()
        shutil.rmtree(old, ignore_errors=True)


@contextmanager
def _locked(folder: Path, shown: Path) -> Iterator[None]:
    """Create and lock a folder. On exit, remove any created folders that are still empty."""
    if file := next(filter(Path.is_file, (folder, *folder.parents)), None):
        raise InputError(f"Cannot write to {shown}: {file} is a file, not a folder.")
    with ExitStack() as undo:
        for parent in (*reversed(folder.parents), folder):
            if not parent.exists() or parent.name.endswith(PARTIAL):
                parent.mkdir(exist_ok=True)
                undo.callback(_remove_if_unused, parent)
        try:
            undo.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
        except filelock.Timeout:
            undo.pop_all()
            raise InputError(f"Another gaingym run is using {shown}.") from None
        except (NotImplementedError, OSError) as error:
            if getattr(error, "errno", errno.ENOSYS) not in _NO_LOCKS:
                raise
            say(f"The disk of {shown} has no locks, so do not start a second run there.")
        yield


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if {entry.name for entry in folder.iterdir()} <= {_LOCK}:
            (folder / _LOCK).unlink(missing_ok=True)
            folder.rmdir()


@contextmanager
def _scratch(folder: Path, shown: Path) -> Iterator[Path]:
    """An empty folder for drafts, in place of any that a killed run left."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir()
        yield folder
    except OSError as error:
        # The original error names the scratch folder, or no path at all.
        cause = os.strerror(error.errno) if error.errno else str(error)
        failure = type(error)(f"Cannot write {shown}: {cause}.")
        failure.errno = error.errno
        raise failure from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sync(folder: Path) -> None:
    """Flush the new files. Some disks report being full only now, while the old files exist."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def record_files(folder: Path) -> None:
    """Record every file in a folder as gaingym's."""
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    record = {file.relative_to(folder).as_posix(): file_digest(file) for file in files}
    (folder / RECORD).write_bytes(_listing(record))


def _listing(record: Mapping[str, str]) -> bytes:
    return json.dumps({"version": VERSION, "files": record}, indent=1).encode()


def read_record(folder: Path) -> dict[str, str]:
    """The hash of each file that gaingym wrote in a folder, by its path there."""
    if not (folder / RECORD).exists():
        return {}
    stored = read_object(folder / RECORD)
    check_version(folder / RECORD, stored.get("version"), VERSION)
    files = stored.get("files")
    return files if isinstance(files, dict) else {}
