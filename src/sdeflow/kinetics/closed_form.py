"""Estimators that convert a regression slope or a ratio of means into rates.

In the equations, u and s are unspliced and spliced RNA, and n and r are new (labelled) and total RNA.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sdeflow import keys
from sdeflow.config.kinetics import KineticsSettings
from sdeflow.kinetics import regression
from sdeflow.kinetics.curves import compute_label_yield, solve_scaled_time
from sdeflow.kinetics.gene_block import GeneBlock
from sdeflow.kinetics.rates import Curve, Rates, compute_splicing_rate, get_curve_times
from sdeflow.kinetics.slopes import LABELLING, SPLICING, compute_slope_r2, fit_extreme_slope, fit_overall_slope

UNCORRECTED_GAMMA = "gamma_uncorrected"
BASELINE_ALPHA = "alpha_std"


def fit_conventional(block: GeneBlock, settings: KineticsSettings) -> Rates:
    """Fit u = (γ/β)·s in the extreme cells. Time is in units of 1/β."""
    slope, mean_spliced, dispersion = fit_extreme_slope(block, SPLICING, settings.est_method, settings.extreme_percent)
    alpha, columns = slope * mean_spliced, {keys.RATE_SLOPE: slope[0]}
    if dispersion is not None:
        # Splicing low-pass filters bursts: var(s) − s = s · burst_size / (1 + γ/β).
        columns |= _get_burst_columns(dispersion * mean_spliced[0] * (1 + slope[0]), alpha[0])
    failures = {"no positive slope in the extreme cells": ~(slope[0] > 0)}
    r2 = compute_slope_r2(block, SPLICING, slope[0])
    return Rates(alpha, np.ones_like(slope), slope, slope[0], r2, failures, columns)


def fit_one_shot(block: GeneBlock, settings: KineticsSettings) -> Rates:
    """Fit n = k·r after one labelling time t. With instant splicing, k = 1 − exp(−γt)."""
    time, method, percent = block.cells.times[0], settings.est_method, settings.extreme_percent
    if method == "sci-fate":
        rates = _fit_mean_ratio(block, time)
        return _refit_crossed_rates(block, rates, time) if block.is_crossed else rates
    fraction, mean_total, dispersion = fit_extreme_slope(block, LABELLING, method, percent)
    ratio = fit_extreme_slope(block, SPLICING, method, percent).slope if block.has_splicing else np.zeros_like(fraction)
    rates = _convert_labelled_fraction(block, fraction, ratio, block.average_layer(keys.NEW)[:, 0], time)
    if dispersion is not None:
        total_per_spliced = 1 + ratio[0]
        burst_size = dispersion * mean_total[0] * total_per_spliced**2 / (total_per_spliced**2 - ratio[0])
        rates.extra_columns.update(_get_burst_columns(burst_size, rates.gamma[0] * mean_total[0] / total_per_spliced))
    return rates


def fit_stimulation(block: GeneBlock, settings: KineticsSettings) -> Rates:
    """Fit `mix_std_stm`, in which every cell is labelled for the longest time and stimulated for the last t of it.

    Only cells with t = 0 are at steady state, so γ and the baseline α are estimated from those alone.
    """
    times, new = block.cells.times, block.average_layer(keys.NEW)
    baseline = _fit_mean_ratio(block, times[-1])
    alpha = new[:, -1] / compute_label_yield(times[-1], baseline.gamma, np.nan_to_num(baseline.gamma / baseline.beta))
    label_yield = compute_label_yield(get_curve_times(times)[:, None], baseline.gamma[0], baseline.ratio)
    curve = Curve("labelled RNA", new[0], new[0, 0] + (alpha[0] - baseline.alpha[0]) * label_yield)
    columns = baseline.extra_columns | {BASELINE_ALPHA: baseline.alpha[0]}
    return replace(baseline, alpha=alpha, extra_columns=columns, curve=curve)


def fit_two_step(block: GeneBlock, settings: KineticsSettings) -> Rates:
    """Estimate γt from the slope of n on r at every labelling time t, then γ from the slope of γt on t."""
    cells, times = block.cells, block.cells.times
    fractions = fit_overall_slope(block, LABELLING, settings.model == "stochastic", by_time=True)
    ratio, columns = np.zeros_like(fractions[:, 0]), {}
    if block.has_splicing:
        ratio = fit_overall_slope(block, SPLICING, stochastic=True, by_time=False)
        columns[UNCORRECTED_GAMMA] = regression.fit_ols(times, solve_scaled_time(fractions[0], np.zeros(1)).T)
    scaled_times = solve_scaled_time(fractions, ratio[:, None])
    gamma = regression.fit_ols(times, scaled_times.mT)
    label_yield = compute_label_yield(times[:, None], gamma[:, None], ratio[:, None])
    alpha = cells.pool_times(block.average_layer(keys.NEW)) / cells.pool_times(label_yield)

    failures = {
        "no counts at one of the times": np.isnan(fractions[0]).any(0),
        "all RNA is labelled at one of the times": (fractions[0] >= 1).any(0),
    }
    fitted = compute_label_yield(get_curve_times(times)[:, None], gamma[0], ratio[0]) * gamma[0] / (1 + ratio[0])
    r2 = regression.compute_r2(scaled_times[0].T, gamma[0, :, None] * times)
    curve = Curve("labelled share", fractions[0], fitted)
    return Rates(alpha, compute_splicing_rate(gamma, ratio), gamma, ratio[0], r2, failures, columns, curve)


def _fit_mean_ratio(block: GeneBlock, time: float) -> Rates:
    """Estimate the one-shot rates from unsmoothed means at the first time point (Cao et al. 2020)."""
    new, total = (block.average_layer(layer)[:, 0] for layer in keys.LABELLING)
    ratio = np.zeros_like(new)
    if block.has_splicing:
        ratio = block.average_layer(keys.UNSPLICED)[:, 0] / block.average_layer(keys.SPLICED)[:, 0]
    return _convert_labelled_fraction(block, new / total, ratio, new, time)


def _refit_crossed_rates(block: GeneBlock, rates: Rates, time: float) -> Rates:
    """Replace β by the decay rate of unlabelled unspliced RNA, which crossed counts measure directly."""
    beta, gamma = (
        -np.log(block.average_layer(unlabelled_layer) / block.average_layer(layer))[:, 0] / time
        for unlabelled_layer, layer in ((keys.UNSPLICED_OLD, keys.UNSPLICED), (keys.SPLICED_OLD, keys.SPLICED))
    )
    return replace(rates, beta=beta, extra_columns=rates.extra_columns | {UNCORRECTED_GAMMA: gamma[0]})


def _convert_labelled_fraction(block: GeneBlock, fraction: NDArray, ratio: NDArray, new: NDArray, time: float) -> Rates:
    """Return the rates at which `fraction` of the RNA, with mean count `new`, is labelled after `time`."""
    gamma, columns = solve_scaled_time(fraction, ratio) / time, {keys.RATE_SLOPE: fraction[0]}
    if block.has_splicing:
        columns[UNCORRECTED_GAMMA] = solve_scaled_time(fraction[0], np.zeros(1)) / time
    failures = {
        "all RNA is labelled": fraction[0] >= 1,
        "no labelled RNA in the cells fitted": ~(fraction[0] > 0),
        "no spliced RNA in the cells fitted": ~np.isfinite(ratio[0]),
    }
    alpha, r2 = new / compute_label_yield(np.array(time), gamma, ratio), compute_slope_r2(block, LABELLING, fraction[0])
    return Rates(alpha, compute_splicing_rate(gamma, ratio), gamma, ratio[0], r2, failures, columns)


def _get_burst_columns(burst_size: NDArray, alpha: NDArray) -> dict[str, NDArray]:
    """Return the mean burst size and frequency; NaN for a gene without overdispersion."""
    burst_size = np.where(burst_size > 0, burst_size, np.nan)
    return {"burst_size": burst_size, "burst_frequency": alpha / burst_size}
