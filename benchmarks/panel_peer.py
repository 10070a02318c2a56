"""Write scVelo's velocity for the counts that panel.py saved. Run it in scVelo's environment."""

import argparse
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds spliced.npz and unspliced.npz, and receives velocity.npz")
    parser.add_argument("mode", choices=["deterministic", "stochastic", "dynamical"])
    args = parser.parse_args()

    import numpy as np
    import scanpy
    import scvelo
    from scipy.sparse import load_npz

    layers = {key: load_npz(args.directory / f"{key}.npz") for key in ("spliced", "unspliced")}
    adata = scanpy.AnnData(layers["spliced"].copy(), layers=layers)
    scvelo.settings.verbosity = 0
    scvelo.pp.filter_and_normalize(adata, min_shared_counts=20)
    scanpy.pp.log1p(adata)
    if adata.n_vars > 2000:
        scanpy.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    scanpy.pp.pca(adata, min(30, min(adata.shape) - 1))
    scanpy.pp.neighbors(adata, n_neighbors=30, transformer="sklearn")
    scvelo.pp.moments(adata, n_neighbors=None, n_pcs=None)
    if args.mode == "dynamical":
        scvelo.tl.recover_dynamics(adata, n_jobs=1, show_progress_bar=False)
    scvelo.tl.velocity(adata, mode=args.mode)
    adata = adata[:, adata.var["velocity_genes"]]
    np.savez(args.directory / "velocity.npz", velocity=adata.layers["velocity"], genes=adata.var_names.to_numpy(int))
