"""Known protein interactions among the time-correlated genes, and their correlations in external samples."""

import csv
from pathlib import Path

import pandas as pd

from sdeflow.downstream.analysis_result import AnalysisResult
from sdeflow.errors import SdeflowError
from sdeflow.inputs.files import translate_read_errors
from sdeflow.messages import format_names

COLUMNS = ["symbol_a", "symbol_b"]
MIN_SCORE = 700  # STRING's "high confidence"
MIN_SAMPLES = 5


def read_interactions(path: str | Path, names: str | Path | None = None) -> pd.DataFrame:
    """Read pairs of interacting genes from a table, or from STRING's files.

    Parameters
    ----------
    path
        A CSV or TSV file with the columns `symbol_a` and `symbol_b` or, with `names`, STRING's protein.links file.
    names
        STRING's protein.info file. Only links with a combined score of at least 700 are kept.

    Returns
    -------
    DataFrame
        One row per interaction, with the columns `symbol_a` and `symbol_b`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sdeflow import downstream
    >>> with TemporaryDirectory() as directory:
    ...     _ = Path(directory, "pairs.csv").write_text("symbol_a,symbol_b\\nKRT8,KRT18")
    ...     downstream.read_interactions(f"{directory}/pairs.csv").shape
    (1, 2)
    """
    if names is None:
        table = _read_table(Path(path))
        if not set(COLUMNS) <= set(table):
            raise SdeflowError(f"'{path}' needs the columns {format_names(COLUMNS)}. It has {format_names(table)}.")
        return table[COLUMNS].dropna().astype(str)
    with translate_read_errors(Path(names)):
        symbols = pd.read_csv(names, sep="\t", index_col=0, quoting=csv.QUOTE_NONE)["preferred_name"]
    with translate_read_errors(Path(path)):
        links = pd.read_csv(path, sep=" ").query(f"combined_score >= {MIN_SCORE}")
        return links[["protein1", "protein2"]].apply(lambda ids: ids.map(symbols)).set_axis(COLUMNS, axis=1).dropna()


def build_network(genes: pd.DataFrame, interactions: pd.DataFrame, samples: str | Path | None = None) -> AnalysisResult:
    """Build the network of known interactions among the selected genes. Symbols match case-insensitively.

    Parameters
    ----------
    genes
        The table "genes" of `find_time_genes`.
    interactions
        The result of `read_interactions`.
    samples
        A CSV or TSV file of external expression data, with one row per sample, a column `group`, and one column
        per gene.

    Returns
    -------
    AnalysisResult
        With the tables "nodes", "edges" and, with `samples`, "correlations" (each pair's Spearman correlation in
        each group).

    Examples
    --------
    >>> import pandas as pd
    >>> from sdeflow import downstream
    >>> genes = pd.DataFrame({"correlation": [0.8, 0.7], "selected": True}, index=["Krt8", "Krt18"])
    >>> interactions = pd.DataFrame({"symbol_a": ["KRT8"], "symbol_b": ["KRT18"]})
    >>> downstream.build_network(genes, interactions).tables["edges"].to_numpy().tolist()
    [['Krt18', 'Krt8']]
    """
    selected = genes[genes["selected"]]
    genes_by_symbol = dict(zip(selected.index.str.upper(), selected.index, strict=True))
    matched = interactions.apply(lambda symbols: symbols.str.upper().map(genes_by_symbol)).dropna()
    edges = pd.DataFrame(sorted({(min(a, b), max(a, b)) for a, b in matched.to_numpy() if a != b}), columns=COLUMNS)
    if edges.empty:
        return AnalysisResult(f"No interaction is known among the {len(selected)} genes selected along time.")
    degree = edges.stack().value_counts().rename_axis("gene")
    nodes = selected.loc[degree.index, ["correlation"]].assign(partners=degree)
    summary = f"{len(nodes)} of the {len(selected)} genes selected along time take part in {len(edges)} interactions."
    tables = {"nodes": nodes, "edges": edges}
    if samples is not None:
        tables["correlations"] = _correlate_pairs(edges, Path(samples))
        summary += f" {len(tables['correlations'])} of these pairs are in '{Path(samples).name}'."
    return AnalysisResult(summary, tables)


def _correlate_pairs(edges: pd.DataFrame, path: Path) -> pd.DataFrame:
    table = _read_table(path).rename(columns=lambda name: str(name).strip().upper())
    if "GROUP" not in table:
        raise SdeflowError(f"'{path}' needs a column 'group', a column for each gene, and a row for each sample.")
    pairs = {f"{a}–{b}": [a.upper(), b.upper()] for a, b in edges.to_numpy() if {a.upper(), b.upper()} <= {*table}}
    genes = sorted({gene for pair in pairs.values() for gene in pair})
    if non_numeric := [gene for gene in genes if table[[gene]].select_dtypes("number").shape[1] != 1]:
        raise SdeflowError(f"In '{path}', {format_names(non_numeric)} must each be one column of numbers.")
    matrices = {str(name): rows[genes].corr("spearman", MIN_SAMPLES) for name, rows in table.groupby("GROUP")}
    values = {group: [matrix.at[a, b] for a, b in pairs.values()] for group, matrix in matrices.items()}
    return pd.DataFrame(values, pd.Index(pairs, name="pair"))


def _read_table(path: Path) -> pd.DataFrame:
    with translate_read_errors(path):
        return pd.read_csv(path, sep="," if ".csv" in path.suffixes else "\t")
