"""Regressions through the origin. The `fit_*` functions take (genes, cells) arrays and return one slope per gene."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy import vecdot
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn.utils.random import sample_without_replacement

Line = tuple[NDArray, NDArray]  # x and y

HUBER_THRESHOLD = 1.345
MAX_HUBER_ITERATIONS = 50
HUBER_TOLERANCE = 1e-5
MAX_RANSAC_TRIALS = 100
RANSAC_CONFIDENCE = 0.99
MIN_RESIDUAL_SD = 1e-3
N_NEWTON_STEPS = 30
ZERO_SLOPE_FACTOR = 1e-6  # an iteration that shrinks a slope by this factor is converging to 0


def fit_ols(x: NDArray, y: NDArray) -> NDArray:
    """Ordinary least squares: Σxy / Σx²."""
    return vecdot(x, y) / vecdot(x, x)


def fit_huber(x: NDArray, y: NDArray) -> NDArray:
    """Huber regression by iteratively reweighted least squares, scaled by the median absolute residual."""
    slope, active = fit_ols(x, y), np.arange(len(x))
    for _ in range(MAX_HUBER_ITERATIONS):
        updated = _update_huber_slope(x, y, slope[active])
        unconverged = np.abs(updated - slope[active]) > HUBER_TOLERANCE * np.abs(updated)
        slope[active] = updated
        if not unconverged.all():
            active, x, y = active[unconverged], x[unconverged], y[unconverged]
        if not len(active):
            return slope
    # If most y are 0, the slope decays geometrically to 0, and its last iterate must not be reported as a rate.
    near_zero = ZERO_SLOPE_FACTOR * slope[active]
    slope[active[_update_huber_slope(x, y, near_zero) < near_zero]] = 0
    return slope


def _update_huber_slope(x: NDArray, y: NDArray, slope: NDArray) -> NDArray:
    distance = np.abs(y - slope[:, None] * x)
    threshold = HUBER_THRESHOLD / ndtri(0.75) * _compute_row_medians(distance)[:, None]
    weighted_x = x * (threshold / np.maximum(distance, threshold))
    # A threshold of 0 means that most residuals are already 0.
    return np.where(threshold[:, 0] > 0, vecdot(weighted_x, y) / vecdot(weighted_x, x), slope)


@np.errstate(divide="ignore", invalid="ignore")  # a trial may have no inliers
def fit_ransac(x: NDArray, y: NDArray) -> NDArray:
    """Least squares on the largest inlier set of a line fitted to two cells (Fischler and Bolles 1981).

    The inlier threshold is the median absolute deviation of y. The higher R² breaks ties, as in scikit-learn.
    """
    n_genes, n_cells = x.shape
    threshold = _compute_row_medians(np.abs(y - _compute_row_medians(y)[:, None]))[:, None]
    slope, best_count, best_r2 = np.full(n_genes, np.nan), np.ones(n_genes), np.full(n_genes, -np.inf)
    active = np.arange(n_genes)
    for trial, pair in enumerate(_sample_trial_pairs(n_cells), 1):
        residual = y - np.nan_to_num(fit_ols(x[:, pair], y[:, pair]))[:, None] * x
        is_inlier = np.abs(residual) <= threshold
        count, inlier_y = is_inlier.sum(1), np.where(is_inlier, y, 0)
        total_squares = vecdot(inlier_y, y) - inlier_y.sum(1) ** 2 / count
        r2 = 1 - vecdot(np.where(is_inlier, residual, 0), residual) / total_squares
        improved = (count > best_count[active]) | ((count == best_count[active]) & ~(r2 < best_r2[active]))
        genes, refit = active[improved], fit_ols(np.where(is_inlier[improved], x[improved], 0), y[improved])
        slope[genes], best_count[genes], best_r2[genes] = refit, count[improved], r2[improved]
        pending = (1 - (best_count[active] / n_cells) ** 2) ** trial > 1 - RANSAC_CONFIDENCE
        if not pending.all():
            active, x, y, threshold = active[pending], x[pending], y[pending], threshold[pending]
        if not len(active):
            break
    return slope


def compute_line_weights(lines: Sequence[Line]) -> list[NDArray]:
    """Return the inverse variance of every line's least-squares residuals, capped for an exact fit."""
    variances = [(y - np.nan_to_num(fit_ols(x, y))[:, None] * x).var(1, dtype=float) for x, y in lines]
    return [1 / np.maximum(variance, 1e-30) for variance in variances]


def fit_gmm(lines: Sequence[Line]) -> NDArray:
    """Fit one slope to all `lines` by the generalised method of moments."""
    weights = np.array(compute_line_weights(lines))
    return (weights * [vecdot(x, y) for x, y in lines]).sum(0) / (weights * [vecdot(x, x) for x, _ in lines]).sum(0)


def fit_negbin(x: NDArray, y: NDArray, xx: NDArray, phi: NDArray) -> NDArray:
    """Fit k to both kx = y and k²⟨x²⟩ = ky + φy², where ⟨x²⟩ = x + φx² as in a negative binomial.

    Both conditions are scaled by their standard deviation at the least-squares slope. The cost is a quartic in k.
    """
    slope = fit_ols(x, y)
    initial, excess = slope[:, None], phi[:, None] * y * y
    residuals = initial * x - y, initial * (initial * xx - y) - excess
    mean_weight, moment_weight = (np.maximum(residual.std(1), MIN_RESIDUAL_SD) ** -2 for residual in residuals)
    quartic, cubic = moment_weight * vecdot(xx, xx), -2 * moment_weight * vecdot(xx, y)
    quadratic = moment_weight * (vecdot(y, y) - 2 * vecdot(xx, excess)) + mean_weight * vecdot(x, x)
    linear = 2 * (moment_weight * vecdot(y, excess) - mean_weight * vecdot(x, y))
    for _ in range(N_NEWTON_STEPS):
        gradient = ((4 * quartic * slope + 3 * cubic) * slope + 2 * quadratic) * slope + linear
        curvature = (12 * quartic * slope + 6 * cubic) * slope + 2 * quadratic
        slope = np.clip(slope - gradient / np.abs(curvature), slope / 2, 2 * slope)
    return np.where(slope < ZERO_SLOPE_FACTOR * initial[:, 0], 0, slope)


def compute_r2(observed: NDArray, fitted: NDArray) -> NDArray:
    """Return every row's coefficient of determination, which is negative for a fit worse than the mean."""
    residual, centred = observed - fitted, observed - observed.mean(-1, keepdims=True)
    r2 = 1 - vecdot(residual, residual) / vecdot(centred, centred)
    return np.where(np.isfinite(r2), r2, np.nan)


def _compute_row_medians(values: NDArray) -> NDArray:
    # A vectorised sort of short rows is several times faster than np.median's selection.
    ordered, n_columns = np.sort(values, axis=1), values.shape[1]
    return (ordered[:, (n_columns - 1) // 2] + ordered[:, n_columns // 2]) / 2


@lru_cache
def _sample_trial_pairs(n_cells: int) -> list[NDArray]:
    """Return the pairs that scikit-learn samples at seed 0, so that results are comparable with Dynamo's per gene."""
    state = np.random.RandomState(0)
    return [sample_without_replacement(n_cells, 2, random_state=state) for _ in range(MAX_RANSAC_TRIALS)]
