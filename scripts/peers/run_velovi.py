"""veloVI, with the steps of its tutorial. Options are passed to `VELOVI.train`."""

import _adapter as adapter
import numpy as np
import scvelo as scv
import scvi
from scvi.external import VELOVI

N_SAMPLES, END_TIME = 25, 20

scvi.settings.seed = adapter.SEED
adata, ranges = adapter.read_input(), {}
# veloVI expects genes scaled to [0, 1], and only those that pass scVelo's steady-state filter.
for name in ("Ms", "Mu"):
    value_range = np.ptp(adata.layers[name], axis=0)
    ranges[name] = np.where(value_range > 0, value_range, 1)
    adata.layers[name] = (adata.layers[name] - adata.layers[name].min(0)) / ranges[name]
scv.tl.velocity(adata, mode="deterministic")
# scVelo omits `velocity_genes` if all genes pass its filter.
has_positive_fit = adata.var.eval("velocity_r2 > 0 and velocity_gamma > 0")
gene_mask = (has_positive_fit & adata.var.get("velocity_genes", True)).to_numpy()
subset = adata[:, gene_mask].copy()

VELOVI.setup_anndata(subset, spliced_layer="Ms", unspliced_layer="Mu")
model = VELOVI(subset)
model.train(**adapter.OPTIONS)
times = np.asarray(model.get_latent_time(n_samples=N_SAMPLES))
time_scale = END_TIME / times.max(0)
velocity, rates = np.full(adata.shape, np.nan), np.full((2, adata.n_vars), np.nan)
velocity[:, gene_mask] = np.asarray(model.get_velocity(n_samples=N_SAMPLES, velo_statistic="mean")) / time_scale
rates[:, gene_mask] = [model.get_rates()[name] / time_scale for name in ("beta", "gamma")]
# Restore the input's scale. veloVI's latent time is per gene, so report the mean over genes.
adapter.write_result(
    ["scvi-tools", "torch"],
    velocity * ranges["Ms"],
    time=(times * time_scale).mean(1),
    fit_beta=rates[0] * ranges["Ms"] / ranges["Mu"],
    fit_gamma=rates[1],
)
