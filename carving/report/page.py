"""A `Page` as one HTML file that needs nothing else, with each figure beside it as PDF and PNG."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2

import carving
from carving.progress import Progress
from carving.report.blocks import SIGNS, Block, Card, Chart, Gallery, Page, Table
from carving.report.drawing import as_files, paper_style
from carving.report.figures.table import draw_table
from carving.report.folder import FIGURES, INDEX, replace_report

TEMPLATES = Path(__file__).with_name("templates")
SCREEN_PIXELS_PER_INCH = 132  # sets a figure's text at about the size of the page's


@dataclass(frozen=True)
class _Drawn:
    files: dict[str, bytes]  # by suffix
    width: int  # on the screen


def write_page(out: Path, page: Page) -> Path:
    """Returns the path of index.html. Nothing is written until everything has been drawn."""
    blocks = [block for section in page.sections for block in section.blocks]
    drawn = _draw(list(_charts(blocks)))
    files = {
        f"{FIGURES}/{name}.{suffix}": content
        for name, figure in drawn.items()
        for suffix, content in figure.files.items()
    }
    html = _html(page, drawn, [block for block in blocks if isinstance(block, Gallery)])
    replace_report(out, {**files, INDEX: html.encode(errors="replace")})  # a file name may not be UTF-8
    return out / INDEX


def _charts(blocks: list[Block]) -> Iterator[Chart]:
    for block in blocks:
        match block:
            case Chart():
                yield block
            case Gallery():
                yield from (view.chart for view in block.views if view.chart)
            case Table(name=str() as name):
                yield Chart(name, block.caption, partial(draw_table, block))


def _draw(charts: list[Chart]) -> dict[str, _Drawn]:
    drawn = {}
    with paper_style(), Progress("Drawing", len(charts), "figures") as bar:
        for chart in charts:
            figure = chart.draw()
            drawn[chart.name] = _Drawn(
                as_files(figure), round(figure.get_figwidth() * SCREEN_PIXELS_PER_INCH)
            )
            bar.update()
    return drawn


def _html(page: Page, drawn: dict[str, _Drawn], galleries: list[Gallery]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(base64=_base64, kind=lambda block: type(block).__name__)
    script = (TEMPLATES / "page.js").read_text(encoding="utf-8")
    return environment.get_template("page.html").render(
        page=page,
        sections=[section for section in page.sections if section.blocks],
        drawn=drawn,
        figures=FIGURES,
        signs=SIGNS,
        galleries=_gallery_data(galleries),
        style=Path(carving.__file__).with_name("style.css").read_text(encoding="utf-8"),
        script=script,
        script_digest=hashlib.sha256(script.encode()).digest(),  # the page allows no other script
        version=carving.__version__,
    )


def _gallery_data(galleries: list[Gallery]) -> dict[str, object]:
    """What page.js builds the cards from, when their view is picked."""
    numbers: dict[bytes, int] = {}

    def card_data(card: Card) -> list[object]:
        tags = [
            [tag.text, tag.verdict, None if tag.score is None else f"{tag.score:.2f}"] for tag in card.tags
        ]
        return [numbers.setdefault(card.thumbnail, len(numbers)), card.title, tags]

    views = {
        gallery.name: [
            {
                "summary": view.summary,
                "figure": view.chart and view.chart.name,
                "strips": [
                    [strip.title, list(map(card_data, strip.cards)), strip.total] for strip in view.strips
                ],
            }
            for view in gallery.views
        ]
        for gallery in galleries
    }
    return {"views": views, "thumbnails": list(map(_base64, numbers)), "signs": SIGNS}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
