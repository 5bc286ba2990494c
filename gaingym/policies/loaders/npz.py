"""gaingym's own policy file: an NPZ archive with a JSON header, and no pickle."""

import zipfile
from pathlib import Path

from gaingym.policies.spec import LoadOptions, PolicySpec, stored_fields
from gaingym.policies.trained import TrainedPolicy

DESCRIPTION = "a .npz file that gaingym saved"
ORDER = 10


def recognises(source: str) -> bool:
    """By content, because `TrainedPolicy.save` accepts any file name."""
    if not Path(source).is_file():
        return False
    try:
        with zipfile.ZipFile(source) as archive:
            return "header.npy" in archive.namelist()
    except (ValueError, zipfile.BadZipFile):
        return False


def read_spec(source: str, options: LoadOptions) -> PolicySpec:
    """The file holds the action range, the training settings and the training frames."""
    path = Path(source)
    policy = TrainedPolicy.load(path)
    return PolicySpec(
        source=str(path),
        load=lambda span, core: policy,
        action_range=(policy.low, policy.high),
        data=policy.data,
        **stored_fields(policy.settings),
    )
