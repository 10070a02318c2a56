"""The paper's model compared with the authors' sdevelo 0.2.12, on the CPU, on simulated data.

The authors' whole fit is extrapolated from a few of its epochs, without its start-up or latent time. Ours is a fresh
process that imports sdeflow, reads the file, fits, assigns latent time and tests the direction.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from measuring import measure_command, print_table

import sdeflow
from sdeflow.config.settings import FitSettings
from sdeflow.model.paper.model import N_STEPS
from sdeflow.model.paper.trainer import Trainer

FIT_SCRIPT = """
import sys, anndata, sdeflow
adata = anndata.read_h5ad(sys.argv[1])
sdeflow.tl.fit(adata, model="paper", device="cpu", progress=False)
print(len(adata.uns["sdeflow"]["loss"]))
"""


def time_call(function: Callable[[], object], repeats: int = 300) -> float:
    """Return the mean duration of `function` in seconds, after one warm-up call."""
    function()
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats


def time_matrix_products(trainer: Trainer) -> float:
    """Time the four matrix products of an update, which are a lower bound on its duration."""
    path, cells = torch.randn(N_STEPS, trainer.cells.shape[1]), trainer.batches[0].points
    return time_call(lambda: ((path @ cells.T) @ cells).addmm_(path @ path.T, path))


def compare_speed(n_genes: int, args: argparse.Namespace, directory: Path) -> dict[str, float]:
    adata = sdeflow.simulate.sde(args.cells, n_genes, n_paths=args.cells // 50)
    del adata.layers["true_velocity"]
    sdeflow.pp.preprocess(adata, normalize=False, embed=False)
    adata.write_h5ad(directory / "input.h5ad")
    np.savez(directory / "moments.npz", Mu=adata.layers["Mu"], Ms=adata.layers["Ms"])
    trainer = Trainer(adata.layers["Mu"], adata.layers["Ms"], FitSettings("paper"), torch.device("cpu"))
    update, matmul = time_call(trainer.update_parameters), time_matrix_products(trainer)
    fit = measure_command([sys.executable, "-c", FIT_SCRIPT, directory / "input.h5ad"])
    authors_script = Path(__file__).with_name("paper_speed_authors.py")
    authors = measure_command(
        [args.authors, "-W", "ignore", authors_script, directory / "moments.npz", str(args.epochs), "cpu"]
    )
    authors_update, authors_fit = map(float, authors.last_line.split())
    return {
        "genes": n_genes,
        "update ms": 1e3 * update,
        "matmul ms": 1e3 * matmul,
        "authors' ms": 1e3 * authors_update,
        "update ×": authors_update / update,
        "fit s": fit.seconds,
        "updates": int(fit.last_line),
        "authors' s": authors_fit,
        "fit ×": authors_fit / fit.seconds,
        "GB": fit.peak_gb,
        "authors' GB": authors.peak_gb,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("authors", help="the Python of an environment with sdevelo 0.2.12")
    parser.add_argument("--genes", type=int, nargs="+", default=[100, 500, 2000])
    parser.add_argument("--cells", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            f"{args.cells} simulated cells", [compare_speed(n_genes, args, Path(directory)) for n_genes in args.genes]
        )
