"""Accuracy of both models on simulated data, over five seeds."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from measuring import print_table

import sdeflow
from sdeflow import evaluation, simulate

PAPER = {
    "ODE, 100 genes": simulate.ode,
    "ODE, 500 genes": partial(simulate.ode, n_genes=500),
    "SDE, 100 genes": simulate.sde,
    "SDE, 500 genes": partial(simulate.sde, n_genes=500),
    "SDE, times ~ Beta(3, 1)": partial(simulate.sde, time_skew=3),
}
COUNTS = {
    "branching, genes start off": {"start_on": 0},
    "branching, half start on": {},
    "branching, late boost": {"boosted": 0.15},
    "branching, uneven times": {"time_skew": 2},
    "globins reach 95 %": {"shape": "line", "globins": 0.95},
    "converging": {"shape": "converge"},
    "cycle": {"shape": "cycle"},
    "among three resting types": {"resting_types": 3},
}


def score_paper_simulations(seeds: range) -> pd.DataFrame:
    rows = []
    for name, simulator in PAPER.items():
        for seed in seeds:
            adata = simulator(seed=seed)
            sdeflow.pp.preprocess(adata, normalize=False, embed=False)
            for model in ("paper", "tree"):
                sdeflow.tl.fit(adata, model, seed, progress=False)
                scores = evaluation.time_correlation(adata) | {"ratio error": evaluation.ratio_error(adata)}
                rows.append({"data": name, "model": model, **scores})
    groups = pd.DataFrame(rows).groupby(["data", "model"], sort=False)
    return groups.mean().assign(lowest_pearson=groups["pearson"].min())


def subtract_growth(adata: AnnData) -> AnnData:
    """Return a copy whose true velocity excludes the growth of the whole cell, which size normalisation removes."""
    adata = adata.copy()
    velocity, level = adata.layers["true_velocity"], adata.layers["Ms"]
    adata.layers["true_velocity"] = velocity - level * (velocity.sum(1) / level.sum(1))[:, None]
    return adata


def score_count_simulations(seeds: range) -> pd.DataFrame:
    rows = []
    for name, options in COUNTS.items():
        for seed in seeds:
            adata = simulate.branching(seed=seed, **options)
            sdeflow.pp.preprocess(adata, embed=False)
            sdeflow.tl.fit(adata, seed=seed, progress=False)
            moving, arrows = adata.obs["true_t"].notna(), adata.obs["sde_directed"]
            # A moving cell without an arrow counts as a cosine of zero.
            cosine = evaluation.velocity_cosine(adata)[moving].fillna(0)
            relative = evaluation.velocity_cosine(subtract_growth(adata))[moving].fillna(0)
            rows.append(
                {
                    "data": name,
                    "spearman": evaluation.time_correlation(adata[moving])["spearman"],
                    "median cosine": cosine.median(),
                    "without growth": relative.median(),
                    "forwards": np.mean(cosine > 0),
                    "backwards": np.mean(cosine < 0),
                    "resting with arrows": arrows[~moving].mean(),
                }
            )
    groups = pd.DataFrame(rows).groupby("data", sort=False)
    return groups.mean().join(groups[["spearman", "median cosine"]].min().add_prefix("lowest "))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--counts-only", action="store_true")
    args = parser.parse_args()
    seeds = range(args.seeds)
    if not args.counts_only:
        print_table("The paper's simulations (means)", score_paper_simulations(seeds))
    print_table("Simulated counts, tree model (means)", score_count_simulations(seeds))
