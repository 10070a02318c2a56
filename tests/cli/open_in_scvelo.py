"""Run scVelo's common plots and tools on a `velocity.h5ad`. It must run on the Python 3.11 of scVelo's environment."""

import argparse
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import scvelo as scv

VKEY = "sde_velocity"


def check_phase_portrait(adata, gene, vkey):
    """Check that scVelo draws the cells, and no points or curve of its dynamical model."""
    axes = scv.pl.scatter(adata, gene, vkey=vkey, show=False)
    points = np.concatenate([np.ma.filled(collection.get_offsets(), np.nan) for collection in axes.collections])
    assert np.isfinite(points).all(1).sum() == adata.n_obs
    assert not any(np.isfinite(line.get_xydata()).all(1).any() for line in axes.lines)
    return axes.figure


def check_velocity_confidence(adata):
    stored = adata.obs[[f"{VKEY}_confidence", f"{VKEY}_length"]].copy()
    assert np.isfinite(stored.to_numpy()).all()
    scv.tl.velocity_confidence(adata, vkey=VKEY)
    # scVelo's value is undefined exactly where the cell or a neighbour has zero velocity.
    is_zero = ~adata.layers[VKEY].any(1)
    is_defined = ~is_zero & (adata.obsp["distances"] @ is_zero == 0)
    confidence = adata.obs[f"{VKEY}_confidence"]
    assert is_defined.any()
    np.testing.assert_array_equal(confidence.notna(), is_defined)
    # The tolerances allow for float32 sums, and for scVelo's rounding of the length to two decimals.
    np.testing.assert_allclose(stored[f"{VKEY}_confidence"][is_defined], confidence[is_defined], atol=1e-5)
    np.testing.assert_allclose(stored[f"{VKEY}_length"], adata.obs[f"{VKEY}_length"], rtol=1e-5, atol=0.006)
    assert not stored[is_zero].any(axis=None)


def check_remaining_functions(adata, genes, output_directory):
    """Call the functions that scVelo 0.3.4 supports only with pandas 2."""
    clusters = adata.uns["sdeflow"]["input"]["clusters"]
    check_phase_portrait(adata, genes[0], None).savefig(output_directory / "scatter.png")
    scv.pl.velocity(adata, genes[:2], show=False)
    scv.pl.velocity(adata, genes[:2], vkey=VKEY, color=clusters, show=False)
    plt.savefig(output_directory / "velocity.png")
    for plot in (scv.pl.velocity_embedding, scv.pl.velocity_embedding_grid, scv.pl.velocity_embedding_stream):
        plot(adata, vkey=VKEY, basis="umap", color=clusters, show=False).figure.savefig(
            output_directory / f"{plot.__name__}.png"
        )
    scv.pl.scatter(adata, color=[f"{VKEY}_confidence", f"{VKEY}_length"], show=False)
    scv.pl.proportions(adata, groupby=clusters, show=False)
    scv.pl.heatmap(adata, genes, sortby="latent_time", col_color=clusters, show=False)
    scv.tl.rank_velocity_genes(adata, vkey=VKEY, groupby=clusters)
    scv.tl.velocity_pseudotime(adata, vkey=VKEY)
    assert adata.obs[f"{VKEY}_pseudotime"].notna().all()
    scv.tl.velocity_graph(adata, vkey=VKEY, n_jobs=1, show_progress_bar=False)
    adata.write_h5ad(output_directory / "rewritten.h5ad")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--all", action="store_true", help="include the functions that need pandas 2")
    arguments = parser.parse_args()
    plt.switch_backend("agg")
    adata = anndata.read_h5ad(arguments.result)
    genes = list(adata.var["fit_r2"].nlargest(10).index)
    check_phase_portrait(adata, genes[0], VKEY)
    scv.pl.scatter(adata, x="latent_time", y=genes[0], show=False)
    check_velocity_confidence(adata.copy())
    if arguments.all:
        check_remaining_functions(adata, genes, arguments.output_directory)


if __name__ == "__main__":
    main()
