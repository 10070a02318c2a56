"""VeloVAE. Options are keys of its training `config`."""

import _adapter as adapter
import torch
import velovae

# VAE has no defaults for these arguments. The values are those of VeloVAE's example scripts.
END_TIME, STATE_DIMENSIONS = 20, 5

adata = adapter.read_input()
torch.manual_seed(adapter.SEED)
model = velovae.VAE(adata, END_TIME, STATE_DIMENSIONS, device="cuda:0" if torch.cuda.is_available() else "cpu")
adapter.check_options(list(model.config))
model.train(adata, config=adapter.OPTIONS)
model.save_anndata(adata, "vae", ".")
adapter.write_result(
    ["velovae", "torch"],
    adata.layers["vae_velocity"],
    time=adata.obs["vae_time"],
    fit_beta=adata.var["vae_beta"] / adata.var["vae_scaling"],
    fit_gamma=adata.var["vae_gamma"],
)
