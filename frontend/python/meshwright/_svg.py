"""Writes SVG. Texts and attributes are escaped, so a name is never read as markup."""

from __future__ import annotations

import colorsys
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

from meshwright._errors import error

INK, FAINT, ABSENT = "#1c2430", "#5f6b7c", "#e9ecf1"
# Of a character, on average, in pixels.
LETTER_WIDTH = 6.5
_PALETTE = ("#7fa8ec", "#f3b26b", "#7ccba2", "#e891a8", "#b39ddb", "#e3d26f", "#6fc7d9", "#c7a58a")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Picture:
    """A notebook displays it."""

    svg: str

    def __repr__(self) -> str:
        return "<a picture: a notebook displays it, and .save('NAME.svg') writes it>"

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".svg":
            raise error(f"a picture is an SVG file, so '{os.fspath(path)}' should end in .svg")
        Path(path).write_text(self.svg, encoding="utf-8")


def _escaped(value: object) -> str:
    shown = f"{value:.6g}" if isinstance(value, float) else str(value)
    return escape(_NOT_IN_XML.sub("\ufffd", shown))


def element(tag: str, children: Iterable[str] = (), **attributes: object) -> str:
    """`children` are elements. An underscore in an attribute's name stands for a hyphen."""
    listed = "".join(f' {key.replace("_", "-")}="{_escaped(v)}"' for key, v in attributes.items())
    return f"<{tag}{listed}>{''.join(children)}</{tag}>"


def text(words: str, x: float, y: float, anchor: str = "middle", **attributes: object) -> str:
    return element(
        "text", [_escaped(words)], x=x, y=y + 4, text_anchor=anchor, **{"fill": INK, **attributes}
    )


def tooltip(words: str) -> str:
    return element("title", [_escaped(words)])


def picture(width: float, height: float, title: str, children: Iterable[str]) -> Picture:
    """`children` start from (0, 0), below the title. The paper is white in a dark theme too."""
    margin, top = 8, 32
    width, height = max(width, 7.5 * len(title)) + 2 * margin, height + top + margin
    parts = [
        element("rect", width=width, height=height, fill="white"),
        text(title, margin, 14, "start", font_size=13, font_weight=600),
        element("g", children, transform=f"translate({margin} {top})"),
    ]
    return Picture(
        element(
            "svg",
            parts,
            xmlns="http://www.w3.org/2000/svg",
            width=width,
            height=height,
            viewBox=f"0 0 {width} {height}",
            font_family="sans-serif",
            font_size=11,
        )
    )


def colour(index: int, count: int) -> str:
    """Neighbours differ clearly, however many there are."""
    if count <= len(_PALETTE):
        return _PALETTE[index]
    channels = colorsys.hls_to_rgb(0.6 + 0.9 * index / count, 0.77 if index % 2 else 0.66, 0.62)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
