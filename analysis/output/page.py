"""A self-contained HTML page of headings, text, tables and figures. All text is escaped."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, Template
from markupsafe import Markup, escape

_MEDIA_TYPES_BY_SIGNATURE = {b"\x89PNG": "image/png", b"<?xm": "image/svg+xml", b"<svg": "image/svg+xml"}


class ListItem(NamedTuple):
    """An item of a bulleted list, with a title in bold and a nested list of `details`."""

    title: str
    text: str
    details: Sequence[str] = ()

    def format_plain_text(self) -> str:
        """Format the item as lines for a terminal."""
        return "\n  - ".join([f"- {self.title}. {self.text}", *self.details])


@dataclass
class HTMLPage:
    """A page to which blocks are added in reading order. In any text, `backticks` mark code."""

    title: str
    subtitle: str = ""
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def add_section(self, title: str) -> None:
        """Add a heading that is listed in the table of contents."""
        self._append_block("section", title=title, anchor=f"section-{len(self.blocks)}")

    def add_subheading(self, title: str) -> None:
        """Add a heading that is not listed in the table of contents."""
        self._append_block("heading", title=title)

    def add_paragraph(self, text: str) -> None:
        """Add a paragraph of body text."""
        self._append_block("text", text=text)

    def add_note(self, text: str) -> None:
        """Add a paragraph in a highlighted box."""
        self._append_block("note", text=text)

    def add_list(self, items: Sequence[ListItem]) -> None:
        """Add a bulleted list, unless it is empty."""
        if items:
            self._append_block("list", entries=items)

    def add_table(
        self, table: pd.DataFrame, caption: str = "", column_formats: Mapping[str, str] | None = None
    ) -> None:
        """Add `table` without its index. `column_formats` holds format specifications for `format_cell`."""
        columns = [
            [format_cell(value, (column_formats or {}).get(str(name))) for value in cells.tolist()]
            for name, cells in table.items()
        ]
        self._append_block(
            "table",
            names=list(table.columns),
            rows=list(zip(*columns, strict=True)),
            numeric=[dtype.kind in "iuf" for dtype in table.dtypes],
            caption=caption,
        )

    def add_figure(self, figure: bytes, caption: str = "", title: str = "") -> None:
        """Embed the content of a PNG or SVG file."""
        data_url = f"data:{_MEDIA_TYPES_BY_SIGNATURE[figure[:4]]};base64,{base64.b64encode(figure).decode()}"
        self._append_block("figure", source=data_url, caption=caption, title=title)

    def add_collapsible_block(self, summary: str, is_open: bool = False) -> HTMLPage:
        """Add a block that expands on a click, and return the nested page that holds its content."""
        nested_page = HTMLPage(summary)
        self._append_block("details", page=nested_page, is_open=is_open)
        return nested_page

    def write(self, path: Path) -> Path:
        """Render the page to an HTML file, creating its directory, and return `path`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(load_jinja_template("page.html").render(page=self), encoding="utf-8")
        return path

    def _append_block(self, kind: str, **content: Any) -> None:
        self.blocks.append({"kind": kind, **content})


@cache
def load_jinja_template(name: str) -> Template:
    """Load a Jinja template from `templates/`, with autoescaping."""
    environment = Environment(loader=PackageLoader("analysis.output"), autoescape=True, trim_blocks=True)
    environment.filters["prose"] = _escape_html_and_mark_up_code
    return environment.get_template(name)


def format_cell(value: Any, format_spec: str | None = None) -> str:
    """Format a value for display, with a typographic minus sign, and a dash if it is missing.

    `format_spec` is one such as `.2f`, or `p` for a p value. The default is three significant figures, or no
    decimals for integers and for magnitudes from 1000.
    """
    if pd.isna(value):
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return str(value)
    number = float(value)
    if format_spec == "p":
        return "< 0.001" if number < 0.001 else f"{number:.3f}"
    default_spec = ".0f" if isinstance(value, int | np.integer) or abs(number) >= 1000 else ".3g"
    text = format(number, format_spec or default_spec)
    return text.replace("-", "−" if re.search("[1-9]|inf", text) else "")  # a rounded zero has no sign


def _escape_html_and_mark_up_code(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
