"""Exact stochastic simulation (Gillespie 1977) of the experimental designs that `tl.dynamics` fits."""

from collections.abc import Sequence
from typing import Literal

import numba
import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from sdeflow import keys
from sdeflow.config.kinetics import KineticsSettings
from sdeflow.simulate.truth import build_simulated_adata

DEFAULT_HOURS = {
    "conventional": (0.0,),
    "one-shot": (2.0,),
    "kin": (0.25, 0.5, 1.0, 2.0, 4.0),
    "deg": (0.0, 1.0, 2.0, 4.0, 8.0),
    "mix_std_stm": (0.0, 0.5, 1.0, 2.0, 3.0),
    "mix_pulse_chase": (0.0, 1.0, 2.0, 4.0, 7.0),
}
LAYERS = {"splicing": keys.SPLICING, "labelling": keys.LABELLING, "both": keys.CROSSED_SUMS, "crossed": keys.CROSSED}
STAGES = ("Early", "Middle", "Late")
GAMMA_RANGE = 0.15, 0.6  # per hour
BETA_TO_GAMMA_RANGE = 3.0, 6.0
FOLD_CHANGE_RANGE = 0.5, 3.0  # of α under stimulation
PRE_CHASE_LABELLED_FRACTION = 0.9
MIN_PULSE_HOURS = 1.0  # labelling time of the cells with the longest chase
BURN_IN_HOURS = 16.0  # for a time-dependent α; over twice the mean lifetime at the lowest γ
STEP_HOURS = 0.5  # the α of a moving cell is constant within a step
ON_RATE, OFF_RATE = 1.0, 19.0  # per hour, of a bursting promoter
# Indices into the state of one gene in one cell: uu, ul, su, sl and the promoter's state
OLD_INDICES, NEW_INDICES, PROMOTER_INDEX = [0, 2], [1, 3], 4


def labelling(
    experiment_type: str = "one-shot",
    layers: Literal["splicing", "labelling", "both", "crossed"] = "labelling",
    n_cells: int = 2000,
    n_genes: int = 100,
    *,
    hours: Sequence[float] | None = None,
    expression: tuple[float, float] = (20, 80),
    spread: float = 0.7,
    speed: float = 0.0,
    bursting: bool = False,
    seed: int = 0,
) -> AnnData:
    """Simulate every transcription, splicing and degradation event of a metabolic-labelling experiment.

    Cells have random positions on a path, along which every gene's transcription rate varies sinusoidally.

    Parameters
    ----------
    experiment_type
        The design, as in `sdeflow.tl.dynamics`.
    layers
        "splicing" (`spliced`, `unspliced`), "labelling" (`new`, `total`; splicing is instant), "both" (those four), or
        "crossed" (`uu`, `ul`, `su`, `sl`).
    n_cells, n_genes
        The shape of the data.
    hours
        The time points, which are assigned to the cells in turn. None selects a default for the design.
    expression
        The range of the genes' steady-state spliced counts.
    spread
        The amplitude of the log transcription rate along the path. 0 makes all cells identically distributed.
    speed
        The fraction of the path that a cell travels per hour. At 0, cells are at steady state.
    bursting
        Whether every gene has a two-state promoter.
    seed
        The random seed.

    Returns
    -------
    An AnnData with the sparse count `layers`, the `obs` columns `time` (hours), `true_t` (position on the path) and
    `clusters`, and the `var` columns `true_alpha`, `true_beta`, `true_gamma` (per hour) and, with `bursting`,
    `true_burst_size`.

    Examples
    --------
    >>> import sdeflow
    >>> sdeflow.simulate.labelling("kin", n_cells=4, n_genes=3, hours=(1, 2)).obs["time"].tolist()
    [1.0, 2.0, 1.0, 2.0]
    """
    design = KineticsSettings(experiment_type).experiment_type
    rng = np.random.default_rng(seed)
    gamma, mean_count, beta_to_gamma, fold_change = (
        np.exp(rng.uniform(np.log(low), np.log(high), n_genes))
        for low, high in (GAMMA_RANGE, expression, BETA_TO_GAMMA_RANGE, FOLD_CHANGE_RANGE)
    )
    beta = np.full(n_genes, np.inf) if layers == "labelling" else gamma * beta_to_gamma
    position, time = rng.random(n_cells), np.resize(np.asarray(hours or DEFAULT_HOURS[design], float), n_cells)
    frequency, offset = rng.uniform(0.5, 1.5, n_genes) * np.pi, rng.uniform(0, 2 * np.pi, n_genes)

    def compute_alpha(hours_to_end: NDArray) -> NDArray:
        angle = frequency * (position - speed * hours_to_end)[:, None] + offset
        return gamma * mean_count * np.exp(spread * np.cos(angle))

    is_chase, burn_in = design == "deg", BURN_IN_HOURS if speed or bursting else 0.0
    phases = [(np.full(n_cells, burn_in), is_chase, False), *_list_phases(design, time)]
    remaining = np.sum([duration for duration, _, _ in phases], axis=0)
    # Without bursts, the stationary distribution is exactly Poisson.
    state = np.zeros((n_cells, n_genes, 5), np.int32)
    for index, rate in zip(NEW_INDICES if is_chase else OLD_INDICES, (beta, gamma), strict=True):
        state[..., index] = rng.poisson(compute_alpha(remaining) / rate)
    on_rate, off_rate = (ON_RATE, OFF_RATE) if bursting else (1.0, 0.0)
    on_fraction = on_rate / (on_rate + off_rate)
    state[..., PROMOTER_INDEX] = rng.random((n_cells, n_genes)) < on_fraction
    for index, (duration, labelled, stimulated) in enumerate(phases):
        n_steps = max(int(np.ceil(duration.max() / STEP_HOURS)), 1) if speed else 1
        step, stimulation = duration / n_steps, np.where(stimulated & (time > 0)[:, None], fold_change, 1)
        for _ in range(n_steps):
            alpha = compute_alpha(remaining - step / 2) * stimulation / on_fraction
            _simulate_reactions(state, alpha, beta, gamma, on_rate, off_rate, step, labelled, rng)
            remaining = remaining - step
        if is_chase and index == 0:
            state[..., OLD_INDICES] = rng.binomial(state[..., NEW_INDICES], 1 - PRE_CHASE_LABELLED_FRACTION)
            state[..., NEW_INDICES] -= state[..., OLD_INDICES]

    counts = dict(zip(keys.CROSSED, np.moveaxis(state[..., :PROMOTER_INDEX], -1, 0), strict=True))
    counts |= {name: np.sum([counts[term] for term in terms], axis=0) for name, terms in keys.CROSSED_SUMS.items()}
    stages = pd.Categorical.from_codes((position * len(STAGES)).astype(int), STAGES)
    obs = {keys.TIME: time, keys.TRUE_TIME: position, "clusters": stages}
    mean_alpha = compute_alpha(remaining).mean(0) * (fold_change if design == "mix_std_stm" else 1)
    var = {keys.TRUE_ALPHA: mean_alpha, keys.TRUE_BETA: beta, keys.TRUE_GAMMA: gamma}
    if bursting:
        var[keys.TRUE_BURST_SIZE] = mean_alpha / on_fraction / off_rate
    matrices = {name: csr_matrix(counts[name]) for name in LAYERS[layers]}
    return build_simulated_adata(f"Gillespie, {design}", matrices, obs, var)


