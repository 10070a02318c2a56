"""Every adapter, through Snakemake, in its conda environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import pandas as pd
import platformdirs
import pytest

from sdeflow.config.comparison import PEERS
from sdeflow.config.paths import ROOT
from sdeflow.evaluation.truth import compute_correlations

pytestmark = pytest.mark.peers
METHODS_WITHOUT_TIME = {"deepvelo", "dynamo"}


@pytest.fixture(scope="module")
def comparison_directory(tmp_path_factory):
    assert shutil.which("conda"), "Put conda on the PATH."
    directory, target = tmp_path_factory.mktemp("peers"), "results/tiny/comparison/leaderboard.csv"
    prefix = os.environ.get("SNAKEMAKE_CONDA_PREFIX", platformdirs.user_cache_path("sdeflow") / "conda")
    command = [sys.executable, "-m", "snakemake", target, "--cores", "all", "--snakefile", ROOT / "Snakefile"]
    command += ["--configfile", Path(__file__).with_name("tiny.yaml"), "--use-conda", "--conda-prefix", prefix]
    subprocess.run(command, cwd=directory, check=True)
    return (directory / target).parent


@pytest.fixture(scope="module")
def leaderboard(comparison_directory):
    return pd.read_csv(comparison_directory / "leaderboard.csv", index_col="method")


@pytest.mark.parametrize("method", PEERS)
def test_method_runs_at_pinned_version_and_is_scored(leaderboard, method):
    row = leaderboard.loc[method]
    assert row["status"] == "ok", row["reason"]
    package, version = row["versions"].split(", ")[0].split()
    assert f"{package}=={version.split('+')[0]}\n" in (ROOT / "envs" / PEERS[method].environment).read_text()
    assert row[["cbdir", "auc", "coherence", "ratio_error", "seconds", "peak_mb"]].notna().all()
    assert pd.isna(row["pearson"]) == (method in METHODS_WITHOUT_TIME)


@pytest.mark.parametrize("method", ["velocyto", "scvelo_stochastic", "scvelo_dynamical", "dynamo"])
def test_method_with_default_settings_follows_true_velocity(leaderboard, method):
    # A reversed field gives a negative cosine, and a random one about 0.01 in the mean over 300 cells.
    assert leaderboard.loc[method, "velocity_cosine"] > 0.1


@pytest.mark.parametrize("method", ["velocyto", "dynamo", "deepvelo"])
def test_rates_use_sign_convention_of_velocity(comparison_directory, method):
    result = anndata.read_h5ad(comparison_directory / "all" / f"{method}.result.h5ad")
    method_input = anndata.read_h5ad(comparison_directory / "all" / "input.h5ad")[:, result.var_names]
    splicing = method_input.layers["Mu"] * result.var["fit_beta"].to_numpy()
    decay = method_input.layers["Ms"] * result.var["fit_gamma"].to_numpy()
    velocity = result.layers["sde_velocity"].ravel()
    expected, flipped = (compute_correlations((splicing + sign * decay).ravel(), velocity) for sign in (-1, 1))
    assert expected["pearson"] > max(flipped["pearson"], 0)


def test_monocle_pseudotime_correlates_with_true_time(leaderboard):
    row = leaderboard.loc["monocle"]
    if "needs Rscript" in str(row["reason"]):
        pytest.skip("R is not installed")
    assert row["status"] == "ok", row["reason"]
    # The root, and so the sign, is arbitrary. A random order of 300 cells has a standard deviation of 0.06.
    assert abs(row["spearman"]) > 0.3
    assert pd.isna(row["cbdir"])
