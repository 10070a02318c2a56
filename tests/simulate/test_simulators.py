"""The simulators against their equations."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from sdeflow import simulate


def test_ode_matches_numerical_integration():
    adata = simulate.ode(80, 4, noise=0)
    time = adata.obs["true_t"].to_numpy()
    for gene, switch in enumerate(adata.var["true_t_"]):

        def compute_derivative(t, state, switch=switch):
            return (5 if t < switch else 0) - 0.3 * state[0], 0.3 * state[0] - 0.5 * state[1]

        u, s = solve_ivp(compute_derivative, (0, time[-1]), (0, 0), t_eval=time, rtol=1e-8, atol=1e-9).y
        # The tolerance covers the integrator's error at the discontinuity, on values up to 17.
        np.testing.assert_allclose(adata.layers["unspliced"][:, gene], u, atol=1e-4)
        np.testing.assert_allclose(adata.layers["spliced"][:, gene], s, atol=1e-4)


def test_low_noise_sde_genes_follow_induction_curve():
    adata = simulate.sde(1500, 200)
    subset = adata[adata.obs["true_t"] < 0.15, adata.var["true_sigma_1"] < 0.3]
    alpha, beta = subset.var[["true_alpha", "true_beta"]].to_numpy().T
    expected = alpha / beta * (1 - np.exp(-beta * subset.obs["true_t"].to_numpy()[:, None]))
    # The residual is the gene's offset, from U(0, 0.1). A further 0.015 covers Euler's error and the noise.
    np.testing.assert_allclose(np.mean(subset.layers["unspliced"] - expected, axis=0), 0.05, atol=0.065)


def test_true_velocity_matches_finite_differences_of_counts():
    adata = simulate.branching(4000, 40, shape="line", depth=200, depth_spread=0, overdispersion=0)
    time_bins = (adata.obs["true_t"] * 10).astype(int).to_numpy()
    mean_counts, velocity = (
        np.array([np.ravel(adata.layers[name][time_bins == k].mean(0)) for k in range(10)])
        for name in ("spliced", "true_velocity")
    )
    slope, midpoint_velocity = np.diff(mean_counts, axis=0) * 10, (velocity[1:] + velocity[:-1]) / 2
    # Finite differences over bins of 0.1 blur switches, which take about 0.07.
    assert np.linalg.norm(slope - midpoint_velocity) < 0.15 * np.linalg.norm(midpoint_velocity)


def test_globins_reach_requested_fraction():
    adata = simulate.branching(1000, 100, shape="line", globins=0.95)
    late = adata[adata.obs["true_t"] > 0.95].layers["spliced"]
    # The fraction is set at t = 1, and these cells are up to 0.05 earlier.
    assert late[:, :6].sum() / late.sum() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("simulator", [simulate.ode, simulate.sde, simulate.branching, simulate.steady_state])
def test_simulation_is_marked_and_reproducible(simulator):
    first, repeated, other = (simulator(60, 12, seed=seed) for seed in (1, 1, 2))
    assert first.uns["sdeflow"]["simulated"]
    assert abs(first.layers["spliced"] - repeated.layers["spliced"]).max() == 0
    assert abs(first.layers["spliced"] - other.layers["spliced"]).max() > 0


def test_gillespie_counts_match_poisson_solution_of_master_equation():
    n_cells, n_genes, hours = 600, 200, 2
    adata = simulate.labelling("one-shot", "labelling", n_cells, n_genes, spread=0, expression=(15, 30))
    new, alpha, gamma = adata.layers["new"].toarray(), adata.var["true_alpha"], adata.var["true_gamma"]
    expected = alpha / gamma * (1 - np.exp(-gamma * hours))
    z_scores = (new.mean(0) - expected) / np.sqrt(expected / n_cells)
    # Every tolerance is three standard errors.
    assert z_scores.mean() == pytest.approx(0, abs=3 / np.sqrt(n_genes))
    assert z_scores.std() == pytest.approx(1, abs=3 / np.sqrt(2 * n_genes))
    assert (new.var(0, ddof=1) / new.mean(0)).mean() == pytest.approx(1, abs=3 * np.sqrt(2 / (n_cells * n_genes)))


@pytest.mark.parametrize("simulator", [simulate.branching, simulate.steady_state])
def test_sequencing_keywords_reach_observation_model(simulator):
    adata = simulator(400, 50, depth=20, depth_spread=0, n_batches=2, grid=True)
    spliced = adata[adata.obs["batch"] == "batch 1"].layers["spliced"]
    # The median cell of a subset can belong to another cell type, whose size differs by about 30 %.
    assert np.median(spliced.toarray().mean(1)) == pytest.approx(20, rel=0.3)
    assert len(np.unique(adata.obsm["spatial"], axis=0)) == 400
