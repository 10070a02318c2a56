"""The drift βu − γs of the mean path, the weight of a cell's departure from it, and the SDE's noise strengths."""

import numpy as np
from numpy.typing import NDArray

from sdeflow.model.sde import compute_spliced_drift
from sdeflow.model.tree.rates import Z_95, RateEstimate
from sdeflow.model.tree.regression import LocalFit

MIN_SIGNAL = 0.1  # the prior variance of a gene's drift, at least, as a fraction of its noise variance
STANDARD_ERRORS = 5  # by which a variance must exceed counting noise; sparse counts have heavy tails
MAX_COUNTING_NOISE = 0.5  # that departures may add to a gene's velocity, as a fraction of the mean path's
PROPAGATION_RANGE = (0.15, 0.6)  # of the predicted Cov(u, s), over which scatter goes from technical to biological
BETA_SPAN_RANGE = (10, 30)  # of β's interval, upper over lower end, over which the departure's weight falls to 0


def estimate_mean_path(fit: LocalFit, estimate: RateEstimate) -> NDArray:
    """Return the (2, nodes, genes) mean u and s, with u adjusted to obey the SDE.

    βu − γs and the slope of s along the flow both measure ds/dt, and are combined by their inverse variances. Their
    disagreement beyond sampling noise is attributed to u, so a gene that does not obey the SDE follows the flow.
    """
    statistics, (beta, gamma) = fit.statistics, estimate.rates
    average = statistics.compute_cell_average
    variance_u, variance_s = average(statistics.variances)
    cell_noise = _compute_drift_variance(variance_u, average(statistics.covariance), variance_s, estimate.rates)
    drift_noise = np.outer(fit.compute_noise_gain(fit.smoother, fit.smoother).sum(1), cell_noise)
    slope_noise = np.outer(fit.compute_noise_gain(fit.derivative, fit.derivative).sum(1), variance_s)
    drift = compute_spliced_drift(fit.unspliced, fit.spliced, beta, gamma)
    drift_noise += np.maximum(average((drift - fit.slope) ** 2 - drift_noise - slope_noise), 0)
    drift_noise += estimate.log_sd[0] ** 2 * average(drift**2)

    weight = slope_noise / (slope_noise + drift_noise + 1e-300)
    combined, noise = fit.slope + weight * (drift - fit.slope), (1 - weight) * slope_noise
    signal = np.maximum(average(combined**2 - noise), MIN_SIGNAL * average(noise))
    combined *= signal / (signal + noise + 1e-300)
    spliced = np.maximum(fit.spliced, 0)
    return np.stack([np.maximum((combined + gamma * spliced) / beta, 0), spliced])


def estimate_departure_weight(fit: LocalFit, estimate: RateEstimate, state: NDArray) -> NDArray:
    """Return each gene's weight, from 0 to 1, of a cell's βu − γs against that of the mean path `state`.

    It is the biological share of the variance of their difference, discounted where β is uncertain.
    """
    (beta, gamma), statistics = estimate.rates, fit.statistics
    average = statistics.compute_cell_average
    variance_u, covariance, variance_s = _compute_path_scatter(fit)
    total = _compute_drift_variance(variance_u, covariance, variance_s, estimate.rates)
    if statistics.are_counts:
        # Excess variance of s alone, or of both layers in proportion, is as likely to be technical. What remains is
        # the variance of u that neither s nor counting explains.
        counting_u, counting_s = average(statistics.counting_variances)
        explained = counting_u + covariance**2 / np.maximum(variance_s - counting_s, 0.1 * variance_s + 1e-300)
        cell_count = statistics.sizes.sum() * counting_u**2 / (average(statistics.counting_variances[0] ** 2) + 1e-300)
        excess = variance_u - explained * (1 + STANDARD_ERRORS * np.sqrt(2 / (cell_count + 1)))
        biological = np.clip(beta**2 * excess, 0, total)
        counting_noise = _compute_drift_variance(counting_u, 0, counting_s, estimate.rates) + 1e-30
        limit = MAX_COUNTING_NOISE * np.sqrt(
            average(compute_spliced_drift(*state, *estimate.rates) ** 2) / counting_noise
        )
    else:
        # Fluctuations of u propagate to s, with Cov(u, s) = β Var u / (β + γ). Measurement noise does not.
        scale = np.sqrt(variance_u * variance_s) + 1e-30
        propagation = (covariance / scale).sum() / ((variance_u * beta / (beta + gamma) / scale).sum() + 1e-30)
        biological, limit = total * np.interp(propagation, PROPAGATION_RANGE, [0, 1]), 1
    misfit = average((compute_spliced_drift(fit.unspliced, fit.spliced, beta, gamma) - fit.slope) ** 2)
    certainty = np.interp(2 * Z_95 * estimate.log_sd[0], np.log(BETA_SPAN_RANGE), [1, 0])
    return np.minimum(certainty * biological / (total + misfit + 1e-300), limit)


def estimate_diffusion(fit: LocalFit, rates: NDArray) -> NDArray:
    """Return the σ₁ and σ₂ whose stationary variances equal the cells' scatter above counting noise.

    Var u = σ₁² / 2β        Var s = σ₂² / 2γ + β² Var u / (γ(β + γ))
    """
    (beta, gamma), statistics = rates, fit.statistics
    excess = _compute_path_scatter(fit)[::2] - statistics.compute_cell_average(statistics.counting_variances)
    variance_u, variance_s = np.maximum(excess, 0)
    intrinsic_variance_s = np.maximum(variance_s - beta**2 * variance_u / (gamma * (beta + gamma)), 0)
    return np.sqrt([2 * beta * variance_u, 2 * gamma * intrinsic_variance_s])


def _compute_drift_variance(
    variance_u: NDArray, covariance: NDArray | float, variance_s: NDArray, rates: NDArray
) -> NDArray:
    beta, gamma = rates
    return np.maximum(beta**2 * variance_u - 2 * beta * gamma * covariance + gamma**2 * variance_s, 0)


def _compute_path_scatter(fit: LocalFit) -> NDArray:
    """Return Var u, Cov(u, s) and Var s of cells about the smoothed means, (3, genes)."""
    statistics = fit.statistics
    offset_u, offset_s = statistics.means[0] - fit.unspliced, statistics.means[1] - fit.spliced
    within = np.stack([statistics.variances[0], statistics.covariance, statistics.variances[1]])
    between = np.stack([offset_u**2, offset_u * offset_s, offset_s**2])
    return statistics.compute_cell_average(within * (1 - 1 / statistics.sizes)[:, None] + between)
