"""Scores against true times, rates and velocities. A score is NaN if the result lacks the quantity."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from sdeflow import keys
from sdeflow.accessors import get_column, get_dense_layer
from sdeflow.chunks import iter_row_chunks, to_dense
from sdeflow.errors import SdeflowError
from sdeflow.evaluation.vectors import compute_row_cosines


def time_correlation(adata: AnnData, truth: str | ArrayLike = keys.TRUE_TIME) -> dict[str, float]:
    """Correlate latent time with the true time.

    Parameters
    ----------
    adata
        Data with `obs["latent_time"]`. It is not modified.
    truth
        An `obs` column, or one value per cell. An ordered categorical is replaced by its codes.

    Returns
    -------
    The correlations `pearson` and `spearman`, over the cells that have both values; NaN without a latent time.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.ode(n_cells=50, n_genes=4)
    >>> adata.obs["latent_time"] = adata.obs["true_t"] ** 2
    >>> round(sdeflow.evaluation.time_correlation(adata)["spearman"], 3)
    1.0
    """
    true_time = get_column(adata, truth) if isinstance(truth, str) else pd.Series(truth)
    if isinstance(true_time.dtype, pd.CategoricalDtype) and true_time.cat.ordered:
        true_time = true_time.cat.codes.where(true_time.notna())
    try:
        true_time = true_time.astype(float)
    except ValueError as error:
        raise SdeflowError(f"`truth` is not a number ({error}). Use numbers or an ordered categorical.") from None
    return compute_correlations(adata.obs.get(keys.LATENT_TIME, np.full(adata.n_obs, np.nan)), true_time)


def compute_correlations(x: ArrayLike, y: ArrayLike) -> dict[str, float]:
    """Return `pearson` and `spearman` over the pairs without NaN; NaN if `x` or `y` is constant."""
    pairs = pd.DataFrame(np.column_stack([x, y]).astype(float)).dropna()
    return {"pearson": float(pairs.corr().iloc[0, 1]), "spearman": float(pairs.rank().corr().iloc[0, 1])}


def ratio_error(adata: AnnData) -> float:
    """Compute the mean absolute error of γ/β, the ratio of the degradation rate to the splicing rate.

    Parameters
    ----------
    adata
        Data with the `var` columns `fit_gamma`, `fit_beta`, `true_gamma` and `true_beta`, preprocessed with
        `normalize=False` so that the fitted and true rates share a scale. It is not modified.

    Returns
    -------
    The mean over the genes with a finite fitted ratio; NaN if there are none.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.ode(n_cells=50, n_genes=4)
    >>> adata.var["fit_gamma"], adata.var["fit_beta"] = 0.8, 0.3  # the true rates are 0.5 and 0.3
    >>> round(sdeflow.evaluation.ratio_error(adata), 3)
    1.0
    """
    return float(compute_ratio_differences(adata).abs().mean())


def compute_ratio_differences(adata: AnnData) -> pd.Series:
    """Return every gene's fitted minus true γ/β; NaN if either is not finite."""
    rates = adata.var.reindex(columns=[keys.GAMMA, keys.BETA, keys.TRUE_GAMMA, keys.TRUE_BETA]).astype(float)
    difference = rates[keys.GAMMA] / rates[keys.BETA] - rates[keys.TRUE_GAMMA] / rates[keys.TRUE_BETA]
    return difference.replace([np.inf, -np.inf], np.nan)


def velocity_cosine(adata: AnnData) -> pd.Series:
    """Compute the cosine between the fitted and the true velocity, over the fitted genes.

    Parameters
    ----------
    adata
        Data with the layers `sde_velocity` and `true_velocity`. It is not modified.

    Returns
    -------
    One cosine per cell: 0 if only the fitted velocity is zero, and NaN if the true velocity is zero or absent.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.ode(n_cells=50, n_genes=4)
    >>> adata.layers["sde_velocity"] = -adata.layers["true_velocity"]
    >>> round(float(sdeflow.evaluation.velocity_cosine(adata).mean()), 3)
    -1.0
    """
    fitted, cosines = get_dense_layer(adata, keys.VELOCITY), np.full(adata.n_obs, np.nan)
    if keys.TRUE_VELOCITY in adata.layers:
        for rows in iter_row_chunks(*adata.shape):
            true_velocity = to_dense(adata.layers[keys.TRUE_VELOCITY][rows])
            cosines[rows] = np.where(true_velocity.any(1), compute_row_cosines(fitted[rows], true_velocity), np.nan)
    return pd.Series(cosines, adata.obs_names, name="cosine")
