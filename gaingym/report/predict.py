"""The files that a prediction is saved as."""

import json
from pathlib import Path

from threadpoolctl import threadpool_limits

from gaingym.analysis.predict.prediction import Prediction
from gaingym.errors import InputError

FILES = ("prediction.json", "envelopes.png", "landscape.png", "failure.png")


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a `folder` that is a file, or that holds an earlier prediction unless `overwrite`."""
    for path in (folder, *folder.parents):
        if path.exists() and not path.is_dir():
            raise InputError(f"Cannot write to {folder}: {path} is a file, not a folder.")
    taken = [name for name in FILES if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(f"{folder} already holds {', '.join(taken)}. --overwrite replaces them.")


def as_json(prediction: Prediction) -> str:
    """The prediction's figures as strict JSON."""
    return json.dumps(prediction.as_dict(), indent=2, allow_nan=False)


def save(prediction: Prediction, folder: Path, overwrite: bool = False) -> list[Path]:
    """Write the figures and the three plots into `folder`, and return their paths."""
    # Matplotlib takes longer to import than a prediction takes to make.
    from gaingym.report import predict_figures as plots

    check_folder(folder, overwrite)
    with threadpool_limits(1):
        figures = [draw(prediction) for draw in (plots.envelopes, plots.landscape, plots.failure)]
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name for name in FILES]
    paths[0].write_text(as_json(prediction) + "\n", encoding="utf-8")
    for figure, path in zip(figures, paths[1:], strict=True):
        figure.savefig(path, dpi=110)
    return paths
