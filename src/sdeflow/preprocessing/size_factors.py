"""Per-cell size factors that a few dominant genes cannot distort."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from sdeflow.preprocessing.sparse_ops import compute_row_totals, count_cells_above

DOMINANT_SHARE = 0.02
DOMINANT_CELLS = 0.01
SMALL_PANEL_SHARE = 10  # relative to the mean gene's share; it sets the threshold below 500 genes
MIN_DOMINANT_COUNT = 5  # in a shallow cell, any single read is a large share
MAX_DOMINANT_GENES = 0.1


def find_dominant_genes(layers: list[csr_matrix]) -> NDArray:
    """Return the mask of the genes that exceed 2 % of the summed layers in over 1 % of the cells."""
    n_cells, n_genes = layers[0].shape
    share = max(DOMINANT_SHARE, SMALL_PANEL_SHARE / n_genes)
    dominant = np.zeros(n_genes, bool)
    # Iterate twice, because the largest genes inflate the totals and mask the next largest.
    for _ in range(2):
        library = sum(compute_row_totals(layer, ~dominant) for layer in layers)
        cell_counts = count_cells_above(layers, np.maximum(share * library, MIN_DOMINANT_COUNT))
        candidates = np.argsort(-cell_counts, kind="stable")[: int(MAX_DOMINANT_GENES * n_genes)]
        dominant[:] = False
        dominant[candidates] = cell_counts[candidates] > DOMINANT_CELLS * n_cells
    return dominant


def compute_size_factors(layer: csr_matrix, excluded_genes: NDArray) -> NDArray:
    """Return each cell's total without `excluded_genes`, divided by the median total."""
    totals = compute_row_totals(layer, ~excluded_genes)
    # Fall back to the full total for a cell that has only excluded genes.
    totals = np.where(totals > 0, totals, compute_row_totals(layer))
    return np.where(totals > 0, totals / (np.median(totals) or 1), 1)
