"""The results of the simulation studies, from which Figure 1 is drawn."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from anndata import AnnData, read_h5ad

from sdeflow.comparison import runner
from sdeflow.comparison.results import NUMERIC_COLUMNS, Comparison
from sdeflow.paper.figures.sources import read_cached
from sdeflow.paper.simulations import Run


class SimulationResults:
    """An item of `files` is `(*run, is_data, path)`: the path of a `Run`'s simulated data, or of its comparison."""

    def __init__(self, files: Iterable[Sequence[Any]]) -> None:
        self.data_paths: dict[Run, str] = {}
        self.comparison_paths: dict[Run, str] = {}
        for *run, is_data, path in files:
            (self.data_paths if is_data else self.comparison_paths)[Run(*run)] = path

    def load_data(self, design: str) -> AnnData:
        return read_cached(read_h5ad, next(path for run, path in self.data_paths.items() if run.design == design))

    def load_comparison(self, design: str) -> Comparison:
        """Load the first replicate of `design` with the fewest genes."""
        path = next(path for run, path in self.comparison_paths.items() if run.design == design)
        return read_cached(Comparison.load, path)

    def get_scores(self) -> pd.DataFrame:
        """Return one row per run and method."""
        summaries = {}
        for run, path in self.comparison_paths.items():
            comparison = read_cached(Comparison.load, path)
            summaries[run.design, comparison.cells.n_vars, run.replicate] = comparison.summary.drop(columns="log")
        return pd.concat(summaries, names=["simulation", "n_genes", "replicate"]).reset_index()


def build_leaderboard(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the number of successful replicates and their mean scores, by simulation, gene count and method."""
    group_columns = ["simulation", "n_genes", "method", "title", "settings"]
    succeeded = scores["status"] == runner.OK
    table = scores[NUMERIC_COLUMNS].where(succeeded, axis=0).join(scores[group_columns]).assign(finished=succeeded)
    by_method = table.groupby(group_columns, sort=False)
    means = by_method[NUMERIC_COLUMNS].mean().dropna(axis=1, how="all")
    return by_method["finished"].agg(replicates="size", finished="sum").join(means).reset_index()
