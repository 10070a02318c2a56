"""The leaderboard, as a table and as a section of a study's report."""

from pathlib import Path

import pandas as pd

from sdeflow import report
from sdeflow.comparison import runner, scores
from sdeflow.comparison.results import UNS_KEY, Comparison, summarize_folds

HEADINGS = {
    "title": "Method",
    "status": "Status",
    "folds": "Folds finished",
    "cbdir": "CBDir",
    "cbdir_pca": "CBDir in PCA",
    "auc": "AUC",
    "aupr_ratio": "AUPR ratio",
    "coherence": "Coherence",
    "pearson": "Time, Pearson",
    "spearman": "Time, Spearman",
    "ratio_error": "Ratio error",
    "switch_distance": "Switch-time distance",
    "velocity_cosine": "Cosine to true velocity",
    "net_flow": "Net flow",
    "null_flow": "Net flow by chance",
    "with_arrow": "Share with an arrow",
    "genes": "Genes",
    "seconds": "Seconds",
    "cpu_seconds": "CPU seconds",
    "peak_mb": "Peak MB",
    "settings": "Not at its defaults",
}
RANKING_COLUMNS = ["cbdir", "pearson"]
FOLD_SCORES = ("cbdir", "auc", "aupr_ratio", "pearson", "spearman", "ratio_error")


def build_leaderboard(comparison: Comparison) -> pd.DataFrame:
    """Sort the methods by CBDir, then by correlation with the true time. Failed methods come last."""
    ranked = comparison.summary.drop(columns="log").sort_values(RANKING_COLUMNS, ascending=False, kind="stable")
    return ranked.sort_values("status", key=lambda statuses: statuses != runner.OK, kind="stable")


def build_section(
    comparison: Comparison, folds: pd.DataFrame | None, streamlines: Path, disagreement: Path
) -> report.Section:
    """Build the report section. `folds` is a `tabulate_folds` table, and the last two arguments are PNG files."""
    leaderboard, summary = _format_leaderboard(build_leaderboard(comparison)), comparison.summary
    groups = "k-means regions" if comparison.cells.uns[UNS_KEY]["groups"] == scores.REGION_KEY else "clusters"
    is_ranked = summary[RANKING_COLUMNS].notna().any(axis=None)
    ranking_note = "" if is_ranked else " With no known transition or time, none is ranked."
    blocks = [
        report.text(
            "Every method got the same cells, genes and neighbours, and is scored through the same velocity graph. "
            f"A blank is a score that the method cannot give.{ranking_note} Coherence is only smoothness: a smooth "
            f"field can point backwards. Net flow, between {groups}, should be near chance only where cells are at "
            "rest."
        ),
        report.table(leaderboard, "Leaderboard. Run times include starting the program and reading the data."),
    ]
    for row in summary[summary["status"] != runner.OK].itertuples():
        blocks += [report.caution(f"{row.title} {row.status}. {row.reason}"), report.log(row.log)]
    blocks += [
        report.picture(streamlines, "A star marks a method that did not run at its defaults."),
        report.picture(disagreement, "0: all methods' arrows agree, in PCA space. 0.5 or more: no better than chance."),
    ]
    if len(transitions := comparison.get_table("transitions")):
        table = transitions[["method", "source", "target", "n_cells", "cbdir", "cbdir_low", "cbdir_high"]]
        table = table.assign(method=table["method"].map(summary["title"]))
        table.columns = ["Method", "From", "To", "Boundary cells", "CBDir", "2.5 %", "97.5 %"]
        blocks.append(report.table(table, "CBDir of each transition, with a bootstrap interval over its cells."))
    if folds is not None:
        caption = "Five-fold cross-validation: mean and standard deviation over refits to 80 % of the cells."
        columns = ["title", "folds", *(f"{score}{suffix}" for score in FOLD_SCORES for suffix in ("", "_sd"))]
        headings = HEADINGS | {f"{score}_sd": f"{HEADINGS[score]}, sd" for score in FOLD_SCORES}
        table = summarize_folds(folds)[columns].dropna(axis=1, how="all").rename(columns=headings)
        blocks.append(report.table(table.reset_index(drop=True), caption))
    return report.Section("Comparison of methods", blocks)


def _format_leaderboard(leaderboard: pd.DataFrame) -> pd.DataFrame:
    table = leaderboard.filter(list(HEADINGS))
    has_values = (table.notna() & (table != "")).any()
    return table.loc[:, has_values].rename(columns=HEADINGS).reset_index(drop=True)
