"""The analyses that compare clusters: the cell cycle and the boundary band."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sdeflow import downstream
from sdeflow.errors import SdeflowError
from sdeflow.report.analyses import write_analysis

IS_EARLY = np.arange(100) < 50


def test_cell_cycle_statistics_match_scipy_welch_test(create_cells):
    rng = np.random.default_rng(0)
    levels = {
        "Pcna": rng.poisson(1 + 3 * IS_EARLY),
        "Top2a": rng.poisson(1 + 3 * ~IS_EARLY),
        "Actb": rng.poisson(1, 100),
    }
    tests = downstream.compare_cell_cycle(create_cells(levels), clusters="clusters", suspects=["early"]).tables["tests"]
    assert tests[["gene", "phase"]].to_numpy().tolist() == [["Pcna", "S"], ["Top2a", "G2/M"]]
    for row in tests.itertuples():
        expected = stats.ttest_ind(*np.split(levels[row.gene], 2), equal_var=False, alternative="greater")
        assert (row.t, row.p_value) == pytest.approx((expected.statistic, expected.pvalue))
    assert not downstream.compare_cell_cycle(create_cells({"Actb": levels["Actb"]}), clusters="clusters").tables
    with pytest.raises(SdeflowError, match="The clusters are"):
        downstream.compare_cell_cycle(create_cells(levels), clusters="clusters", suspects=["middle"])


def test_time_band_coincides_with_cluster_boundary(create_cells, tmp_path):
    adata = create_cells({"a": np.ones(400)})
    row, column = np.divmod(np.arange(400), 20)
    adata.obsm["spatial"], adata.obs["latent_time"] = np.c_[column, row], row / 19
    result = downstream.find_boundary(adata, "clusters", width=0.06)
    spots = result.tables["spots"]
    assert spots["in_band"].tolist() == spots["on_boundary"].tolist() == np.isin(row, [9, 10]).tolist()
    assert "100% of them touch another cluster, against 0%" in result.summary
    write_analysis("boundary", result, adata, None, tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out" / "spots.csv")) == 400
    assert ". 0% of them touch" in downstream.find_boundary(adata, "clusters", time=0).summary
    assert downstream.find_boundary(adata, "clusters", time=5).summary.startswith("None of the 400 spots")
