"""Exact solutions of du/dt = α − βu, ds/dt = βu − γs, and of their second moments. All arguments broadcast.

RNA whose splicing state is not measured follows the same curves with β ≫ γ.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import exprel

INSTANT_SPLICING_RATIO = 1e-9  # γ/β if splicing is not measured
MIN_RATE_GAP = 1e-3  # relative; the second moments divide by (β − γ)²
MAX_NEWTON_STEPS = 50
NEWTON_TOLERANCE = 1e-10

Means = tuple[NDArray, NDArray]  # u, s
SecondMoments = tuple[NDArray, NDArray, NDArray]  # ⟨u(u − 1)⟩, ⟨us⟩, ⟨s(s − 1)⟩


def compute_synthesis_means(time: NDArray, beta: NDArray, gamma: NDArray) -> Means:
    """Return the means at `time` of the RNA transcribed since time 0, for α = 1."""
    return _integrate_decay(time, beta), _integrate_decay(time, gamma) - _convolve_decays(time, beta, gamma)


def compute_decay_means(time: NDArray, beta: NDArray, gamma: NDArray, initial: Sequence[NDArray]) -> Means:
    """Return the means at `time` of the RNA whose means at time 0 were `initial`."""
    u_to_u, u_to_s, s_to_s = _compute_transition_probabilities(time, beta, gamma)
    return initial[0] * u_to_u, initial[0] * u_to_s + initial[1] * s_to_s


def compute_decay_moments(time: NDArray, beta: NDArray, gamma: NDArray, initial: Sequence[NDArray]) -> SecondMoments:
    """Propagate the factorial second moments `initial` to `time`. Molecules decay independently."""
    u_to_u, u_to_s, s_to_s = _compute_transition_probabilities(time, beta, gamma)
    uu, us, ss = initial
    mixed_moment = u_to_u * (uu * u_to_s + us * s_to_s)
    return uu * u_to_u**2, mixed_moment, uu * u_to_s**2 + 2 * us * u_to_s * s_to_s + ss * s_to_s**2


def compute_synthesis_covariances(time: NDArray, beta: NDArray, gamma: NDArray, switch_rate: NDArray) -> SecondMoments:
    """Return the factorial second moments minus the products of the means, for an α with variance 1.

    `switch_rate` is the sum of a two-state promoter's on and off rates, at which the autocorrelation of α decays.
    At `switch_rate` = 0, α differs between cells and is constant in time.
    """
    beta = np.where(np.abs(beta - gamma) < MIN_RATE_GAP * gamma, (1 + MIN_RATE_GAP) * gamma, beta)

    def integrate_ages(p: NDArray, q: NDArray) -> NDArray:
        """∫∫ exp(−p·a − q·b − switch_rate·(a − b)) over the ages b < a < time of two molecules."""
        return (_integrate_decay(time, p + q) - _convolve_decays(time, p + q, p + switch_rate)) / (p + switch_rate)

    beta_term, gamma_term = 2 * integrate_ages(beta, beta), 2 * integrate_ages(gamma, gamma)
    cross_term, gain = integrate_ages(beta, gamma) + integrate_ages(gamma, beta), beta / (beta - gamma)
    return beta_term, gain * (cross_term - beta_term), gain**2 * (gamma_term - 2 * cross_term + beta_term)


def compute_label_yield(time: NDArray, gamma: NDArray, ratio: NDArray) -> NDArray:
    """Return the labelled RNA, unspliced plus spliced, after `time` for α = 1. `ratio` is γ/β."""
    return np.add(*compute_synthesis_means(time, gamma / np.maximum(ratio, INSTANT_SPLICING_RATIO), gamma))


def solve_scaled_time(labelled_fraction: NDArray, ratio: NDArray) -> NDArray:
    """Return the γt at which `labelled_fraction` of the steady-state RNA is labelled. `ratio` is γ/β.

    With instant splicing, γt = −ln(1 − labelled_fraction). Otherwise RNA cannot decay before it is spliced, and
    Newton's method solves the equation, converging from above because the function is convex.
    """
    target = -np.log1p(-np.minimum(labelled_fraction, 1))
    if not np.any(ratio):
        return target
    ratio = np.maximum(ratio, INSTANT_SPLICING_RATIO)
    scaled_time = target * (1 + ratio)
    for _ in range(MAX_NEWTON_STEPS):
        u, s = compute_decay_means(scaled_time, 1 / ratio, np.ones(1), (ratio / (1 + ratio), 1 / (1 + ratio)))
        step = np.nan_to_num((-np.log(u + s) - target) * (u + s) / s)
        scaled_time = scaled_time - step
        if np.abs(step).max() < NEWTON_TOLERANCE:
            break
    return scaled_time


def _compute_transition_probabilities(time: NDArray, beta: NDArray, gamma: NDArray) -> tuple[NDArray, ...]:
    """Return one molecule's probabilities of u → u, u → s and s → s within `time`."""
    return np.exp(-beta * time), beta * _convolve_decays(time, beta, gamma), np.exp(-gamma * time)


def _integrate_decay(time: NDArray, rate: NDArray) -> NDArray:
    """(1 − exp(−rate·time)) / rate."""
    return time * exprel(-rate * time)


def _convolve_decays(time: NDArray, rate_a: NDArray, rate_b: NDArray) -> NDArray:
    """(exp(−rate_a·time) − exp(−rate_b·time)) / (rate_b − rate_a), without cancellation for equal rates."""
    return np.exp(-np.minimum(rate_a, rate_b) * time) * _integrate_decay(time, np.abs(rate_a - rate_b))
