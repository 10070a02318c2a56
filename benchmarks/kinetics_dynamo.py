"""Compare `tl.dynamics` with dynamo-release 1.5.3, on the same normalised counts and neighbour graph.

    python benchmarks/kinetics_dynamo.py agreement|faults|speed|probes --dynamo PYTHON [--pancreas FILE]

PYTHON has dynamo-release==1.5.3, six, statsmodels==0.14.6, matplotlib==3.9.4, numpy==1.23.5 and pandas==1.5.3.
With numpy 1.26 and pandas 2, most of Dynamo's direct fits raise errors.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import read_h5ad
from scipy import sparse

import sdeflow
from sdeflow import keys
from sdeflow.tools.dynamics.inputs import compute_smoothing_weights


@dataclass(frozen=True)
class Case:
    design: str
    layers: str
    model: str
    method: str
    simulation: dict = field(default_factory=dict)
    dynamo: dict = field(default_factory=dict)  # overrides of Dynamo's options

    @property
    def name(self):
        return " ".join(
            [self.design, self.layers, self.model, self.method, *map(str, (self.simulation | self.dynamo).items())]
        )

    @property
    def dynamo_options(self):
        options = {"experiment_type": self.design, "model": self.model, "est_method": self.method}
        if self.method == "sci-fate":
            options |= {"est_method": "ols", "one_shot_method": "sci_fate"}
        return options | {"assumption_mRNA": "kinetic" if self.method in ("direct", "twostep") else "ss"} | self.dynamo


SLOPE_ESTIMATORS = [("deterministic", name) for name in ("ols", "rlm", "ransac")] + [
    ("stochastic", "gmm"),
    ("stochastic", "negbin"),
]
FORCE_RANSAC = {"force_ransac": True}
SPEED_CASES = [
    *(Case("conventional", "splicing", *estimator) for estimator in SLOPE_ESTIMATORS),
    *(Case("one-shot", "labelling", *estimator) for estimator in (*SLOPE_ESTIMATORS, ("deterministic", "sci-fate"))),
    Case("kin", "labelling", "deterministic", "twostep"),
    *(Case("kin", "labelling", model, "direct") for model in ("deterministic", "stochastic", "mixture")),
    *(Case("deg", "labelling", model, "direct") for model in ("deterministic", "stochastic")),
    Case("mix_std_stm", "labelling", "deterministic", "sci-fate"),
    Case("mix_pulse_chase", "labelling", "deterministic", "direct"),
]
AGREEMENT_CASES = [
    *(case for case in SPEED_CASES if case.method not in ("direct", "sci-fate", "ransac")),
    *(replace(case, dynamo=FORCE_RANSAC) for case in SPEED_CASES if case.method == "ransac"),
    # sdeflow computes the ratio of means from unsmoothed cells.
    *(
        Case("one-shot", layers, "deterministic", "sci-fate", dynamo={"use_smoothed": False})
        for layers in ("labelling", "crossed")
    ),
    # Without the patch, est_method="ransac" runs rlm in Dynamo.
    Case("conventional", "splicing", "deterministic", "rlm", dynamo={"est_method": "ransac"}),
    Case("kin", "both", "deterministic", "twostep"),
]
FAULT_CASES = [
    Case("deg", "labelling", "mixture", "direct"),
    Case("conventional", "splicing", "stochastic", "negbin", {"bursting": True, "spread": 0.0}),
    Case("one-shot", "labelling", "stochastic", "gmm", {"expression": (1, 3)}),
    Case("one-shot", "crossed", "stochastic", "gmm"),
    Case("one-shot", "crossed", "deterministic", "sci-fate"),
    Case("kin", "both", "deterministic", "twostep"),
    Case("mix_std_stm", "labelling", "deterministic", "sci-fate"),
    *(
        Case("kin", layers, model, "direct")
        for layers in ("labelling", "crossed")
        for model in ("deterministic", "stochastic", "mixture")
    ),
    *(
        Case("deg", layers, model, "direct")
        for layers in ("labelling", "crossed")
        for model in ("deterministic", "stochastic")
    ),
    Case("mix_pulse_chase", "labelling", "deterministic", "direct"),
    Case("one-shot", "crossed", "deterministic", "sci-fate", dynamo={"use_smoothed": False}),
    Case("kin", "labelling", "stochastic", "direct", {"bursting": True, "spread": 0.0}),
    # The spellings of Dynamo's documentation
    Case("one-shot", "labelling", "deterministic", "ols", dynamo={"experiment_type": "one_shot"}),
    Case("kin", "labelling", "deterministic", "twostep", dynamo={"est_method": "two-step"}),
    Case("kin", "labelling", "deterministic", "twostep", dynamo={"assumption_mRNA": "ss"}),
    Case(
        "mix_pulse_chase",
        "labelling",
        "deterministic",
        "direct",
        dynamo={"experiment_type": "mix_kin_deg", "assumption_mRNA": "auto"},
    ),
]
WARM_UP_GENES = 10


def prepare_dataset(case, args, n_cells, n_genes, **simulation):
    """Preprocess the data of `case` for both tools, unless it is cached, and return its directory."""
    simulation |= case.simulation
    directory = args.directory / "-".join(map(str, [case.design, case.layers, n_cells, n_genes, *simulation.values()]))
    if not (directory / "data.h5ad").exists():
        if case.layers == "pancreas":
            adata = sdeflow.read(args.pancreas)
        else:
            adata = sdeflow.simulate.labelling(case.design, case.layers, n_cells, n_genes, seed=1, **simulation)
        sdeflow.pp.preprocess(adata, normalize=case.layers == "pancreas", embed=False)
        hours = np.asarray(adata.obs.get("time", np.zeros(adata.n_obs)))
        (directory / "layers").mkdir(parents=True, exist_ok=True)
        np.save(directory / "hours.npy", hours)
        sparse.save_npz(directory / "weights.npz", compute_smoothing_weights(adata, np.arange(adata.n_obs), hours))
        for name in {*keys.CROSSED_SUMS, *keys.CROSSED} & {*adata.layers}:
            sparse.save_npz(directory / "layers" / name, adata.layers[name], compressed=False)
        adata.write_h5ad(directory / "data.h5ad")
    return directory


def run_dynamo(args, runs):
    """Return Dynamo's results for every (case, directory, n_genes) in `runs`."""
    jobs = [
        {"data": str(directory), "options": case.dynamo_options, "n_genes": n_genes}
        | {"output": str(args.directory / f"dynamo{index}.npz")}
        for index, (case, directory, n_genes) in enumerate(runs)
    ]
    (args.directory / "jobs.json").write_text(json.dumps(jobs))
    with (args.directory / "dynamo.log").open("w") as log:
        peer_script = Path(__file__).with_name("kinetics_dynamo_peer.py")
        subprocess.run([args.dynamo, peer_script, args.directory / "jobs.json"], check=True, stdout=log, stderr=log)
    return [dict(np.load(job["output"])) for job in jobs]


