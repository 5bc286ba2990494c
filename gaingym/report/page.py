"""A page that needs no network and runs no script, with its figures also saved as files."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from gaingym.files import write_atomically

STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    # A dollar sign in a user's name is not mathematics.
    "text.parse_math": False,
}
COLOURS = ("#3b6fb6", "#e08a1e", "#1a9988", "#c8443c", "#8162b0", "#7a5c45", "#d072a8", "#6b7280")


@dataclass(frozen=True)
class Picture:
    """A drawn figure. `name` is its file's stem, so it is ours and never a user's text."""

    name: str
    png: bytes
    caption: str

    @property
    def uri(self) -> str:
        """The picture as a data URI."""
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def styled() -> Any:
    """A context in which to make and save figures."""
    return matplotlib.rc_context(STYLE)


def picture(name: str, figure: Figure, caption: str) -> Picture:
    """Render a figure."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return Picture(name, buffer.getvalue(), caption)


def write_page(out: Path, template: str, pictures: list[Picture], **context: Any) -> Path:
    """Write `report.html` and `figures/` under `out`. The template escapes all it is given."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("gaingym.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for one in pictures:
        write_atomically(out / "figures" / f"{one.name}.png", one.png)
    page = pages.get_template(template).render(pictures=pictures, **context)
    write_atomically(out / "report.html", page.encode())
    return out / "report.html"
