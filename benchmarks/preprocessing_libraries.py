"""Compare our UMAP, PCA and batch alignment with umap-learn, scikit-learn and harmonypy on simulated counts.

Each measurement runs in a fresh process, as a workflow job does, and includes its imports. It needs scanpy and
harmonypy (`uv pip install scanpy harmonypy`).
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

IMPLEMENTATIONS = {
    "umap": ("sdeflow", "umap-learn"),
    "pca": ("sdeflow", "scikit-learn arpack", "scikit-learn covariance_eigh"),
    "batches": ("sdeflow", "harmonypy"),
    "stages": ("sdeflow", "harmonypy"),
}
CELL_COUNTS = {"umap": 4000, "pca": 30_000, "batches": 6000, "stages": 6000}
QUALITY_SAMPLE_SIZE = 2000


def write_input(task, path):
    import sdeflow
    from sdeflow.config.settings import PreprocessSettings

    gene_count = 2000 if task == "pca" else 300
    options = {"batches": {"n_batches": 3, "depth": 10}, "stages": {"shape": "line"}}.get(task, {"depth": 0.3})
    adata = sdeflow.simulate.branching(CELL_COUNTS[task], gene_count, seed=101, **options)
    if task == "stages":  # batches that are the days of a time course, and have no batch effect
        noisy_time = np.random.default_rng(0).normal(adata.obs["true_t"], 0.05)
        adata.obs["batch"] = np.digitize(noisy_time, [0.33, 0.66])
    adata.obsm = {}
    sdeflow.pp.prepare_counts(adata, PreprocessSettings())
    adata.layers = {"spliced": adata.layers["spliced"]} if task == "pca" else {}
    adata.write_h5ad(path)


def compute_umap(adata, implementation):
    if implementation == "sdeflow":
        from sdeflow.preprocessing.embedding import ensure_embedding

        ensure_embedding(adata)
    else:
        import scanpy

        scanpy.tl.umap(adata)
    return adata.obsm["X_umap"]


def compute_components(adata, implementation):
    if implementation == "sdeflow":
        from sdeflow.preprocessing.pca import compute_pca

        return compute_pca(adata.layers["spliced"], 30, log=True)[0]
    from sklearn.decomposition import PCA

    return PCA(30, svd_solver=implementation.split()[1], random_state=0).fit_transform(adata.layers["spliced"].log1p())


def correct_batches(adata, implementation):
    if implementation == "sdeflow":
        from sdeflow.preprocessing.batches import align_batches

        return align_batches(adata.obsm["X_pca"], adata.obs["batch"].factorize()[0])
    import harmonypy

    return harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs[["batch"]].astype(str), "batch", verbose=False).Z_corr


def score_quality(task, adata, points):
    from sklearn.manifold import trustworthiness
    from sklearn.neighbors import NearestNeighbors

    if task == "umap":
        rows = np.random.default_rng(0).permutation(adata.n_obs)[:QUALITY_SAMPLE_SIZE]
        return f"trustworthiness {trustworthiness(adata.obsm['X_pca'][rows], points[rows], n_neighbors=15):.3f}"
    if task == "pca":
        return f"variance of the scores {points.var(0, dtype=float).sum():.3f}"
    neighbors = NearestNeighbors(n_neighbors=29, algorithm="brute").fit(points).kneighbors(return_distance=False)
    batch, true_time = adata.obs["batch"].to_numpy(), adata.obs["true_t"].to_numpy()
    mixing, time_error = np.mean(batch[neighbors] != batch[:, None]), np.abs(true_time[neighbors] - true_time[:, None])
    return f"neighbours from other batches {mixing:.2f}, their time error {time_error.mean():.3f}"


def measure_implementation(task, implementation, path):
    import anndata

    adata = anndata.read_h5ad(path)
    compute = {"umap": compute_umap, "pca": compute_components}.get(task, correct_batches)
    start = time.perf_counter()
    cpu_start = time.process_time()
    points = compute(adata, implementation)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{seconds:.1f} | {cpu_seconds:.1f} | {peak_gb:.2f} | {score_quality(task, adata, points)}")


def run_worker(*arguments):
    return subprocess.check_output([sys.executable, __file__, *map(str, arguments)], text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=IMPLEMENTATIONS, default=list(IMPLEMENTATIONS))
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write:
        return write_input(*arguments.write)
    if arguments.measure:
        return measure_implementation(*arguments.measure)
    print("| Task | Cells | Code | Seconds | CPU seconds | Peak GB | Quality |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "input.h5ad"
        for task in arguments.tasks:
            # In a worker, because a child process inherits its parent's peak memory.
            run_worker("--write", task, path)
            for implementation in IMPLEMENTATIONS[task]:
                measurement = run_worker("--measure", task, implementation, path).splitlines()[-1]
                print(f"| {task} | {CELL_COUNTS[task]:,} | {implementation} | {measurement} |", flush=True)


if __name__ == "__main__":
    main()
