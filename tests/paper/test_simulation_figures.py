"""Figure 1 and its supplements, drawn from methods whose errors are known."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from sdeflow import pp, simulate
from sdeflow.comparison.results import compare_methods
from sdeflow.paper import simulations
from sdeflow.paper.figures import validation
from sdeflow.paper.figures.simulated import SimulationResults, build_leaderboard
from sdeflow.plotting import style

ERRORS = {"tree": 0.1, "paper": -0.2}
DESIGNS = {"ode": {"kind": "ode"}, "sde": {"kind": "sde"}, "branching": {"kind": "sde", "n_lineages": 2}}
BLOCK = {"genes": [12], "replicates": 2, "methods": [], "designs": DESIGNS | {"control": {"kind": "steady_state"}}}


def create_biased_result(adata, error):
    """Return the ground truth with `error` added to every ratio, and with time reversed if `error` is negative."""
    truth = adata.var.reindex(columns=["true_beta", "true_gamma", "true_t_"])
    time = adata.obs.get("true_t", pd.Series(np.arange(adata.n_obs), adata.obs_names))
    rates = {"fit_beta": 1.0, "fit_gamma": truth["true_gamma"] / truth["true_beta"] + error}
    var = pd.DataFrame(rates | {"fit_t_": truth["true_t_"] / time.max()})
    obs = (error * time).to_frame("latent_time")
    return AnnData(obs=obs, var=var, layers={"sde_velocity": adata.layers["true_velocity"]})


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory, files = tmp_path_factory.mktemp("simulations"), []
    for run, study in zip(simulations.list_runs(BLOCK), simulations.build_study_entries(BLOCK), strict=True):
        options = {"n_genes": 30} | study["simulate"]
        adata = getattr(simulate, options.pop("kind"))(n_cells=80, **options)
        adata.write_h5ad(data_path := directory / f"{run.directory}.h5ad")
        pp.preprocess(adata, False, embed=False, n_pcs=5, n_neighbors=10)
        runs = {"scvelo_dynamical": {"title": "scVelo", "status": "timed out", "options": {"max_iter": 2}}}
        for name, error in ERRORS.items():
            create_biased_result(adata, error * run.replicate).write_h5ad(result := directory / f"{name}.h5ad")
            runs[name] = {"title": name, "status": "ok", "options": {}, "result": result}
        comparison_path = data_path.with_suffix(".compared")
        compare_methods(adata, runs, study.get("clusters"), "pca").cells.write_h5ad(comparison_path)
        files += [(*run, True, data_path), (*run, False, comparison_path)]
    return SimulationResults(files)


@style.apply_style
def draw_panel(name, results):
    panel = validation.PANELS[name](results)
    return panel.draw(style.new_figure(panel.size).subfigures())


def test_leaderboard_averages_replicates_and_omits_failures(results):
    leaderboard = build_leaderboard(results.get_scores()).query("simulation == 'sde'").set_index("method")
    assert leaderboard.loc["paper", ["finished", "ratio_error", "pearson"]].tolist() == pytest.approx([2, 0.3, -1])
    assert leaderboard.loc["tree", "switch_distance"] == pytest.approx(0)
    assert leaderboard.loc["scvelo_dynamical", ["replicates", "finished"]].tolist() == [2, 0]
    assert leaderboard.loc["scvelo_dynamical", ["ratio_error", "pearson"]].isna().all()


def test_write_figure_writes_source_data_and_lists_failures(results, tmp_path):
    pdf, png, csv = (tmp_path / f"panel.{suffix}" for suffix in ("pdf", "png", "csv"))
    validation.write_figure("fig1f", results, pdf, png, csv)
    assert (pdf.read_bytes()[:4], png.read_bytes()[1:4]) == (b"%PDF", b"PNG")
    table = pd.read_csv(csv).query("method == 'tree'")
    assert table["simulation"].tolist() == ["ode", "ode", "sde", "sde"]
    assert table["ratio_error"].tolist() == pytest.approx([0.1, 0.2] * 2)
    note = " ".join(validation.PANELS["fig1f"](results).note.split())
    assert "Failed runs: scVelo 4." in note
    assert "scVelo: max_iter=2" in note


def test_ratio_error_panel_preserves_sign(results):
    errors = draw_panel("figS2a", results)
    assert errors["error"].to_numpy() == pytest.approx(errors["method"].map(ERRORS).to_numpy())


def test_density_panel_uses_latent_time_of_method(results):
    times = draw_panel("figS2c", results).set_index("method")
    assert times.loc["tree", "latent_time"].to_numpy() == pytest.approx(times.loc["tree", "true_time"].to_numpy())
    assert times.loc["paper", "latent_time"].to_numpy() == pytest.approx(1 - times.loc["paper", "true_time"].to_numpy())
    assert set(times.loc["scvelo_dynamical", "note"]) == {"Timed out."}


def test_control_panel_shows_zero_flow_for_zero_velocity(results):
    flows = draw_panel("fig2c", results).query("score == 'net_flow'").set_index("method")["value"]
    assert flows[["tree", "scvelo_dynamical"]].tolist() == pytest.approx([0, np.nan], nan_ok=True)


@pytest.mark.parametrize("name", ["fig1e", "figS1b", "figS2b", "figS3a", "figS3b", "figS3c"])
def test_panel_includes_both_models(results, name):
    assert set(draw_panel(name, results)["method"]) >= set(ERRORS)
