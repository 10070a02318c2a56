"""Run dynamo-release 1.5.3 on the jobs in the JSON file `sys.argv[1]`, in Dynamo's environment."""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import dynamo as dyn
import numpy as np
import pandas as pd
from anndata import AnnData
from dynamo.estimation.csc import utils_velocity, velocity
from scipy import sparse

MAX_SAVED_CELLS = 2000


def load_adata(directory, design, n_genes):
    """Load the normalised layers in the format of Dynamo's preprocessing, and smooth them over sdeflow's graph."""
    layers = {path.stem: sparse.load_npz(path)[:, :n_genes] for path in (directory / "layers").iterdir()}
    adata = AnnData(layers.get("total", layers.get("spliced")), obs={"time": np.load(directory / "hours.npy")})
    for name, counts in layers.items():
        adata.layers[name] = adata.layers[f"X_{name}"] = counts
    adata.obs["total_Size_Factor"] = adata.obs["Size_Factor"] = 1.0
    adata.var["use_for_pca"] = True
    adata.uns["pp"] = {
        "tkey": "time" if "new" in layers else None,
        "experiment_type": design,
        "has_splicing": "spliced" in layers,
        "has_labeling": "new" in layers,
        "splicing_labeling": "ul" in layers,
        "has_protein": False,
        "layers_norm_method": None,
    }
    dyn.tl.moments(adata, conn=sparse.load_npz(directory / "weights.npz"))
    return adata


def run_job(job):
    options = job["options"]
    adata = load_adata(Path(job["data"]), options.pop("experiment_type"), job["n_genes"])
    # Dynamo passes est_method as the wrong positional argument, so its RANSAC is unreachable without this patch.
    overrides = {"est_method": "ransac"} if options.pop("force_ransac", False) else {}
    velocity.fit_linreg_robust = partial(utils_velocity.fit_linreg_robust, **overrides)
    start = time.perf_counter()
    dyn.tl.dynamics(adata, **options)
    seconds = time.perf_counter() - start
    rates = pd.DataFrame(adata.varm["vel_params"], columns=adata.uns["vel_params_names"]).astype(float)
    velocities = {name: sparse.csr_matrix(adata.layers[name]) for name in adata.layers if "velocity" in name}
    velocities = {name: values[:MAX_SAVED_CELLS].toarray() for name, values in velocities.items()}
    return {"seconds": seconds, **{name: values.to_numpy() for name, values in rates.items()}, **velocities}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in json.loads(Path(sys.argv[1]).read_text()):
        try:
            result = run_job(job)
        except Exception as error:  # an estimator that fails in Dynamo is reported in the table
            result = {"error": f"{type(error).__name__}: {error}"[:80]}
        np.savez(job["output"], **result)
