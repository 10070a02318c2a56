"""Error and interval coverage of every estimator of `tl.dynamics`, on exact simulations of each design.

python benchmarks/kinetics_accuracy.py [--designs kin deg] [--spread 0] [--bursting]
"""

import argparse

import numpy as np
import pandas as pd

import sdeflow
from sdeflow.config.kinetics import ESTIMATORS


def iter_cases(designs):
    """Yield every (design, layers, applicable estimators)."""
    for design in designs:
        estimators = list(dict.fromkeys((model, method) for model, method, _ in ESTIMATORS[design]))
        for layers in ["splicing"] if design == "conventional" else ["labelling", "both", "crossed"]:
            excluded_methods = {"twostep"} if layers == "labelling" and design != "kin" else set()
            yield design, layers, [estimator for estimator in estimators if estimator[1] not in excluded_methods]


def score_estimators(design, layers, estimators, args, seed):
    """Yield a table per estimator: every gene's relative error in γ, and its interval's coverage and width."""
    adata = sdeflow.simulate.labelling(
        design, layers, args.cells, args.genes, spread=args.spread, bursting=args.bursting, seed=seed
    )
    # All simulated cells have the same sequencing depth.
    sdeflow.pp.preprocess(adata, normalize=False, embed=False)
    truth = adata.var["true_gamma"] / (adata.var["true_beta"] if design == "conventional" else 1)
    for model, method in estimators:
        sdeflow.tl.dynamics(adata, design, model, method, seed=seed)
        # A failed gene has infinite error and is not covered.
        error = (adata.var["gamma"] / truth - 1).abs().fillna(np.inf)
        covered = truth.between(adata.var["gamma_low"], adata.var["gamma_high"])
        width = (adata.var["gamma_high"] - adata.var["gamma_low"]) / truth
        case = {"design": design, "layers": layers, "model": model, "method": method}
        yield pd.DataFrame({**case, "error": error, "coverage": covered, "width": width})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=list(ESTIMATORS), choices=list(ESTIMATORS))
    parser.add_argument("--cells", type=int, default=2000)
    parser.add_argument("--genes", type=int, default=20)
    parser.add_argument("--spread", type=float, default=0.7, help="0 makes the cells identically distributed")
    parser.add_argument("--bursting", action="store_true")
    parser.add_argument("--repeats", type=int, default=25, help="simulations; errors are correlated within one")
    parser.add_argument("--layers", nargs="+", default=["splicing", "labelling", "both", "crossed"])
    args = parser.parse_args()

    genes = pd.concat(
        table
        for design, layers, estimators in iter_cases(args.designs)
        for seed in range(1, args.repeats + 1)
        if layers in args.layers
        for table in score_estimators(design, layers, estimators, args, seed)
    )
    by_case = genes.groupby(["design", "layers", "model", "method"], sort=False)
    summary = by_case.agg({"error": "median", "coverage": "mean", "width": "median"})
    print(summary.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
