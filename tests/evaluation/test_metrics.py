"""Every score against an analytically computed value."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

from sdeflow import evaluation, keys, pp
from sdeflow.errors import SdeflowError


def build_adata(n_cells, **obs):
    return AnnData(obs=pd.DataFrame(obs, index=[f"c{i}" for i in range(n_cells)]))


def build_graph(n_cells, weights):
    matrix = np.zeros((n_cells, n_cells))
    for pair, weight in weights.items():
        matrix[pair] = weight
    return csr_matrix(matrix)


@pytest.fixture
def boundary_adata():
    """Relative to the UMAP velocity, cell 0 has neighbours in B at 0° and 90°, cell 1 at 180°, and cell 2 none."""
    adata = build_adata(6, type=["A", "A", "A", "B", "B", "C"])
    adata.obsp[keys.DISTANCES] = build_graph(6, dict.fromkeys([(0, 3), (0, 4), (0, 1), (1, 3), (2, 0), (3, 0)], 1))
    points = np.array([[0, 0], [5, 0], [9, 9], [2, 0], [0, 3], [7, 7]], float)
    adata.obsm[keys.UMAP] = adata.obsm[keys.PCA] = points
    adata.obsm["sde_velocity_umap"] = np.tile([4.0, 0], (6, 1))
    adata.obsm["sde_velocity_pca"] = np.tile([0, 1.0], (6, 1))
    return adata


def test_cbdir_averages_over_neighbours_then_over_boundary_cells(boundary_adata):
    scores = evaluation.transition_scores(boundary_adata, "type", [("A", "B"), ("B", "A"), ("A", "C")], "umap")
    assert scores["n_cells"].tolist() == [2, 1, 0]
    np.testing.assert_allclose(scores["cbdir"], [(0.5 - 1) / 2, -1, np.nan])
    np.testing.assert_allclose(scores["cbdir_pca"], [(0.5 + 0) / 2, 0, np.nan])
    # A quarter of the resamples of two cells contain only the lower score, and a quarter only the higher.
    assert scores.loc[0, ["cbdir_low", "cbdir_high"]].tolist() == [-1, 0.5]


def test_cell_with_zero_velocity_scores_zero(boundary_adata):
    boundary_adata.obsm["sde_velocity_umap"][1] = 0
    scores = evaluation.transition_scores(boundary_adata, "type", [("A", "B")])
    assert scores.loc[0, ["n_cells", "n_directed", "cbdir"]].tolist() == [2, 1, 0.25]


def test_numeric_labels_with_nan_match_transitions(boundary_adata):
    boundary_adata.obs["type"] = [1, 1, 1, 2, 2, np.nan]
    assert evaluation.transition_scores(boundary_adata, "type", [("1", 2)])["cbdir"].tolist() == [-0.25]


@pytest.mark.parametrize(
    ("column", "transition", "message"),
    [("type", ("A", "Z"), "'Z'.*A, B, C"), ("typo", ("A", "B"), "'typo'.*type"), ("type", "AB", "not a pair")],
)
def test_invalid_transition_raises_and_lists_valid_names(boundary_adata, column, transition, message):
    with pytest.raises(SdeflowError, match=message):
        evaluation.transition_scores(boundary_adata, column, [transition])


@given(st.floats(0, 6.28), st.floats(0.01, 100))
def test_cbdir_equals_cosine_at_any_speed(angle, speed):
    adata = build_adata(2, type=["A", "B"])
    adata.obsp[keys.DISTANCES], adata.obsm[keys.UMAP] = build_graph(2, {(0, 1): 1}), np.array([[1.0, 1], [4, 1]])
    adata.obsm["sde_velocity_umap"] = speed * np.tile([np.cos(angle), np.sin(angle)], (2, 1))
    assert evaluation.transition_scores(adata, "type", [("A", "B")])["cbdir"][0] == pytest.approx(np.cos(angle))


def test_coherence_uses_same_cluster_neighbours_with_nonzero_velocity():
    velocity = np.array([[1, 0, np.nan], [3, 4, np.nan], [0, 2, np.nan], [0, 0, np.nan], [-1, 0, np.nan]])
    adata = AnnData(velocity, obs=build_adata(5, type=list("AAAAB")).obs, layers={keys.VELOCITY: velocity})
    adata.obsp[keys.DISTANCES] = build_graph(
        5, dict.fromkeys([(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (3, 0), (4, 0)], 1)
    )
    np.testing.assert_allclose(evaluation.in_cluster_coherence(adata, "type"), [((0.6 + 0) / 2 + 0.8) / 2, np.nan])


def build_flow_adata(types, forward, backward):
    adata = build_adata(len(types), type=list(types))
    adata.uns[keys.GRAPH], adata.uns[keys.GRAPH_NEGATIVE] = (
        build_graph(len(types), forward),
        -build_graph(len(types), backward),
    )
    adata.obsp[keys.DISTANCES] = build_graph(len(types), forward | backward)
    return adata


def test_cluster_transitions_and_ranking_match_analytic_values():
    # Cosines of ln(2)/10 and ln(4)/10 weigh 1 and 3.
    low, high = np.log(2) / 10, np.log(4) / 10
    adata = build_flow_adata("AABC", {(0, 2): high, (0, 3): low, (2, 3): low, (2, 0): high}, {})
    expected = [[1 / 2, 3 / 8, 1 / 8], [3 / 4, 0, 1 / 4], [0, 0, 1]]
    np.testing.assert_allclose(evaluation.cluster_transitions(adata, "type"), expected, atol=1e-12)
    # The order is BA, AB, BC, AC, then two zeros: both known pairs outrank 3 of 4 others, at precision 1/2 and 2/3.
    ranking = evaluation.transition_ranking(adata, "type", [("A", "B"), ("B", "C")])
    assert ranking == pytest.approx({"auc": 3 / 4, "aupr_ratio": (1 / 2 + 2 / 3) / 2 / (2 / 6)})


def test_zero_velocity_ranks_at_chance():
    ranking = evaluation.transition_ranking(build_flow_adata("ABC", {}, {}), "type", [("A", "B")])
    assert ranking == pytest.approx({"auc": 0.5, "aupr_ratio": 1})


def test_net_flow_null_matches_exact_enumeration():
    adata = build_flow_adata("AABB", {(2, 0): 0.5, (3, 1): 0.5}, {(0, 2): 0.5, (1, 3): 0.5})
    (flow,) = evaluation.net_flow(adata, "type", n_permutations=4000).itertuples()
    assert (flow.source, flow.target, flow.n_cells, flow.net_flow) == ("B", "A", 4, pytest.approx(1))
    # Of the 16 ways to reverse four cells, 2 give a flow of 1, and 8 give 1/2.
    # The tolerance exceeds three standard errors of 4,000 permutations (0.005).
    assert flow.p_value == pytest.approx(2 / 16, abs=0.02)
    assert flow.null_flow == pytest.approx(6 / 16, abs=0.02)


def test_opposed_and_zero_velocities_have_zero_net_flow():
    opposed, stationary = build_flow_adata("ABC", {(0, 1): 0.5, (1, 0): 0.9}, {}), build_flow_adata("AB", {}, {})
    stationary.obsp[keys.DISTANCES] = build_graph(2, {(0, 1): 1})
    for adata in (opposed, stationary):
        np.testing.assert_allclose(evaluation.net_flow(adata, "type")[["net_flow", "p_value"]], [[0, 1]], atol=1e-12)


def test_time_correlation_accepts_numbers_and_ordered_categoricals():
    adata = build_adata(4, latent_time=[0, 1, 2, 3], true_t=[0, 1, 4, np.nan])
    assert evaluation.time_correlation(adata) == pytest.approx({"pearson": 4 / np.sqrt(2 * 78 / 9), "spearman": 1})
    adata.obs["stage"] = pd.Categorical(["late", "mid", "early", None], ["early", "mid", "late"], ordered=True)
    assert evaluation.time_correlation(adata, "stage") == pytest.approx({"pearson": -1, "spearman": -1})
    with pytest.raises(SdeflowError, match="not a number"):
        evaluation.time_correlation(adata, list("abcd"))


def test_ratio_error_and_velocity_cosine_skip_unfitted_genes():
    rates = {"fit_gamma": [2, 1, np.nan], "fit_beta": [1, 4, 1], "true_gamma": [3, 1, 1], "true_beta": [2, 2, 1]}
    fitted = np.array([[3, 4, np.nan], [0, 0, np.nan], [1, 1, np.nan]])
    layers = {keys.VELOCITY: fitted, keys.TRUE_VELOCITY: np.array([[1.0, 0, 9], [1, 1, 1], [0, 0, 0]])}
    adata = AnnData(fitted, var=pd.DataFrame(rates, index=list("abc")), layers=layers)
    assert evaluation.ratio_error(adata) == pytest.approx((0.5 + 0.25) / 2)
    np.testing.assert_allclose(evaluation.velocity_cosine(adata), [0.6, 0, np.nan])


def test_scores_of_missing_quantities_are_nan():
    adata = AnnData(np.ones((3, 2)), obs=build_adata(3, true_t=[0, 1, 2]).obs, layers={keys.VELOCITY: np.ones((3, 2))})
    scores = [evaluation.ratio_error(adata), *evaluation.time_correlation(adata).values()]
    assert np.isnan([*scores, *evaluation.velocity_cosine(adata)]).all()


def test_confounders_match_analytic_correlations():
    totals = {keys.SPLICED_TOTAL: [32, 27, 14, 9], keys.UNSPLICED_TOTAL: [8, 3, 6, 1]}
    adata = build_adata(4, latent_time=[0.1, 0.2, 0.3, 0.9], sample=list("aabb"), plate=list("abba"), **totals)
    table = evaluation.confounders(adata)
    # The shares 0.2, 0.1, 0.3, 0.1 have ranks 3, 1.5, 4, 1.5. The samples explain 4/5 of the time ranks' variance.
    expected = {"depth": -1, "unspliced share": -1 / np.sqrt(5 * 4.5), "batch": np.sqrt(4 / 5)}
    assert table["correlation"].to_dict() == pytest.approx(expected)
    assert table["follows"].tolist() == [True, False, True]
    assert evaluation.confounders(adata, "plate").loc["batch", "correlation"] == 0
    adata.obs[keys.HAS_DIRECTION] = [False, True, True, False]
    assert evaluation.confounders(adata).loc["unspliced share", "correlation"] == pytest.approx(1)


def test_scvelo_steady_state_reproduces_reference_cbdir_on_pancreas(shared_data):
    scvelo = pytest.importorskip("scvelo")
    adata = read_h5ad(shared_data("pancreas.h5ad"))
    pp.preprocess(adata, "paper")
    scvelo.tl.velocity(adata, mode="deterministic")
    adata.layers[keys.VELOCITY] = np.where(adata.var["velocity_genes"], adata.layers["velocity"], np.nan)
    chain = ["Ductal", "Ngn3 low EP", "Ngn3 high EP", "Pre-endocrine"]
    known = [*pairwise(chain), *((chain[-1], fate) for fate in ("Alpha", "Beta", "Delta", "Epsilon"))]
    # A regression value; the tolerance allows for differences in the neighbour graph between library versions.
    assert evaluation.transition_scores(adata, "clusters", known)["cbdir"].mean() == pytest.approx(0.42, abs=0.02)
