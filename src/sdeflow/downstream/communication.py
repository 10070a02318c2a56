"""Ligand–receptor pairs between clusters, by LIANA's CellPhoneDB method.

LIANA cannot be installed beside sdeflow, so it runs in a subprocess with another interpreter.
"""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from sdeflow.accessors import get_labels
from sdeflow.config.paths import ROOT
from sdeflow.config.validation import validate_choice
from sdeflow.downstream.analysis_result import SIGNIFICANCE_LEVEL, AnalysisResult
from sdeflow.downstream.expression import bin_along_time
from sdeflow.downstream.time_genes import get_directed_time, has_time
from sdeflow.errors import SdeflowError
from sdeflow.messages import format_names

ADAPTER_PATH = ROOT / "scripts" / "tools" / "run_liana.py"
ENVIRONMENT_PATH = ROOT / "envs" / "liana.yaml"
RESOURCES = {"human": "consensus", "mouse": "mouseconsensus"}
TOP_PAIR_COUNT = 20
_INSTALL_HINT = (
    f"Create LIANA's environment with `conda env create --prefix liana-env --file {shlex.quote(str(ENVIRONMENT_PATH))}`"
    " and pass python='liana-env/bin/python'."
)


def score_ligand_receptor_pairs(
    adata: AnnData,
    expression: AnnData | None = None,
    *,
    clusters: str,
    species: str,
    python: str | Path | None = None,
    senders: Sequence[str] = (),
    receivers: Sequence[str] = (),
    n_permutations: int = 1000,
) -> AnalysisResult:
    """Score each ligand–receptor pair between every two clusters, with permutation p values.

    Parameters
    ----------
    adata
        The cells. Not modified.
    expression
        The result of `all_genes`. By default, the genes of `adata` are used.
    clusters
        The obs column with the cluster labels.
    species
        "human" or "mouse". Selects LIANA's consensus resource.
    python
        The path of an interpreter that has LIANA, such as that of `envs/liana.yaml`. If it is omitted, the error
        message gives the command that creates the environment.
    senders, receivers
        The clusters to which "top_pairs" is restricted. By default, all.
    n_permutations
        The number of label permutations behind each p value.

    Returns
    -------
    AnalysisResult
        With the tables "pairs" (all scores), "senders" (the summed strength of the significant pairs), "top_pairs"
        (the strongest significant pairs) and, if there is a latent time, "along_time" (their genes' expression).

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.branching(300, 40)
    >>> sdeflow.pp.preprocess(adata, embed=False)
    >>> adata.var_names = ["Sst", "Sstr3", *adata.var_names[2:]]
    >>> result = sdeflow.downstream.score_ligand_receptor_pairs(
    ...     adata, clusters="clusters", species="mouse", python="liana-env/bin/python"
    ... )  # doctest: +SKIP
    """
    expression, labels = adata if expression is None else expression, get_labels(adata, clusters)
    if unknown := [name for name in (*senders, *receivers) if name not in labels.categories]:
        valid_names = format_names(labels.categories)
        raise SdeflowError(f"senders or receivers names {format_names(unknown)}. The clusters are {valid_names}.")
    validate_choice("species", species, RESOURCES)
    if python is None:
        raise SdeflowError(f"LIANA needs an older Python than sdeflow, so `python` is required. {_INSTALL_HINT}")

    resource = pd.DataFrame(_run_adapter(python, "resource", name=RESOURCES[species]))
    measured_genes = set(expression.var_names)
    resource = resource[resource.map(lambda protein: measured_genes.issuperset(protein.split("_"))).all(axis=1)]
    if resource.empty or len(labels.categories) < 2:
        return AnalysisResult(f"Signalling needs two clusters, and genes that are a {species} ligand and its receptor.")
    genes, is_labelled = sorted(set(_list_subunits(resource))), labels.codes >= 0
    matrix = csr_matrix(expression[:, genes].X)[is_labelled]
    scores = _run_adapter(
        python,
        "score",
        data=matrix.data,
        indices=matrix.indices,
        indptr=matrix.indptr,
        genes=genes,
        cluster_codes=labels.codes[is_labelled],
        cluster_names=list(labels.categories),
        n_permutations=n_permutations,
        **resource.to_dict("list"),
    )
    if "error" in scores:
        return AnalysisResult(f"LIANA could not score any pair ({scores['error']}).")
    pairs = pd.DataFrame(scores).astype({"sender": labels.dtype, "receiver": labels.dtype})
    if pairs.empty:
        return AnalysisResult("No ligand and its receptor are both expressed in a tenth of any clusters' cells.")

    pairs = pairs.sort_values(["p_value", "strength"], ascending=[True, False], ignore_index=True)
    significant = pairs[pairs["p_value"] < SIGNIFICANCE_LEVEL]
    totals = significant.groupby(["sender", "receiver"], observed=False)["strength"].agg(strength="sum", n_pairs="size")
    top_pairs = _select_top_pairs(pairs, senders or labels.categories, receivers or labels.categories)
    tables = {"pairs": pairs, "senders": totals.reset_index(), "top_pairs": top_pairs}
    if has_time(time := get_directed_time(adata)):
        tables["along_time"] = bin_along_time(expression, _list_subunits(top_pairs), time)
    summary = (
        f"{len(significant):,} of {len(pairs):,} combinations of sender, receiver and ligand–receptor pair are "
        f"specific to their clusters (permutation p < {SIGNIFICANCE_LEVEL}, not adjusted, as in CellPhoneDB)."
    )
    return AnalysisResult(summary, tables)


def _run_adapter(python: str | Path, command: str, **arrays: Any) -> dict[str, NDArray]:
    """Run one command of the adapter on `arrays`, and return its output arrays."""
    with TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.npz"), Path(directory, "output.npz")
        np.savez(input_path, allow_pickle=False, **arrays)
        # -I ignores PYTHONPATH, which may list packages built for this interpreter.
        arguments: list[str | Path] = [python, "-I", ADAPTER_PATH, command, input_path, output_path]
        try:
            process = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise SdeflowError(f"Cannot run python='{python}': {error.strerror}. {_INSTALL_HINT}") from None
        if process.returncode:
            last_line = process.stderr.strip().rpartition("\n")[2]
            hint = _INSTALL_HINT if last_line.startswith(("ModuleNotFoundError", "ImportError")) else ""
            message = f"LIANA exited with status {process.returncode} in python='{python}': {last_line}\n{hint}"
            raise SdeflowError(message.strip()) from RuntimeError(process.stderr)
        with np.load(output_path) as output:
            return dict(output)


def _list_subunits(pairs: pd.DataFrame) -> list[str]:
    """Return the genes of all ligands and receptors. LIANA joins the subunits of a complex with underscores."""
    return [gene for protein in (*pairs["ligand"], *pairs["receptor"]) for gene in protein.split("_")]


def _select_top_pairs(pairs: pd.DataFrame, senders: Sequence[str], receivers: Sequence[str]) -> pd.DataFrame:
    pairs = pairs[pairs["sender"].isin(senders) & pairs["receiver"].isin(receivers)]
    significant = pairs.loc[pairs["p_value"] < SIGNIFICANCE_LEVEL, ["ligand", "receptor"]].drop_duplicates()
    # Two receptors per ligand: one abundant ligand would otherwise fill the plot.
    return significant.groupby("ligand").head(2).head(TOP_PAIR_COUNT).merge(pairs)
