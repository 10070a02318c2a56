"""The vectorised half-sample kernels against a dense reference implementation."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

from sdeflow.kinetics.half_samples import MAX_SCORE, N_BINS, HalfSamples


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(5, 60), st.integers(1, 45), st.sampled_from([0.0, 0.05, 0.5, 20.0]))
def test_draw_ranks_by_excluded_cells_and_averages_included_cells(seed, n_cells, n_draws, depth):
    rng = np.random.default_rng(seed)
    adjacency = (rng.random((n_cells, n_cells)) < 0.3) | np.eye(n_cells, dtype=bool)
    draws, n_extreme = rng.random((n_draws, n_cells)) < 0.5, int(rng.integers(1, n_cells + 1))
    x, y = rng.poisson(depth, (2, n_cells)).astype(np.float32)
    score = (rng.random(n_cells) * (x > 0)).astype(np.float32)

    half_samples = HalfSamples(csr_matrix(adjacency), draws)
    actual = half_samples.compute_extreme_moments(x, y, score, n_extreme)

    def average_neighbors(values, mask):
        return (adjacency & mask) @ values.astype(float) / np.maximum((adjacency & mask).sum(1), 1)

    for index, in_draw in enumerate(draws):
        bins = np.floor(np.sqrt(average_neighbors(score, ~in_draw) / MAX_SCORE) * N_BINS)
        selected = half_samples.order[np.sort(np.argsort(-bins[half_samples.order], kind="stable")[:n_extreme])]
        expected = [average_neighbors(values, in_draw)[selected] for values in (x, y, x * y, x * x)]
        np.testing.assert_allclose(actual[:, index], expected, rtol=1e-5)  # float32 sums
