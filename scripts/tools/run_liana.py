"""Adapter for LIANA, which runs in envs/liana.yaml and imports nothing from sdeflow.

Input and output are NumPy archives, which every version of NumPy reads:

    resource  input: name                                  output: ligand, receptor
    score     input: data, indices, indptr (CSR), genes,   output: the arrays in OUTPUT_COLUMNS,
              cluster_codes, cluster_names, ligand,        or only `error` if LIANA rejects the input
              receptor, n_permutations
"""

import argparse

import liana
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix

OUTPUT_COLUMNS = {
    "source": "sender",
    "target": "receiver",
    "ligand_complex": "ligand",
    "receptor_complex": "receptor",
    "lr_means": "strength",
    "cellphone_pvals": "p_value",
}


def to_arrays(table):
    """Convert each column to an array that needs no pickling."""
    return {name: np.array(column, dtype=None if column.dtype.kind in "iuf" else str) for name, column in table.items()}


def read_resource(arrays):
    return to_arrays(liana.rs.select_resource(arrays["name"].item())[["ligand", "receptor"]])


def score_pairs(arrays):
    clusters = pd.Categorical.from_codes(arrays["cluster_codes"], arrays["cluster_names"])
    genes = arrays["genes"]
    adata = AnnData(
        csr_matrix((arrays["data"], arrays["indices"], arrays["indptr"]), (len(clusters), len(genes))),
        obs=pd.DataFrame({"cluster": clusters}).rename(index=str),
        var=pd.DataFrame(index=genes),
    )
    try:
        scores = liana.mt.cellphonedb(
            adata,
            "cluster",
            resource=pd.DataFrame({"ligand": arrays["ligand"], "receptor": arrays["receptor"]}),
            n_perms=arrays["n_permutations"].item(),
            seed=0,
            use_raw=False,
            inplace=False,
        )
    except ValueError as error:
        return {"error": str(error)}
    return to_arrays(scores.reindex(columns=list(OUTPUT_COLUMNS)).rename(columns=OUTPUT_COLUMNS))


if __name__ == "__main__":
    commands = {"resource": read_resource, "score": score_pairs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("input_path")
    parser.add_argument("output_path")
    arguments = parser.parse_args()
    with np.load(arguments.input_path) as input_arrays:
        np.savez(arguments.output_path, **commands[arguments.command](input_arrays))
