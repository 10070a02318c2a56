"""Time-correlated genes, and the analyses that use them: GO terms and interactions."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from statsmodels.stats.multitest import multipletests

from sdeflow import chunks, downstream
from sdeflow.downstream import expression
from sdeflow.errors import SdeflowError
from sdeflow.report.analyses import write_analysis

# Term 2 is_a term 1, and term 3 is part_of term 1.
OBO = "format-version: 1.2\n\n" + "".join(
    f"[Term]\nid: GO:000000{number}\nname: term {number}\nnamespace: biological_process\n{parent}\n"
    for number, parent in enumerate(
        ["", "is_a: GO:0000000\n", "is_a: GO:0000001\n", "is_a: GO:0000000\nrelationship: part_of GO:0000001\n"]
    )
)


@pytest.fixture
def genes():
    """Of 100 genes, the first 10 rise and the next 10 fall."""
    correlation = np.r_[np.full(10, 0.8), np.full(10, -0.8), np.zeros(80)]
    return pd.DataFrame({"correlation": correlation, "selected": correlation != 0}, [f"G{n}" for n in range(100)])


@pytest.fixture
def go_files(tmp_path):
    rows = [(n, "", 0) for n in range(300)] + [(n, "", 2) for n in (0, 1, 2, 3, 50, 200)]
    rows += [(n, "", 3) for n in (4, 5, 6, 7, 51)] + [(8, "NOT|involved_in", 2)]
    lines = [f"DB\tID{n}\tG{n}\t{qualifier}\tGO:000000{term}\tR\tIDA\t\tP" + "\t" * 8 for n, qualifier, term in rows]
    (tmp_path / "go.obo").write_text(OBO)
    (tmp_path / "go.gaf").write_text("\n".join(["!gaf-version: 2.2", *lines]))
    return tmp_path / "go.obo", tmp_path / "go.gaf"


def test_all_genes_matches_scale_of_fitted_genes(fitted, counts):
    levels = downstream.all_genes(fitted, counts[::-1])
    # The tolerance covers float32 rounding.
    np.testing.assert_allclose(levels[:, fitted.var_names].X.toarray(), fitted.X.toarray(), rtol=1e-5)
    np.testing.assert_allclose(downstream.all_genes(fitted, fitted).X.toarray(), fitted.X.toarray(), rtol=1e-5)
    assert (counts.layers["spliced"].data % 1 == 0).all()
    with pytest.raises(SdeflowError, match="lacks the cells"):
        downstream.all_genes(fitted, counts[1:])


@given(st.integers(0, 1000), st.integers(1, 70))
def test_correlations_match_scipy_for_any_chunk_size(seed, chunk_rows):
    rng = np.random.default_rng(seed)
    levels, values = rng.poisson(1, (60, 5)).astype(float), rng.random((60, 2))
    values[:5, 0] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_VALUES", 3 * chunk_rows)
        tables = expression.correlate_genes(AnnData(sparse.csr_matrix(levels)), values)
    for table, column in zip(tables, values[5:].T, strict=True):
        np.testing.assert_allclose(
            table[["correlation", "p_value"]].T, stats.pearsonr(levels[5:], column[:, None]), atol=1e-9
        )


def test_only_planted_genes_are_selected(create_cells):
    rng, ramp = np.random.default_rng(0), np.linspace(0, 6, 200)
    levels = {"up": rng.poisson(ramp), "down": rng.poisson(ramp[::-1]), "flat": np.ones(200)}
    adata = create_cells(levels | {f"noise{n}": rng.poisson(2, 200) for n in range(30)})
    tables = downstream.find_time_genes(adata).tables
    genes = tables["genes"]
    assert np.sign(genes.loc[genes["selected"], "correlation"]).to_dict() == {"up": 1, "down": -1}
    assert "flat" not in genes.index
    np.testing.assert_allclose(genes["p_adjusted"], multipletests(genes["p_value"], method="fdr_bh")[1])
    np.testing.assert_allclose(tables["along_time"]["up"], levels["up"].reshape(40, 5).mean(axis=1))
    assert downstream.find_time_genes(adata, n_genes=1).tables["genes"]["selected"].sum() == 1


def test_go_uses_tested_genes_as_background(genes, go_files):
    terms = downstream.find_enriched_go_terms(genes, *go_files).tables["terms"]
    assert set(terms["genes_that"]) == {"rise"}
    terms = terms.set_index("term")
    # The parent inherits both children's genes, except the untested G200 and G8, whose qualifier is NOT.
    assert terms.loc["GO:0000001", ["n_selected", "n_tested"]].tolist() == [8, 10]
    for term, (n_selected, n_tested) in terms[["n_selected", "n_tested"]].iterrows():
        counts = [[n_selected, 10 - n_selected], [n_tested - n_selected, 90 - n_tested + n_selected]]
        assert terms.at[term, "p_value"] == pytest.approx(stats.fisher_exact(counts).pvalue)
    # The correction also counts the root term, whose p value is 1.
    np.testing.assert_allclose(terms["p_adjusted"], multipletests([*terms["p_value"], 1], method="fdr_bh")[1][:3])


def test_go_summary_explains_empty_result(genes, go_files, create_cells, tmp_path):
    result = downstream.find_enriched_go_terms(genes.set_axis(genes.index[::-1]), *go_files)
    assert result.summary.startswith("No GO terms are enriched")
    section = write_analysis("go", result, create_cells({"a": [1, 2]}), None, tmp_path / "go")
    assert [block.kind for block in section.blocks] == ["text", "picture"]
    assert "nothing to test" in downstream.find_enriched_go_terms(genes.assign(selected=False), *go_files).summary
    assert "Check the species" in downstream.find_enriched_go_terms(genes.rename(index=str.lower), *go_files).summary


def test_go_rejects_wrong_file_formats(genes, go_files):
    obo, gaf = go_files
    with pytest.raises(SdeflowError, match="not a GO annotation file"):
        downstream.find_enriched_go_terms(genes, obo, obo)
    with pytest.raises(SdeflowError, match="holds no GO terms"):
        downstream.find_enriched_go_terms(genes, gaf, gaf)


def test_network_has_unique_edges_and_group_correlations(genes, create_cells, tmp_path):
    (tmp_path / "pairs.csv").write_text("symbol_a,symbol_b\ng0,g1\nG1,G0\nG1,G12\nG2,G2\nG3,G50\n")
    samples = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["g0", "G1"]).assign(group=["x", "y"] * 20)
    samples.to_csv(tmp_path / "samples.csv", index=False)
    result = downstream.build_network(
        genes, downstream.read_interactions(tmp_path / "pairs.csv"), tmp_path / "samples.csv"
    )
    assert result.tables["edges"].to_numpy().tolist() == [["G0", "G1"], ["G1", "G12"]]
    assert result.tables["nodes"]["partners"].to_dict() == {"G0": 1, "G1": 2, "G12": 1}
    expected = stats.spearmanr(samples["g0"][1::2], samples["G1"][1::2]).statistic
    assert result.tables["correlations"].at["G0–G1", "y"] == pytest.approx(expected)
    write_analysis("network", result, create_cells({"a": [1, 2]}), None, tmp_path / "out")
    assert (tmp_path / "out" / "correlations.pdf").exists()

    with pytest.raises(SdeflowError, match="needs the columns"):
        downstream.read_interactions(tmp_path / "samples.csv")
    with pytest.raises(SdeflowError, match="needs a column 'group'"):
        downstream.build_network(genes, result.tables["edges"], tmp_path / "pairs.csv")
    assert downstream.build_network(genes.assign(selected=False), result.tables["edges"]).summary.startswith(
        "No interaction"
    )


def test_string_links_are_mapped_to_symbols_and_filtered_by_score(tmp_path):
    (tmp_path / "links.txt").write_text("protein1 protein2 combined_score\n9.P1 9.P2 700\n9.P1 9.P3 699\n")
    names = '#string_protein_id\tpreferred_name\tannotation\n9.P1\tA\t"open quote\n9.P2\tB\tx\n9.P3\tC\tx\n'
    (tmp_path / "info.txt").write_text(names)
    assert downstream.read_interactions(tmp_path / "links.txt", tmp_path / "info.txt").to_numpy().tolist() == [
        ["A", "B"]
    ]
