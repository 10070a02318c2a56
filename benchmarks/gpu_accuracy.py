"""Compare complete fits of both models between the CPU and a GPU, on simulated data, over several seeds."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd
from anndata import AnnData
from measuring import print_table

import sdeflow
from sdeflow import evaluation, simulate

SIMULATIONS = {
    "ODE, 500 × 100": simulate.ode,
    "SDE, 2,000 × 100": simulate.sde,
    "SDE, times ~ Beta(3, 1)": partial(simulate.sde, time_skew=3),
    "SDE, 5,000 × 2,000": partial(simulate.sde, 5000, 2000, n_paths=100),
}


def score_fits(adata: AnnData, seed: int) -> Iterator[dict[str, object]]:
    """Yield one row for each model and device. The time difference is relative to the CPU's fit."""
    sdeflow.pp.preprocess(adata, normalize=False, embed=False)
    for model, device in product(("paper", "tree"), ("cpu", "cuda")):
        start = time.perf_counter()
        sdeflow.tl.fit(adata, model=model, seed=seed, device=device, progress=False)
        seconds = time.perf_counter() - start
        if device == "cpu":
            cpu_time = adata.obs["latent_time"].copy()
        yield {
            "model": model,
            "device": device,
            "Pearson": evaluation.time_correlation(adata)["pearson"],
            "ratio error": evaluation.ratio_error(adata),
            "time difference": (adata.obs["latent_time"] - cpu_time).abs().mean(),
            "seconds": seconds,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds")
    args = parser.parse_args()
    scores = pd.DataFrame(
        {"data": name, **row}
        for name, simulator in SIMULATIONS.items()
        for seed in range(args.seeds)
        for row in score_fits(simulator(seed=seed), seed)
    )
    print_table(f"Means of {args.seeds} seeds", scores.groupby(["model", "data", "device"]).mean())
