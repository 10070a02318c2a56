"""The counts of a block of genes in a set of cells, and their means in every bootstrap draw.

Every estimate has a leading axis of *draws*. Draw 0 holds all cells, and every other draw a random half of the cells
at every time point. The deviation of a half-sample estimate from the full-sample estimate has the same variance as
the full-sample estimate itself (McCarthy 1969).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from sdeflow import keys
from sdeflow.chunks import iter_row_chunks
from sdeflow.kinetics.half_samples import HalfSamples


@dataclass(frozen=True)
class CellSet:
    """The cells of one fit."""

    weights: csr_matrix  # smoothing matrix: row i averages cell i and its neighbours
    hours: NDArray
    size_factors: NDArray
    n_bootstrap: int
    seed: int

    @cached_property
    def times(self) -> NDArray:
        return np.unique(self.hours)

    @cached_property
    def indices_by_time(self) -> list[NDArray]:
        return [np.flatnonzero(self.hours == time) for time in self.times]

    @cached_property
    def draws(self) -> NDArray:
        """The (draws, cells) membership mask."""
        rng = np.random.default_rng(self.seed)
        mask = np.ones((1 + self.n_bootstrap, len(self.hours)), bool)
        for indices in self.indices_by_time:
            half_mask = np.broadcast_to(np.arange(len(indices)) % 2 == 0, (self.n_bootstrap, len(indices)))
            mask[1:, indices] = rng.permuted(half_mask, axis=1)
        return mask

    @cached_property
    def half_samples(self) -> HalfSamples:
        return HalfSamples(self.weights, self.draws[1:])

    def average_by_time(self, values: NDArray) -> NDArray:
        """Reduce (cells, genes) `values` to (draws, times, genes) means."""
        means = np.zeros((len(self.draws), len(self.times), values.shape[1]))
        for time_index, indices in enumerate(self.indices_by_time):
            for chunk in iter_row_chunks(len(indices), len(self.draws) + values.shape[1]):
                rows = indices[chunk]
                means[:, time_index] += self.draws[:, rows].astype(float) @ values[rows].astype(float)
            means[:, time_index] /= self.draws[:, indices].sum(1, keepdims=True)
        return means

    def pool_times(self, means: NDArray) -> NDArray:
        """Reduce (draws, times, genes) `means` to (draws, genes) means over all cells."""
        return np.average(means, axis=1, weights=[len(indices) for indices in self.indices_by_time])


@dataclass(frozen=True)
class GeneBlock:
    cells: CellSet
    counts: Mapping[str, NDArray]  # (cells, genes) by layer; size-normalised, not smoothed
    _smoothed: dict[str, NDArray] = field(default_factory=dict)

    @property
    def has_splicing(self) -> bool:
        return keys.SPLICED in self.counts

    @property
    def is_crossed(self) -> bool:
        """Whether the counts are split by both splicing state and label (uu, ul, su, sl)."""
        return keys.SPLICED_NEW in self.counts

    def smooth_layer(self, layer: str) -> NDArray:
        """Return the (cells, genes) neighbourhood means of `layer`, which are cached."""
        if layer not in self._smoothed:
            self._smoothed[layer] = self.cells.weights @ self.counts[layer]
        return self._smoothed[layer]

    def average_layer(self, layer: str) -> NDArray:
        """Return the (draws, times, genes) means of `layer`."""
        return self.cells.average_by_time(self.counts[layer])
