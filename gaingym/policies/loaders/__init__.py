"""One module for each kind of policy source. Every module in this folder is found automatically.

To support a new kind, add a module that defines the four names of `Loader`. All loaders are
imported whenever a policy is opened, so import heavy libraries inside functions.
"""

import importlib
import pkgutil
from typing import Protocol, cast

from gaingym.policies.spec import LoadOptions, PolicySpec


class Loader(Protocol):
    """What each module in this folder defines.

    Attributes:
        DESCRIPTION: the sources that the loader opens, as listed in an error message.
        ORDER: loaders are tried in ascending order, and the first to recognise a source opens it.
    """

    DESCRIPTION: str
    ORDER: int

    def recognises(self, source: str) -> bool:
        """Whether `source`, as the user typed it, is of this kind. Must run no code from a file."""

    def read_spec(self, source: str, options: LoadOptions) -> PolicySpec:
        """What a recognised source declares, and a function that loads its policy."""


def all_loaders() -> list[Loader]:
    """The modules in this folder, in the order in which they are tried."""
    loaders = [
        cast(Loader, importlib.import_module(f"{__name__}.{module.name}"))
        for module in pkgutil.iter_modules(__path__)
    ]
    return sorted(loaders, key=lambda loader: loader.ORDER)
