"""Time Figures 2 and 4 and their supplements, with both of our models, on synthetic data of the real studies' size.

The studies keep their shipped settings. The inputs and results take 20 GB of disk.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
from measuring import cache_h5ad, print_table, read_job_cost

from sdeflow.paper import rehearsal
from sdeflow.paper.synthetic_datasets import simulate_pbmc, simulate_reprogramming

# The depths give about 1,400 and 2,700 spliced counts per cell.
SIMULATORS = {
    "pbmc68k": partial(simulate_pbmc, 65_877, 33_939, depth=0.04, overdispersion=0),
    "reprogramming": partial(simulate_reprogramming, 85_010, 22_630, depth=0.12, overdispersion=0),
}
FIGURES = {"pbmc68k": ["fig2", "figS4", "figS5"], "reprogramming": ["fig4", "figS11", "figS12"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="working directory for the inputs and results")
    directory = parser.parse_args().directory.resolve()
    config, seconds = rehearsal.prepare_rehearsal(directory, from_reads=False), {}
    config["studies"] = [study for study in config["studies"] if study["name"] in SIMULATORS]
    for study in config["studies"]:
        study["counts"] = str(cache_h5ad(directory / f"{study.pop('download')}.h5ad", SIMULATORS[study["name"]]))
        study["fit"] = {name: value for name, value in study["fit"].items() if name not in rehearsal.SHORT_TRAINING}
    for name, figures in FIGURES.items():
        start_time, targets = time.perf_counter(), [f"{rehearsal.RESULTS_DIRECTORY}/{name}/report.html", *figures]
        if exit_code := rehearsal.run_workflow(directory, config, [*targets, "--max-threads", "64", "--quiet", "all"]):
            sys.exit(f"Snakemake exited with status {exit_code} for the study '{name}'.")
        seconds[name] = time.perf_counter() - start_time
    results = directory / rehearsal.RESULTS_DIRECTORY
    logs = sorted(results.glob("*/logs/**/*.log"))
    costs = {str(log.relative_to(results)): cost for log in logs if (cost := read_job_cost(log))}
    print_table("Cost per job", pd.DataFrame(costs, ["s", "peak GB"]).T)
    print_table("Total seconds", [seconds])


if __name__ == "__main__":
    main()
