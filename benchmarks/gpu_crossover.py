"""Time the training of the paper's model in new processes, on each device, to calibrate `device="auto"`.

The data is simulated. Times include CUDA initialisation, and exclude the imports that both devices need. "cold" starts
with an empty Triton cache and so includes kernel compilation.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import measure_command, print_table

import sdeflow

FIT_SCRIPT = """
import sys, time, numpy, torch
from sdeflow.config.settings import FitSettings
from sdeflow.model.paper.fit import fit_paper_model
unspliced, spliced = numpy.load(sys.argv[1])
torch.set_num_threads(int(sys.argv[3]))
start = time.perf_counter()
fit = fit_paper_model(unspliced, spliced, FitSettings("paper"), sys.argv[2])
print(time.perf_counter() - start, len(fit.loss))
"""


def time_training(data_path: Path, device: str, thread_count: int) -> tuple[float, int]:
    """Return the seconds and the number of updates."""
    seconds, updates = measure_command(
        [sys.executable, "-c", FIT_SCRIPT, data_path, device, str(thread_count)]
    ).last_line.split()
    return float(seconds), int(updates)


def compare_devices(gene_count: int, args: argparse.Namespace) -> dict[str, float]:
    adata = sdeflow.simulate.sde(args.cells, gene_count, n_paths=args.cells // 50)
    with tempfile.TemporaryDirectory() as directory:
        data_path, os.environ["TRITON_CACHE_DIR"] = Path(directory, "layers.npy"), directory
        np.save(data_path, np.stack([adata.layers["unspliced"], adata.layers["spliced"]], dtype=np.float32))
        row: dict[str, float] = {"genes": gene_count}
        for cache_state in ("cold", "warm"):
            row[f"GPU {cache_state}"], row["updates"] = time_training(data_path, "cuda", min(args.threads))
        return row | {f"CPU × {count}": time_training(data_path, "cpu", count)[0] for count in args.threads}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, nargs="+", default=[500, 2000, 8000])
    parser.add_argument("--cells", type=int, default=5000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 4, 16], help="CPU thread counts")
    args = parser.parse_args()
    print_table(
        f"Seconds to train on {args.cells} simulated cells", [compare_devices(count, args) for count in args.genes]
    )
