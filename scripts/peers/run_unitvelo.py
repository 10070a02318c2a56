"""UniTVelo, in its unified-time mode. Options are attributes of its `Configuration`."""

import _adapter as adapter
import tensorflow as tf
import unitvelo

adata, config = adapter.read_input(), unitvelo.config.Configuration()
adapter.check_options(list(vars(config)))
vars(config).update(adapter.OPTIONS)
tf.random.set_seed(adapter.SEED)
# run_model requires a label column, but the fit does not read it.
adata.obs["label"] = "cell"
adata = unitvelo.run_model(adata, "label", config_file=config, normalize=False)
gene_mask = adata.var["velocity_genes"]
rates = {name: adata.var[name].where(gene_mask) for name in ("fit_beta", "fit_gamma")}
adapter.write_result(["unitvelo", "tensorflow"], adata.layers["velocity"], gene_mask, adata.obs["latent_time"], **rates)
