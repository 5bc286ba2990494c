"""A report's page: the answer first, then sections. It needs no network and no other file."""

import base64
import hashlib
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

TextTable = tuple[list[str], list[list[str]]]
"""A header and rows."""

REPORT = "report.html"
PACKAGES = ("gaingym", "mujoco", "numpy", "scipy")


class Answer(NamedTuple):
    """What a report opens with: the finding, its cause, and the next step."""

    found: str
    why: str
    next: str

    def sentences(self) -> list[str]:
        """The sentences that are not empty."""
        return [*filter(None, [self.found, self.why]), f"Next: {self.next}"]


@dataclass(frozen=True)
class Panel:
    """One drawn figure or clip.

    Attributes:
        name: the stem of its files, and so never text from a user.
        files: its content by file extension. The page shows the first.
        words: the text that it contains.
    """

    name: str
    files: dict[str, bytes]
    words: str = ""

    @property
    def uri(self) -> str:
        """The first file, as a data URI."""
        kind, content = next(iter(self.files.items()))
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Picture:
    """Panels under one caption."""

    panels: Sequence[Panel]
    caption: str


@dataclass
class Section:
    """A part of the page. A table that has a title is folded under that title."""

    title: str
    sentences: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[tuple[str, TextTable]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    listing: str = ""


@dataclass(frozen=True)
class Widget:
    """An interactive part of a page.

    Attributes:
        html: its markup, from `render`. The page does not escape it again.
        script: the only JavaScript that the page allows to run.
        words: the terms in it that the page should define.
    """

    html: str
    script: str
    words: str

    @property
    def script_hash(self) -> str:
        """For the page's content security policy."""
        return base64.b64encode(hashlib.sha256(self.script.encode()).digest()).decode()


def render(package: str, template: str, **values: Any) -> str:
    """Fill a package's HTML template, escaping all text."""
    import jinja2  # here, as a command that only prints does not need it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values)


@dataclass
class Page:
    """A whole report.

    Attributes:
        lead: the one picture beside the answer.
        method, command: a sentence on how the results were made, and the command that repeats them.
        widget: an interactive part under the answer.
        meanings: definitions that replace the glossary's on this page.
    """

    title: str
    answer: Answer
    lead: Picture | None
    sections: list[Section]
    method: str
    command: str
    subtitle: str = ""
    widget: Widget | None = None
    meanings: Mapping[str, str] = field(default_factory=dict)

    def files(self, name: str = REPORT, figures: str = "figures/") -> dict[str, bytes]:
        """The page and each of its figures, by their paths in an output folder."""
        from gaingym.report.glossary import Definitions  # it imports every measure

        new_terms = Definitions(self.meanings).new_in
        html = render("gaingym.report", "page.html", page=self, folder=figures, new_terms=new_terms)
        pictures = [] if self.lead is None else [self.lead]
        for section in self.sections:
            pictures += section.pictures
        files = {name: html.encode()}
        for picture in pictures:
            for panel in picture.panels:
                for ending, content in panel.files.items():
                    files[f"{figures}{panel.name}.{ending}"] = content
        return files


def made_with(versions: Collection[tuple[str, str]] = ()) -> str:
    """Package versions as `gaingym 0.2.0 (mujoco 4.2.0, …)`. Default: those of this process."""
    if not versions:
        python = sys.version.split()[0]
        versions = [("python", python), *((name, version(name)) for name in PACKAGES)]
    ours = " and ".join(number for name, number in sorted(versions) if name == "gaingym")
    others = ", ".join(f"{name} {number}" for name, number in sorted(versions) if name != "gaingym")
    return f"gaingym {ours} ({others})"
