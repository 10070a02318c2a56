"""The correlation of latent time with technical covariates."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sdeflow import keys
from sdeflow.accessors import get_column, get_directed_mask, get_input_column, get_labels
from sdeflow.evaluation.truth import compute_correlations

# Above this correlation, a covariate explains more than half of the variance of the time ranks.
STRONG_CORRELATION = np.sqrt(0.5)


def get_cell_quality(adata: AnnData) -> pd.DataFrame:
    """Return `depth`, `unspliced share` and `mitochondrial share` before filtering, omitting unrecorded columns."""
    columns = [keys.SPLICED_TOTAL, keys.UNSPLICED_TOTAL, keys.MITOCHONDRIAL_SHARE]
    spliced, unspliced, mitochondrial = adata.obs.reindex(columns=columns).to_numpy(float).T
    depth = pd.Series(spliced + unspliced, adata.obs_names)
    quality = {"depth": depth, "unspliced share": unspliced / depth, "mitochondrial share": mitochondrial}
    return pd.DataFrame(quality).dropna(axis=1, how="all")


def confounders(adata: AnnData, batch: str | None = None) -> pd.DataFrame:
    """Correlate latent time with depth, unspliced share, mitochondrial share and batch, where these are recorded.

    If only some cells have a direction, the others are excluded.

    Parameters
    ----------
    adata
        Data with `obs["latent_time"]`. It is not modified.
    batch
        The `obs` column of batches. None selects the study's batch column, or else `sample`.

    Returns
    -------
    One row per covariate. `correlation` is Spearman's, or for batch the correlation ratio of the time ranks (0 to 1).
    `follows` is True if its square exceeds 0.5.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.branching(n_cells=300, n_genes=50, n_batches=2)
    >>> adata.obs["latent_time"] = adata.obs["true_t"]
    >>> sdeflow.evaluation.confounders(adata, "batch")["follows"].to_dict()
    {'batch': False}
    """
    time, is_directed = get_column(adata, keys.LATENT_TIME).astype(float), get_directed_mask(adata)
    time = time.where(is_directed) if is_directed.any() else time
    scores = {name: compute_correlations(time, values)["spearman"] for name, values in get_cell_quality(adata).items()}
    batch = batch or get_input_column(adata, "batch") or (keys.SAMPLE if keys.SAMPLE in adata.obs else None)
    if batch is not None and len((labels := get_labels(adata, batch)).categories) > 1:
        ranks = time.where(labels.codes >= 0).rank()
        batch_means = ranks.groupby(labels.codes).transform("mean")
        # Equal batch means give a correlation of NaN, and explain none of the variance.
        scores["batch"] = np.nan_to_num(compute_correlations(ranks, batch_means)["pearson"])
    table = pd.DataFrame({"correlation": pd.Series(scores, dtype=float)}).rename_axis("property")
    return table.assign(follows=table["correlation"].abs() > STRONG_CORRELATION)
