"""A table, ruled as in a paper (its Figure 5)."""

from itertools import accumulate

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from carving.report.blocks import Table
from carving.report.drawing import DPI, INK, label

ROW_HEIGHT, COLUMN_GAP, MARGIN = 0.2, 0.22, 0.06  # inches
CELL_LENGTH = 48


def draw_table(table: Table) -> Figure:
    lines = [[(label(title, CELL_LENGTH), True) for title in table.header]] + [
        [(label(f"{cell.text} {cell.note}".strip(), CELL_LENGTH), cell.strong) for cell in row]
        for row in table.rows
    ]
    widths = [max(_inches(*cell) for cell in column) + COLUMN_GAP for column in zip(*lines, strict=True)]
    right_edges = [edge - COLUMN_GAP + MARGIN for edge in accumulate(widths)]
    width = right_edges[-1] + MARGIN

    figure = Figure(figsize=(width, (len(lines) + 0.4) * ROW_HEIGHT), dpi=DPI)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(len(lines) + 0.2, -0.2))
    axes.set_axis_off()
    axes.hlines([0, 1, len(lines)], 0, width, INK, linewidths=[0.9, 0.45, 0.9])
    for row, line in enumerate(lines):
        for column, (text, strong) in enumerate(line):
            x, side = (right_edges[column], "right") if column else (MARGIN, "left")
            axes.text(x, row + 0.7, text, ha=side, weight="bold" if strong else "normal")
    return figure


def _inches(text: str, strong: bool) -> float:
    font = FontProperties(weight="bold" if strong else "normal")
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72
