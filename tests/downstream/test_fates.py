import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse

import sdeflow
from sdeflow import downstream
from sdeflow.downstream.fates import compute_fate_probabilities
from sdeflow.downstream.gpcca import compute_memberships, find_macrostates
from sdeflow.downstream.kernels import compute_transition_matrix
from sdeflow.downstream.schur import compute_schur_vectors
from sdeflow.errors import SdeflowError
from sdeflow.report.analyses import write_analysis


@pytest.fixture(scope="module")
def fate_result(fitted):
    return downstream.cellrank(fitted, clusters="clusters")


def test_simulated_fates_are_terminal_states(fitted, fate_result):
    states, cells = fate_result.tables["states"], fate_result.tables["cells"]
    assert sorted(states.index[states["terminal"]]) == ["Fate A", "Fate B"]
    np.testing.assert_allclose(cells["fate Fate A"] + cells["fate Fate B"], 1, atol=1e-6)
    for name in ("Fate A", "Fate B"):
        # A terminal state lies in the last 15 % of simulated time, and only cells near the fork are undecided.
        assert fitted.obs.loc[cells["macrostate"] == name, "true_t"].mean() > 0.85
        assert cells.loc[fitted.obs["clusters"] == name, f"fate {name}"].mean() > 0.9


@pytest.mark.slow
def test_results_match_dense_cellrank(fitted):
    import cellrank

    reference, adata = fitted.copy(), fitted.copy()
    adata.obs["sde_directed"] = True
    kernels, quiet = cellrank.kernels, {"show_progress_bar": False}
    kernel = (
        kernels.VelocityKernel(reference, vkey="sde_velocity").compute_transition_matrix(**quiet)
        + kernels.PseudotimeKernel(reference, "latent_time").compute_transition_matrix(**quiet)
        + kernels.ConnectivityKernel(reference).compute_transition_matrix()
    )
    assert abs(compute_transition_matrix(adata) - kernel.transition_matrix).max() < 1e-4  # float32 cosines

    estimator = cellrank.estimators.GPCCA(kernel)
    estimator.compute_schur(4, method="brandts")
    estimator.compute_macrostates(3, cluster_key="clusters")
    tables = downstream.cellrank(adata, clusters="clusters", n_states=3).tables
    states = tables["cells"]["macrostate"]
    assert set(states.dropna()) == set(estimator.macrostates.dropna())
    assert ((states == "Progenitor") == (estimator.macrostates == "Progenitor")).all()

    estimator.set_terminal_states(states.cat.remove_categories("Progenitor"))
    estimator.compute_fate_probabilities(solver="direct", use_petsc=False, **quiet)
    drivers = estimator.compute_lineage_drivers()
    stability = pd.Series(np.diag(estimator.coarse_T), estimator.coarse_T.index)
    # Nelder–Mead starts from another basis of the Schur vectors, and stops at a nearby point.
    np.testing.assert_allclose(tables["states"]["stability"][stability.index], stability, atol=2e-3)
    for fate, genes in tables["drivers"].groupby("fate"):
        probabilities = estimator.fate_probabilities[fate].X[:, 0]
        np.testing.assert_allclose(tables["cells"][f"fate {fate}"], probabilities, atol=1e-4)  # as for the kernel
        np.testing.assert_allclose(genes["correlation"], drivers.loc[genes["gene"], f"{fate}_corr"], atol=1e-4)


@given(st.integers(5, 150), st.floats(0.2, 0.48))
def test_fate_probabilities_match_gamblers_ruin(n_cells, p_up):
    transitions = sparse.diags([1 - p_up, p_up], [-1, 1], (n_cells + 1, n_cells + 1), format="csr")
    fate_codes = np.r_[0, np.full(n_cells - 1, -1), 1]
    odds = ((1 - p_up) / p_up) ** np.arange(n_cells + 1)
    wins = (1 - odds) / (1 - odds[-1])
    np.testing.assert_allclose(compute_fate_probabilities(transitions, fate_codes), np.c_[1 - wins, wins], atol=1e-6)


