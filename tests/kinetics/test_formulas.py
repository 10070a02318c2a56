"""The regressions, curves and solver against independent implementations."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import optimize
from scipy.integrate import solve_ivp
from scipy.special import ndtri
from sklearn.linear_model import LinearRegression, RANSACRegressor

from sdeflow.kinetics import curves, regression, solver

RATES = st.floats(0.05, 20)
TIMES = np.array([0.1, 1.0, 3.0])


@pytest.fixture
def lines():
    """12 genes × 150 cells with slope 0.4 and noise 0.3; 10 % of the cells are outliers at +8."""
    rng = np.random.default_rng(0)
    x = rng.uniform(5, 15, (12, 150))
    return x, 0.4 * x + rng.normal(0, 0.3, x.shape) + 8 * (rng.random(x.shape) < 0.1)


def integrate_ode(compute_derivative, initial):
    return solve_ivp(
        lambda _, x: compute_derivative(*x), (0, TIMES[-1]), initial, "LSODA", TIMES, rtol=1e-10, atol=1e-13
    ).y


def test_robust_slopes_resist_outliers_that_bias_ols(lines):
    assert regression.fit_ols(*lines).min() > 0.43  # the outliers add 0.075 on average
    # The standard error is 0.0025, and Huber's loss retains a bias of about 0.005.
    np.testing.assert_allclose(regression.fit_huber(*lines), 0.4, atol=0.015)
    np.testing.assert_allclose(regression.fit_ransac(*lines), 0.4, atol=0.015)


def test_huber_slope_solves_estimating_equation(lines):
    x, y = lines
    residual = y - regression.fit_huber(x, y)[:, None] * x
    scale = np.median(abs(residual), axis=1, keepdims=True) / ndtri(0.75)
    np.testing.assert_allclose(
        (x * np.clip(residual / scale, -1.345, 1.345)).mean(1), 0, atol=1e-3
    )  # terms are about 10


def test_huber_slope_converging_to_zero_is_exactly_zero(lines):
    x, y = lines[0], lines[1] * (np.arange(150) % 4 == 0)
    assert (regression.fit_ols(x, y) > 0.05).all()  # about 0.4 / 4
    assert not regression.fit_huber(x, y).any()


def test_ransac_matches_scikit_learn(lines):
    regressor = RANSACRegressor(LinearRegression(fit_intercept=False), random_state=0)
    expected = [regressor.fit(x[:, None], y).estimator_.coef_[0] for x, y in zip(*lines, strict=True)]
    np.testing.assert_allclose(regression.fit_ransac(*lines), expected)


def test_gmm_weights_lines_by_inverse_variance(lines):
    x, y = lines
    precise_y = 0.3 * x + np.random.default_rng(1).normal(0, 0.01, x.shape)
    np.testing.assert_allclose(
        regression.fit_gmm([(x, y), (x, precise_y)]), 0.3, atol=1e-3
    )  # 1 % of the slopes' difference


@pytest.mark.parametrize("sparse", [False, True], ids=["interior", "boundary"])
def test_negbin_minimizes_weighted_moment_conditions(lines, sparse):
    x, y = lines[0][0], lines[1][0]
    if sparse:
        x, y = x / 100, y / 50 * (np.arange(150) % 4 == 0)
    xx, phi, initial = x + 1.3 * x**2, 1.2, x @ y / (x @ x)

    def compute_residuals(k):
        return np.stack([k * x - y, k * k * xx - k * y - phi * y * y])

    scale = compute_residuals(initial).std(1, keepdims=True)
    options = {"bounds": (0, np.inf), "ftol": 1e-14, "xtol": 1e-14}
    expected = optimize.least_squares(lambda k: (compute_residuals(k) / scale).ravel(), initial, **options).x.round(9)
    assert (expected == 0) == sparse
    # `expected` is rounded to 9 decimals.
    np.testing.assert_allclose(regression.fit_negbin(x[None], y[None], xx[None], np.array([phi])), expected, rtol=1e-6)


@given(RATES, RATES)
@example(1.0, 1.0)
def test_decay_curves_solve_moment_equations(beta, gamma):
    def compute_derivative(u, s, uu, us, ss):
        second = -2 * beta * uu, beta * uu - (beta + gamma) * us, 2 * beta * us - 2 * gamma * ss
        return -beta * u, beta * u - gamma * s, *second

    initial = [2.0, 5.0, 6.0, 11.0, 30.0]
    actual = [
        *curves.compute_decay_means(TIMES, beta, gamma, initial[:2]),
        *curves.compute_decay_moments(TIMES, beta, gamma, initial[2:]),
    ]
    # The tolerances allow for LSODA's accumulated error.
    np.testing.assert_allclose(actual, integrate_ode(compute_derivative, initial), rtol=1e-6, atol=1e-9)


@given(RATES, RATES, RATES, RATES)
@example(1.0, 1.0, 0.5, 0.5)
def test_synthesis_curves_solve_two_state_promoter_equations(beta, gamma, on, off):
    active, alpha = on / (on + off), 7.0

    def compute_derivative(u_on, u_off, s_on, s_off, uu, us, ss):
        return (
            alpha - beta * u_on + off * (u_off - u_on),
            -beta * u_off + on * (u_on - u_off),
            beta * u_on - gamma * s_on + off * (s_off - s_on),
            beta * u_off - gamma * s_off + on * (s_on - s_off),
            2 * active * alpha * u_on - 2 * beta * uu,
            active * alpha * s_on + beta * uu - (beta + gamma) * us,
            2 * beta * us - 2 * gamma * ss,
        )

    exact = integrate_ode(compute_derivative, np.zeros(7))
    u, s = active * alpha * np.array(curves.compute_synthesis_means(TIMES, beta, gamma))
    np.testing.assert_allclose([u, s], active * exact[[0, 2]] + (1 - active) * exact[[1, 3]], rtol=1e-6)
    excess = (
        alpha**2 * active * (1 - active) * np.array(curves.compute_synthesis_covariances(TIMES, beta, gamma, on + off))
    )
    # At β = γ, the implementation shifts β by MIN_RATE_GAP = 1e-3, and the moments are quadratic in the rates.
    np.testing.assert_allclose(np.add([u * u, u * s, s * s], excess), exact[4:], rtol=3e-3)


@given(st.floats(0.01, 8), st.floats(0, 5))
@example(1.0, 1.0)
@example(1.0, 0.0)
def test_solve_scaled_time_inverts_label_yield(scaled_time, ratio):
    fraction = curves.compute_label_yield(np.array(scaled_time), np.ones(1), np.array([ratio])) / (1 + ratio)
    # The inversion amplifies rounding errors by up to exp(8).
    np.testing.assert_allclose(curves.solve_scaled_time(fraction, np.array([ratio])), scaled_time, rtol=1e-4)


def test_solver_and_linearized_refit_match_scipy():
    rng, times = np.random.default_rng(0), np.arange(6.0)

    def predict(log_parameters, _=None):
        return np.exp(log_parameters[..., :1] - np.exp(log_parameters[..., 1:]) * times)

    def solve_with_scipy(rows):
        return [optimize.least_squares(lambda p, y=y: predict(p) - y, [0, -1], bounds=(-5, 1.5)).x for y in rows]

    observed = predict(rng.uniform([0, -2], [1.3, 0], (8, 2))) + rng.normal(0, 0.01, (8, 6))
    observed[0] = predict(np.array([2.0, -1.0]))  # beyond the bound
    solution = solver.solve_least_squares(
        predict, observed, np.zeros((8, 2)), np.full((8, 2), -5), np.full((8, 2), 1.5)
    )
    assert solution.converged.all()
    np.testing.assert_allclose(solution.parameters, solve_with_scipy(observed), atol=1e-3)  # the stopping tolerance
    perturbation = rng.normal(0, 0.01, observed.shape)
    refitted = solver.refit_linearized(solution, perturbation[None], np.zeros((8, 2)))[0]
    # The linearisation error is of second order in the perturbation.
    np.testing.assert_allclose(refitted[1:], solve_with_scipy(observed + perturbation)[1:], atol=3e-3)
