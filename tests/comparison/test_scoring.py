"""Scoring results with known scores: the ground truth, its reverse, and invalid files."""

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st

from sdeflow import pp, simulate
from sdeflow.comparison import leaderboard, method_io, plots, scores
from sdeflow.comparison.results import Comparison, compare_methods, summarize_folds, tabulate_folds
from sdeflow.errors import SdeflowError
from sdeflow.plotting import style
from sdeflow.preprocessing.derived import get_moments

TRANSITIONS = [("Progenitor", "Precursor"), ("Precursor", "Fate A"), ("Precursor", "Fate B")]


@pytest.fixture(scope="module")
def adata():
    data = simulate.branching(300, 60, depth=30)
    pp.preprocess(data, embed=False)
    return data


def create_result(adata, sign=None, **fields):
    result = AnnData(obs=adata.obs[[]], var=adata.var[[]], **fields)
    if sign:
        result.layers["sde_velocity"] = sign * adata.layers["true_velocity"]
        result.obs["latent_time"] = sign * adata.obs["true_t"]
    return result


def score_results(adata, directory, results, **settings):
    runs = {}
    for name, result in results.items():
        path = directory / f"{name}.h5ad"
        if isinstance(result, str):
            path.write_text(result)
        else:
            result.write_h5ad(path)
        runs[name] = {"title": name, "status": "ok", "options": {}, "result": path}
    compare_methods(adata.copy(), runs, "clusters", "pca", **settings).cells.write_h5ad(path)
    return Comparison.load(path)


@pytest.fixture(scope="module")
def comparison(adata, tmp_path_factory):
    truth, velocity = create_result(adata, 1), adata.layers["true_velocity"]
    truth.var["fit_beta"], truth.var["fit_gamma"] = 2.0, 2 * (adata.var["true_gamma"] / adata.var["true_beta"] + 0.25)
    extra_fields = create_result(adata, 1, obsm={"X_pca": -adata.obsm["X_pca"]}, uns={"sdeflow": "text"})
    extra_fields.layers["Ms"], extra_fields.obs["true_t"] = -adata.layers["Ms"], 0.0
    results = {
        "invalid_file": "no h5ad",
        "reversed": create_result(adata, -1),
        "truth": truth,
        "shuffled": truth[::-1, ::-1].copy(),
        "few_genes": truth[:, 10:40].copy(),
        "extra_fields": extra_fields,
        "latent": create_result(adata, obsm={"method_state": adata.layers["Ms"], "method_velocity": velocity}),
        "time_only": AnnData(obs=adata.obs[[]].assign(latent_time=adata.obs["true_t"] ** 3)),
        "zero_velocity": create_result(adata, layers={"sde_velocity": 0 * velocity}),
    }
    return score_results(adata, tmp_path_factory.mktemp("results"), results, transitions=TRANSITIONS)


def test_true_and_reversed_velocity_get_opposite_scores(comparison):
    truth, reverse = comparison.summary.loc["truth"], comparison.summary.loc["reversed"]
    assert truth[["pearson", "spearman", "velocity_cosine", "ratio_error"]].tolist() == pytest.approx([1, 1, 1, 0.25])
    assert reverse[["pearson", "velocity_cosine"]].tolist() == pytest.approx([-1, -1])
    transitions = comparison.get_table("transitions").set_index("method")
    assert (transitions.loc["truth", "cbdir_low"] > 0).all()
    assert (transitions.loc["reversed", "cbdir_high"] < 0).all()
    assert truth["coherence"] == pytest.approx(reverse["coherence"])


@pytest.mark.parametrize("method", ["shuffled", "extra_fields", "latent"])
def test_equivalent_results_get_equal_scores(comparison, method):
    velocity_scores = comparison.summary[["cbdir", "cbdir_pca", "auc", "coherence", "net_flow"]]
    assert velocity_scores.loc[method].tolist() == pytest.approx(velocity_scores.loc["truth"].tolist())


