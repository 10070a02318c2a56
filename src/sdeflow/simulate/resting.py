"""Simulated counts of cell types at steady state: the negative controls."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from sdeflow.simulate.counts import Sequencing, sample_counts

GRADIENT_STEPS = 50


def steady_state(
    n_cells: int = 2000,
    n_genes: int = 500,
    n_types: int = 5,
    n_modules: int = 0,
    seed: int = 0,
    *,
    depth: float = Sequencing.depth,
    depth_spread: float = Sequencing.depth_spread,
    overdispersion: float = Sequencing.overdispersion,
    doublets: float = Sequencing.doublets,
    mixed: float = Sequencing.mixed,
    ambient: float = Sequencing.ambient,
    n_batches: int = Sequencing.n_batches,
    grid: bool = Sequencing.grid,
) -> AnnData:
    """Simulate counts of cell types with zero velocity, which differ in rates, size and unspliced fraction.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the data.
    n_types
        The number of cell types.
    n_modules
        If positive, the cells of every type lie on a static gradient, along which this many gene modules vary
        independently in expression and in unspliced fraction.
    seed
        The random seed.
    depth, depth_spread, overdispersion, doublets, mixed, ambient, n_batches, grid
        The observation model, as in `branching`.

    Returns
    -------
    An AnnData with the sparse layers `spliced` and `unspliced`, `obs["clusters"]`, and (up to 10⁸ values) the layer
    `true_velocity`, which is 0.

    Examples
    --------
    >>> import sdeflow
    >>> sdeflow.simulate.steady_state(n_cells=100, n_genes=20, n_types=2).obs["clusters"].nunique()
    2
    """
    sequencing = Sequencing(depth, depth_spread, overdispersion, doublets, mixed, ambient, n_batches, grid)
    rng = np.random.default_rng(seed)
    reference_state = rng.lognormal(0, 1, (1, n_genes)) * rng.lognormal(0, np.array([[0.5], [0]]), (2, n_genes))
    states = sample_steady_states(reference_state, n_types, rng)
    cell_states = cell_types = rng.choice(n_types, n_cells, p=rng.dirichlet(np.full(n_types, 5.0)))
    if n_modules:
        states = (states[:, None] * _sample_gradient(n_modules, n_genes, rng)).reshape(-1, 2, n_genes)
        cell_states = cell_types * GRADIENT_STEPS + rng.integers(GRADIENT_STEPS, size=n_cells)
    obs = {"clusters": pd.Categorical([f"Type {index + 1}" for index in cell_types])}
    return sample_counts("steady state", states, np.zeros_like(states[:, 1]), cell_states, obs, {}, sequencing, rng)


def sample_steady_states(reference: NDArray, n_types: int, rng: np.random.Generator) -> NDArray:
    """Return (types, 2, genes) states (α/β, α/γ), with rates log-normal around those of the (2, genes) `reference`."""
    is_marker = rng.random((n_types, 1, reference.shape[1])) < 0.3
    alpha = rng.lognormal(0, np.where(is_marker, 1.2, 0.2))
    rates = rng.lognormal(0, 0.3, (n_types, *reference.shape))
    size, unspliced_factor = rng.lognormal(0, 0.3, (2, n_types))
    return reference * alpha / rates * np.column_stack([size * unspliced_factor, size])[:, :, None]


def _sample_gradient(n_modules: int, n_genes: int, rng: np.random.Generator) -> NDArray:
    """Return (GRADIENT_STEPS, 2, genes) factors for the unspliced and spliced abundances."""
    position = np.linspace(0, 1, GRADIENT_STEPS)[:, None, None]
    waves = np.cos(2 * np.pi * (rng.uniform(0.3, 1, (2, n_modules)) * position + rng.random((2, n_modules))))
    gene_waves = waves[:, :, rng.integers(n_modules, size=n_genes)]
    log_expression, log_ratio = gene_waves.transpose(1, 0, 2) * rng.uniform(0.5, 1, n_genes)
    return np.exp(np.stack([log_expression + 0.4 * log_ratio, log_expression], axis=1))
