"""One real run of the `demo` target."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from sdeflow import model
from sdeflow.config import outputs


@pytest.fixture(scope="module")
def results(shared_checkout):
    shared_checkout.run_snakemake("demo")
    return shared_checkout.root / "results" / "demo"


def test_demo_recovers_simulated_time_and_lineages(results):
    adata = anndata.read_h5ad(results / "velocity.h5ad")
    assert adata.uns["sdeflow"]["simulated"]
    assert adata.uns["sdeflow"]["verdict"] == "directed"
    # Merging the two branches or reversing one of them gives a lower correlation.
    assert spearmanr(adata.obs["latent_time"], adata.obs["true_t"]).statistic > 0.95
    assert model.load(results / "fits" / "tree.npz").n_lineages == 2  # the simulation has two fates


def test_demo_writes_every_output(results):
    adata = anndata.read_h5ad(results / "velocity.h5ad")
    assert [len(pd.read_csv(results / "tables" / f"{name}.csv")) for name in ("cells", "genes")] == list(adata.shape)
    assert "Fate B" in (results / "tables" / "transitions.csv").read_text()
    assert "Fate B" in (results / "report.html").read_text()
    assert {path.stem for path in (results / "plots").iterdir()} == set(outputs.PLOTS)
    assert sorted(path.name for path in results.parent.iterdir()) == ["demo"]


def test_scvelo_and_cellrank_accept_the_result(results):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import cellrank
        import scvelo

        adata = anndata.read_h5ad(results / "velocity.h5ad")
        scvelo_matrix = scvelo.utils.get_transition_matrix(adata, vkey="sde_velocity")
        kernel = cellrank.kernels.VelocityKernel(adata, vkey="sde_velocity")
        kernel.compute_transition_matrix(softmax_scale=4, show_progress_bar=False)
    time = adata.obs["true_t"].to_numpy()
    for matrix in (scvelo_matrix, kernel.transition_matrix):
        # A transition must advance the true time on average.
        assert np.mean(matrix @ time - time) > 0


def test_second_run_executes_no_job(results, shared_checkout):
    assert "Nothing to be done" in shared_checkout.run_snakemake("demo")


def test_snakemake_report_includes_the_results(results, shared_checkout):
    shared_checkout.run_snakemake("demo", "--report", "run.html")
    page = (shared_checkout.root / "run.html").read_text()
    assert all(name in page for name in ("streamlines.png", "genes.csv", "report.html"))
