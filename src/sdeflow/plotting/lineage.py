"""The fitted tree over an embedding."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_matrix, diags
from scipy.sparse.linalg import spsolve

from sdeflow import keys
from sdeflow.accessors import get_run_metadata
from sdeflow.plotting import canvas, style
from sdeflow.plotting.applicability import get_arrow_warning, get_skip_reason
from sdeflow.plotting.embedding import EmbeddingPanel

SMOOTHING_WEIGHT = 2.0  # of an edge, relative to the data weight of an average node
LABEL_HALF_SIZE = np.array([0.075, 0.022])  # as fractions of the embedding's extent
FOOTNOTE = "Numbers: branch and its evidence (z). Solid: directed. Dashed: no direction. Ring: origin."


@style.apply_style
def tree(
    adata: AnnData,
    clusters: str | None = None,
    embedding: str | None = None,
    *,
    ax: Axes | None = None,
    title: str = "Fitted tree",
    legend: bool = True,
) -> Figure:
    """Plot the tree model's branches, with the evidence for each direction. Only directed branches have arrowheads.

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
    >>> figure = sdeflow.pl.tree(adata, "clusters")
    """
    if reason := get_skip_reason(adata, "tree"):
        return canvas.draw_skip_notice(adata, ax, title, reason)
    panel = EmbeddingPanel(adata, embedding, canvas.create_panel(adata, ax, title))
    panel.draw_groups(canvas.Groups.from_obs(adata, clusters).lighten(0.6), legend, area=0.3)
    path, branches = get_run_metadata(adata)["path"], get_run_metadata(adata)["branches"]
    parent, cell_nodes = np.asarray(path["parent"]), adata.obs[keys.POSITION].to_numpy(int)
    coordinates = _compute_node_coordinates(parent, cell_nodes[panel.has_position], panel.points[panel.has_position])

    branch_rows, fractions = get_branch_rows(path), np.linspace(0, 1, 30)
    occupied = [canvas.interpolate_line(coordinates[rows], x) for rows in branch_rows.values() for x in fractions]
    for branch, rows in branch_rows.items():
        line, is_directed = coordinates[rows], bool(branches["directed"].iloc[branch])
        if np.isfinite(line).all():
            is_origin = parent[rows[0]] < 0 and path["branch"][rows[0]] == branch
            _draw_branch(panel.ax, line, is_directed, is_origin)
            label = f"{branch}: z = {branches['evidence'].iloc[branch]:.1f}"
            occupied.extend(_draw_label(panel, line, label, style.INK if is_directed else style.MUTED, occupied))
    return panel.finalize_figure(FOOTNOTE, get_arrow_warning(adata))


def get_branch_rows(path: dict[str, Any]) -> dict[int, NDArray]:
    """Return each branch's row indices in `path`, sorted by time and preceded by the parent row, if there is one."""
    order, branch_rows = np.argsort(path["time"], kind="stable"), {}
    for branch in np.unique(path["branch"]).tolist():
        rows = order[path["branch"][order] == branch]
        branch_rows[branch] = rows if path["parent"][rows[0]] < 0 else np.insert(rows, 0, path["parent"][rows[0]])
    return branch_rows


def _compute_node_coordinates(parent: NDArray, cell_nodes: NDArray, points: NDArray) -> NDArray:
    """Return the median of each node's cells, with Laplacian smoothing along the tree. NaN for a tree without cells."""
    n_nodes, children = len(parent), np.flatnonzero(parent >= 0)
    medians = pd.DataFrame(points).groupby(cell_nodes).median().reindex(range(n_nodes), fill_value=0).to_numpy()
    weights = np.bincount(cell_nodes, minlength=n_nodes) * n_nodes / len(cell_nodes)
    edges = csr_matrix((np.ones(len(children)), (children, parent[children])), (n_nodes, n_nodes))
    system = SMOOTHING_WEIGHT * csgraph.laplacian(edges + edges.T) + diags(weights + 1e-9)
    components = csgraph.connected_components(edges, directed=False)[1]
    has_cells = np.bincount(components, weights)[components] > 0
    return np.where(has_cells[:, None], spsolve(system.tocsc(), weights[:, None] * medians).reshape(-1, 2), np.nan)


def _draw_branch(ax: Axes, line: NDArray, is_directed: bool, is_origin: bool) -> None:
    if not is_directed:
        ax.plot(*line.T, color=style.MUTED, linewidth=1.3, linestyle=(0, (3, 1.5)))
        return
    ax.plot(*line.T, color=style.INK, linewidth=1.8, solid_capstyle="round")
    canvas.draw_arrowhead(ax, canvas.interpolate_line(line, 0.7), canvas.interpolate_line(line, 0.75), 8.5)
    if is_origin:
        ax.plot(*line[0], "o", markersize=7, markerfacecolor="white", markeredgecolor=style.INK, markeredgewidth=1.5)


def _draw_label(panel: EmbeddingPanel, line: NDArray, text: str, color: str, occupied: list[NDArray]) -> NDArray:
    """Draw `text` near `line`, covering as few `occupied` points as possible. Returns points that the label covers."""
    anchor, half_size = canvas.interpolate_line(line, 0.45), panel.extent * LABEL_HALF_SIZE
    offsets = np.mgrid[-3:3.1:0.5, -6:6.1].reshape(2, -1).T
    candidates = anchor + half_size * offsets
    overlap_counts = (abs(candidates[:, None] - np.array(occupied)) < 1.15 * half_size).all(2).sum(1)
    position = candidates[np.argmin(10 * overlap_counts + np.linalg.norm(offsets * [1.5, 1], axis=1))]
    connector = {"arrowstyle": "-", "color": color, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0}
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": color, "linewidth": 0.4, "alpha": 0.9}
    text_style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 6.5, "color": color, "zorder": 6}
    panel.ax.annotate(text, tuple(anchor), tuple(position), arrowprops=connector, bbox=box, **text_style)
    return position + half_size * np.mgrid[-1:2, -1:2].reshape(2, -1).T
