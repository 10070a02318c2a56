"""The example configs, and a labelling study from its file to its report."""

import subprocess
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pytest
import yaml
from anndata import read_h5ad

from sdeflow import simulate
from sdeflow.config.kinetics import KineticsSettings
from sdeflow.config.schema import check_config, read_config

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = sorted((ROOT / "config" / "examples").glob("kinetics_*.yaml"))


def run_snakemake(directory, config, *arguments):
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "snakemake", *arguments, "-s", ROOT / "Snakefile", "-c1"]
    return subprocess.run([*command, "--configfile", "config.yaml"], cwd=directory, capture_output=True, text=True)


@pytest.fixture
def mirror(tmp_path):
    """The address of a local server for `tmp_path / "mirror"`."""
    (tmp_path / "mirror" / "dynamo").mkdir(parents=True)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_configs_are_valid(path):
    config = check_config(read_config(ROOT / "config" / "config.yaml") | read_config(path))
    assert all(KineticsSettings(**study["kinetics"]).uses_labelling for study in config["studies"])
    assert {study["download"] for study in config["studies"] if "download" in study} <= config["downloads"].keys()


def test_invalid_kinetics_block_fails_before_any_job(tmp_path):
    kinetics = {"experiment_type": "deg", "est_method": "gmm"}
    study = {"name": "chase", "simulate": {"kind": "labelling"}, "kinetics": kinetics}
    process = run_snakemake(tmp_path, {"studies": [study]})
    assert process.returncode
    assert "Study 'chase'" in process.stderr
    assert "est_method='direct'" in process.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_organoid_chase_example_runs_on_a_simulated_file(tmp_path, mirror):
    config = read_config(EXAMPLES[0]) | {"mirror": mirror}
    adata = simulate.labelling("deg", "crossed", 600, 60, hours=(0, 0.75, 6), expression=(5, 15))
    control = np.arange(adata.n_obs) < 60
    adata.obs["exp_type"] = np.where(control, "Pulse", "Chase")
    adata.obs["time"] = np.where(control, "dmso", (60 * adata.obs["time"]).astype(int).astype(str))
    adata.obs["som_cluster_id"] = adata.obs["clusters"].cat.codes.astype(str)
    adata.write_h5ad(tmp_path / "mirror" / "dynamo" / "organoid.h5ad")

    directory = Path("results", "organoid_chase")
    process = run_snakemake(tmp_path, config, directory / "report.html")
    assert process.returncode == 0, process.stderr
    rates = pd.read_csv(tmp_path / directory / "kinetics" / "rates.csv", index_col=0)
    assert (rates["gamma"] / adata.var["true_gamma"] - 1).abs().median() < 0.1  # a wrong time unit is off 60-fold
    result = read_h5ad(tmp_path / directory / "velocity.h5ad")
    assert result.n_obs == 540
    np.testing.assert_allclose(result.var["half_life"], rates["half_life"])
    np.testing.assert_array_equal(result.layers["sde_velocity"], result.layers["velocity_S"])
    assert "Rates, best fit first" in (tmp_path / directory / "report.html").read_text()
