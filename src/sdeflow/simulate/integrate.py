"""Euler–Maruyama integration of the SDE. It shares no code with the estimators, because it is used to test them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

TimeFunction = Callable[[float], NDArray]  # maps a time to a (lineages, genes) array


def compute_sigmoid(x: NDArray | float) -> NDArray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def integrate_paths(
    cell_steps: NDArray,
    cell_paths: NDArray,
    path_lineages: NDArray,
    initial: NDArray,
    compute_alpha: TimeFunction,
    rates: NDArray,
    sigma: NDArray,
    dt: float,
    rng: np.random.Generator,
) -> NDArray:
    """Return the (2, cells, genes) unspliced and spliced abundances of cells sampled from paths of the SDE.

    Cell i is the state of path `cell_paths[i]` after `cell_steps[i]` steps. Path p uses row `path_lineages[p]` of the
    (2, lineages, genes) state `initial` and of `compute_alpha(t)`. `rates` (β and γ) and `sigma` are (2, genes).
    """
    path_lengths = np.zeros(len(path_lineages), int)
    np.maximum.at(path_lengths, cell_paths, cell_steps)
    # Sort by descending length, so that the unfinished paths are always a prefix.
    order = np.argsort(-path_lengths, kind="stable")
    cell_rows, lineages = np.argsort(order)[cell_paths], path_lineages[order]
    beta, gamma = (rates * dt).astype(np.float32)
    noise_scale = (sigma * np.sqrt(dt)).astype(np.float32)[:, None]
    state = initial.astype(np.float32)[:, lineages]
    cells = np.empty((2, len(cell_steps), state.shape[2]), np.float32)
    for step in range(cell_steps.max() + 1):
        cells[:, cell_steps == step] = state[:, cell_rows[cell_steps == step]]
        state = state[:, : np.count_nonzero(path_lengths > step)]
        u, s = state
        splicing_flux = beta * u
        u += (compute_alpha(step * dt) * dt).astype(np.float32)[lineages[: len(u)]] - splicing_flux
        s += splicing_flux - gamma * s
        if noise_scale.any():
            state += noise_scale * rng.standard_normal(state.shape, dtype=np.float32)
        np.maximum(state, 0, out=state)
    return cells
