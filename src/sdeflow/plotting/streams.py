"""Velocity as streamlines over an embedding."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sdeflow.accessors import get_directed_mask
from sdeflow.plotting import canvas, style
from sdeflow.plotting.applicability import get_arrow_warning
from sdeflow.plotting.cells import get_undirected_mask
from sdeflow.plotting.embedding import EmbeddingPanel
from sdeflow.plotting.tracing import trace_streamlines
from sdeflow.tools.graph.velocity import get_projection

FULL_SCALE_INCHES = 3.7  # smaller axes get fewer lines and relatively larger arrowheads


@style.apply_style
def streamlines(
    adata: AnnData,
    clusters: str | None = None,
    embedding: str | None = None,
    *,
    ax: Axes | None = None,
    title: str = "RNA velocity",
    legend: bool = True,
    density: float = 1.0,
) -> Figure:
    """Plot velocity as streamlines. Cells without a direction are grey, and no line or arrowhead touches them.

    If the velocity graph or its projection is missing, `sdeflow.tl.project` computes it and stores it in `adata`.

    Parameters
    ----------
    adata
        The result of `sdeflow.tl.fit`.
    clusters
        The obs column whose labels colour the cells. By default, the study's cluster column, if it has one.
    embedding
        The obsm key of the coordinates, with or without "X_". By default, the UMAP, which is computed and stored
        in `adata.obsm` if it is missing.
    ax
        The axes to draw into. By default, a new figure is created.
    title
        The title of the axes.
    legend
        Whether to draw the legend or the colour bar.
    density
        Scales the number of lines.

    Returns
    -------
    Figure
        The figure that contains the plot.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.branching(300, 40)
    >>> sdeflow.pp.preprocess(adata)
    >>> sdeflow.tl.fit(adata, progress=False)
    >>> figure = sdeflow.pl.streamlines(adata, "clusters", density=0.5)
    """
    groups = canvas.Groups.from_obs(adata, clusters)
    panel = EmbeddingPanel(adata, embedding, canvas.create_panel(adata, ax, title))
    is_grey, note = get_undirected_mask(adata)
    panel.draw_groups(groups.lighten(0.7), legend, is_grey, area=0.3)
    if get_directed_mask(adata).any():
        velocities = get_directed_arrows(adata, panel.key)
        obstacles = panel.points[panel.cells[is_grey[panel.cells]]]
        draw_streams(panel.ax, panel.points[panel.has_position], velocities[panel.has_position], obstacles, density)
    return panel.finalize_figure(note, get_arrow_warning(adata))


def get_directed_arrows(adata: AnnData, embedding: str) -> NDArray:
    """Return the 2-D projected velocity, with zeros for cells that have no direction."""
    return np.where(get_directed_mask(adata)[:, None], np.nan_to_num(get_projection(adata, embedding)[:, :2]), 0)


def draw_streams(ax: Axes, points: NDArray, velocities: NDArray, obstacles: NDArray, density: float) -> None:
    """Draw the result of `trace_streamlines`, with line widths that increase with speed."""
    scale = np.clip(np.sqrt(ax.bbox.width * ax.bbox.height) / canvas.get_figure(ax).dpi / FULL_SCALE_INCHES, 0.4, 1)
    traced = trace_streamlines(points, velocities, obstacles, density * scale**0.75, scale**-0.75)
    widths = np.sqrt(scale) * (0.3 + 0.55 * np.array(traced.speeds))
    ax.add_collection(LineCollection(traced.lines, linewidths=widths, colors=style.INK, zorder=2), autolim=False)
    ax.add_collection(PolyCollection([*traced.arrowheads], facecolors=style.INK, linewidths=0, zorder=3), autolim=False)
