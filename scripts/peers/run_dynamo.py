"""Dynamo, on the shared layers and neighbour graph. Options are passed to `dynamics`."""

import _adapter as adapter
import dynamo as dyn
import pandas as pd
from scipy import sparse

adata = adapter.read_input()
# Set the fields that Dynamo's preprocessing would write after normalisation and gene selection.
for name in ("spliced", "unspliced"):
    adata.layers[f"X_{name}"] = adata.layers[name]
for name in ("Ms", "Mu"):
    del adata.layers[name]
adata.obs["Size_Factor"], adata.var["use_for_pca"] = 1.0, True
adata.uns["pp"] = {"experiment_type": "conventional", "has_splicing": True, "tkey": None, "layers_norm_method": None}
adata.uns["pp"] |= dict.fromkeys(("has_labeling", "splicing_labeling", "has_protein"), False)
neighbors = ((adata.obsp["connectivities"] > 0) + sparse.identity(adata.n_obs, dtype=bool)).astype(float)
dyn.tl.moments(adata, conn=sparse.csr_matrix(neighbors.multiply(1 / neighbors.sum(1))))
dyn.tl.dynamics(adata, **{"cores": adapter.THREADS, **adapter.OPTIONS})

rates = pd.DataFrame(adata.varm["vel_params"], columns=adata.uns["vel_params_names"]).astype(float)
velocity = sparse.csr_matrix(adata.layers["velocity_S"]).toarray()
# The genes that Dynamo's velocity projection uses.
gene_mask = dyn.tl.utils.set_transition_genes(adata).var["use_for_transition"]
adapter.write_result(["dynamo-release"], velocity, gene_mask, fit_beta=rates["beta"], fit_gamma=rates["gamma"])
