"""All methods' scores, times, rates and projected velocities on one set of cells, stored without gene matrices."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad

from sdeflow import keys
from sdeflow.accessors import get_run_metadata
from sdeflow.comparison import runner, scores
from sdeflow.comparison.method_io import read_result, select_velocity_space
from sdeflow.errors import SdeflowError
from sdeflow.preprocessing.derived import get_moments
from sdeflow.preprocessing.embedding import ensure_embedding
from sdeflow.preprocessing.stale_results import clear_fit
from sdeflow.tools.graph.velocity import get_projection
from sdeflow.tools.results import attach_result

UNS_KEY = "comparison"
DISAGREEMENT_KEY = "disagreement"
TEXT_COLUMNS = ["title", "status", "reason", "settings", "versions", "verdict", "log"]
SCORE_COLUMNS = [
    *("cbdir", "cbdir_pca", "auc", "aupr_ratio", "coherence", "pearson", "spearman", "ratio_error", "switch_distance"),
    *("velocity_cosine", "net_flow", "null_flow", "one_way_pairs", "with_arrow"),
]
NUMERIC_COLUMNS = [*SCORE_COLUMNS, "genes", "seconds", "cpu_seconds", "peak_mb", "threads"]
type MethodOutput = Literal["velocity", "time"]


@dataclass(frozen=True)
class Comparison:
    """`cells` holds the study's obs, var and embeddings, with the methods' results in `uns[UNS_KEY]`."""

    cells: AnnData

    @classmethod
    def load(cls, path: str | Path) -> Comparison:
        return cls(read_h5ad(path))

    @property
    def summary(self) -> pd.DataFrame:
        """`TEXT_COLUMNS` and `NUMERIC_COLUMNS`, indexed by method."""
        return self.cells.uns[UNS_KEY]["board"]

    @property
    def methods(self) -> list[str]:
        return list(self.summary.index)

    @property
    def embedding(self) -> str:
        return self.cells.uns[UNS_KEY]["embedding"]

    def get_table(self, name: str) -> pd.DataFrame:
        """Return all methods' "transitions" (CBDir with intervals) or "flows" (net flow by pair of groups)."""
        fits = self.cells.uns[UNS_KEY]["fits"]
        tables = {method: fits[method][name] for method in self.methods if name in fits.get(method, {})}
        if not tables:
            return pd.DataFrame(columns=["method"])
        return pd.concat(tables, names=["method"]).reset_index(0).reset_index(drop=True)

    def get_missing_reason(self, method: str, output: MethodOutput) -> str | None:
        """Return why `method` has no such `output`, or None if it has one."""
        if method not in self.methods:
            return "Not run."
        if (status := self.summary.at[method, "status"]) != runner.OK:
            return f"{status.capitalize()}."
        fit = self.cells.uns[UNS_KEY]["fits"][method]
        has_output = bool(fit["obsm"]) if output == "velocity" else keys.LATENT_TIME in fit["obs"]
        return None if has_output else f"It gives no {output}."

    def get_result(self, method: str) -> AnnData:
        """Return the cells with the latent time, `fit_*` rates and projected velocity of `method`, for `sdeflow.pl`."""
        fit = self.cells.uns[UNS_KEY]["fits"][method]
        return AnnData(
            obs=self.cells.obs.assign(**fit["obs"]),
            var=self.cells.var.assign(**fit["var"]),
            obsm={**self.cells.obsm, **fit["obsm"]},
            uns={keys.RUN: get_run_metadata(self.cells) | fit["record"]},
        )

    def get_label(self, method: str) -> str:
        """Return the title of `method`, with an asterisk if it ran with non-default settings."""
        title, settings = self.summary.loc[method, ["title", "settings"]]
        return f"{title}*" if settings else title


