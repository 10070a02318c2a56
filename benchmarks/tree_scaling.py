"""How the tree model's time grows with cells and with genes, on simulated counts."""

import argparse
import time

from measuring import print_table

import sdeflow

SIZES = [(2000, 250), (2000, 500), (2000, 1000), (2000, 2000), (4000, 500), (8000, 500), (16000, 500), (64000, 500)]


def measure_fit(n_cells: int, n_genes: int) -> dict[str, float]:
    adata = sdeflow.simulate.branching(n_cells, n_genes)
    sdeflow.pp.preprocess(adata, embed=False)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    sdeflow.tl.fit(adata, progress=False)
    durations = {"seconds": time.perf_counter() - wall_start, "CPU seconds": time.process_time() - cpu_start}
    return {"cells": n_cells, "genes": adata.n_vars} | durations | sdeflow.evaluation.time_correlation(adata)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    measure_fit(500, 100)  # excludes imports from the first measurement
    print_table("Time to fit", [measure_fit(*size) for size in SIZES])
