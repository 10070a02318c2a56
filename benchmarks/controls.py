"""How often data without dynamics gets any arrow. The simulated controls have 1,000 cells and 300 genes."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from anndata import AnnData
from measuring import print_table
from panel_data import build_loaders, mix_spots, remove_lag, strip_annotations

import sdeflow

SIMULATED = {
    "one type": {"n_types": 1},
    "six types": {"n_types": 6},
    "15 % doublets": {"n_types": 4, "doublets": 0.15},
    "10 % ambient RNA": {"n_types": 4, "ambient": 0.1},
    "15 % doublets and 30 % ambient RNA": {"n_types": 4, "doublets": 0.15, "ambient": 0.3},
    "spots mixing two types": {"n_types": 2, "mixed": 1.0, "depth": 6},
    "spots mixing three types": {"n_types": 3, "mixed": 0.8, "depth": 6},
    "gradient in ten modules": {"n_types": 1, "n_modules": 10},
    "two unlabelled batches": {"n_types": 3, "n_batches": 2},
}


def build_real_controls(directory: Path) -> dict[str, Callable[..., AnnData]]:
    loaders = build_loaders(directory)
    controls: dict[str, Callable[..., AnnData]] = {}
    for name in ("pancreas", "pancreas_endocrine", "mesc_pacini"):
        controls[f"{name} without lag"] = lambda seed, name=name: remove_lag(loaders[name](), seed)
    for pair in (("Ductal", "Beta"), ("Alpha", "Beta"), ("Ngn3 high EP", "Alpha")):
        controls[f"spots of {' and '.join(pair)}"] = lambda seed, pair=pair: mix_spots(
            loaders["pancreas"](), *pair, seed
        )
    return controls


def count_false_positives(build_control: Callable[..., AnnData], seeds: range) -> dict[str, int]:
    counts = {"runs": len(seeds), "with arrows": 0, "conflicting": 0}
    for seed in seeds:
        adata = strip_annotations(build_control(seed=seed))
        sdeflow.pp.preprocess(adata, embed=False)
        sdeflow.tl.fit(adata, seed=seed, progress=False)
        counts["with arrows"] += bool(adata.obs["sde_directed"].any())
        counts["conflicting"] += adata.uns["sdeflow"]["verdict"] == "conflicting"
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the panel's directory, which adds controls made from real counts")
    parser.add_argument("--runs", type=int, default=20, help="the number of seeds for each control")
    parser.add_argument("--first-seed", type=int, default=9000)
    args = parser.parse_args()
    controls = {
        name: partial(sdeflow.simulate.steady_state, 1000, 300, **options) for name, options in SIMULATED.items()
    }
    if args.data:
        controls |= build_real_controls(args.data)
    rows = []
    for name, build_control in controls.items():
        first_seed = args.first_seed + len(rows) * args.runs
        rows.append({"data": name, **count_false_positives(build_control, range(first_seed, first_seed + args.runs))})
        print(rows[-1], flush=True)
    print_table("False positives", rows)
    print(f"{sum(row['with arrows'] for row in rows)} of {len(rows) * args.runs} runs have arrows")
