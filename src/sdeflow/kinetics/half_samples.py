"""Select one gene's extreme cells and compute their moments, in all bootstrap draws at once.

Noise alone can make a cell extreme, which biases a slope. Every draw therefore ranks the cells by their neighbours
outside the draw, and computes the moments from their neighbours inside it. The inner loops run over draws so that
they vectorise, and skip neighbours with zero counts.
"""

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import reverse_cuthill_mckee

N_BINS = 1024  # cells are ranked by the square root of their score, quantised into this many bins
MAX_SCORE = 4.0  # twice the highest mean score of a full neighbourhood
UNROLL_FACTOR = 4  # neighbours per iteration of `_sum_in_draws`

# CSR indptr and indices; the (cells, draws) membership mask; the (cells, draws) number of neighbours in the draw
Graph = tuple[NDArray, NDArray, NDArray, NDArray]


class HalfSamples:
    """The neighbour graph `weights`, combined with the (draws, cells) membership mask `draws`."""

    def __init__(self, weights: csr_matrix, draws: NDArray) -> None:
        # Reordering puts neighbours close in memory, which keeps their rows in the CPU cache.
        self.order = reverse_cuthill_mckee(weights, symmetric_mode=True)
        weights, in_draw = weights[self.order][:, self.order], np.ascontiguousarray(draws.T[self.order], np.uint8)
        n_in_draw = csr_matrix((np.ones(weights.nnz, np.int16), weights.indices, weights.indptr)) @ in_draw
        self.graph = weights.indptr, weights.indices.astype(np.uint32), in_draw, n_in_draw

    def compute_extreme_moments(self, x: NDArray, y: NDArray, score: NDArray, n_extreme: int) -> NDArray:
        """Return the (4, draws, n_extreme) neighbourhood means of x, y, xy and x² at the highest mean `score`."""
        x, y, shape = x[self.order], y[self.order], self.graph[2].shape
        # Allocated outside numba, because NumPy requests huge pages.
        bins, means = np.empty(shape, np.int16), np.empty((4, shape[1], n_extreme), np.float32)
        _bin_scores(self.graph, score[self.order], bins)
        _average_cells(self.graph, np.stack([x, y, x * y, x * x]), bins, *_find_cutoffs(bins, n_extreme), means)
        return means.astype(float)


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _sum_in_draws(graph: Graph, cell: int, values: NDArray, buffer: NDArray, sums: NDArray) -> np.float32:
    """Write to `sums` every draw's sum of `values` over the neighbours of `cell`. Return the sum over all of them."""
    indptr, indices, mask, _ = graph
    n_nonzero, total = 0, np.float32(0)
    for edge in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
        # Branch-free compaction of the neighbours with non-zero values into `buffer`
        buffer[np.uint64(n_nonzero)] = indices[edge]
        n_nonzero += values[indices[edge]] != 0
        total += values[indices[edge]]
    for draw in range(len(sums)):
        sums[draw] = 0
    for start in range(0, n_nonzero, UNROLL_FACTOR):
        a, b, c, d = buffer[start], buffer[start + 1], buffer[start + 2], buffer[start + 3]
        # Entries beyond `n_nonzero` are stale, and are zeroed without a branch.
        x_a, x_b = values[a], values[b] * np.float32(start + 1 < n_nonzero)
        x_c, x_d = values[c] * np.float32(start + 2 < n_nonzero), values[d] * np.float32(start + 3 < n_nonzero)
        for draw in range(len(sums)):
            sums[draw] += x_a * mask[a, draw] + x_b * mask[b, draw] + x_c * mask[c, draw] + x_d * mask[d, draw]
    return total


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _bin_scores(graph: Graph, score: NDArray, bins: NDArray) -> None:
    """Write to the (cells, draws) `bins` the quantised mean `score` of the neighbours outside the draw."""
    degrees, n_in_draw = np.diff(graph[0]), graph[3]
    sums, buffer = np.empty(bins.shape[1], np.float32), np.zeros(degrees.max() + UNROLL_FACTOR, np.uint32)
    for cell in range(len(bins)):
        total, degree = _sum_in_draws(graph, cell, score, buffer, sums), np.float32(degrees[cell])
        for draw in range(len(sums)):
            mean = max(total - sums[draw], np.float32(0)) / max(degree - n_in_draw[cell, draw], np.float32(1))
            bins[cell, draw] = np.int32(min(np.sqrt(mean * np.float32(N_BINS**2 / MAX_SCORE)), np.float32(N_BINS - 1)))


@numba.njit(cache=True, nogil=True)
def _find_cutoffs(bins: NDArray, n_extreme: int) -> tuple[NDArray, NDArray]:
    """Return, per draw, the lowest bin of the `n_extreme` highest cells, and how many of those cells are in it."""
    n_cells, n_draws = bins.shape
    histogram = np.zeros((N_BINS, n_draws), np.int32)
    for cell in range(n_cells):
        for draw in range(n_draws):
            histogram[np.uint16(bins[cell, draw]), draw] += 1
    cutoffs, n_ties = np.full(n_draws, N_BINS - 1, np.int16), np.full(n_draws, n_extreme)
    for draw in range(n_draws):
        while histogram[cutoffs[draw], draw] < n_ties[draw]:
            n_ties[draw] -= histogram[cutoffs[draw], draw]
            cutoffs[draw] -= 1
    return cutoffs, n_ties


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _average_cells(
    graph: Graph, values: NDArray, bins: NDArray, cutoffs: NDArray, n_ties: NDArray, out: NDArray
) -> None:
    """Write to `out` the in-draw neighbourhood means of every row of `values`, for the cells that reach `cutoffs`."""
    (n_cells, n_draws), n_in_draw = bins.shape, graph[3]
    n_written, selecting_draws = np.zeros(n_draws, np.uint64), np.empty(n_draws, np.uint64)
    sums, buffer = np.empty(n_draws, np.float32), np.zeros(np.diff(graph[0]).max() + UNROLL_FACTOR, np.uint32)
    for cell in range(n_cells):
        margin, n_selecting = np.int16(-1), 0
        for draw in range(n_draws):
            margin = max(margin, np.int16(bins[cell, draw] - cutoffs[draw]))
        # Branch-free compaction of the draws that select this cell
        for draw in range(n_draws if margin >= 0 else 0):
            is_tied = (bins[cell, draw] == cutoffs[draw]) & (n_ties[draw] > 0)
            n_ties[draw] -= is_tied
            selecting_draws[np.uint64(n_selecting)] = draw
            n_selecting += is_tied | (bins[cell, draw] > cutoffs[draw])
        for row in range(len(values) if n_selecting else 0):
            _sum_in_draws(graph, cell, values[row], buffer, sums)
            for index in range(n_selecting):
                target = selecting_draws[index]
                out[row, target, n_written[target]] = sums[target] / max(np.float32(n_in_draw[cell, target]), 1)
        for index in range(n_selecting):
            n_written[selecting_draws[index]] += 1
