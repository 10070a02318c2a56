"""Cross-boundary direction correctness (CBDir): the agreement of velocities with known cluster transitions."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sdeflow import keys
from sdeflow.accessors import format_label, get_labels
from sdeflow.errors import SdeflowError
from sdeflow.evaluation.vectors import compute_row_cosines
from sdeflow.preprocessing.embedding import ensure_embedding
from sdeflow.tools.graph.velocity import get_neighbor_pattern, get_projection

Transitions = Iterable[Sequence[object]]

N_RESAMPLES = 1000
INTERVAL_PERCENTILES = (2.5, 97.5)
SCORE_COLUMNS = [f"{score}{suffix}" for score in ("cbdir", "cbdir_pca") for suffix in ("", "_low", "_high")]


def transition_scores(
    adata: AnnData, clusters: str, transitions: Transitions, embedding: str | None = None, seed: int = 0
) -> pd.DataFrame:
    """Compute the cross-boundary direction correctness (CBDir) of known transitions.

    A boundary cell is a cell of the source cluster with a neighbour in the target. Its score is the mean cosine between
    its projected velocity and the displacements to those neighbours, or 0 if its velocity is zero.

    Parameters
    ----------
    adata
        Data with `layers["sde_velocity"]`. The embedding, the velocity graph and its projections are added if missing.
    clusters
        The `obs` column of cluster labels.
    transitions
        The known (source, target) pairs of labels.
    embedding
        The `obsm` key of the embedding. None selects the default embedding.
    seed
        The random seed of the bootstrap.

    Returns
    -------
    One row per transition. `cbdir` (in the embedding) and `cbdir_pca` (in PCA space) are means over the `n_cells`
    boundary cells, of which `n_directed` have a non-zero velocity. The suffixes `_low` and `_high` mark the bounds of
    95 % bootstrap intervals. Clusters that are not adjacent score NaN. A data set's CBDir is the mean of `cbdir`.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.branching(n_cells=300, n_genes=50, depth=20)
    >>> sdeflow.pp.preprocess(adata, embed=False)
    >>> adata.layers["sde_velocity"] = adata.layers["true_velocity"]
    >>> scores = sdeflow.evaluation.transition_scores(adata, "clusters", [("Progenitor", "Precursor")], "X_pca")
    >>> bool(scores["cbdir"].mean() > 0)
    True
    """
    labels = get_labels(adata, clusters)
    pairs = encode_transitions(labels, transitions)
    spaces = {"cbdir": ensure_embedding(adata, embedding)} | ({"cbdir_pca": keys.PCA} if keys.PCA in adata.obsm else {})
    fields = {score: (np.asarray(adata.obsm[key]), get_projection(adata, key)) for score, key in spaces.items()}
    cells, neighbors = get_neighbor_pattern(adata).nonzero()
    cell_codes, neighbor_codes = labels.codes[cells], labels.codes[neighbors]
    rng = np.random.default_rng(seed)

    rows = []
    for source, target in pairs:
        is_crossing = (cell_codes == source) & (neighbor_codes == target)
        tails, heads = cells[is_crossing], neighbors[is_crossing]
        boundary, boundary_indices = np.unique(tails, return_inverse=True)
        row = {"source": labels.categories[source], "target": labels.categories[target], "n_cells": len(boundary)}
        row["n_directed"] = np.count_nonzero(fields["cbdir"][1][boundary].any(1))
        for score, (points, velocities) in fields.items() if len(boundary) else ():
            cosines = compute_row_cosines(points[heads] - points[tails], velocities[tails])
            cell_scores = np.bincount(boundary_indices, cosines) / np.bincount(boundary_indices)
            means = [rng.choice(cell_scores, len(boundary)).mean() for _ in range(N_RESAMPLES)]
            row[score] = cell_scores.mean()
            row[f"{score}_low"], row[f"{score}_high"] = np.percentile(means, INTERVAL_PERCENTILES)
        rows.append(row)
    return pd.DataFrame(rows, columns=["source", "target", "n_cells", "n_directed", *SCORE_COLUMNS])


def encode_transitions(labels: pd.Categorical, transitions: Transitions) -> list[tuple[int, int]]:
    """Return the category codes of every (source, target) pair. Raise for a malformed pair or an unknown label."""
    pairs, categories = [], labels.categories
    for pair in transitions:
        if isinstance(pair, str) or len(pair) != 2:
            raise SdeflowError(f"Transition {pair!r} is not a pair. Write it as [source, target].")
        names = [format_label(label) for label in pair]
        if unknown := [name for name in names if name not in categories]:
            raise SdeflowError(f"Unknown cluster '{unknown[0]}' in transitions. Use one of: {', '.join(categories)}.")
        pairs.append((categories.get_loc(names[0]), categories.get_loc(names[1])))
    return pairs
