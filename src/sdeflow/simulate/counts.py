"""Sample sparse counts from abundances, with the technical artefacts of a sequencing experiment."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from sdeflow import keys
from sdeflow.simulate.truth import build_simulated_adata

CHUNK_CELLS = 2000
UNSPLICED_CAPTURE = 0.25
AMBIENT_UNSPLICED_FACTOR = 0.2  # ambient RNA is mostly spliced
MAX_TRUE_VELOCITY_VALUES = 100_000_000  # cells × genes; the layer is dense


@dataclass(frozen=True)
class Sequencing:
    """The observation model. `branching` documents the fields."""

    depth: float = 3.0
    depth_spread: float = 0.35
    overdispersion: float = 0.1
    doublets: float = 0.0
    mixed: float = 0.0
    ambient: float = 0.0
    n_batches: int = 1
    grid: bool = False


def sample_counts(
    simulator_name: str,
    states: NDArray,
    velocity: NDArray,
    cell_states: NDArray,
    obs: Mapping,
    var: Mapping,
    sequencing: Sequencing,
    rng: np.random.Generator,
) -> AnnData:
    """Sample the counts of cells whose mean abundances are `states[cell_states]`. `states` is (states, 2, genes).

    The (states, genes) true `velocity` and the true splicing rate are converted to the scale of the counts.
    """
    n_cells, n_genes, obs, var = len(cell_states), states.shape[2], dict(obs), dict(var)
    scale = sequencing.depth / np.median(states[:, 1].mean(1)[cell_states])
    capture = UNSPLICED_CAPTURE * rng.lognormal(0, 0.5, n_genes)
    states = (states * scale * np.stack([capture, np.ones(n_genes)])).astype(np.float32)
    ambient_profile = np.tensordot(np.bincount(cell_states, minlength=len(states)) / n_cells, states, 1)
    ambient_profile[0] *= AMBIENT_UNSPLICED_FACTOR

    depth = rng.lognormal(0, sequencing.depth_spread, n_cells)
    is_doublet, is_spot = rng.random(n_cells) < sequencing.doublets, rng.random(n_cells) < sequencing.mixed
    second_fraction = np.where(is_spot, rng.random(n_cells), 0)
    first_depth = depth * (1 - second_fraction)
    second_depth = np.where(is_doublet, rng.permutation(depth), 0) + depth * second_fraction
    second_states = rng.permutation(cell_states)
    ambient_depth = sequencing.ambient / (1 - sequencing.ambient) * rng.gamma(4, 1 / 4, n_cells)
    batches = rng.integers(sequencing.n_batches, size=n_cells)
    batch_capture = rng.lognormal(0, [[0.4], [0.15]], (sequencing.n_batches, 2, n_genes))
    batch_capture[:, 0] *= rng.uniform(0.4, 1, (sequencing.n_batches, 1))
    batch_capture[0] = 1

    chunks = []
    for start in range(0, n_cells, CHUNK_CELLS):
        rows = slice(start, start + CHUNK_CELLS)
        mean = states[cell_states[rows]] * first_depth[rows, None, None]
        if second_depth.any():
            mean += states[second_states[rows]] * second_depth[rows, None, None]
        if sequencing.overdispersion:
            mean *= rng.gamma(1 / sequencing.overdispersion, sequencing.overdispersion, (len(mean), 1, n_genes))
        counts = rng.poisson((mean + ambient_profile * ambient_depth[rows, None, None]) * batch_capture[batches[rows]])
        chunks.append([sparse.csr_matrix(counts[:, layer].astype(np.float32)) for layer in range(2)])
    u, s = (sparse.vstack(layer, format="csr") for layer in zip(*chunks, strict=True))

    layers = {keys.UNSPLICED: u, keys.SPLICED: s}
    if n_cells * n_genes <= MAX_TRUE_VELOCITY_VALUES:
        layers[keys.TRUE_VELOCITY] = (velocity * scale).astype(np.float32)[cell_states]
    if keys.TRUE_BETA in var:
        var[keys.TRUE_BETA] = var[keys.TRUE_BETA] / capture
    if sequencing.n_batches > 1:
        obs["batch"] = pd.Categorical([f"batch {index + 1}" for index in batches])
    adata = build_simulated_adata(simulator_name, layers, obs, var)
    if sequencing.grid:
        rank = np.argsort(np.argsort(cell_states, kind="stable"))
        adata.obsm[keys.SPATIAL] = np.column_stack(np.divmod(rank, int(np.sqrt(n_cells)))).astype(float)
    return adata