def _list_phases(design: str, time: NDArray) -> list[tuple[NDArray, bool, bool]]:
    """Return (duration per cell, labelled, stimulated) for every phase of the experiment."""
    if design == "mix_std_stm":
        return [(time.max() - time, True, False), (time, True, True)]
    if design == "mix_pulse_chase":
        return [(time.max() + MIN_PULSE_HOURS - time, True, False), (time, False, False)]
    return [(time, design != "deg", False)]


@numba.njit(cache=True, fastmath={"reassoc", "contract", "arcp"})
def _simulate_reactions(
    state: NDArray,
    alpha: NDArray,
    beta: NDArray,
    gamma: NDArray,
    on_rate: float,
    off_rate: float,
    duration: NDArray,
    labelled: bool,
    rng: np.random.Generator,
) -> None:
    """Advance the (cells, genes, 5) `state` in place by every cell's `duration`."""
    for cell in range(state.shape[0]):
        for gene in range(state.shape[1]):
            x, time = state[cell, gene], 0.0
            # With instant splicing, transcription produces spliced RNA.
            product_index, splicing_rate = (2, 0.0) if np.isinf(beta[gene]) else (0, beta[gene])
            while True:
                # Cumulative propensities
                transcription = alpha[cell, gene] * x[PROMOTER_INDEX]
                splice_old = transcription + splicing_rate * x[0]
                splice_new = splice_old + splicing_rate * x[1]
                decay_old = splice_new + gamma[gene] * x[2]
                decay_new = decay_old + gamma[gene] * x[3]
                total = decay_new + (off_rate if x[PROMOTER_INDEX] else on_rate)
                time += rng.standard_exponential() / total
                if time >= duration[cell]:
                    break
                variate = rng.random() * total
                if variate < transcription:
                    x[product_index + int(labelled)] += 1
                elif variate < splice_new:
                    label = int(variate >= splice_old)
                    x[label] -= 1
                    x[2 + label] += 1
                elif variate < decay_new:
                    x[2 + int(variate >= decay_old)] -= 1
                else:
                    x[PROMOTER_INDEX] = 1 - x[PROMOTER_INDEX]
