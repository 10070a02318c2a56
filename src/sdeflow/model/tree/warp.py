"""A monotone warp of latent time, fitted so that the genes obey the SDE with constant rates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdeflow.model.tree.regression import LocalFit, TimeRegression

SEGMENT_COUNT = 20
KNOTS = np.linspace(0, 1, SEGMENT_COUNT + 1)
MIN_SLOPE, MAX_SLOPE = 0.05, 4.0  # relative to the mean; cells at rest would otherwise take unlimited time
ROUGHNESS_PRECISION, RIDGE_PRECISION, BRANCH_PRECISION = 5.0, 0.1, 10.0  # of the Gaussian prior on log slopes
MAX_INDEPENDENT_GENES = 100
MAX_ITERATIONS, MAX_STEP, STEP_DECAY = 40, 0.5, 0.9
TOLERANCE = 2e-3  # in latent time


@dataclass(frozen=True)
class TimeWarp:
    """For each branch, the warped time at `KNOTS`; it is linear between them."""

    values: NDArray  # (branches, knots)
    converged: bool = True

    @classmethod
    def build_identity(cls, branch_count: int) -> "TimeWarp":
        return cls(np.tile(KNOTS, (branch_count, 1)))

    def compute_slope(self, time: NDArray, branch: NDArray) -> NDArray:
        return np.diff(self.values)[branch, _find_segment(time)] * SEGMENT_COUNT

    def transform(self, time: NDArray, branch: NDArray) -> NDArray:
        segment = _find_segment(time)
        return self.values[branch, segment] + (time - KNOTS[segment]) * self.compute_slope(time, branch)


def fit_time_warp(regression: TimeRegression, branch: NDArray, descends: NDArray) -> TimeWarp:
    """Fit the log slopes by Gauss–Newton iteration.

    They are one for each segment of time, plus an offset for each branch with a parent, which applies from its start
    and to its descendants. `branch` is each node's, and `descends[b, a]` is true if b is a or descends from it.
    """
    time, branch_count = regression.time, len(descends)
    starts = np.array([time[branch == index].min(initial=1) for index in range(branch_count)])
    is_after_start = (KNOTS[1:, None] > starts) & (descends.sum(1) > 1)
    design = np.concatenate(
        [np.tile(np.eye(SEGMENT_COUNT), (branch_count, 1, 1)), descends[:, None] & is_after_start], axis=2
    )
    differences = np.diff(np.eye(SEGMENT_COUNT), axis=0)
    prior = np.diag(np.repeat([RIDGE_PRECISION, BRANCH_PRECISION], [SEGMENT_COUNT, branch_count]))
    prior[:SEGMENT_COUNT, :SEGMENT_COUNT] += ROUGHNESS_PRECISION * differences.T @ differences

    parameters, warp = np.zeros(len(prior)), TimeWarp.build_identity(branch_count)
    for iteration in range(MAX_ITERATIONS):
        warped_time = warp.transform(time, branch)
        fit = regression.fit(warped_time)
        kernel = np.maximum(fit.smoother, 0)
        hessian, gradient = _linearize(fit, kernel @ design[branch, _find_segment(time)] / kernel.sum(1, keepdims=True))
        step = np.linalg.solve(hessian + prior, gradient - prior @ parameters)
        parameters += np.clip(step, -MAX_STEP, MAX_STEP) * STEP_DECAY**iteration
        shared = parameters[:SEGMENT_COUNT]
        shared[:] = np.clip(shared - np.log(np.exp(shared).mean()), np.log(MIN_SLOPE), np.log(MAX_SLOPE))
        values = np.pad(np.exp(design @ parameters).cumsum(1), ((0, 0), (1, 0)))
        warp = TimeWarp(values / (TimeWarp(values).transform(time, branch).max() + 1e-30))
        if np.abs(warp.transform(time, branch) - warped_time).max() < TOLERANCE:
            return warp
    return TimeWarp(warp.values, converged=False)


def _find_segment(time: NDArray) -> NDArray:
    return np.clip((time * SEGMENT_COUNT).astype(int), 0, SEGMENT_COUNT - 1)


def _linearize(fit: LocalFit, design: NDArray) -> tuple[NDArray, NDArray]:
    """Return the normal equations for the parameters, with each gene's ratio and lag projected out.

    The model is u = ratio·s + lag·ds/dt, and `design` (nodes, parameters) gives the change in log dt.
    """
    statistics, u, s, slope = fit.statistics, fit.unspliced, fit.spliced, fit.slope
    average = statistics.compute_cell_average
    slope_noise = fit.compute_noise_gain(fit.derivative, fit.derivative) @ statistics.variances[1]
    ss = average(s**2) + 1e-30
    orthogonal_slope = slope - s * average(s * slope) / ss
    slope_variance = average(orthogonal_slope**2) + 1e-30
    reliability = np.clip(1 - average(slope_noise) / slope_variance, 0, 1)
    lag = np.maximum(average(u * orthogonal_slope), 0) / (np.maximum(reliability, 0.3) * slope_variance)
    residual = u - s * average(u * s) / ss - lag * orthogonal_slope
    unexplained, explained = average(residual**2) + 1e-6 * average(u**2) + 1e-30, lag**2 * slope_variance
    # Genes that the SDE describes poorly have errors in common, so they count for less than their variance implies.
    precision = fit.degrees_of_freedom * reliability / unexplained * (explained / (explained + unexplained)) ** 2
    precision *= min(1, MAX_INDEPENDENT_GENES / len(precision))

    weighted = design.T * statistics.sizes / statistics.sizes.sum()
    gradient = -weighted @ ((residual * slope + lag * slope_noise) @ (precision * lag))
    hessian = (weighted * (slope**2 @ (precision * lag**2))) @ design
    for regressor, norm in ((s, ss), (orthogonal_slope, slope_variance)):
        projection = weighted @ (slope * regressor) * lag * np.sqrt(precision / norm)
        hessian -= projection @ projection.T
    return hessian, gradient
