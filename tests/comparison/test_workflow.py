"""Comparisons through Snakemake, with the methods that the core environment can run."""

import shlex
import sys

import anndata
import numpy as np
import pandas as pd
import pytest

PYTHON = shlex.quote(sys.executable)
# The time of a cell is its total of smoothed spliced RNA.
USER_SCRIPT = """
import sys, anndata
adata = anndata.read_h5ad(sys.argv[1])
anndata.AnnData(obs=adata.obs.assign(latent_time=adata.layers["Ms"].sum(1))).write_h5ad(sys.argv[2])
"""
STUDY = {
    "name": "small",
    "simulate": {"kind": "branching", "n_cells": 300, "n_genes": 60, "depth": 20},
    "clusters": "clusters",
    "embedding": "pca",
    "transitions": [["Progenitor", "Precursor"], ["Precursor", "Fate A"]],
}


@pytest.mark.slow
def test_report_ranks_successful_methods_and_escapes_a_failure_log(snakemake, tmp_path):
    (tmp_path / "my method.py").write_text(USER_SCRIPT)
    user_methods = {
        "mine": {"command": PYTHON + " {script} {input} {output}", "script": "my method.py"},
        "broken": {"command": "sh -c 'echo \"<b>no licence</b>\"; exit 1' {input} {output}"},
    }
    methods = ["velocyto", "mine", "broken", "unitvelo"]
    config = {
        "comparison": {"own_methods": user_methods, "skip": ["unitvelo"]},
        "studies": [STUDY | {"methods": methods}],
    }
    output = snakemake("results/small/report.html", **config)
    assert "Warning: broken failed. <b>no licence</b>" in output

    leaderboard = pd.read_csv(tmp_path / "results/small/comparison/leaderboard.csv", index_col="method")
    assert leaderboard["status"].to_dict() == {"tree": "ok", "velocyto": "ok", "mine": "ok", "broken": "failed"}
    assert (leaderboard.loc[["tree", "velocyto"], ["cbdir", "velocity_cosine", "seconds", "peak_mb"]] > 0).all(
        axis=None
    )
    assert leaderboard.loc["mine", ["pearson", "cbdir"]].isna().tolist() == [False, True]
    page = (tmp_path / "results/small/report.html").read_text(encoding="utf-8")
    assert "Comparison of methods" in page
    assert "&lt;b&gt;no licence" in page
    assert "<b>no licence" not in page


@pytest.mark.slow
def test_scvelo_adapter_handles_all_genes_passing_its_filter(snakemake, tmp_path):
    study = {"name": "ode", "simulate": {"kind": "ode", "n_genes": 20}, "preprocess": {"normalize": False}}
    snakemake("results/ode/comparison/all/velocyto.json", studies=[study])
    result = anndata.read_h5ad(tmp_path / "results/ode/comparison/all/velocyto.result.h5ad")
    assert np.isfinite(result.layers["sde_velocity"]).all()
    # The simulation's gamma / beta. The steady-state estimator is biased when cells are not at equilibrium.
    assert result.var["fit_gamma"].median() == pytest.approx(0.5 / 0.3, abs=0.2)


@pytest.mark.slow
def test_only_failed_methods_rerun_and_only_with_retry_failed(snakemake, tmp_path):
    def make_counting_method(name, command):
        return {
            "command": f"sh -c 'echo >> \"$0\"; {command}' {shlex.quote(str(tmp_path / name))} {{input}} {{output}}"
        }

    def count_invocations(**settings):
        user_methods = {
            "good": make_counting_method("good", 'cp "$1" "$2"'),
            "bad": make_counting_method("bad", "exit 1"),
        }
        targets = [f"results/small/comparison/all/{name}.json" for name in user_methods]
        snakemake(*targets, comparison={"own_methods": user_methods, **settings}, studies=[STUDY])
        return [len((tmp_path / name).read_text()) for name in user_methods]

    assert count_invocations() == [1, 1]
    # As after a library change, the input is rewritten with identical bytes.
    (tmp_path / "results/small/.stamps/write_method_input.all.json").write_text("stale")
    assert count_invocations() == [1, 1]
    assert count_invocations(retry_failed=True) == [1, 2]
