"""A report's page: the answer first, then sections. It needs no network and no other file."""

import base64
import hashlib
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files
from typing import Any, NamedTuple

from gaingym.report.glossary import Definitions

TextTable = tuple[list[str], list[list[str]]]
"""A header and rows."""

REPORT = "report.html"
PACKAGES = ("gaingym", "mujoco", "numpy", "scipy")


class Answer(NamedTuple):
    """What a report opens with: a sentence each. `next` follows the word "Next"."""

    found: str
    why: str
    next: str

    def sentences(self) -> list[str]:
        """Those that there are."""
        return [*filter(None, [self.found, self.why]), f"Next: {self.next}"]


@dataclass(frozen=True)
class Panel:
    """One drawn figure or clip.

    Attributes:
        name: its files' stem, so it is ours and never a user's text.
        files: its content by ending. The page shows the first.
        words: the text in it.
    """

    name: str
    files: dict[str, bytes]
    words: str = ""

    @property
    def uri(self) -> str:
        """As a data URI."""
        kind, content = next(iter(self.files.items()))
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Picture:
    """Panels under one caption."""

    panels: Sequence[Panel]
    caption: str


@dataclass
class Section:
    """A part of the page. A table with a title is folded away under it."""

    title: str
    sentences: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[tuple[str, TextTable]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    listing: str = ""


@dataclass
class Page:
    """A whole report.

    Attributes:
        lead: the one picture beside the answer.
        method, command: how it was made, in a sentence, and what makes it again.
        sliders: the values behind live pictures, which then stand in place of `lead`.
        meanings: of the terms that mean something else here than in the glossary.
    """

    title: str
    answer: Answer
    lead: Picture | None
    sections: list[Section]
    method: str
    command: str
    subtitle: str = ""
    sliders: dict[str, Any] | None = None
    meanings: Mapping[str, str] = field(default_factory=dict)

    @property
    def panels(self) -> list[Panel]:
        """All that it shows."""
        pictures = [self.lead, *(one for section in self.sections for one in section.pictures)]
        return [panel for one in pictures if one is not None for panel in one.panels]

    def html(self, folder: str) -> str:
        """The page, which says that its figures' files are in `folder`. All text is escaped."""
        import jinja2  # here, as printing an answer needs none

        script = files("gaingym.report").joinpath("sliders.js").read_text("utf-8")
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader("gaingym.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return pages.get_template("page.html").render(
            page=self,
            folder=folder,
            new_terms=Definitions(self.meanings).new_in,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def files(self, name: str = REPORT, figures: str = "figures/") -> dict[str, bytes]:
        """The page and each of its figures, by their paths in an output folder."""
        drawn = {
            f"{figures}{panel.name}.{ending}": content
            for panel in self.panels
            for ending, content in panel.files.items()
        }
        return {name: self.html(figures).encode(), **drawn}


def made_with(versions: Collection[tuple[str, str]] = ()) -> str:
    """As `gaingym 0.2.0 (mujoco 4.2.0, …)`: these packages' versions, or else this process's."""
    here = [("python", sys.version.split()[0]), *((name, version(name)) for name in PACKAGES)]
    ours = " and ".join(sorted(v for name, v in versions or here if name == "gaingym"))
    others = ", ".join(f"{name} {v}" for name, v in sorted(versions or here) if name != "gaingym")
    return f"gaingym {ours} ({others})"
