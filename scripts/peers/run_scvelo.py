"""scVelo's three modes. Its deterministic mode is velocyto's steady-state model, as the paper ran it.

Options are passed to `recover_dynamics` in the dynamical mode, and to `velocity` in the others.
"""

import _adapter as adapter
import numpy as np
import scvelo as scv

adata = adapter.read_input()
parallel_options = {"n_jobs": adapter.THREADS, "show_progress_bar": False}
if adapter.METHOD == "scvelo_dynamical":
    scv.tl.recover_dynamics(adata, **parallel_options, **adapter.OPTIONS)
    scv.tl.velocity(adata, mode="dynamical")
    scv.tl.velocity_graph(adata, **parallel_options)
    scv.tl.latent_time(adata)
    time = adata.obs["latent_time"]
    rates = {name: adata.var[name] for name in ("fit_alpha", "fit_beta", "fit_gamma", "fit_t_", "fit_scaling")}
    rates |= {name: adata.var[name] for name in ("fit_u0", "fit_s0", "fit_likelihood")}
    rates["fit_t_max"] = np.max(adata.layers["fit_t"], axis=0)
else:
    mode = {"velocyto": "deterministic", "scvelo_stochastic": "stochastic"}[adapter.METHOD]
    scv.tl.velocity(adata, mode=mode, **adapter.OPTIONS)
    scv.tl.velocity_graph(adata, **parallel_options)
    scv.tl.velocity_pseudotime(adata)
    time = adata.obs["velocity_pseudotime"]
    rates = {"fit_beta": 1, "fit_gamma": adata.var["velocity_gamma"]}
# scVelo omits `velocity_genes` if all genes pass its filter.
adapter.write_result(["scvelo"], adata.layers["velocity"], adata.var.get("velocity_genes"), time, **rates)
