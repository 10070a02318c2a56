"""Simulated counts, and writers that store them in each counting tool's layout."""

import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite


def generate_barcodes(n, seed):
    return ["".join(letters) for letters in np.random.default_rng(seed).choice(list("ACGT"), (n, 16))]


@pytest.fixture(scope="session")
def barcodes():
    return generate_barcodes


@pytest.fixture
def counts():
    """120 cells × 40 genes of Poisson counts, in three clusters."""
    rng = np.random.default_rng(0)
    cluster = np.arange(120) % 3
    means = rng.gamma(1, 3, (3, 40))[cluster] * rng.uniform(0.5, 2, (120, 1))
    return anndata.AnnData(
        obs=pd.DataFrame({"clusters": pd.Categorical.from_codes(cluster, list("abc"))}, generate_barcodes(120, 0)),
        var=pd.DataFrame(index=[f"Gene{i}" for i in range(40)]),
        layers={
            "spliced": sparse.csr_matrix(rng.poisson(means), dtype=np.float32),
            "unspliced": sparse.csr_matrix(rng.poisson(means / 3), dtype=np.float32),
        },
        obsm={"X_umap": rng.normal(size=(120, 2)) + 8 * cluster[:, None]},
    )


@pytest.fixture(scope="session")
def assert_same_counts():
    def assert_counts_equal(actual, expected, names=("spliced", "unspliced")):
        assert actual.shape == expected.shape
        for name in names:
            assert actual.layers[name].format == "csr"
            assert actual.layers[name].dtype == np.float32
            assert (actual.layers[name] != sparse.csr_matrix(expected.layers[name])).nnz == 0

    return assert_counts_equal


@pytest.fixture
def write_input(tmp_path):
    """Write an AnnData in a format, in a directory whose name has a space and accents, and return its path."""

    def write_in_format(adata, format_name="h5ad", name="input"):
        path = tmp_path / "données brutes" / name
        path.parent.mkdir(exist_ok=True)
        return WRITERS[format_name](adata.copy(), path)

    return write_in_format


@pytest.fixture
def write_sheet(tmp_path):
    """Write a sample sheet from each sample's input and any further columns."""

    def write_rows(inputs, **columns):
        paths = [path.relative_to(tmp_path) for path in inputs.values()]
        pd.DataFrame({"sample": list(inputs), "counts": paths, **columns}).to_csv(tmp_path / "samples.csv", index=False)
        return str(tmp_path / "samples.csv")

    return write_rows


def get_gene_ids(adata):
    return adata.var.get("gene_ids", [f"ENSMUSG{i:011}.1" for i in range(adata.n_vars)])


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def split_pseudoaligned(adata):
    """Mature, nascent and ambiguous counts. A quarter of spliced is ambiguous, which makes fractions."""
    spliced = adata.layers["spliced"]
    return {"mature": spliced * 0.75, "nascent": adata.layers["unspliced"], "ambiguous": spliced * 0.25}


def write_h5ad(adata, path):
    adata.write_h5ad(path.with_suffix(".h5ad"))
    return path.with_suffix(".h5ad")


def write_loom(path, layers, cells, genes):
    with h5py.File(path.with_suffix(".loom"), "w") as file:
        for name, layer in layers.items():
            chunks = tuple(min(64, size) for size in layer.T.shape)
            file.create_dataset(f"layers/{name}", data=layer.T.toarray(), chunks=chunks)
        file["matrix"] = file[f"layers/{name}"]
        for group, attributes in (("col_attrs", cells), ("row_attrs", genes)):
            for name, values in attributes.items():
                file[f"{group}/{name}"] = np.array([value.encode("ascii", "xmlcharrefreplace") for value in values])
    return path.with_suffix(".loom")


def write_velocyto(adata, path):
    layers = {name: adata.layers[name].astype(np.uint16) for name in ("spliced", "unspliced")}
    cells = {"CellID": [f"possorted_X1:{name}x" for name in adata.obs_names]}
    return write_loom(path, layers, cells, {"Gene": adata.var_names, "Accession": get_gene_ids(adata)})


def write_starsolo(adata, path):
    directory = path / "Solo.out/Velocyto/filtered"
    write_lines(directory / "barcodes.tsv", adata.obs_names)
    write_lines(
        directory / "features.tsv",
        map("{}\t{}\tGene Expression".format, get_gene_ids(adata), adata.var_names, strict=True),
    )
    for name in ("spliced", "unspliced"):
        mmwrite(directory / f"{name}.mtx", adata.layers[name].T.astype(int))
    return path


def write_alevin_fry(adata, path):
    write_lines(path / "alevin/quants_mat_rows.txt", adata.obs_names)
    write_lines(
        path / "alevin/quants_mat_cols.txt",
        [gene + suffix for suffix in ("", "-U", "-A") for gene in get_gene_ids(adata)],
    )
    write_lines(path / "gene_id_to_name.tsv", map("{}\t{}".format, get_gene_ids(adata), adata.var_names, strict=True))
    write_lines(path / "quant.json", [json.dumps({"usa_mode": True, "num_genes": 3 * adata.n_vars})])
    mmwrite(path / "alevin/quants_mat.mtx", sparse.hstack(list(split_pseudoaligned(adata).values())))
    return path


def write_kb_directory(adata, path):
    write_lines(path / "counts_filtered/cells_x_genes.barcodes.txt", adata.obs_names)
    write_lines(path / "counts_filtered/cells_x_genes.genes.txt", get_gene_ids(adata))
    write_lines(path / "counts_unfiltered/cells_x_genes.genes.names.txt", adata.var_names)
    for name, layer in split_pseudoaligned(adata).items():
        mmwrite(path / f"counts_filtered/cells_x_genes.{name}.mtx", layer)
    return path


def write_kb_h5ad(adata, path):
    var = pd.DataFrame({"gene_name": list(adata.var_names)}, pd.Index(get_gene_ids(adata), name="gene_id"))
    return write_h5ad(anndata.AnnData(obs=adata.obs[[]], var=var, layers=split_pseudoaligned(adata)), path)


def write_kb_loom(adata, path):
    return write_loom(path, split_pseudoaligned(adata), {"barcode": adata.obs_names}, {"target_name": adata.var_names})


WRITERS = {
    "h5ad": write_h5ad,
    "velocyto": write_velocyto,
    "starsolo": write_starsolo,
    "alevin-fry": write_alevin_fry,
    "kb-directory": write_kb_directory,
    "kb-h5ad": write_kb_h5ad,
    "kb-loom": write_kb_loom,
}


@pytest.fixture(params=WRITERS)
def format_name(request):
    return request.param
