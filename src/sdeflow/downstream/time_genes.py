"""Genes whose expression correlates with latent time."""

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from sdeflow import keys
from sdeflow.accessors import get_directed_mask
from sdeflow.downstream.analysis_result import SIGNIFICANCE_LEVEL, AnalysisResult
from sdeflow.downstream.expression import bin_along_time, correlate_genes

N_SELECTED = 200
N_PLOTTED_PER_SIGN = 20
MIN_TIMED_CELLS = 10
NO_TIME_SUMMARY = "There is no latent time with a direction, so this analysis does not apply."


def get_directed_time(adata: AnnData) -> NDArray:
    """Return latent time, with NaN for cells that have no time or no direction."""
    return np.where(get_directed_mask(adata), np.asarray(adata.obs.get(keys.LATENT_TIME, np.nan), dtype=float), np.nan)


def has_time(time: NDArray) -> bool:
    return bool(np.isfinite(time).sum() >= MIN_TIMED_CELLS and np.nanstd(time) > 0)


def find_time_genes(adata: AnnData, expression: AnnData | None = None, n_genes: int = N_SELECTED) -> AnalysisResult:
    """Test each gene's Pearson correlation with latent time, in the cells that have a direction.

    Parameters
    ----------
    adata
        The result of `sdeflow.tl.fit`. Not modified.
    expression
        The result of `all_genes`. By default, the genes of `adata` are used.
    n_genes
        How many significant genes, by absolute correlation, to mark as `selected`.

    Returns
    -------
    AnalysisResult
        With the tables "genes" (correlation, p value, Benjamini–Hochberg p value and `selected`) and "along_time"
        (the binned expression of the top genes).

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.branching(300, 40)
    >>> sdeflow.pp.preprocess(adata)
    >>> sdeflow.tl.fit(adata, progress=False)
    >>> genes = sdeflow.downstream.find_time_genes(adata, n_genes=10).tables["genes"]
    """
    expression, time = adata if expression is None else expression, get_directed_time(adata)
    if not has_time(time):
        return AnalysisResult(NO_TIME_SUMMARY)
    (genes,) = correlate_genes(expression, time[:, None])
    genes = genes.sort_values("correlation", key=abs, ascending=False, kind="stable")
    is_significant, is_rising = genes["p_adjusted"] < SIGNIFICANCE_LEVEL, genes["correlation"] > 0
    genes["selected"] = selected = is_significant & (is_significant.cumsum() <= n_genes)
    plotted = [gene for mask in (is_rising, ~is_rising) for gene in genes.index[selected & mask][:N_PLOTTED_PER_SIGN]]
    n_significant, n_rising = is_significant.sum(), (is_significant & is_rising).sum()
    summary = (
        f"{n_significant:,} of {len(genes):,} genes are correlated with latent time in {np.isfinite(time).sum():,} "
        f"cells (adjusted p < {SIGNIFICANCE_LEVEL}): {n_rising:,} rise and {n_significant - n_rising:,} fall. "
        "Time was estimated from the same counts, so the p values rank genes and do not confirm them."
    )
    return AnalysisResult(summary, {"genes": genes, "along_time": bin_along_time(expression, plotted, time)})
