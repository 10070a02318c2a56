"""Chunked access to a cells × genes layer, in memory or on disk."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

CHUNK_VALUES = 1 << 23
TILE_GENES = 16  # the HDF5 chunk width of a layer that is written gene by gene

# An array, an HDF5 dataset or a lazy matrix: it has a `shape`, and accepts a slice or ascending row indices.
Layer = Any
# Returns an uninitialised float32 layer of the requested shape, in memory or on disk.
Allocate = Callable[[tuple[int, int]], Layer]


def allocate_in_memory(shape: tuple[int, int]) -> NDArray:
    return np.empty(shape, np.float32)


def iter_row_chunks(n_rows: int, n_columns: int) -> Iterator[slice]:
    chunk_size = max(1, CHUNK_VALUES // max(n_columns, 1))
    return (slice(start, min(start + chunk_size, n_rows)) for start in range(0, n_rows, chunk_size))


def to_dense(values: Any) -> NDArray:
    """Return `values` as a contiguous float32 array, copying only if necessary."""
    return np.ascontiguousarray(values.toarray() if issparse(values) else values, dtype=np.float32)


def take_rows(layer: Layer, rows: NDArray, columns: Any = slice(None)) -> NDArray:
    """Return `layer[rows][:, columns]`, for `rows` in any order."""
    sorted_rows, order = np.unique(rows, return_inverse=True)
    chunks = iter_row_chunks(len(sorted_rows), layer.shape[1])
    return np.concatenate([to_dense(layer[sorted_rows[chunk]])[:, columns] for chunk in chunks])[order]


def find_finite_columns(layer: Layer) -> NDArray:
    return np.isfinite(sum(to_dense(layer[rows]).sum(0, dtype=np.float64) for rows in iter_row_chunks(*layer.shape)))


def fill_chunks(target: Layer, compute_rows: Callable[[slice], NDArray]) -> Layer:
    """Set each row chunk of `target` to `compute_rows(rows)`, and return `target`."""
    for rows in iter_row_chunks(*target.shape):
        target[rows] = compute_rows(rows)
    return target