def run_sdeflow(case, directory, **options):
    adata = read_h5ad(directory / "data.h5ad")
    start = time.perf_counter()
    sdeflow.tl.dynamics(adata, case.design, case.model, case.method, **{"n_bootstrap": 0} | options)
    return adata, time.perf_counter() - start


def run_both_tools(args, cases, n_genes):
    directories = [prepare_dataset(case, args, args.cells or 2000, args.genes or n_genes) for case in cases]
    results = run_dynamo(args, [(case, directory, None) for case, directory in zip(cases, directories, strict=True)])
    for case, directory, dynamo_result in zip(cases, directories, results, strict=True):
        yield case, run_sdeflow(case, directory)[0], dynamo_result


def compare_estimates(args):
    """Yield the relative differences of γ and of the velocities from Dynamo's."""
    pancreas_cases = [replace(case, layers="pancreas") for case in AGREEMENT_CASES if case.design == "conventional"]
    cases = AGREEMENT_CASES + (pancreas_cases if args.pancreas else [])
    for case, adata, dynamo_result in run_both_tools(args, cases[args.cases], 100):
        if "error" in dynamo_result:
            yield {"case": case.name, "Dynamo": dynamo_result["error"]}
            continue
        gamma_difference = (
            (adata.var.get("gamma_uncorrected", adata.var["gamma"]) / dynamo_result["gamma"] - 1).abs().dropna()
        )
        row = {
            "case": case.name,
            "genes": len(gamma_difference),
            "only Dynamo": np.sum((dynamo_result["gamma"] > 0) & adata.var["gamma"].isna()),
        }
        row |= {
            "median": gamma_difference.median(),
            "largest": gamma_difference.max(),
            "within 0.1 %": (gamma_difference < 1e-3).mean(),
        }
        if "beta" in dynamo_result and "new" in adata.layers:
            row["beta"] = (adata.var["beta"] / dynamo_result["beta"] - 1).abs().median()
        for name in sorted(dynamo_result.keys() & {*keys.VELOCITY_OF.values()} & {*adata.layers}):
            difference = np.linalg.norm(adata.layers[name][: len(dynamo_result[name])] - dynamo_result[name], axis=0)
            row[name] = pd.Series(difference / np.linalg.norm(dynamo_result[name], axis=0)).median()
        yield row


