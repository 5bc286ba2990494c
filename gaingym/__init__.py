"""MuJoCo arms with configurable PD gains and control rate, for studying imitation learning.

Importing the package registers its Gymnasium environments.
"""

import importlib
from typing import Any

from gaingym.registry import ENVIRONMENTS, register_installed, register_task

__all__ = ["ENVIRONMENTS", "register_task"]

register_installed()


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing gaingym stays light.
    if name in ("data", "measure", "policies", "sb3", "tasks", "theory", "wrappers"):
        return importlib.import_module(f"gaingym.{name}")
    raise AttributeError(f"module 'gaingym' has no attribute {name!r}")
