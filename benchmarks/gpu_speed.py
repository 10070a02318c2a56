"""Time an update of the paper's model on a GPU and on the CPU, and the authors' sdevelo 0.2.12 on the same GPU.

The data is simulated. Times are wall-clock and include Python's overhead, but not CUDA initialisation.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from measuring import measure_command, print_table

import sdeflow
from sdeflow.config.settings import FitSettings
from sdeflow.model import paths
from sdeflow.model.devices import resolve_device
from sdeflow.model.paper.fit import WINDOW_SIZE
from sdeflow.model.paper.trainer import Trainer


def time_update(moments: dict[str, np.ndarray], device: str, window_count: int = 11) -> float:
    """Return the median over windows of the milliseconds per update, after one warm-up window."""
    trainer = Trainer(moments["Mu"], moments["Ms"], FitSettings("paper"), resolve_device(device))
    durations = []
    for _ in range(1 + window_count):
        start = time.perf_counter()
        torch.stack([trainer.update_parameters() for _ in range(WINDOW_SIZE)]).tolist()  # synchronises, as a fit does
        durations.append(time.perf_counter() - start)
    return 1e3 * float(np.median(durations[1:])) / WINDOW_SIZE


def compare_speed(gene_count: int, args: argparse.Namespace, moments_path: Path) -> dict[str, float]:
    adata = sdeflow.simulate.sde(args.cells, gene_count, n_paths=args.cells // 50)
    sdeflow.pp.preprocess(adata, normalize=False, embed=False)
    moments = {name: adata.layers[name] for name in ("Mu", "Ms")}
    torch.cuda.reset_peak_memory_stats()
    row = {"genes": adata.n_vars, "GPU ms": time_update(moments, "cuda")}
    row["GPU GB"] = torch.cuda.max_memory_allocated() / 1e9
    with patch.object(paths, "select_backend", return_value="torch"):
        row["GPU without Triton ms"] = time_update(moments, "cuda", window_count=3)
    row["CPU ms"] = time_update(moments, "cpu")
    np.savez(moments_path, **moments)
    script = Path(__file__).with_name("paper_speed_authors.py")
    authors = measure_command([args.authors, "-W", "ignore", script, moments_path, str(args.epochs), "cuda"])
    row["authors' ms"] = 1e3 * float(authors.last_line.split()[0])
    return row | {"speedup": row["authors' ms"] / row["GPU ms"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("authors", help="the Python interpreter of an environment with sdevelo 0.2.12")
    parser.add_argument("--genes", type=int, nargs="+", default=[100, 500, 2000])
    parser.add_argument("--cells", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=3, help="timed epochs of sdevelo")
    args = parser.parse_args()
    resolve_device("cuda")
    with tempfile.TemporaryDirectory() as directory:
        rows = [compare_speed(gene_count, args, Path(directory, "moments.npz")) for gene_count in args.genes]
    hardware = f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}"
    print_table(f"{args.cells} simulated cells; {hardware}", rows)
