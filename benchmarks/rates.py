"""Accuracy of the tree model's rates, intervals and single-cell velocities."""

import argparse
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from measuring import print_table

import sdeflow
from sdeflow import evaluation, simulate

RATES = ("beta", "gamma")
SIMULATED_COUNTS = {
    "branching": simulate.branching,
    "branching, rates × 4": partial(simulate.branching, speed=4),
    "branching, depth 0.5": partial(simulate.branching, depth=0.5),
    "cycle": partial(simulate.branching, shape="cycle"),
}
SIMULATED_ABUNDANCES = {
    "Figure 1, SDE": partial(simulate.sde, n_paths=10),
    "Figure 1, branching": partial(simulate.sde, n_paths=10, n_lineages=2),
    "SDE, one path per cell": simulate.sde,
    "ODE": simulate.ode,
}


def fit_adata(adata: AnnData, normalize: bool = True) -> AnnData:
    sdeflow.pp.preprocess(adata, normalize, embed=False)
    sdeflow.tl.fit(adata, progress=False)
    return adata


def score_rates(var: pd.DataFrame) -> dict[str, float]:
    """Return median fold errors and interval coverage, after removing one time scale: the median of γ̂ / γ."""
    var = var.dropna(subset=[f"fit_{rate}" for rate in RATES])
    time_scale = np.exp(np.log(var["fit_gamma"] / var["true_gamma"]).median())
    scores = {"genes": len(var)}
    for rate in RATES:
        truth = var[f"true_{rate}"] * time_scale
        log_error = np.log(var[f"fit_{rate}"] / truth).abs()
        scores[f"{rate} fold error"] = np.exp(log_error.median())
        if f"fit_{rate}_low" in var:
            scores[f"{rate} coverage"] = truth.between(var[f"fit_{rate}_low"], var[f"fit_{rate}_high"]).mean()
            scores[f"{rate} high / low"] = (var[f"fit_{rate}_high"] / var[f"fit_{rate}_low"]).median()
            scores[f"{rate} identified"] = var[f"fit_{rate}_identified"].mean()
    return scores


def score_external_simulation(path: Path, scvelo_python: Path | None) -> dict[str, dict[str, float]]:
    """Score a file with `var["true_beta"]` and `var["true_gamma"]`; beside scVelo, also on the genes that both fit."""
    var = fit_adata(read_h5ad(path)).var
    rows = {f"{path.stem}, sdeflow": score_rates(var)}
    if scvelo_python is not None:
        with TemporaryDirectory() as directory:
            output = Path(directory) / "rates.csv"
            subprocess.run([scvelo_python, Path(__file__).with_name("rates_scvelo.py"), path, output], check=True)
            scvelo_var = pd.read_csv(output, index_col=0).dropna().join(var[["true_beta", "true_gamma"]], how="inner")
        rows[f"{path.stem}, sdeflow on scVelo's genes"] = score_rates(var.loc[scvelo_var.index])
        rows[f"{path.stem}, scVelo dynamical"] = score_rates(scvelo_var)
    return rows


def summarize_real_rates(path: Path) -> dict[str, float]:
    """Return the spread of the rates, and the largest share of γ within 2 % of one value."""
    var = fit_adata(sdeflow.read(path)).var
    gamma = np.sort(var["fit_gamma"])
    neighbor_counts = np.searchsorted(gamma, gamma * 1.02 / 0.98, side="right") - np.arange(len(gamma))
    summary = {"genes": len(var), "largest share of γ within 2 %": neighbor_counts.max() / len(gamma)}
    for rate in RATES:
        summary |= var[f"fit_{rate}"].agg(["min", "median", "max"]).add_prefix(f"{rate} ").to_dict()
        summary[f"{rate} identified"] = var[f"fit_{rate}_identified"].mean()
    return summary


def score_simulations(seed_count: int) -> pd.DataFrame:
    rows = []
    for name, simulator in (SIMULATED_ABUNDANCES | SIMULATED_COUNTS).items():
        for seed in range(seed_count):
            adata = fit_adata(simulator(seed=seed), normalize=name in SIMULATED_COUNTS)
            cosines = evaluation.velocity_cosine(adata)
            scores = {"mean cosine": cosines.mean(), "median cosine": cosines.median()} | score_rates(adata.var)
            rows.append({"data": name, **scores})
    groups = pd.DataFrame(rows).groupby("data", sort=False)
    return groups.mean().assign(**{"lowest mean cosine": groups["mean cosine"].min()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="seeds of each of our simulations; 0 skips them")
    parser.add_argument("--truth", type=Path, nargs="*", default=[], help=".h5ad files with true rates in var")
    parser.add_argument("--real", type=Path, nargs="*", default=[], help="real counts, whose rates are summarised")
    parser.add_argument("--scvelo", type=Path, metavar="PYTHON", help="the interpreter of envs/peers/scvelo.yaml")
    args = parser.parse_args()
    if args.seeds:
        print_table("Simulated data, means over seeds", score_simulations(args.seeds))
    for path in args.truth:
        print_table("Others' simulation", pd.DataFrame(score_external_simulation(path, args.scvelo)).T)
    for path in args.real:
        print_table("Real data", pd.Series(summarize_real_rates(path)).to_frame(path.stem))
