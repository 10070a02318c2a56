"""Gene Ontology terms that are enriched among the time-correlated genes, with goatools."""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from sdeflow.downstream.analysis_result import SIGNIFICANCE_LEVEL, AnalysisResult, import_optional_dependency
from sdeflow.errors import SdeflowError
from sdeflow.inputs.files import decompress_text, open_text
from sdeflow.messages import format_names

ASPECTS = {"P": "BP", "C": "CC", "F": "MF"}
MIN_ANNOTATED = 10
COLUMNS = ["genes_that", "aspect", "term", "name", "n_selected", "n_tested", "fold", "p_value", "p_adjusted", "genes"]


def find_enriched_go_terms(genes: pd.DataFrame, ontology: str | Path, annotations: str | Path) -> AnalysisResult:
    """Test the selected genes that rise with time, and those that fall, for GO enrichment against all tested genes.

    Uses Fisher's exact test, with a separate Benjamini–Hochberg correction for each of BP, CC and MF.

    Parameters
    ----------
    genes
        The table "genes" of `find_time_genes`.
    ontology
        An OBO file, optionally gzipped.
    annotations
        A GAF file, optionally gzipped.

    Returns
    -------
    AnalysisResult
        With the table "terms": all over-represented terms, sorted by adjusted p value.

    Examples
    --------
    >>> import sdeflow
    >>> adata = sdeflow.simulate.branching(300, 40)
    >>> sdeflow.pp.preprocess(adata)
    >>> sdeflow.tl.fit(adata, progress=False)
    >>> genes = sdeflow.downstream.find_time_genes(adata).tables["genes"]
    >>> result = sdeflow.downstream.find_enriched_go_terms(genes, "go-basic.obo", "mgi.gaf.gz")  # doctest: +SKIP
    """
    selected = genes[genes["selected"]]
    if selected.empty:
        return AnalysisResult("No gene is correlated with latent time, so there is nothing to test for GO terms.")
    terms, associations = _read_ontology(Path(ontology)), _read_annotations(Path(annotations), set(genes.index))
    annotated = set().union(*associations.values())
    if len(annotated) < MIN_ANNOTATED:
        return AnalysisResult(
            f"Only {len(annotated)} of the {len(genes):,} genes (such as {format_names(genes.index, 3)}) have GO "
            "annotations. Check the species, and that the genes are named by their symbols."
        )
    rising, falling = selected.index[selected["correlation"] > 0], selected.index[selected["correlation"] < 0]
    rows = []
    for aspect, gene_terms in associations.items():
        study = import_optional_dependency("goatools.go_enrichment").GOEnrichmentStudy(
            list(genes.index), gene_terms, terms, relationships={"part_of"}, methods=["fdr_bh"], log=None
        )
        for trend, members in {"rise": rising, "fall": falling}.items():
            records = study.run_study(list(members), prt=None)
            rows += [(trend, aspect, *_extract_fields(record)) for record in records if record.enrichment == "e"]
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values(["p_adjusted", "p_value", "term"], ignore_index=True)
    n_significant = (table["p_adjusted"] < SIGNIFICANCE_LEVEL).sum()
    summary = (
        f"{n_significant or 'No'} GO {'term is' if n_significant == 1 else 'terms are'} enriched "
        f"(adjusted p < {SIGNIFICANCE_LEVEL}) among the {len(rising)} genes that rise with time or the {len(falling)} "
        f"that fall, against the {len(genes):,} genes tested."
    )
    return AnalysisResult(summary, {"terms": table})


def _extract_fields(record: Any) -> tuple[Any, ...]:
    fold, members = record.study_count / record.study_n / (record.pop_count / record.pop_n), sorted(record.study_items)
    counts, p_values = (record.study_count, record.pop_count), (record.p_uncorrected, record.p_fdr_bh)
    return record.GO, record.name, *counts, fold, *p_values, " ".join(members)


def _read_ontology(path: Path) -> Any:
    obo_parser = import_optional_dependency("goatools.obo_parser")
    with TemporaryDirectory() as directory:
        uncompressed = decompress_text(path, Path(directory, "go.obo"))
        terms = obo_parser.GODag(str(uncompressed), optional_attrs={"relationship"}, prt=None)
    if not terms:
        raise SdeflowError(f"ontology='{path}' holds no GO terms. Pass an OBO file, such as go-basic.obo.")
    return terms


def _read_annotations(path: Path, genes: set[str]) -> dict[str, dict[str, set[str]]]:
    """Return the terms of `genes` by aspect and symbol. goatools' reader would key them by database ID."""
    associations: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    with open_text(path) as lines:
        for line in (line for line in lines if line.strip() and not line.startswith("!")):
            fields = line.split("\t", 9)
            if len(fields) < 10 or fields[8] not in ASPECTS:
                raise SdeflowError(f"'{path}' is not a GO annotation file (GAF): it has the line {line[:60]!r}.")
            if fields[2] in genes and not fields[3].startswith("NOT"):
                associations[ASPECTS[fields[8]]][fields[2]].add(fields[4])
    return {aspect: dict(gene_terms) for aspect, gene_terms in associations.items()}