def test_unavailable_scores_are_nan(comparison):
    summary = comparison.summary
    assert summary.loc["time_only", "spearman"] == pytest.approx(1)
    assert summary.loc["time_only", ["cbdir", "auc", "coherence", "net_flow", "ratio_error", "genes"]].isna().all()
    assert summary.loc["latent", ["pearson", "ratio_error", "velocity_cosine", "genes"]].isna().all()
    assert summary.loc["few_genes", ["genes", "ratio_error", "velocity_cosine"]].tolist() == pytest.approx(
        [30, 0.25, 1]
    )
    assert summary.loc["zero_velocity", ["cbdir", "with_arrow", "net_flow"]].tolist() == [0, 0, 0]
    assert comparison.get_missing_reason("time_only", "velocity") == "It gives no velocity."


def test_leaderboard_sorts_by_cbdir_with_failures_last(comparison):
    ranking = leaderboard.build_leaderboard(comparison).index.tolist()
    assert ranking[-4:] == ["zero_velocity", "reversed", "time_only", "invalid_file"]
    assert comparison.summary.loc["invalid_file", "reason"].startswith("The result is not an h5ad file")


@pytest.mark.parametrize(
    ("corrupt_result", "message"),
    [
        (lambda valid: valid[1:].copy(), "every input cell exactly once"),
        (lambda valid: AnnData(obs=valid.obs, var=pd.DataFrame(index=["other"])), "not in the input"),
        (lambda valid: create_result(valid), "has neither"),
        (
            lambda valid: create_result(valid, layers={"sde_velocity": np.full(valid.shape, np.inf)}),
            "no gene with finite values",
        ),
        (lambda valid: AnnData(obs=valid.obs.assign(latent_time="early")), "not numeric"),
        (lambda valid: create_result(valid, obsm={"method_state": np.ones((valid.n_obs, 3))}), "of equal shape"),
    ],
)
def test_read_result_rejects_invalid_result(adata, tmp_path, corrupt_result, message):
    corrupt_result(create_result(adata, 1)).write_h5ad(tmp_path / "result.h5ad")
    with pytest.raises(SdeflowError, match=message):
        method_io.read_result(tmp_path / "result.h5ad", adata)


def test_method_input_excludes_labels_and_ground_truth(adata):
    method_input = method_io.build_method_input(adata)
    assert method_input.shape == adata.shape
    assert [*method_input.obs, *method_input.var, *method_input.uns] == ["neighbors"]
    assert set(method_input.layers) - {None} == {"spliced", "unspliced", "Ms", "Mu"}


def test_method_input_uses_only_encodings_of_anndata_0_9(adata, tmp_path):
    adata = adata.copy()
    adata.obs_names = pd.Index(adata.obs_names, dtype="string", name="barcode")
    adata.uns["neighbors"]["params"]["n_pcs"] = None
    method_io.build_method_input(adata).write_h5ad(tmp_path / "input.h5ad")
    encodings = set()
    with h5py.File(tmp_path / "input.h5ad") as file:
        file.visititems(
            lambda _, node: encodings.add(tuple(map(node.attrs.get, ("encoding-type", "encoding-version"))))
        )
    assert encodings - {(None, None)} == {
        *((name, "0.1.0") for name in ("csr_matrix", "dict")),
        *((name, "0.2.0") for name in ("array", "dataframe", "numeric-scalar", "string", "string-array")),
    }


def test_read_result_matches_object_index_to_string_index(adata, tmp_path):
    # anndata before 0.11 writes only non-nullable string arrays, as 0.14 does for the object dtype.
    expected = create_result(adata, 1)
    result = expected[::-1, ::-1].copy()
    result.obs_names, result.var_names = result.obs_names.astype(object), result.var_names.astype(object)
    result.write_h5ad(tmp_path / "result.h5ad")
    actual = method_io.read_result(tmp_path / "result.h5ad", adata)
    assert np.array_equal(actual.layers["sde_velocity"], np.float32(expected.layers["sde_velocity"]))
    assert actual.obs["latent_time"].to_dict() == expected.obs["latent_time"].to_dict()


