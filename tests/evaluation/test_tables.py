"""`tl.gene_table` and `tl.cell_table`."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from sdeflow import keys, tl
from sdeflow.errors import SdeflowError


@pytest.fixture
def fitted_adata():
    obs = pd.DataFrame({"latent_time": [0.0, 1.0], "type": ["A", "B"], "private": 1}, index=["x", "y"])
    var = pd.DataFrame({keys.DIRECTION_SUPPORT: [-1, np.nan, 2], keys.BETA: [1, 2, 3]}, index=list("abc"))
    obsm = {keys.UMAP: np.array([[1, 2], [3, 4]]), "sde_velocity_umap": np.array([[5, 6], [7, 8]])}
    obsm[keys.LINEAGES] = pd.DataFrame({"0": [0.5, 1], "1": [0.5, 0]}, index=obs.index)
    return AnnData(obs=obs, var=var, obsm=obsm, uns={keys.RUN: {"input": {"clusters": "type"}}})


def test_gene_table_is_sorted_by_direction_support(fitted_adata):
    assert tl.gene_table(fitted_adata)[keys.BETA].to_dict() == {"c": 3, "a": 1, "b": 2}
    assert tl.gene_table(fitted_adata).index.tolist() == ["c", "a", "b"]


def test_cell_table_has_label_time_lineages_and_projected_velocity(fitted_adata):
    assert tl.cell_table(fitted_adata).loc["y"].to_dict() == {
        **{"type": "B", "latent_time": 1, "lineage_0": 1, "lineage_1": 0},
        **{"umap_1": 3, "umap_2": 4, "sde_velocity_umap_1": 7, "sde_velocity_umap_2": 8},
    }


@pytest.mark.parametrize("table", ["gene_table", "cell_table"])
def test_table_without_fit_raises_and_names_missing_step(table):
    with pytest.raises(SdeflowError, match=r"tl\.fit"):
        getattr(tl, table)(AnnData(np.ones((2, 2))))
