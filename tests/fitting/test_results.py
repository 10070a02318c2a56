"""Behaviour that both models share: the result format, stored models and validation."""

import inspect
from dataclasses import fields

import anndata
import numpy as np
import pytest

import sdeflow
from sdeflow.config.settings import FitSettings, PreprocessSettings
from sdeflow.errors import SdeflowError
from sdeflow.tools.fit import estimation


@pytest.fixture(params=["tree_fit", "paper_fit"])
def adata(request):
    return request.getfixturevalue(request.param).copy()


def test_saved_model_samples_identical_paths(adata, tmp_path):
    adata.write_h5ad(tmp_path / "fit.h5ad")
    sdeflow.tl.fitted_model(anndata.read_h5ad(tmp_path / "fit.h5ad")).save(tmp_path / "model.npz")
    first, second = sdeflow.tl.fitted_model(adata), sdeflow.model.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(first.sample(2, seed=3)[1], second.sample(2, seed=3)[1])
    assert not np.array_equal(second.sample(1, seed=3)[1], second.sample(1, seed=4)[1])
    with pytest.raises(SdeflowError, match="lineage="):
        second.sample(lineage=second.n_lineages)


def test_sampled_paths_end_at_lineage_states(tree_fit):
    model = sdeflow.tl.fitted_model(tree_fit)
    for lineage, end in enumerate(model.ends):
        times, paths = model.sample(20, lineage=lineage)
        assert times[-1] == pytest.approx(model.time[end])
        # The mean of 20 paths retains some noise.
        assert np.corrcoef(paths[:, -1, 1].mean(0), model.state[end, 1])[0, 1] > 0.98


def test_load_rejects_truncated_and_newer_model_files(tree_fit, tmp_path):
    model, path = sdeflow.tl.fitted_model(tree_fit), tmp_path / "model.npz"
    np.savez(path, **model.to_arrays() | {"format_version": 99})
    with pytest.raises(SdeflowError, match="newer sdeflow"):
        sdeflow.model.load(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(SdeflowError, match=r"model\.save"):
        sdeflow.model.load(path)


def test_stochastic_velocity_adds_noise_of_fitted_scale(tree_fit):
    noisy = tree_fit.copy()
    sdeflow.tl.fit(noisy, velocity="stochastic", progress=False)
    genes, moving = (noisy.var["fit_sigma_2"] > 0).to_numpy(), noisy.obs["sde_directed"].to_numpy()
    noise = (noisy.layers["sde_velocity"] - tree_fit.layers["sde_velocity"])[moving][:, genes]
    z = noise / noisy.var["fit_sigma_2"].to_numpy()[genes] * np.sqrt(0.01)
    # About 1,000 cells give each gene's mean a standard error of 0.03; 0.15 is 5 of them.
    assert np.abs(z.mean(0)).max() < 0.15
    assert z.std() == pytest.approx(1, abs=0.02)


def test_fit_removes_previous_results(tree_fit):
    adata = tree_fit.copy()
    sdeflow.tl.velocity_graph(adata)
    with pytest.warns(UserWarning, match="max_updates"):
        sdeflow.tl.fit(adata, "paper", progress=False, max_updates=2)
    assert "sde_directed" not in adata.obs
    assert "sde_velocity_graph" not in adata.uns
    assert "branches" not in adata.uns["sdeflow"]
    assert adata.uns["sdeflow"]["simulated"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "Tree"}, "'tree', 'paper'"),
        ({"device": "gpu"}, "'auto', 'cpu' or 'cuda'"),
        ({"root": "Progenitor"}, "set `clusters`"),
        ({"root": "Stem", "clusters": "clusters"}, "'Progenitor'"),
        ({"batch": "donor"}, "not in obs"),
        ({"seed": -1}, "seed=-1 is invalid"),
    ],
)
def test_invalid_setting_error_names_remedy(tree_fit, options, message):
    with pytest.raises(SdeflowError, match=message):
        sdeflow.tl.fit(tree_fit, **options)


def test_fit_requires_preprocessing():
    with pytest.raises(SdeflowError, match=r"pp\.preprocess"):
        sdeflow.tl.fit(sdeflow.simulate.branching(100, 20))


@pytest.mark.parametrize(
    ("function", "settings"), [(sdeflow.tl.fit, FitSettings), (sdeflow.pp.preprocess, PreprocessSettings)]
)
def test_every_setting_is_a_documented_keyword(function, settings):
    parameters = inspect.signature(function).parameters
    for field in fields(settings):
        assert parameters[field.name].default == field.default
        assert f"\n{field.name}\n" in inspect.getdoc(function)


def test_fit_omits_versions_of_missing_packages(tree_fit, monkeypatch):
    monkeypatch.setattr(estimation, "PACKAGES", ("numpy", "no-such-package"))
    adata = tree_fit.copy()
    sdeflow.tl.fit(adata, progress=False)
    assert set(adata.uns["sdeflow"]["versions"]) == {"sdeflow", "numpy"}
