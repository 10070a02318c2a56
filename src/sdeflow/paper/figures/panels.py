"""A figure panel, and writing panels as PDF, PNG and source data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import SubFigure

from sdeflow.io.writing import write_table
from sdeflow.plotting import style

# All lengths are in inches.
FULL_WIDTH = 7.2  # a journal page
HALF_WIDTH = FULL_WIDTH / 2
HEADER_HEIGHT = 0.24
NOTE_LINE_HEIGHT = 0.12


@dataclass(frozen=True)
class Panel:
    """`draw` fills an empty subfigure of `size` inches and returns its source data. `note` is printed below it."""

    letter: str
    title: str
    size: tuple[float, float]
    draw: Callable[[SubFigure], pd.DataFrame]
    note: str = ""


type PanelRows = list[list[Panel]]


@style.apply_style
def write_panels(rows: PanelRows, pdf: Path, png: Path, csv: Path, banner: str = "") -> None:
    """Write `rows` as one figure, with the warning `banner` at the top right.

    `csv` receives the source data of all panels, with the panel's letter in the first column.
    """
    row_heights = [max(sum(_get_section_heights(panel)) for panel in row) for row in rows]
    width = max(sum(panel.size[0] for panel in row) for row in rows)
    banner_height = HEADER_HEIGHT if banner else 1e-3
    figure = style.new_figure((width, banner_height + sum(row_heights)))
    header, *row_figures = _split_vertically(figure, [banner_height, *row_heights])
    header.text(1 - 0.05 / width, 0.4, banner, ha="right", va="center", **style.WARNING_TEXT)
    tables: list[pd.DataFrame] = []
    for row_figure, row in zip(row_figures, rows, strict=True):
        subfigures = row_figure.subfigures(1, len(row), squeeze=False, width_ratios=[panel.size[0] for panel in row])[0]
        tables += map(_draw_panel, row, subfigures, strict=True)
    style.save(figure, pdf, png)
    write_table(pd.concat(tables, ignore_index=True), csv)


def _get_section_heights(panel: Panel) -> list[float]:
    return [HEADER_HEIGHT, panel.size[1], 0.04 + NOTE_LINE_HEIGHT * len(panel.note.splitlines())]


def _split_vertically(figure: Any, heights: Sequence[float]) -> list[SubFigure]:
    return list(figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights, hspace=0)[:, 0])


def _draw_panel(panel: Panel, subfigure: SubFigure) -> pd.DataFrame:
    header, body, footer = _split_vertically(subfigure, _get_section_heights(panel))
    inch = 1 / panel.size[0]
    header.text(0.05 * inch, 0.25, panel.letter, fontsize=11, fontweight="bold")
    header.text((0.25 if panel.letter else 0.05) * inch, 0.25, panel.title, fontsize=8.5)
    footer.text(0.05 * inch, 0.95, panel.note, va="top", **style.NOTE_TEXT)
    table = panel.draw(body).reset_index(drop=True)
    table.insert(0, "panel", panel.letter)
    return table
