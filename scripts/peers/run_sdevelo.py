"""The authors' sdevelo. Options are attributes of its `Config`."""

import _adapter as adapter
import sdevelo

adata, config = adapter.read_input(), sdevelo.Config()
# sde_mode is excluded because "torchsde" installs a package at run time.
adapter.check_options([name for name in vars(config) if name != "sde_mode"])
vars(config).update({"process": False, "cuda_device": 0, "seed": adapter.SEED}, **adapter.OPTIONS)
adata = sdevelo.SDENN(config, adata).train(config.nEpochs)
rates = adata.var.filter(regex="^fit_")
adapter.write_result(["sdevelo", "torch"], adata.layers["sde_velocity"], time=adata.obs["latent_time"], **rates)
