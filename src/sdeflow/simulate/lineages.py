"""Simulated counts of cells on a linear, branching, converging or cyclic trajectory."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from sdeflow import keys
from sdeflow.config.validation import validate_choice
from sdeflow.simulate.counts import Sequencing, sample_counts
from sdeflow.simulate.integrate import TimeFunction, compute_sigmoid, integrate_paths
from sdeflow.simulate.resting import sample_steady_states

N_STEPS = 400
STEEPNESS = 60.0
BASAL_ACTIVITY = 0.05  # relative transcription rate of a gene that is off
JUNCTION_TIME = 0.45
BOOST_TIME, BOOST_FACTOR = 0.7, 5.0
N_GLOBINS, GLOBIN_TIME = 6, 0.4
LINEAGE_COUNTS = {"line": 1, "cycle": 1, "branch": 2, "converge": 2}


def branching(
    n_cells: int = 3000,
    n_genes: int = 500,
    shape: Literal["branch", "line", "converge", "cycle"] = "branch",
    start_on: float = 0.5,
    time_skew: float = 1.0,
    speed: float = 1.0,
    boosted: float = 0.0,
    globins: float = 0.0,
    resting_types: int = 0,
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
    """Simulate counts of cells on the SDE's mean path, with genes that switch on and off in every lineage.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the data.
    shape
        The topology of the trajectory.
    start_on
        The fraction of genes that are on at time 0.
    time_skew
        Times follow Beta(`time_skew`, 1).
    speed
        Splicing and degradation rates are `speed` × U(2, 12).
    boosted
        The fraction of genes whose transcription rate rises fivefold at time 0.7.
    globins
        If positive, six genes are induced late and reach this fraction of the spliced RNA.
    resting_types
        The number of unrelated cell types at steady state. If positive, they make up half of the cells.
    seed
        The random seed.
    depth
        The mean spliced count per gene in the median cell.
    depth_spread
        The standard deviation of the log depth between cells.
    overdispersion
        The squared coefficient of variation of a gene between cells in the same state.
    doublets
        The fraction of cells that include a second, random cell.
    mixed
        The fraction of cells that are spots: two random cells in a random proportion.
    ambient
        The mean fraction of a cell's counts that is ambient RNA.
    n_batches
        The number of batches. They differ in every gene's capture efficiency, most of all for unspliced RNA.
    grid
        Whether to set `obsm["spatial"]` to grid coordinates, in the order of the cells' states.

    Returns
    -------
    An AnnData with the sparse layers `spliced` and `unspliced`, the layer `true_velocity` (up to 10⁸ values), the `obs`
    columns `clusters`, `true_t` and (with several batches) `batch`, and the `var` columns `true_beta` and `true_gamma`.

    Examples
    --------
    >>> import sdeflow
    >>> list(sdeflow.simulate.branching(n_cells=100, n_genes=20).obs["clusters"].cat.categories)
    ['Fate A', 'Fate B', 'Precursor', 'Progenitor']
    """
    validate_choice("shape", shape, LINEAGE_COUNTS)
    sequencing = Sequencing(depth, depth_spread, overdispersion, doublets, mixed, ambient, n_batches, grid)
    rng = np.random.default_rng(seed)
    n_lineages, rates = LINEAGE_COUNTS[shape], speed * rng.uniform(2, 12, (2, n_genes))
    max_alpha = rng.lognormal(0, 1, n_genes) * rates[1]
    compute_activity = _sample_activity(shape, n_genes, start_on, rng)
    boost = np.where(rng.random(n_genes) < boosted, BOOST_FACTOR - 1, 0)
    is_globin = np.arange(n_genes) < (N_GLOBINS if globins else 0)

    def compute_alpha(time: float) -> NDArray:
        activity = BASAL_ACTIVITY + (1 - BASAL_ACTIVITY) * compute_activity(time)
        activity *= 1 + boost * compute_sigmoid(STEEPNESS * (time - BOOST_TIME))
        return max_alpha * np.where(is_globin, 1e-3 + compute_sigmoid(STEEPNESS / 4 * (time - GLOBIN_TIME)), activity)

    # A cycle has no origin, so its first three periods are discarded.
    burn_in = 3 * N_STEPS if shape == "cycle" else 0
    paths, steps = np.divmod(np.arange(n_lineages * N_STEPS), N_STEPS)
    initial, lineages, sigma = compute_alpha(0) / rates[:, None], np.arange(n_lineages), np.zeros_like(rates)
    states = integrate_paths(burn_in + steps, paths, lineages, initial, compute_alpha, rates, sigma, 1 / N_STEPS, rng)
    if globins:
        final = states[1, -1]
        states[:, :, is_globin] *= globins / (1 - globins) * final[~is_globin].sum() / final[is_globin].sum()
    velocity, states = rates[0] * states[0] - rates[1] * states[1], states.transpose(1, 0, 2)
    times, labels = steps / N_STEPS, _assign_clusters(shape, paths, steps / N_STEPS)

    cell_steps = np.minimum(rng.beta(time_skew, 1, n_cells) * N_STEPS, N_STEPS - 1).astype(int)
    cell_states = rng.integers(n_lineages, size=n_cells) * N_STEPS + cell_steps
    if resting_types:
        cell_states[::2] = len(states) + rng.integers(resting_types, size=len(cell_states[::2]))
        states = np.concatenate([states, sample_steady_states(states.mean(0), resting_types, rng)])
        velocity = np.pad(velocity, ((0, resting_types), (0, 0)))
        times = np.append(times, np.full(resting_types, np.nan))
        labels = np.append(labels, [f"Resting {index + 1}" for index in range(resting_types)])
    obs = {"clusters": pd.Categorical(labels[cell_states]), keys.TRUE_TIME: times[cell_states]}
    var = {keys.TRUE_BETA: rates[0], keys.TRUE_GAMMA: rates[1]}
    return sample_counts(shape, states, velocity, cell_states, obs, var, sequencing, rng)


def _sample_activity(shape: str, n_genes: int, start_on: float, rng: np.random.Generator) -> TimeFunction:
    """Return the genes' activities, from 0 to 1, as a function of time.

    In a cycle, every gene has a random phase. Otherwise it toggles up to twice, and two lineages share all toggles on
    their common path and half of the others.
    """
    if shape == "cycle":
        phase = rng.random((1, n_genes))
        return lambda time: compute_sigmoid(STEEPNESS / (2 * np.pi) * np.cos(2 * np.pi * (time - phase)))
    toggle_times = rng.uniform(0, 0.9, (LINEAGE_COUNTS[shape], 2, n_genes))
    toggle_times[rng.random(toggle_times.shape) < 0.4] = 10  # after the simulation ends
    is_on = np.tile(rng.random(n_genes) < start_on, (len(toggle_times), 1))
    is_shared = rng.random(n_genes) < 0.5
    if shape == "branch":
        first, second = toggle_times
        second = np.where(second < JUNCTION_TIME, JUNCTION_TIME + second / 2, second)
        toggle_times[1] = np.where(is_shared | (first < JUNCTION_TIME), first, second)
    if shape == "converge":
        is_on[1] = np.where(is_shared, is_on[0], rng.random(n_genes) < start_on)
    merge_time = rng.uniform(0.1, JUNCTION_TIME, n_genes)

    def compute_activity(time: float) -> NDArray:
        toggled = compute_sigmoid(STEEPNESS * (time - toggle_times))
        activity = np.abs(is_on - np.abs(toggled[:, 0] - toggled[:, 1]))  # a smooth XOR
        if shape == "converge":
            activity[1] += (activity[0] - activity[1]) * compute_sigmoid(STEEPNESS * (time - merge_time))
        return activity

    return compute_activity


def _assign_clusters(shape: str, lineages: NDArray, times: NDArray) -> NDArray:
    suffix, stage = np.array(["A", "B"])[lineages], np.digitize(times, [0.25, 0.6])
    if shape == "branch":
        return np.choose(stage, ["Progenitor", "Precursor", "Fate " + suffix])
    if shape == "converge":
        return np.choose(stage, ["Origin " + suffix, "Precursor " + suffix, "Fate"])
    return np.array(["Early", "Middle", "Late"])[stage]