@given(st.integers(0, 1000), st.integers(2, 7), st.integers(1, 4))
def test_schur_vectors_span_leading_invariant_subspace(seed, n_vectors, n_components):
    rng = np.random.default_rng(seed)
    dense = linalg.block_diag(*(rng.random((40, 40)) ** 20 for _ in range(n_components)))
    dense /= dense.sum(axis=1, keepdims=True)
    basis = compute_schur_vectors(sparse.csr_matrix(dense), n_vectors)
    form = basis.T @ dense @ basis / len(dense)
    assert basis.shape[1] in (n_vectors, n_vectors + 1)
    # ARPACK stops at 1e-12; close eigenvalues amplify that error.
    np.testing.assert_allclose(dense @ basis, basis @ form, atol=1e-7)
    np.testing.assert_allclose(basis.T @ basis / len(dense), np.eye(len(form)), atol=1e-7)
    actual, expected = (np.sort(np.linalg.eigvals(matrix).real)[-len(form) :] for matrix in (form, dense))
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("n_blocks", [2, 3, 5])
def test_memberships_and_stability_match_pygpcca(n_blocks):
    import pygpcca

    rng = np.random.default_rng(0)
    dense = linalg.block_diag(*(rng.random((40, 40)) ** 20 for _ in range(n_blocks)))
    dense += 0.05 * rng.random(dense.shape) ** 20
    dense /= dense.sum(axis=1, keepdims=True)
    reference = pygpcca.GPCCA(dense, z="LR", method="brandts").optimize(n_blocks)
    # With the same Schur vectors, Nelder–Mead takes the same steps, so only rounding differs.
    np.testing.assert_allclose(compute_memberships(reference.schur_vectors), reference.memberships, atol=1e-8)
    # With another basis of that subspace, it starts from another simplex and stops at a nearby point.
    stability = find_macrostates(sparse.csr_matrix(dense), n_blocks)[2]
    expected = np.diag(reference.coarse_grained_transition_matrix)
    np.testing.assert_allclose(np.sort(stability), np.sort(expected), atol=2e-3)


def test_fewer_macrostates_than_components_are_rejected():
    with pytest.raises(ValueError, match="3 disconnected components"):
        find_macrostates(sparse.csr_matrix(np.kron(np.eye(3), np.full((20, 20), 1 / 20))), 2)


def test_macrostates_allocate_no_dense_matrix():
    n_cells, rng = 6000, np.random.default_rng(0)
    rows = np.repeat(np.arange(n_cells), 8)
    block = np.where(rng.random(len(rows)) < 0.01, rng.integers(3, size=len(rows)), rows % 3)
    transitions = sparse.csr_matrix(
        (np.full(len(rows), 1 / 8), (rows, 3 * rng.integers(n_cells // 3, size=len(rows)) + block))
    )
    tracemalloc.start()
    codes = find_macrostates(transitions, 3)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_cells**2  # bytes: one eighth of a dense float64 matrix
    assert sorted(tuple(set(np.flatnonzero(codes == state) % 3)) for state in range(3)) == [(0,), (1,), (2,)]


def test_disconnected_lineages_have_separate_fates(fitted):
    adata = anndata.concat([fitted, fitted], pairwise=True, index_unique="-", label="copy")
    tables = downstream.cellrank(adata, clusters="copy", n_states=2).tables
    assert tables["states"]["terminal"].all()
    np.testing.assert_allclose(tables["cells"]["fate 1"], adata.obs["copy"] == "1", atol=1e-6)


def test_undirected_component_gets_no_fate(fitted, tmp_path):
    undirected = fitted.copy()
    undirected.obs_names += "r"
    undirected.obs["sde_directed"], undirected.obs["clusters"] = False, "Resting"
    adata = anndata.concat([fitted, undirected], pairwise=True)
    result = downstream.cellrank(adata, clusters="clusters", n_states=3)
    assert sorted(result.tables["drivers"]["fate"].unique()) == ["Fate A", "Fate B"]
    assert result.tables["cells"].loc[undirected.obs_names, ["macrostate", "fate Fate A"]].isna().all(axis=None)
    write_analysis("cellrank", result, adata, None, tmp_path / "out")
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == {"macrostates", "fates", "drivers", "times"}


def test_macrostates_are_named_by_labels_and_selectable(fitted):
    adata = fitted.copy()
    labels = adata.obs["clusters"].astype(str).str.replace(" ", ", ")
    adata.obs["clusters"] = labels.mask(np.arange(adata.n_obs) % 3 > 0, "unlabelled")
    result = downstream.cellrank(adata, clusters="clusters", n_states=3, terminal_states=["Fate, A"])
    assert "Only Fate, A is terminal" in result.summary
    assert "drivers" not in result.tables
    with pytest.raises(SdeflowError, match="The macrostates are 'Progenitor'"):
        downstream.cellrank(adata, clusters="clusters", n_states=3, terminal_states=["Fate C"])
    assert "Try another n_states" in downstream.cellrank(adata, n_states=100).summary


def test_labelling_velocity_gives_late_terminal_states(tmp_path):
    counts = sdeflow.simulate.labelling("kin", n_genes=60, expression=(3, 30), spread=1.0, speed=0.02)
    adata = counts.copy()
    sdeflow.pp.preprocess(adata, embed=False)
    sdeflow.tl.dynamics(adata, experiment_type="kin", tkey="time")
    sdeflow.tl.use_velocity(adata)
    adata.write_h5ad(tmp_path / "velocity.h5ad")
    adata = sdeflow.io.read_stored(tmp_path / "velocity.h5ad")
    assert "latent_time" not in adata.obs
    states = downstream.cellrank(adata, downstream.all_genes(adata, adata), "clusters").tables["states"]
    assert {name.split("_")[0] for name in states.index[states["terminal"]]} == {"Late"}
