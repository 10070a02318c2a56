"""Checks the conditions for graph replay without a GPU."""

import numpy as np
import torch

from sdeflow.config.settings import FitSettings
from sdeflow.model import paths
from sdeflow.model.paper.trainer import Trainer


def create_trainer(device):
    layers = np.random.default_rng(0).random((2, 45, 7), np.float32)
    return Trainer(*layers, FitSettings("paper", batch_size=12), torch.device(device))


def test_update_never_reads_tensor_values_on_host(monkeypatch):
    # Meta tensors have no values, so `.item()` or a data-dependent branch raises, as it would during a capture.
    monkeypatch.setattr(paths, "select_backend", lambda device: "torch")
    assert create_trainer("meta").update_parameters().is_meta


def test_update_modifies_optimizer_state_in_place():
    trainer = create_trainer("cpu")
    initial_state = dict(vars(trainer.optimizer))
    trainer.update_parameters()
    assert vars(trainer.optimizer).keys() == initial_state.keys()
    assert all(getattr(trainer.optimizer, name) is tensor for name, tensor in initial_state.items())
