"""Build the AnnData of a simulation and its ground truth."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from sdeflow import keys


def build_simulated_adata(simulator_name: str, layers: Mapping, obs: Mapping, var: Mapping) -> AnnData:
    """Return an AnnData with float32 `layers`, marked as simulated."""
    n_cells, n_genes = next(iter(layers.values())).shape
    return AnnData(
        obs=pd.DataFrame(obs, index=[f"cell{i}" for i in range(n_cells)]),
        var=pd.DataFrame(var, index=[f"gene{i}" for i in range(n_genes)]),
        layers={name: values.astype(np.float32, copy=False) for name, values in layers.items()},
        uns={keys.RUN: {"simulated": simulator_name}},
    )
