"""Testing whether the spots in a narrow band of latent time lie on the boundary between clusters."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.stats import fisher_exact

from sdeflow import keys
from sdeflow.accessors import get_labels
from sdeflow.downstream.analysis_result import AnalysisResult
from sdeflow.downstream.time_genes import NO_TIME_SUMMARY, get_directed_time, has_time

NEIGHBOR_RADIUS = 1.3  # in spot spacings; covers the nearest neighbours on a square or hexagonal grid


def find_boundary(adata: AnnData, clusters: str, time: float | None = None, width: float = 0.05) -> AnalysisResult:
    """Test whether the spots in a band of latent time are adjacent to another cluster more often than other spots.

    Parameters
    ----------
    adata
        The result of `sdeflow.tl.fit`, with `obsm["spatial"]`. Not modified.
    clusters
        The obs column with the regions of the tissue.
    time
        The centre of the band. By default, the midpoint between the mean times of the early and the late spots, as
        split by Otsu's method, which does not use `clusters`.
    width
        The width of the band, in latent time.

    Returns
    -------
    AnalysisResult
        With the table "spots", whose columns include `in_band` and `on_boundary`.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.branching(300, 40)
    >>> sdeflow.pp.preprocess(adata)
    >>> sdeflow.tl.fit(adata, progress=False)
    >>> adata.obsm["spatial"] = adata.obsm["X_umap"]  # substitutes for the coordinates of spots
    >>> spots = sdeflow.downstream.find_boundary(adata, "clusters").tables["spots"]
    """
    if keys.SPATIAL not in adata.obsm:
        return AnalysisResult("These cells have no positions in a tissue, so there is no boundary to find.")
    if not has_time(times := get_directed_time(adata)):
        return AnalysisResult(NO_TIME_SUMMARY)
    centre = _compute_otsu_midpoint(times[np.isfinite(times)]) if time is None else time
    points, labels = np.asarray(adata.obsm[keys.SPATIAL], dtype=float)[:, :2], get_labels(adata, clusters)
    sections = get_labels(adata, keys.SAMPLE).codes if keys.SAMPLE in adata.obs else np.zeros(adata.n_obs)
    is_valid, on_boundary = np.isfinite(points).all(1) & (labels.codes >= 0), np.zeros(adata.n_obs, bool)
    for section in np.unique(sections[is_valid]):
        spots = np.flatnonzero(is_valid & (sections == section))
        tree = KDTree(points[spots])
        radius = NEIGHBOR_RADIUS * np.median(tree.query(tree.data, 2)[0][:, 1])
        pairs = spots[tree.query_pairs(radius, output_type="ndarray")]
        on_boundary[pairs[labels.codes[pairs[:, 0]] != labels.codes[pairs[:, 1]]]] = True
    columns = {"x": points[:, 0], "y": points[:, 1], "cluster": labels, keys.LATENT_TIME: times}
    columns |= {"in_band": abs(times - centre) <= width / 2, "on_boundary": on_boundary}
    table = pd.DataFrame(columns, adata.obs_names.rename("spot"))[is_valid]
    band = f"latent time from {centre - width / 2:.3f} to {centre + width / 2:.3f}"
    if table["in_band"].nunique() < 2:
        quantifier = "All" if table["in_band"].any() else "None"
        return AnalysisResult(f"{quantifier} of the {len(table):,} spots have a {band}.", {"spots": table})
    counts = pd.crosstab(table["in_band"], table["on_boundary"]).reindex(columns=[False, True], fill_value=0).to_numpy()
    (outside, inside), p_value = counts[:, 1] / counts.sum(1), fisher_exact(counts, "greater").pvalue
    summary = (
        f"{counts[1].sum():,} spots have a {band}. {inside:.0%} of them touch another cluster, against {outside:.0%} "
        f"of the other spots (Fisher's p = {p_value:.2g}, as if spots were independent)."
    )
    return AnalysisResult(summary, {"spots": table})


def _compute_otsu_midpoint(times: NDArray) -> float:
    """Return the midpoint of the two class means at the split that maximises the between-class variance."""
    times, sizes = np.sort(times), np.arange(1, len(times))
    sums = np.cumsum(times)[:-1]
    early, late = sums / sizes, (times.sum() - sums) / sizes[::-1]
    best = np.argmax(sizes * sizes[::-1] * (late - early) ** 2)
    return float(early[best] + late[best]) / 2