def test_report_section_shows_failed_method(comparison, tmp_path):
    style.save(plots.plot_method_streamlines(comparison, "clusters"), streamlines := tmp_path / "streamlines.png")
    style.save(plots.plot_disagreement(comparison), disagreement := tmp_path / "disagreement.png")
    folds = tabulate_folds({"fold1": comparison, "fold2": comparison})
    leaderboard.build_section(comparison, folds, streamlines, disagreement).save(tmp_path / "section.json")
    section = (tmp_path / "section.json").read_text()
    assert "invalid_file failed. The result is not an h5ad file" in section
    assert "Folds finished" in section


def test_ensure_time_column_maps_clusters_to_times():
    cells = AnnData(obs=pd.DataFrame({"type": [7, 2, 5, 7]}, index=list("abcd")))
    assert cells.obs[scores.ensure_time_column(cells, {2: 0, "7": 1.5}, "type")].tolist() == pytest.approx(
        [1.5, 0, np.nan, 1.5], nan_ok=True
    )
    with pytest.raises(SdeflowError, match=r"'3', which is not in obs\['type'\]\. Use one of: 2, 5, 7"):
        scores.ensure_time_column(cells, {3: 0}, "type")


def test_switch_distance_normalizes_by_gene_time_span():
    """The truth is 0.2, 0.4 and 0.6 of the time span; the fit is 0.7, 0.2 and, from beyond the last cell, 1."""
    var = pd.DataFrame({"true_t_": [2, 4, 6], "fit_t_": [14, 1, 9], "fit_t_max": [20, 5, 3]}, index=list("xyz"))
    cells = AnnData(obs=pd.DataFrame({"true_t": [0.0, 10.0]}, index=list("ab")), var=var)
    assert scores.compute_switch_distance(cells) == pytest.approx((0 + 0.3 + 0.4) / 3)


def test_disagreement_ignores_zero_vectors():
    first, second = np.array([[1.0, 0]] * 4), np.array([[5.0, 0], [0, 2], [-1, 0], [0, 0]])
    assert scores.compute_disagreement([first, second]) == pytest.approx([0, 0.5, 1, np.nan], nan_ok=True)


@given(st.lists(st.floats(0, 6.28), min_size=2, max_size=6))
def test_disagreement_equals_pairwise_mean(angles):
    fields = [(index + 1) * np.array([[np.cos(angle), np.sin(angle)]]) for index, angle in enumerate(angles)]
    cosines = np.cos(np.subtract.outer(angles, angles))[np.triu_indices(len(angles), 1)]
    assert scores.compute_disagreement(fields)[0] == pytest.approx((1 - cosines.mean()) / 2, abs=1e-9)


def test_folds_partition_cells_and_recompute_moments(adata):
    folds = [method_io.build_fold(adata, fold_index) for fold_index in range(5)]
    assert [fold.shape for fold in folds] == [(240, adata.n_vars)] * 5
    assert (pd.concat(fold.obs for fold in folds).index.value_counts() == 4).all()
    subset = adata[folds[0].obs_names]
    assert np.array_equal(folds[0].layers["spliced"].toarray(), subset.layers["spliced"].toarray())
    assert not np.allclose(get_moments(folds[0], "spliced")[:], subset.layers["Ms"])


def test_summarize_folds_averages_successful_folds(comparison):
    def create_fold(status, pearson):
        summary = comparison.summary.loc[["truth"]].assign(status=status, pearson=pearson)
        return Comparison(AnnData(uns={"comparison": {"board": summary}}))

    folds = {
        "1": create_fold("ok", 0.2),
        "2": create_fold("ok", 0.4),
        "3": create_fold("failed", np.nan),
        "4": create_fold("ok", 0.6),
    }
    summary = summarize_folds(tabulate_folds(folds)).loc["truth"]
    assert summary[["folds", "pearson", "pearson_sd"]].tolist() == pytest.approx([3, 0.4, 0.2])
