"""The two simulations of the SDEvelo paper, whose layers are continuous abundances instead of counts."""

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from sdeflow import keys
from sdeflow.simulate.integrate import compute_sigmoid, integrate_paths
from sdeflow.simulate.truth import build_simulated_adata

ODE_RATES = 5.0, 0.3, 0.5  # α, β, γ
ODE_SWITCH_TIMES = 0.4, 0.7, 1.0, 0.1  # as fractions of the last time
SDE_STEPS = 200
SDE_STEEPNESS = 100.0
SDE_BRANCH_TIME = 0.3


def ode(n_cells: int = 500, n_genes: int = 100, noise: float = 0.1, seed: int = 0) -> AnnData:
    """Simulate the paper's ODE (Eq. 8–9) at the event times of a Poisson process, with Gaussian noise.

    The layers are abundances, so preprocess them with `normalize=False`.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the data.
    noise
        The standard deviation of the noise, as a fraction of the gene's 99th percentile.
    seed
        The random seed.

    Returns
    -------
    An AnnData with the layers `spliced`, `unspliced` and `true_velocity`, `obs["true_t"]`, and the `var` columns
    `true_alpha`, `true_beta`, `true_gamma` and `true_t_` (the switch time).

    Examples
    --------
    >>> import sdeflow
    >>> sdeflow.simulate.ode(n_cells=50, n_genes=4).shape
    (50, 4)
    """
    rng = np.random.default_rng(seed)
    alpha, beta, gamma = ODE_RATES
    time = np.concatenate([[0], np.cumsum(rng.exponential(0.1, n_cells - 1))])
    switch_time = time[np.searchsorted(time, np.resize(ODE_SWITCH_TIMES, n_genes) * time[-1]) - 1]

    def solve_induction(elapsed: NDArray) -> NDArray:
        u_decay, s_decay = np.exp(-beta * elapsed), np.exp(-gamma * elapsed)
        return alpha * np.stack([(1 - u_decay) / beta, (1 - s_decay) / gamma + (s_decay - u_decay) / (gamma - beta)])

    # The equations are linear, so repression equals the subtraction of a delayed induction.
    exact = solve_induction(time[:, None]) - solve_induction(np.maximum(time[:, None] - switch_time, 0))
    noise_sd = noise * np.percentile(exact, 99, axis=1, keepdims=True)
    u, s = np.maximum(exact + noise_sd * rng.standard_normal(exact.shape), 0)
    layers = {keys.UNSPLICED: u, keys.SPLICED: s, keys.TRUE_VELOCITY: beta * exact[0] - gamma * exact[1]}
    var = {keys.TRUE_ALPHA: alpha, keys.TRUE_BETA: beta, keys.TRUE_GAMMA: gamma, keys.TRUE_SWITCH_TIME: switch_time}
    return build_simulated_adata("ODE", layers, {keys.TRUE_TIME: time}, var)


def sde(
    n_cells: int = 2000,
    n_genes: int = 100,
    n_paths: int | None = None,
    time_skew: float = 1.0,
    n_lineages: int = 1,
    seed: int = 0,
) -> AnnData:
    """Simulate the paper's SDE (Eq. 1) with Δt = 0.005 and the paper's random rates.

    The layers are abundances, so preprocess them with `normalize=False`.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the data.
    n_paths
        The number of paths along which the cells are evenly spaced. The paper takes all 200 steps of 10 paths.
        None gives every cell an independent path and a random time.
    time_skew
        With `n_paths=None`, times follow Beta(`time_skew`, 1).
    n_lineages
        The number of lineages. They have independent switch times for the genes that are still on at t = 0.3.
    seed
        The random seed.

    Returns
    -------
    An AnnData with the layers `spliced`, `unspliced` and `true_velocity`, the `obs` columns `true_t` and `true_state`
    (the lineage), and the `var` columns `true_alpha`, `true_beta`, `true_gamma`, `true_sigma_1`, `true_sigma_2` and
    `true_t_` (the switch time in the first lineage).

    Examples
    --------
    >>> import sdeflow
    >>> sdeflow.simulate.sde(n_cells=50, n_genes=4, n_lineages=2).obs["true_state"].nunique()
    2
    """
    rng = np.random.default_rng(seed)
    switch_time = rng.uniform(0.2, 0.8, n_genes)
    alpha = 2 + 10 * rng.random(n_genes) * rng.random(n_genes)
    rates, sigma, offset = (rng.uniform(low, high, (2, n_genes)) for low, high in ((2, 12), (0, 2), (0, 0.1)))
    if n_paths is None:
        paths, times = np.arange(n_cells), rng.beta(time_skew, 1, n_cells)
        steps = np.minimum(times * SDE_STEPS, SDE_STEPS - 1).astype(int)
    else:
        paths, steps = np.divmod(np.arange(n_cells) * n_paths * SDE_STEPS // n_cells, SDE_STEPS)
    branch_switch_times = rng.uniform(SDE_BRANCH_TIME, 1, (n_lineages - 1, n_genes))
    switch_times = np.vstack([switch_time, np.where(switch_time > SDE_BRANCH_TIME, branch_switch_times, switch_time)])

    def compute_alpha(time: float) -> NDArray:
        return alpha * compute_sigmoid(SDE_STEEPNESS * (switch_times - time))

    lineages, initial = np.arange(paths.max() + 1) % n_lineages, np.zeros((2, n_lineages, n_genes))
    u, s = integrate_paths(steps, paths, lineages, initial, compute_alpha, rates, sigma, 1 / SDE_STEPS, rng)
    beta, gamma = rates
    layers = {keys.UNSPLICED: u + offset[0], keys.SPLICED: s + offset[1], keys.TRUE_VELOCITY: beta * u - gamma * s}
    obs = {keys.TRUE_TIME: steps / SDE_STEPS, keys.TRUE_STATE: lineages[paths]}
    var = {keys.TRUE_ALPHA: alpha, keys.TRUE_BETA: beta, keys.TRUE_GAMMA: gamma, keys.TRUE_SWITCH_TIME: switch_time}
    var |= {keys.TRUE_SIGMA_UNSPLICED: sigma[0], keys.TRUE_SIGMA_SPLICED: sigma[1]}
    return build_simulated_adata("SDE", layers, obs, var)
