"""Files that sdeflow 0.1.0 wrote in format 1 must keep opening, with every element."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sdeflow
from sdeflow.cli import main

MODELS = ("tree", "paper")


@pytest.fixture(scope="module")
def directory(shared_data):
    return shared_data("format_1")


def read_dataset(dataset):
    return dataset.asstr()[()] if h5py.check_string_dtype(dataset.dtype) else dataset[()]


def assert_element_equal(actual, element):
    """Compare a loaded value with the HDF5 element, which is decoded without anndata."""
    encoding = element.attrs["encoding-type"]
    if encoding in ("dict", "anndata"):
        assert set(actual) - {None} == set(element), element.name
        for name, child in element.items():
            assert_element_equal(actual[name], child)
    elif encoding == "dataframe":
        assert list(actual.columns) == list(element.attrs["column-order"]), element.name
        assert_element_equal(actual.index, element[element.attrs["_index"]])
        for name, column in actual.items():
            assert_element_equal(column, element[name])
    elif encoding == "categorical":
        assert list(actual.cat.categories) == list(read_dataset(element["categories"])), element.name
        np.testing.assert_array_equal(actual.cat.codes, element["codes"], element.name)
    elif encoding == "csr_matrix":
        expected = sparse.csr_array(
            (element["data"][:], element["indices"][:], element["indptr"][:]), tuple(element.attrs["shape"])
        )
        np.testing.assert_array_equal(actual[:].toarray(), expected.toarray(), element.name)
    else:
        assert np.shape(actual) == element.shape, element.name
        np.testing.assert_array_equal(np.asarray(actual), read_dataset(element), element.name)


def test_every_stored_file_is_covered(directory):
    results = {f"{model}.{suffix}" for model in MODELS for suffix in ("h5ad", "npz")}
    assert {path.name for path in directory.iterdir()} == {"cells.h5ad", "config.yaml", *results}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("reader", ["read", "read_stored"])
def test_result_elements_equal_hdf5_contents(directory, model, reader):
    adata = getattr(sdeflow.io, reader)(directory / f"{model}.h5ad")
    with h5py.File(directory / f"{model}.h5ad") as file:
        assert file["uns/sdeflow/format_version"][()] == 1
        for name, element in file.items():
            if (name, reader) != ("X", "read_stored"):
                assert_element_equal(getattr(adata, name), element)


def test_count_elements_equal_hdf5_contents(directory):
    adata = sdeflow.read(directory / "cells.h5ad")
    del adata.uns["sdeflow"]["input"]  # added by the reader
    with h5py.File(directory / "cells.h5ad") as file:
        for name in file.keys() - {"X"}:  # the reader skips an input's X
            assert_element_equal(getattr(adata, name), file[name])


@pytest.mark.parametrize("model", MODELS)
def test_saved_model_equals_arrays_and_samples(directory, model):
    loaded = sdeflow.model.load(directory / f"{model}.npz")
    adata = sdeflow.read(directory / f"{model}.h5ad")
    with np.load(directory / f"{model}.npz") as arrays:
        for name in arrays.keys() - {"format_version"}:
            np.testing.assert_array_equal(loaded.to_arrays()[name], arrays[name], name)
    assert loaded.n_lineages >= 1
    for lineage in range(loaded.n_lineages):
        times, paths = loaded.sample(n_paths=2, seed=0, lineage=lineage)
        assert paths.shape == (2, len(times), 2, adata.n_vars)
        assert np.isfinite(paths).all()
        np.testing.assert_array_equal(paths, sdeflow.tl.fitted_model(adata).sample(2, seed=0, lineage=lineage)[1])


@pytest.mark.parametrize("model", MODELS)
def test_result_gives_tables_plots_and_report(directory, model, tmp_path):
    adata = sdeflow.read(directory / f"{model}.h5ad")
    genes, cells = sdeflow.tl.gene_table(adata), sdeflow.tl.cell_table(adata)
    pd.testing.assert_series_equal(genes["fit_gamma"][adata.var_names], adata.var["fit_gamma"], check_names=False)
    pd.testing.assert_series_equal(cells["latent_time"], adata.obs["latent_time"], check_names=False)
    sdeflow.pl.save_all(adata, tmp_path / "plots")
    assert {"streamlines", "latent_time", "phase_portraits"} <= {path.stem for path in tmp_path.glob("plots/*.png")}
    sdeflow.report.write(adata, tmp_path / "report.html", "stored")
    report = (tmp_path / "report.html").read_text()
    assert genes.index[0] in report
    assert "data:image/" in report


def test_config_passes_check(directory, tmp_path, capfd):
    for name in ("config.yaml", "cells.h5ad"):
        shutil.copyfile(directory / name, tmp_path / name)
    assert main(["check", str(tmp_path / "config.yaml")]) == 0
    assert f"{sdeflow.read(directory / 'cells.h5ad').n_obs:,} cells" in capfd.readouterr().out
