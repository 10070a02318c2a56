"""DeepVelo. Options are nested as in its `default_configs`, such as {trainer: {epochs: 20}}."""

import _adapter as adapter
import deepvelo
import numpy as np
import torch
from deepvelo.utils import update_dict

adata, configs = adapter.read_input(), deepvelo.Constants.default_configs
adapter.check_options(list(configs))
torch.manual_seed(adapter.SEED)
configs = update_dict(configs, adapter.OPTIONS)
deepvelo.train(adata, configs)
# DeepVelo's rates are cell-specific. Report the median over cells.
rates = {f"fit_{rate}": np.median(adata.layers[f"cell_specific_{rate}"], axis=0) for rate in ("beta", "gamma")}
# Without pred_unspliced, DeepVelo's velocity is βu + γs, so γ has the opposite sign.
if not configs["arch"]["args"]["pred_unspliced"]:
    rates["fit_gamma"] *= -1
adapter.write_result(["deepvelo", "torch"], adata.layers["velocity"], **rates)
