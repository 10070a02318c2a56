"""The scores of one method. A score is omitted if the method or the study lacks its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.stats import wasserstein_distance
from sklearn.cluster import KMeans

from sdeflow import evaluation, keys
from sdeflow.accessors import format_label, get_column, get_labels
from sdeflow.errors import SdeflowError
from sdeflow.evaluation.vectors import compute_reciprocal, compute_row_norms
from sdeflow.tools.graph.velocity import get_neighbor_pattern

# The var column with the length of a gene's time axis, for methods whose switch times are not in [0, 1].
TIME_SPAN_KEY = "fit_t_max"
REGION_KEY, STAGE_KEY = "sde region", "sde stage"
N_REGIONS = 12
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class GroundTruth:
    """What a study's methods are scored against. `clusters`, `time` and `flow_groups` are obs columns."""

    clusters: str | None
    embedding: str
    transitions: list[tuple[str, str]]
    time: str | None
    flow_groups: str


def ensure_time_column(adata: AnnData, true_time: str | Mapping[Any, float] | None, clusters: str | None) -> str | None:
    """Return the obs column of the true time. A mapping from cluster to time is stored as a new column."""
    if true_time is None:
        return keys.TRUE_TIME if keys.TRUE_TIME in adata.obs else None
    if isinstance(true_time, str):
        return str(get_column(adata, true_time).name)
    if clusters is None:
        raise SdeflowError("'true_time' maps clusters to times. Set 'clusters' to the obs column of their labels.")
    labels, stages = get_labels(adata, clusters), {format_label(name): stage for name, stage in true_time.items()}
    if unknown := [name for name in stages if name not in labels.categories]:
        raise SdeflowError(
            f"'true_time' names the cluster '{unknown[0]}', which is not in obs['{clusters}']. "
            f"Use one of: {', '.join(labels.categories)}."
        )
    adata.obs[STAGE_KEY] = pd.Series(labels, adata.obs_names).astype(object).map(stages).astype(float)
    return STAGE_KEY


def ensure_flow_groups(adata: AnnData, clusters: str | None) -> str:
    """Return `clusters` if a neighbour edge joins two of them. Otherwise add and return a k-means column."""
    if clusters is not None:
        codes, (cells, neighbors) = get_labels(adata, clusters).codes, get_neighbor_pattern(adata).nonzero()
        if (codes[cells] != codes[neighbors]).any():
            return clusters
    regions = KMeans(N_REGIONS, random_state=0).fit_predict(adata.obsm[keys.PCA])
    adata.obs[REGION_KEY] = pd.Categorical([f"Region {index + 1}" for index in regions])
    return REGION_KEY


def score_velocity(adata: AnnData, truth: GroundTruth) -> tuple[dict[str, float], dict[str, pd.DataFrame]]:
    """Return the velocity's scores, and the tables by transition and by pair of groups that they average."""
    flows = evaluation.net_flow(adata, truth.flow_groups)
    tables = {"flows": flows}
    scores = {
        "with_arrow": np.mean(compute_row_norms(adata.layers[keys.VELOCITY]) > 0),
        "velocity_cosine": evaluation.velocity_cosine(adata).mean(),
        "net_flow": flows["net_flow"].mean(),
        "null_flow": flows["null_flow"].mean(),
        "one_way_pairs": (flows["p_value"] < SIGNIFICANCE_LEVEL).mean(),
    }
    if truth.clusters is not None:
        scores["coherence"] = evaluation.in_cluster_coherence(adata, truth.clusters).mean()
        if truth.transitions:
            transitions = evaluation.transition_scores(adata, truth.clusters, truth.transitions, truth.embedding)
            tables["transitions"] = transitions
            scores |= transitions[["cbdir", "cbdir_pca"]].mean().to_dict()
            scores |= evaluation.transition_ranking(adata, truth.clusters, truth.transitions)
    return scores, tables


def score_kinetics(adata: AnnData, truth: GroundTruth) -> dict[str, float]:
    """Return the scores of latent time, steady-state ratios and switch times."""
    scores = evaluation.time_correlation(adata, truth.time) if truth.time else {}
    return scores | {"ratio_error": evaluation.ratio_error(adata), "switch_distance": compute_switch_distance(adata)}


def get_switch_times(adata: AnnData) -> pd.DataFrame:
    """Return every gene's `fitted` and `true` switch time, as a fraction of its time axis."""
    var = adata.var.reindex(columns=[keys.SWITCH_TIME, TIME_SPAN_KEY, keys.TRUE_SWITCH_TIME]).astype(float)
    end_time = adata.obs[keys.TRUE_TIME].max() if keys.TRUE_TIME in adata.obs else np.nan
    fitted = var[keys.SWITCH_TIME] / var[TIME_SPAN_KEY].fillna(1)
    # Switch times after the last cell are not identifiable, so all of them count as 1.
    return pd.DataFrame({"fitted": fitted, "true": var[keys.TRUE_SWITCH_TIME] / end_time}).clip(0, 1)


def compute_switch_distance(adata: AnnData) -> float:
    """Return the Wasserstein distance between the distributions, over genes, of fitted and true switch times."""
    fitted, true = (times.dropna() for _, times in get_switch_times(adata).items())
    return float(wasserstein_distance(fitted, true)) if len(fitted) and len(true) else np.nan


def compute_disagreement(velocities: list[NDArray]) -> NDArray:
    """Return (1 - the mean pairwise cosine of `velocities`) / 2 per cell: 0 if parallel, 0.5 if random, 1 if opposed.

    Zero vectors are excluded. The value is NaN for a cell with fewer than two non-zero vectors.
    """
    unit_sum, vector_count = np.zeros(velocities[0].shape), np.zeros(len(velocities[0]))
    for velocity in velocities:
        inverse_norms = compute_reciprocal(compute_row_norms(velocity))
        unit_sum += np.nan_to_num(velocity) * inverse_norms[:, None]
        vector_count += inverse_norms > 0
    pair_count = np.where(vector_count > 1, vector_count * (vector_count - 1), np.nan)
    return (1 - (compute_row_norms(unit_sum) ** 2 - vector_count) / pair_count) / 2
