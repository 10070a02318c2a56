import numpy as np
import pytest

import sdeflow
from sdeflow import evaluation, simulate
from sdeflow.config.settings import FitSettings
from sdeflow.errors import ConvergenceWarning
from sdeflow.model.paper.fit import fit_paper_model
from sdeflow.model.paper.model import PaperModel


def test_fit_recovers_time_and_ratios_of_sde_simulation(paper_fit):
    # The authors' estimator reaches 0.989 on this simulation.
    assert evaluation.time_correlation(paper_fit)["pearson"] > 0.989
    # The mean over seeds is 0.29 (benchmarks/accuracy.py); the margin is for a single seed.
    assert evaluation.ratio_error(paper_fit) < 0.4
    # The median, because a gene whose noise is as large as its level has no identifiable switch time.
    assert (paper_fit.var["fit_t_"] - paper_fit.var["true_t_"]).abs().median() < 0.07
    assert paper_fit.uns["sdeflow"]["converged"]
    assert paper_fit.uns["sdeflow"]["verdict"] == "directed"


def test_fit_preserves_skewed_time_distribution(fitted):
    adata = fitted(simulate.sde(time_skew=3, seed=11), normalize=False, model="paper")
    # The authors' estimator reaches 0.918. The median of Beta(3, 1) is 0.79, and that of uniform times 0.5.
    assert evaluation.time_correlation(adata)["pearson"] > 0.95
    assert adata.obs["latent_time"].median() > 0.6


def test_fit_recovers_parameters_from_sampled_paths():
    rng = np.random.default_rng(0)
    rates, switch = rng.uniform(4, 10, (2, 30)), rng.uniform(0.3, 0.7, 30)
    truth = PaperModel(rng.uniform(8, 16, 30), switch, rates, np.full((2, 30), 0.02), np.zeros((2, 30)))
    u, s = truth.sample(8)[1].reshape(-1, 2, 30).transpose(1, 0, 2)
    model = fit_paper_model(u, s, FitSettings("paper"), "cpu").model
    # Each parameter varies at least twofold between genes, so a constant estimate would be off by over 15 %.
    for name in ("alpha", "rates", "switch_time"):
        assert np.median(np.abs(getattr(model, name) / getattr(truth, name) - 1)) < 0.05, name


def test_velocity_equals_drift(paper_fit):
    beta, gamma = paper_fit.var[["fit_beta", "fit_gamma"]].to_numpy().T
    drift = beta * paper_fit.layers["Mu"] - gamma * paper_fit.layers["Ms"]
    np.testing.assert_allclose(paper_fit.layers["sde_velocity"], drift, atol=1e-4)  # float32 rounding


def test_seed_determines_fit_and_max_updates_warns(paper_fit):
    def fit_beta(seed):
        adata = paper_fit.copy()
        with pytest.warns(ConvergenceWarning, match="max_updates"):
            sdeflow.tl.fit(adata, "paper", seed, progress=False, max_updates=20)
        assert not adata.uns["sdeflow"]["converged"]
        return adata.var["fit_beta"]

    assert fit_beta(1).equals(fit_beta(1))
    assert not fit_beta(1).equals(fit_beta(2))


def test_reversed_pancreas_fit_is_reported_as_conflicting(fitted, shared_data):
    adata = fitted(sdeflow.read(shared_data("pancreas.h5ad")), model="paper")
    by_cluster = adata.obs.groupby("clusters", observed=True)["latent_time"].median()
    assert by_cluster["Ductal"] > by_cluster["Ngn3 high EP"] > by_cluster["Beta"]
    assert adata.uns["sdeflow"]["verdict"] == "conflicting"
    assert "runs against" in adata.uns["sdeflow"]["summary"]
    # MAX_OVERSHOOT bounds the path at 2 times the data's maximum; 3 allows for noise.
    assert (adata.uns["sdeflow"]["path"]["state"][:, 1].max(0) < 3 * adata.layers["Ms"].max(0)).all()
