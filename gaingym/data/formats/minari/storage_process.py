"""The script that stores a Minari dataset's episodes, in a process of its own.

h5py meets most failed writes, such as on a full disk, in destructors, which cannot raise. HDF5 then
crashes if it continues or cleans up. So the first error of any kind ends this process at once, and
the parent reports it.

The argument is the dataset's data folder. Standard input carries these pickled messages:

1. The parent's `sys.path`.
2. The fields of each episode's `EpisodeBuffer`, and then None.
3. For each array of images, its name and shape followed by its frames; and then None.
"""

import os
import pickle
import sys
from typing import Any


def _stop(kind: type[BaseException], error: Any, traceback: object) -> None:
    print(f"{kind.__name__}: {error}", error.__context__ or "", flush=True)
    os._exit(1)


def _receive() -> Any:
    return pickle.load(sys.stdin.buffer)


def main(folder: str) -> None:
    sys.excepthook = _stop
    sys.unraisablehook = lambda event: _stop(event.exc_type, event.exc_value, None)
    sys.path[:] = _receive()

    import h5py
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.read(folder)
    storage.update_episodes(EpisodeBuffer(**fields) for fields in iter(_receive, None))
    # Minari would need all of an episode's images in memory, so they are added afterwards.
    with h5py.File(os.path.join(folder, "main_data.hdf5"), "a") as file:
        for name, shape in iter(_receive, None):
            frames = file.create_dataset(
                name, shape, "uint8", chunks=(1, *shape[1:]), maxshape=(None, *shape[1:])
            )
            for index in range(shape[0]):
                frames[index] = _receive()
    storage.update_metadata({"dataset_size": storage.get_size()})


if __name__ == "__main__":
    main(sys.argv[1])
