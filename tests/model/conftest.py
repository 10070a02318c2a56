import os

import pytest
import torch

from sdeflow.model import paths

# TRITON_INTERPRET applies to a whole process, so tests/gpu/test_triton_kernels.py sets it in a subprocess.
BACKENDS = (
    ["triton-cpu"] if os.environ.get("TRITON_INTERPRET") else ["numba-cpu", "torch-cpu", "triton-cuda", "torch-cuda"]
)


@pytest.fixture(params=BACKENDS)
def device(request, monkeypatch):
    """A torch device, with one backend of the path's loops selected for it."""
    backend, device_type = request.param.split("-")
    if device_type == "cuda" and not torch.cuda.is_available():
        pytest.skip("requires a CUDA GPU")
    monkeypatch.setattr(paths, "select_backend", lambda device: backend)
    return torch.device(device_type)
