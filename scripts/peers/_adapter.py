"""Input and output for the adapters, which run in other tools' environments: Python 3.9 or later, without sdeflow."""

import json
import os
import random
import sys
from importlib.metadata import version

import anndata
import numpy as np

_settings = json.loads(os.environ["SDEFLOW_SETTINGS"])
METHOD, OPTIONS, SEED, THREADS = (_settings[name] for name in ("method", "options", "seed", "threads"))


def read_input():
    """Seed the global generators and read the input. Genes are renamed, since Dynamo queries Ensembl for ENS* names."""
    random.seed(SEED)
    np.random.seed(SEED)  # noqa: NPY002, the tools draw from numpy's global generator
    adata = anndata.read_h5ad(sys.argv[1])
    adata.var_names = [f"g{index}" for index in range(adata.n_vars)]
    return adata


def check_options(valid_names):
    """Exit if OPTIONS has a key outside `valid_names`, which the tool would silently ignore."""
    for name in OPTIONS.keys() - set(valid_names):
        sys.exit(f"{METHOD} has no option '{name}'. Use one of {', '.join(valid_names)}.")


def write_result(packages, velocity=None, gene_mask=None, time=None, **rates):
    """Write the result file, with the versions of `packages`.

    `velocity` is ds/dt in the units of Ms, and is set to NaN outside `gene_mask`, the genes that the tool uses.
    `rates` are var columns, scaled so that fit_gamma / fit_beta is the steady-state slope of Mu against Ms.
    """
    source = anndata.read_h5ad(sys.argv[1], backed="r")
    result = anndata.AnnData(obs=source.obs[[]], var=source.var[[]])
    if velocity is not None:
        velocity = np.array(velocity, dtype=np.float32)
        if gene_mask is not None:
            velocity[:, ~np.asarray(gene_mask, dtype=bool)] = np.nan
        result.layers["sde_velocity"] = velocity
    if time is not None:
        result.obs["latent_time"] = np.asarray(time, dtype=float)
    for name, values in rates.items():
        result.var[name] = np.broadcast_to(np.asarray(values, dtype=float), result.n_vars)
    result.uns["sdeflow"] = {"method": METHOD, "versions": {name: version(name) for name in packages}}
    result.write_h5ad(sys.argv[2])