def compare_methods(
    adata: AnnData,
    runs: Mapping[str, Mapping[str, Any]],
    clusters: str | None = None,
    embedding: str | None = None,
    transitions: Any = (),
    true_time: str | Mapping[Any, float] | None = None,
) -> Comparison:
    """Score `runs` on the preprocessed `adata`, which is modified in place.

    A run is a status record from `runner.run_method`, plus the method's `title`, `options` and `result` path.
    `true_time` is an obs column, or a mapping from cluster to time.
    """
    time_column = scores.ensure_time_column(adata, true_time, clusters)
    groups = scores.ensure_flow_groups(adata, clusters)
    truth = scores.GroundTruth(clusters, ensure_embedding(adata, embedding), list(transitions), time_column, groups)
    bases = {truth.embedding, keys.PCA} | ({keys.SPATIAL} & set(adata.obsm))
    rows, fits, pca_velocities = {}, {}, []
    for method, run in runs.items():
        rows[method] = row = {**run, "settings": _format_items(run["options"], "=")}
        if runner.has_failed(run):
            continue
        try:
            result = read_result(run["result"], adata)
        except SdeflowError as error:
            row |= {"status": runner.FAILED, "reason": str(error)}
            continue
        attach_result(adata, result)
        if keys.VELOCITY in result.layers:
            adata.layers[keys.SMOOTH_SPLICED] = get_moments(adata, keys.SPLICED)[:]
            row["genes"] = np.isfinite(result.layers[keys.VELOCITY][0]).sum()
        metadata, space = get_run_metadata(result), select_velocity_space(adata, result)
        fits[method] = fit = {"obs": result.obs, "var": result.var, "record": metadata, "obsm": {}}
        row |= {"verdict": metadata.get("verdict"), "versions": _format_items(metadata.get("versions", {}), " ")}
        row |= scores.score_kinetics(adata, truth)
        if keys.VELOCITY in space.layers:
            velocity_scores, tables = scores.score_velocity(space, truth)
            row |= velocity_scores
            fit |= {name: table for name, table in tables.items() if len(table)}
            fit["obsm"] = {keys.get_projection_key(basis): get_projection(space, basis)[:, :2] for basis in bases}
            pca_velocities.append(get_projection(space, keys.PCA))
        adata.var = adata.var.drop(columns=result.var.columns)
        clear_fit(adata)
        del result, space  # Free this velocity before reading the next one.

    summary = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=TEXT_COLUMNS + NUMERIC_COLUMNS)
    summary = summary[TEXT_COLUMNS].astype(object).map(_sanitize_text).join(summary[NUMERIC_COLUMNS].astype(float))
    disagreement = scores.compute_disagreement(pca_velocities) if pca_velocities else np.nan
    stored = {"board": summary.rename_axis("method"), "fits": fits, "embedding": truth.embedding, "groups": groups}
    cells = AnnData(
        obs=adata.obs.assign(**{DISAGREEMENT_KEY: disagreement}),
        var=adata.var,
        obsm={basis: np.asarray(adata.obsm[basis])[:, :2] for basis in bases},
        uns={keys.RUN: get_run_metadata(adata), UNS_KEY: stored},
    )
    return Comparison(cells)


def tabulate_folds(folds: Mapping[str, Comparison]) -> pd.DataFrame:
    """Return the status and scores of every method in every fold."""
    summaries = {name: fold.summary[["title", "status", *SCORE_COLUMNS]] for name, fold in folds.items()}
    return pd.concat(summaries, names=["fold"]).reset_index()


def summarize_folds(table: pd.DataFrame) -> pd.DataFrame:
    """Aggregate a `tabulate_folds` table by method: the number of successful folds, and every score's mean and sd."""
    by_method = table.groupby("method", sort=False)
    statistics = by_method[SCORE_COLUMNS].agg(["mean", "std"])
    statistics.columns = [score if statistic == "mean" else f"{score}_sd" for score, statistic in statistics.columns]
    success_count = by_method["status"].agg(lambda statuses: (statuses == runner.OK).sum())
    return pd.DataFrame({"title": by_method["title"].first(), "folds": success_count}).join(statistics)


def _format_items(values: Mapping[str, Any], separator: str) -> str:
    return ", ".join(f"{name}{separator}{value}" for name, value in values.items())


def _sanitize_text(value: Any) -> str:
    # HDF5 strings cannot contain NUL.
    return "" if pd.isna(value) else str(value).replace("\0", "")
