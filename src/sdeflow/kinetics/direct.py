"""The direct method: fit a model's kinetic curves to the observed moments at every time point.

The moments are those of unsmoothed cells, because smoothing removes the variance that the stochastic models fit.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from sdeflow import keys
from sdeflow.config.kinetics import KineticsSettings
from sdeflow.kinetics import solver
from sdeflow.kinetics.curves import INSTANT_SPLICING_RATIO
from sdeflow.kinetics.gene_block import GeneBlock
from sdeflow.kinetics.pools import POOLS, Parameters, Pool, split_by_species
from sdeflow.kinetics.rates import Curve, Rates, compute_splicing_rate, get_curve_times
from sdeflow.kinetics.regression import compute_r2
from sdeflow.kinetics.slopes import SPLICING, fit_extreme_slope

LOG_SEARCH_RADIUS = np.log(1e4)  # around the initial guess
MIN_INITIAL_GUESS = 1e-4
MIN_TURNOVER = 5e-3  # γ × the last time; below it, the curve is flat
MAX_TURNOVER = 10.0  # γ × the first positive time; above it, the curve has saturated
SAMPLE_ERROR = 0.02  # relative error of one time point's sample, which does not shrink with the cell count
NUISANCE_PRIOR_SD = 3.0  # of the logarithm of a parameter that is not a rate


def fit_curves(block: GeneBlock, settings: KineticsSettings) -> Rates:
    """Fit by least squares on the log(1 + x) scale, weighting every time point by its precision.

    With crossed counts, `est_method="direct"` fits unspliced and spliced RNA separately. Otherwise their sum is fitted,
    with γ/β fixed at the steady-state slope, or at 0 if splicing is not measured.
    """
    pools, times = POOLS[settings.experiment_type, settings.model], block.cells.times
    by_species = block.is_crossed and settings.est_method == "direct"
    n_species = 2 if by_species else 1
    observed, precisions = zip(*(_compute_observed_moments(block, pool, by_species) for pool in pools), strict=True)
    weights, labelled_means = np.hstack(precisions), np.sum(observed[0][:n_species], axis=0)[0]
    ratio: NDArray = np.zeros((len(block.cells.draws), len(labelled_means)))
    if block.has_splicing and not by_species:
        ratio = fit_extreme_slope(block, SPLICING, "gmm", settings.extreme_percent).slope
    fixed_ratio = np.nan_to_num(ratio[0]).clip(INSTANT_SPLICING_RATIO, 1e4)[:, None]
    guesses = _guess_parameters(block, pools, observed, by_species)

    def unpack_parameters(log_values: NDArray, genes: NDArray | slice) -> Parameters:
        parameters = dict(zip(guesses, np.exp(np.moveaxis(log_values, -1, 0))[..., None], strict=True))
        return parameters if by_species else split_by_species(parameters, pools, fixed_ratio[genes])

    def predict_targets(log_values: NDArray, genes: NDArray) -> NDArray:
        parameters = unpack_parameters(log_values, genes)
        moments = [pool.predict_moments(parameters, times, by_species) for pool in pools]
        return weights[genes] * _transform_moments(moments, n_species)

    targets = weights * _transform_moments(observed, n_species)
    initial = np.log(np.column_stack(list(guesses.values())).clip(MIN_INITIAL_GUESS))
    bounds = initial - LOG_SEARCH_RADIUS, initial + LOG_SEARCH_RADIUS
    solution = solver.solve_least_squares(predict_targets, targets[0], initial, *bounds)
    perturbations = targets - targets[0]
    nuisance_ridge = np.square(perturbations).mean((0, 2))[:, None] / NUISANCE_PRIOR_SD**2
    refits = solver.refit_linearized(
        solution, perturbations, np.where(np.isin([*guesses], keys.RATES), 0, nuisance_ridge)
    )
    draws = dict(zip(guesses, np.exp(np.moveaxis(refits, -1, 0)), strict=True))

    gamma, alpha = draws["gamma"], draws.get("alpha", np.full_like(ratio, np.nan))
    if by_species:
        ratio = gamma / draws["beta"]
    failures = {
        "no spliced RNA in the cells fitted": ~np.isfinite(ratio[0]),
        "no turnover within the times measured": gamma[0] * times[-1] < MIN_TURNOVER,
        "turnover is over before the first time": gamma[0] * times[times > 0][0] > MAX_TURNOVER,
        "the fit did not converge": ~solution.converged,
    }
    estimate, grid = unpack_parameters(solution.parameters, slice(None)), get_curve_times(times)
    r2 = compute_r2(labelled_means, pools[0].predict_moments(estimate, times, by_species=False)[0])
    curve = Curve("labelled RNA", labelled_means.T, pools[0].predict_moments(estimate, grid, by_species=False)[0].T)
    columns = _get_promoter_columns(draws) if "alpha_cv2" in draws else {}
    return Rates(alpha, compute_splicing_rate(gamma, ratio), gamma, ratio[0], r2, failures, columns, curve)


def _compute_observed_moments(block: GeneBlock, pool: Pool, by_species: bool) -> tuple[list[NDArray], NDArray]:
    """Return (draws, genes, times) moments, ordered as `Pool.predict_moments`, and (genes, moments × times) weights."""
    cells, counts = block.cells, block.counts
    if by_species:
        layers = (keys.UNSPLICED_NEW, keys.SPLICED_NEW) if pool.labelled else (keys.UNSPLICED_OLD, keys.SPLICED_OLD)
        species = [counts[layer] for layer in layers]
    else:
        species = [counts[keys.NEW] if pool.labelled else counts[keys.TOTAL] - counts[keys.NEW]]
    moments, errors = [], []
    for values in species:
        moments.append(cells.average_by_time(values).mT)
        # The second term gives a time point without counts the standard error of a single count.
        by_time = [np.hypot(values[rows].std(0) / len(rows) ** 0.5, 1 / len(rows)) for rows in cells.indices_by_time]
        errors.append(np.hypot(np.array(by_time).T / (1 + np.abs(moments[-1][0])), SAMPLE_ERROR))
    if pool.stochastic:
        # Unlike x², the factorial moment x(x − 1) of the raw counts has no Poisson sampling term.
        unit_count = 1 / cells.size_factors[:, None].astype(np.float32)
        for a, b in combinations_with_replacement(range(len(species)), 2):
            moments.append(cells.average_by_time(species[a] * (species[b] - unit_count if a == b else species[b])).mT)
            errors.append(errors[a] + errors[b])
    return moments, 1 / np.hstack(errors)


def _guess_parameters(block: GeneBlock, pools: Sequence[Pool], observed: Sequence, by_species: bool) -> Parameters:
    """Return the solver's initial values. `observed` holds every pool's moments."""

    def compute_mean(layer: str) -> NDArray:
        return block.cells.pool_times(block.average_layer(layer))[0].clip(MIN_INITIAL_GUESS)

    total, times = compute_mean(keys.TOTAL), block.cells.times
    gamma = np.full_like(total, 1 / times[times > 0].mean())
    guesses = {"gamma": gamma}
    if by_species:
        guesses["beta"] = gamma * (compute_mean(keys.SPLICED) / compute_mean(keys.UNSPLICED)).clip(0.1, 10)
    for pool, moments in zip(pools, observed, strict=True):
        if pool.process != "decay":
            guesses["alpha"] = gamma * total
        guesses |= zip(pool.list_initial_parameters(by_species), (moment[0].max(1) for moment in moments), strict=False)
        if pool.process == "synthesis" and pool.stochastic:
            guesses |= {"alpha_cv2": np.full_like(total, 0.3), "switch_rate": gamma}
    return guesses


def _transform_moments(moments_by_pool: Sequence[list[NDArray]], n_species: int) -> NDArray:
    """Concatenate the logarithms of the means, and of every second moment divided by the product of its means.

    Without the division, the noise of a second moment would mostly duplicate that of its means.
    """
    values: list[NDArray] = []
    for moments in moments_by_pool:
        means, second_moments = moments[:n_species], moments[n_species:]
        values += map(_apply_log1p, means)
        for moment, (a, b) in zip(second_moments, combinations_with_replacement(means, 2), strict=False):
            values.append(_apply_log1p(moment) - _apply_log1p(a * b))
    return np.concatenate(values, axis=-1)


def _apply_log1p(values: NDArray) -> NDArray:
    """log(1 + x), extended linearly to x < 0, which the solver's trial parameters can produce."""
    return np.log1p(np.maximum(values, 0)) + np.minimum(values, 0)


def _get_promoter_columns(draws: Parameters) -> dict[str, NDArray]:
    """Convert the mean and the squared coefficient of variation of α into the rates of a two-state promoter."""
    on_fraction, switch_rate = 1 / (1 + draws["alpha_cv2"][0]), draws["switch_rate"][0]
    on_rate, off_rate = switch_rate * on_fraction, switch_rate * (1 - on_fraction)
    return {"alpha_on": draws["alpha"][0] / on_fraction, "switch_on_rate": on_rate, "switch_off_rate": off_rate}
