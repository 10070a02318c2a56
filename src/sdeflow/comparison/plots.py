"""Plots that show the compared methods side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from sdeflow import keys, pl
from sdeflow.accessors import get_run_metadata
from sdeflow.comparison.results import DISAGREEMENT_KEY, Comparison
from sdeflow.config.comparison import BUILT_IN
from sdeflow.plotting import canvas, style
from sdeflow.plotting.applicability import get_source_warning
from sdeflow.plotting.cells import get_undirected_mask
from sdeflow.plotting.embedding import EmbeddingPanel
from sdeflow.plotting.streams import draw_streams, get_directed_arrows

TILE_SIZE = (2.0, 1.85)  # inches
# In the order of BUILT_IN. Our two models get the two most saturated colours.
_PALETTE_INDICES = (5, 4, 0, 1, 6, 2, 3, 7, 8, 9, 11, 17)
_VERDICT_WARNINGS = {"undirected": "No direction found", "conflicting": "The evidence conflicts"}


def get_method_colors(methods: Sequence[str]) -> dict[str, str]:
    """Return a colour for every method. A built-in method has the same colour in all figures."""
    fixed = {name: style.PALETTE[index] for name, index in zip(BUILT_IN, _PALETTE_INDICES, strict=True)}
    unused = [color for color in style.PALETTE if color not in fixed.values()]
    return {name: fixed.get(name, unused[index % len(unused)]) for index, name in enumerate(methods)}


def set_method_title(ax: Axes, comparison: Comparison, method: str) -> None:
    title = comparison.get_label(method) if method in comparison.methods else BUILT_IN[method].title
    ax.set_title(style.truncate_label(title), fontsize=7.5)


@style.apply_style
def draw_method_map(
    ax: Axes,
    comparison: Comparison,
    method: str,
    color: str | None = None,
    embedding: str | None = None,
    streams: bool = True,
) -> pd.DataFrame:
    """Draw the streamlines of `method` over cells coloured by the obs column `color`, and return the plotted data.

    `color="latent_time"` is the method's latent time, scaled to [0, 1]. If the output is missing, draw the reason.
    """
    set_method_title(ax, comparison, method)
    if reason := comparison.get_missing_reason(method, "velocity" if streams else "time"):
        canvas.draw_notice(reason, ax=ax)
        return pd.DataFrame({"method": [method], "note": [reason]})
    result = comparison.get_result(method)
    panel, is_undirected = EmbeddingPanel(result, embedding or comparison.embedding, ax), get_undirected_mask(result)[0]
    area = 0.6 if panel.key == keys.SPATIAL else 0.3  # Spots on a grid do not overlap.
    table = pd.DataFrame({"method": method, "cell": result.obs_names, "x": panel.points[:, 0], "y": panel.points[:, 1]})
    if color == keys.LATENT_TIME:
        table[color] = normalize_time(result.obs.get(color, np.full(result.n_obs, np.nan)))
        times = np.where(is_undirected, np.nan, table[color])
        panel.draw_values(times, None, vmin=0, vmax=1, area=area, alpha=0.5 if streams else 1)
    else:
        groups = canvas.Groups.from_obs(result, color)
        table["group"] = np.array([*groups.names, ""])[groups.codes]
        panel.draw_groups(groups.lighten(0.7), False, is_undirected, area=area)
    if streams:
        table[["arrow_x", "arrow_y"]] = arrows = get_directed_arrows(result, panel.key)
        mask = panel.has_position
        draw_streams(ax, panel.points[mask], arrows[mask], panel.points[is_undirected & mask], 1.0)
    if warning := get_source_warning(result) or _VERDICT_WARNINGS.get(get_run_metadata(result).get("verdict", "")):
        text_style: dict[str, Any] = {"color": style.WARNING, "fontsize": 6.5, "path_effects": canvas.HALO}
        ax.text(0, 1, warning, transform=ax.transAxes, va="top", zorder=5, **text_style)
    return table


def normalize_time(times: ArrayLike) -> NDArray:
    """Scale `times` to [0, 1], ignoring NaN."""
    values = pd.Series(np.asarray(times, float))
    return ((values - values.min()) / ((values.max() - values.min()) or 1)).to_numpy()


@style.apply_style
def plot_method_streamlines(comparison: Comparison, clusters: str | None = None) -> Figure:
    """Plot the streamlines of every method that has a velocity."""
    methods = [method for method in comparison.methods if not comparison.get_missing_reason(method, "velocity")]
    figure, axes = canvas.create_grid(comparison.cells, len(methods), 4, TILE_SIZE, "Streamlines of each method")
    for ax, method in zip(axes, methods, strict=True):
        draw_method_map(ax, comparison, method, clusters)
    canvas.Groups.from_obs(comparison.cells, clusters).draw_legend(figure)
    return figure


def plot_disagreement(comparison: Comparison) -> Figure:
    values, title = comparison.cells.obs[DISAGREEMENT_KEY].to_numpy(), "Where the methods disagree"
    cells, embedding = comparison.cells, comparison.embedding
    return pl.scatter(cells, values, embedding, title=title, cmap=style.SHARE_COLORS, vmin=0, vmax=0.5)
