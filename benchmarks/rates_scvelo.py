"""Fit scVelo's dynamical model to every gene, and write its β and γ as CSV. Run it in scVelo's environment."""

import argparse

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", help="an .h5ad file with spliced and unspliced counts")
    parser.add_argument("output", help="the CSV file to write")
    args = parser.parse_args()

    import scanpy
    import scvelo

    adata = scanpy.read_h5ad(args.counts)
    adata.layers.update({name: adata.layers[name].astype("float32") for name in ("spliced", "unspliced")})
    adata.X = adata.layers["spliced"].copy()
    scvelo.settings.verbosity = 0
    scvelo.pp.filter_and_normalize(adata, min_shared_counts=20)
    scanpy.pp.log1p(adata)
    scanpy.pp.pca(adata, 30)
    scanpy.pp.neighbors(adata, n_neighbors=30, transformer="sklearn")
    scvelo.pp.moments(adata, n_neighbors=None, n_pcs=None)
    scvelo.tl.recover_dynamics(adata, var_names="all", n_jobs=1, show_progress_bar=False)
    adata.var[["fit_beta", "fit_gamma"]].to_csv(args.output)
