"""The tree model's statistics, rates and drift, on exact solutions of the SDE's mean with known times."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from sdeflow import chunks
from sdeflow.model.cells import Cells
from sdeflow.model.sde import compute_spliced_drift
from sdeflow.model.tree import rates as rates_module
from sdeflow.model.tree.drift import estimate_departure_weight, estimate_diffusion, estimate_mean_path
from sdeflow.model.tree.model import TreeModel
from sdeflow.model.tree.rates import estimate_rates, solve_total_least_squares
from sdeflow.model.tree.regression import TimeRegression
from sdeflow.model.tree.statistics import compute_node_statistics, estimate_capture
from sdeflow.model.tree.warp import fit_time_warp

NODE_COUNT, CELLS_PER_NODE, GENE_COUNT = 80, 25, 300
NODE_TIME = np.linspace(0, 1, NODE_COUNT)
NODE_OF_CELL = np.repeat(np.arange(NODE_COUNT), CELLS_PER_NODE)
ANGULAR_FREQUENCY = 6.0
UNIT_SIZE_FACTORS = np.ones((2, len(NODE_OF_CELL)))


def build_exact_means(rng, level=10.0, lag_sign=1):
    """Return u and s by cell, ds/dt by node, and (β, γ). s is a sine wave, and u = (`lag_sign` × ds/dt + γs) / β."""
    angle = ANGULAR_FREQUENCY * NODE_TIME[:, None] + rng.uniform(0, 2 * np.pi, GENE_COUNT)
    rates = 4 + rng.lognormal(2, 0.6, (2, GENE_COUNT))
    spliced, slope = level * (2 + np.sin(angle)), level * ANGULAR_FREQUENCY * np.cos(angle)
    unspliced = (lag_sign * slope + rates[1] * spliced) / rates[0]
    return np.stack([unspliced, spliced])[:, NODE_OF_CELL], slope, rates


def build_cells(values):
    return Cells(*(csr_matrix(layer, dtype=np.float32) for layer in values))


def build_local_fit(values, size_factors=UNIT_SIZE_FACTORS):
    """Return the Gaussian local linear regression of `values` (2, cells, genes) on the true time."""
    cells = build_cells(values)
    capture = estimate_capture(cells, NODE_OF_CELL, NODE_COUNT, None)
    statistics = compute_node_statistics(cells, NODE_OF_CELL, NODE_COUNT, size_factors, capture)
    return TimeRegression(statistics, NODE_TIME, np.ones((NODE_COUNT, NODE_COUNT), bool)).fit()


def draw_stationary_fluctuations(rng, rates, sigma):
    """Return (2, cells, genes) draws from the SDE's stationary distribution about its mean."""
    (beta, gamma), noise = rates, rng.standard_normal((2, len(NODE_OF_CELL), GENE_COUNT))
    variance_u = sigma[0] ** 2 / (2 * beta)
    variance_s = sigma[1] ** 2 / (2 * gamma) + beta**2 * variance_u / (gamma * (beta + gamma))
    unspliced, coefficient = np.sqrt(variance_u) * noise[0], beta / (beta + gamma)
    return np.stack([unspliced, coefficient * unspliced + np.sqrt(variance_s - coefficient**2 * variance_u) * noise[1]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_node_statistics_equal_dense_moments_in_small_chunks(rng, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 50)
    values, size_factors, nodes = rng.poisson(1, (2, 60, 4)), rng.uniform(0.5, 2, (2, 60)), np.arange(60) % 3
    cells = build_cells(values)
    statistics = compute_node_statistics(cells, nodes, 3, size_factors, estimate_capture(cells, nodes, 3, None))
    members = values[:, nodes == 1]
    np.testing.assert_allclose(statistics.means[:, 1], members.mean(1), 1e-6)
    np.testing.assert_allclose(statistics.variances[:, 1], members.var(1, ddof=1), 1e-6)
    np.testing.assert_allclose(statistics.covariance[1, 2], np.cov(members[:, :, 2])[0, 1])
    expected = (members / size_factors[:, nodes == 1, None]).mean(1)
    np.testing.assert_allclose(statistics.counting_variances[:, 1], expected, 1e-6)


def test_capture_efficiency_is_separated_from_batch_composition(rng):
    means = build_exact_means(rng)[0]
    batches = (rng.random(len(NODE_OF_CELL)) < 0.2 + 0.6 * NODE_TIME[NODE_OF_CELL]).astype(int)
    efficiency = rng.lognormal(0, 0.4, (2, 2, GENE_COUNT))
    capture = estimate_capture(build_cells(means * efficiency[:, batches]), NODE_OF_CELL, NODE_COUNT, batches)
    # Noise-free values: only the prior of 5 cells against 1,000 biases the ratio.
    np.testing.assert_allclose(
        np.divide(*capture.efficiency.swapaxes(0, 1)), np.divide(*efficiency.swapaxes(0, 1)), 0.03
    )


def test_total_least_squares_equals_a_grid_search():
    moments, noise = (2.0, 1.1, 0.9), (0.3, 0.05, 0.1)
    slopes = np.linspace(0.1, 5, 49_001)
    numerator, denominator = (uu - 2 * slopes * uz + slopes**2 * zz for uu, uz, zz in (moments, noise))
    slope, residual, expected_noise = solve_total_least_squares(moments, noise)
    assert slope == pytest.approx(slopes[np.argmin(numerator / denominator)], abs=1e-4)
    assert residual / expected_noise == pytest.approx(np.min(numerator / denominator))


@pytest.mark.parametrize(("level", "max_log_error"), [(30.0, 0.1), (0.3, 0.3)])
def test_rates_are_recovered_and_intervals_cover_them(rng, level, max_log_error):
    """The errors allowed are below the 0.35 or more of one common value for all genes."""
    means, _, rates = build_exact_means(rng, level)
    estimate = estimate_rates(build_local_fit(rng.poisson(means)))
    assert np.median(np.abs(np.log(estimate.rates / rates)), axis=1).max() < max_log_error
    _, low, high = estimate.compute_intervals()
    assert ((low < rates) & (rates < high)).mean() > 0.93  # 95 %, less two standard errors


def test_constant_genes_get_the_prior_and_are_not_identified(rng):
    means, _, rates = build_exact_means(rng)
    means[:, :, :50] = means[:, :, :50].mean(1, keepdims=True)
    means[0, :, :5] = 0
    estimate = estimate_rates(build_local_fit(rng.poisson(means)))
    assert np.isfinite(estimate.compute_intervals()).all()
    assert estimate.is_identified[:, :50].mean() < 0.05
    assert estimate.is_identified[:, 50:].mean() > 0.9
    assert estimate.log_sd[1, :50].min() > np.quantile(estimate.log_sd[1, 50:], 0.9)
    assert np.median(estimate.rates[1, :50]) == pytest.approx(np.median(rates[1]), rel=0.25)


@pytest.mark.parametrize("lag_sign", [0, -1])
def test_rates_without_a_positive_lag_are_not_identified_and_the_drift_follows_the_flow(rng, lag_sign):
    means, slope, _ = build_exact_means(rng, lag_sign=lag_sign)
    fit = build_local_fit(rng.poisson(means))
    estimate = estimate_rates(fit)
    assert estimate.is_identified.mean() < 0.025  # the one-sided error rate of a 95 % interval
    drift = compute_spliced_drift(*estimate_mean_path(fit, estimate), *estimate.rates)
    assert np.corrcoef(drift.ravel(), slope.ravel())[0, 1] > 0.95


def test_the_unspliced_layer_reduces_the_error_of_the_drift(rng):
    means, slope, _ = build_exact_means(rng, level=1.0)
    fit = build_local_fit(rng.poisson(means))
    estimate = estimate_rates(fit)
    drift = compute_spliced_drift(*estimate_mean_path(fit, estimate), *estimate.rates)
    assert np.mean((drift - slope) ** 2) < 0.6 * np.mean((fit.slope - slope) ** 2)


def test_warp_undoes_a_distortion_of_time(rng):
    statistics = build_local_fit(rng.poisson(build_exact_means(rng)[0])).statistics
    distorted, branch = NODE_TIME + 0.1 * np.sin(2 * np.pi * NODE_TIME), np.zeros(NODE_COUNT, int)
    regression = TimeRegression(statistics, distorted, np.ones((NODE_COUNT, NODE_COUNT), bool))
    warp = fit_time_warp(regression, branch, np.ones((1, 1), bool))
    assert warp.converged
    np.testing.assert_allclose(warp.transform(distorted, branch), NODE_TIME, atol=0.015)  # from errors of 0.1


def test_convergence_is_false_when_the_iterations_run_out(rng, monkeypatch):
    fit = build_local_fit(rng.poisson(build_exact_means(rng)[0]))
    estimate = estimate_rates(fit)
    assert estimate.converged
    assert (np.diff(estimate.loss) <= 0).all()
    monkeypatch.setattr(rates_module, "MAX_ITERATIONS", 1)
    assert not estimate_rates(fit).converged


def test_departures_are_kept_for_sde_fluctuations_and_dropped_for_measurement_noise(rng):
    means, _, rates = build_exact_means(rng)
    fluctuations = draw_stationary_fluctuations(rng, rates, (12.0, 8.0))
    fits = {
        "sde": build_local_fit(means + fluctuations, None),
        "gaussian": build_local_fit(means + 2 * rng.standard_normal(means.shape), None),
        "sde counts": build_local_fit(rng.poisson(np.maximum(100 * (means + fluctuations), 0))),
        "poisson": build_local_fit(rng.poisson(means)),
    }
    weights = {}
    for name, fit in fits.items():
        estimate = estimate_rates(fit)
        weights[name] = estimate_departure_weight(fit, estimate, estimate_mean_path(fit, estimate)).mean()
    assert weights["sde"] > 0.9
    assert weights["sde counts"] > 0.5  # on counts, only the fluctuations of u qualify
    assert max(weights["gaussian"], weights["poisson"]) < 0.01


def test_diffusion_strengths_are_recovered_through_counting_noise(rng):
    means, _, rates = build_exact_means(rng, level=30.0)
    counts = rng.poisson(np.maximum(means + draw_stationary_fluctuations(rng, rates, (30.0, 40.0)), 0))
    np.testing.assert_allclose(np.median(estimate_diffusion(build_local_fit(counts), rates), axis=1), [30, 40], 0.05)


def test_a_converging_branch_is_not_a_lineage_and_equal_times_can_be_sampled():
    ones = np.ones((1, 2, 3))
    parent, time = np.array([-1, -1, 0, 1, 2]), np.array([0, 0, 0.5, 0.4, 0.5])
    model = TreeModel(parent, time, np.array([0, 1, 0, 1, 0]), np.zeros(5, int), ones.repeat(5, 0), ones, 0 * ones, [4])
    assert model.n_lineages == 1
    assert model.get_lineage_rows(0).tolist() == [0, 2, 4]
    np.testing.assert_allclose(model.sample()[1], 1, rtol=1e-5)
