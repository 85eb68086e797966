"""The look that all figures share, and names made safe to draw."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure

WIDTH = 6.875  # inches: both columns of a CVPR page
DPI = 220
LABEL_LENGTH = 28

INK, GREY, FAINT = "#1c2430", "#667085", "#e4e7ec"
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, SKY, ORANGE, GREEN, RED = "#0072b2", "#56b4e9", "#e69f00", "#009e73", "#d55e00"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#cc79a7", SKY, INK)

# DejaVu Sans comes with matplotlib. The others add Chinese and Japanese where they are installed.
FONTS = ("DejaVu Sans", "Droid Sans Fallback", "Arial Unicode MS")
STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 7.5,
    "text.color": INK,
    "figure.constrained_layout.wspace": 0.06,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Sets the user's own matplotlib settings aside, and restores them afterwards."""
    with matplotlib.style.context(["default", {**STYLE, "font.family": list(_installed_fonts())}]):
        yield


def new_figure(height: float, width: float = WIDTH) -> Figure:
    """In inches. Made without pyplot, so it needs no display and no closing."""
    return Figure(figsize=(width, height), dpi=DPI, layout="constrained")


def label(name: str, length: int = LABEL_LENGTH) -> str:
    """A name as a figure can show it, in a legend too. A letter that no font has becomes its code point."""
    text = "".join(letter if _can_draw(letter) else f"<{ord(letter):04X}>" for letter in name)
    if len(text) > length:  # long names often differ only at their end
        text = f"{text[: length - length // 3 - 1]}…{text[-(length // 3) :]}"
    return f" {text}" if text.startswith("_") else text  # a legend hides what starts with an underscore


def as_files(figure: Figure) -> dict[str, bytes]:
    """By suffix. They hold no date, so the same figure gives the same bytes."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    figure.set_layout_engine("none")  # keeps the layout just found, which is half the work
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


@cache
def _installed_fonts() -> tuple[str, ...]:
    installed = font_manager.get_font_names()
    return tuple(family for family in FONTS if family in installed)


@cache
def _can_draw(letter: str) -> bool:
    fonts = (font_manager.get_font(font_manager.findfont(family)) for family in _installed_fonts())
    return letter.isprintable() and any(font.get_char_index(ord(letter)) for font in fonts)