def compare_errors(args):
    """Yield both tools' median relative errors against the simulation's true values."""
    for case, adata, dynamo_result in run_both_tools(args, FAULT_CASES[args.cases], 30):
        truth = {name: adata.var[f"true_{name}"] for name in ("alpha", "beta", "gamma")}
        if case.design == "conventional":
            truth = {"gamma": truth["gamma"] / truth["beta"], "burst_size": adata.var["true_burst_size"]}
            dynamo_result["burst_size"] = dynamo_result["bs"]
        elif case.simulation.get("bursting"):
            truth["burst_size"] = adata.var["true_burst_size"]
            adata.var["burst_size"] = adata.var["alpha_on"] / adata.var["switch_off_rate"]
            dynamo_result["burst_size"] = dynamo_result["alpha_a"] / dynamo_result["a"]
        for name, values in truth.items():
            if np.isfinite(values).all() and adata.var[name].notna().any():
                estimates = {"sdeflow": adata.var[name], "Dynamo": dynamo_result.get(name, np.nan)}
                errors = {tool: (rate / values - 1).abs().fillna(np.inf).median() for tool, rate in estimates.items()}
                yield {"case": case.name, "rate": name, **errors, "note": dynamo_result.get("error", "")}
        if case.design != "mix_pulse_chase" and "velocity_T" in dynamo_result.keys() & adata.layers.keys():
            layers = {"sdeflow": adata.layers["velocity_T"], "Dynamo": dynamo_result["velocity_T"]}
            errors = {tool: compute_velocity_error(adata, case, velocity) for tool, velocity in layers.items()}
            yield {"case": case.name, "rate": "velocity_T", **errors}


def compute_velocity_error(adata, case, velocity):
    """Return the median gene's error in the mean velocity, relative to α. It is truly 0 without stimulation."""
    hours, alpha, gamma = (np.asarray(x) for x in (adata.obs["time"], adata.var["true_alpha"], adata.var["true_gamma"]))
    truth = 0
    if case.design == "mix_std_stm":
        baseline_alpha = gamma * adata.layers["total"][hours == 0].toarray().mean(0)
        truth = (alpha - baseline_alpha) * np.exp(-gamma * hours[:, None]) * (hours[:, None] > 0)
    return np.median(np.abs((velocity - truth).mean(0)) / alpha)


def compare_speed(args):
    """Yield the seconds for point estimates and velocities, after a warm-up run.

    sdeflow's time includes smoothing and the neighbour search, and Dynamo's does not.
    """
    cases = SPEED_CASES[args.cases]
    directories = [
        prepare_dataset(case, args, args.cells or 10_000, args.genes or 2000, expression=(0.2, 5)) for case in cases
    ]
    runs = [(*run, size) for run in zip(cases, directories, strict=True) for size in (WARM_UP_GENES, None)]
    results = run_dynamo(args, runs)
    run_sdeflow(cases[0], directories[0])
    for case, directory, dynamo_result in zip(cases, directories, results[1::2], strict=True):
        row = {"case": case.name, "sdeflow": run_sdeflow(case, directory)[1]}
        if args.intervals:
            row["with intervals"] = run_sdeflow(case, directory, n_bootstrap=100)[1]
        seconds = float(dynamo_result.get("seconds", np.nan))
        yield row | {"Dynamo": seconds, "ratio": seconds / row["sdeflow"], "note": dynamo_result.get("error", "")}


def parse_slice(text):
    return slice(*map(int, text.split(":")))


def main():
    comparisons = {"agreement": compare_estimates, "faults": compare_errors, "speed": compare_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comparison", choices=[*comparisons, "probes"])
    parser.add_argument("--dynamo", required=True, help="the interpreter of Dynamo's environment")
    parser.add_argument("--pancreas", type=Path, help="agreement: also compare on this real data set")
    parser.add_argument("--intervals", action="store_true", help="speed: also time the bootstrap")
    parser.add_argument("--cases", type=parse_slice, default=slice(None), help="a slice of the cases, such as 0:5")
    parser.add_argument("--cells", type=int, help="default: 10,000 for speed, otherwise 2,000")
    parser.add_argument("--genes", type=int, help="default: 100 for agreement, 30 for faults, 2,000 for speed")
    parser.add_argument("--directory", type=Path, help="caches the simulations between runs")
    args = parser.parse_args()
    if args.comparison == "probes":
        subprocess.run([args.dynamo, Path(__file__).with_name("kinetics_dynamo_probes_peer.py")], check=True)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        args.directory = args.directory or Path(temporary_directory)
        table = pd.DataFrame(comparisons[args.comparison](args))
    print(table.to_string(index=False, float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
