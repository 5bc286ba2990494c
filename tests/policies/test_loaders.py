"""Which loader opens a source, and that a new kind of policy file takes one module."""

import sys
from pathlib import Path

import numpy as np
import pytest

from gaingym.errors import InputError
from gaingym.policies import load_policy, loaders

RELEASED = next((Path(__file__).parents[1] / "released/0.2.0/run/policies").glob("kernel*.npz"))
CONSTANT_LOADER = """
import numpy as np
from gaingym.policies.spec import PolicySpec
from gaingym.policies.trained import TrainedPolicy

DESCRIPTION = "a .txt file that holds a constant command"
ORDER = 30

def recognises(source):
    return source.endswith(".txt")

def read_spec(source, options):
    command = np.loadtxt(source)
    policy = lambda obs: np.tile(command, (len(obs), 1))
    return PolicySpec(source=source, load=lambda span, core: TrainedPolicy(policy, *span))
"""


def test_a_module_in_the_loaders_folder_adds_a_kind(command, results, monkeypatch):
    Path("more").mkdir()
    Path("more/constant.py").write_text(CONSTANT_LOADER)
    Path("still.txt").write_text("0 0")
    assert "Expected one of" in command("evaluate still.txt", status=2).err
    monkeypatch.setattr(loaders, "__path__", [*loaders.__path__, str(Path("more").resolve())])
    try:
        command("evaluate still.txt --posts 1 --episodes 2 --out run")
        assert "a .txt file" in command("evaluate missing.onnx", status=2).err
    finally:
        sys.modules.pop(f"{loaders.__name__}.constant", None)
    assert results("run")[0]["success"] == "0"


@pytest.mark.parametrize("name", ["policy.npz", "policy.v2", "policy", "12:30.npz"])
def test_a_gaingym_file_opens_under_any_name(name, tmp_path):
    (tmp_path / name).write_bytes(RELEASED.read_bytes())
    actual, expected = load_policy(tmp_path / name), load_policy(RELEASED)
    assert actual.settings == expected.settings
    np.testing.assert_array_equal(actual.data.frames, expected.data.frames)


def test_a_source_that_no_loader_recognises_gets_the_reason(tmp_path):
    (tmp_path / "cut.npz").write_bytes(RELEASED.read_bytes()[:-40])
    # The name of a safe format never leads to a pickle beside it.
    (tmp_path / "absent.npz.zip").touch()
    reasons = {"cut.npz": "damaged", "absent.npz": "no policy file at", ".": "is a folder"}
    for name, reason in reasons.items():
        with pytest.raises(InputError, match=reason):
            load_policy(tmp_path / name)
