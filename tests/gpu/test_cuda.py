"""Tests that require a GPU. `make test-gpu` runs them."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import sdeflow
from sdeflow.config.settings import FitSettings
from sdeflow.model.paper.fit import fit_paper_model
from sdeflow.model.paper.trainer import Trainer
from sdeflow.model.paths import diagnose_triton

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU"),
    pytest.mark.filterwarnings("ignore::sdeflow.errors.ConvergenceWarning"),
]

# With one CPU thread and 8,000 genes, device="auto" prefers the GPU.
FIT_SCRIPT = """
import numpy, torch
from sdeflow.config.settings import FitSettings
from sdeflow.model.paper.fit import fit_paper_model
torch.set_num_threads(1)
{setup}
layers = numpy.random.default_rng(0).random((2, 400, 8000), numpy.float32)
print(*(fit_paper_model(*layers, FitSettings("paper", max_updates=3), device).device for device in {devices}))
"""


def run_fit_script(devices, setup="", **environment):
    command = [sys.executable, "-c", FIT_SCRIPT.format(setup=setup, devices=devices)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split(), result.stderr


@pytest.fixture(scope="module")
def adata():
    # 1,001 cells give batches of two sizes, and so two graphs. The skew triggers `resample_batches`.
    adata = sdeflow.simulate.sde(1001, 100, time_skew=3, seed=11)
    sdeflow.pp.preprocess(adata, normalize=False, embed=False)
    return adata


@pytest.fixture(scope="module")
def moments(adata):
    return adata.layers["Mu"], adata.layers["Ms"]


def test_triton_is_usable():
    assert diagnose_triton() is None


def test_graph_replay_equals_eager_updates(moments):
    graphed, eager = (Trainer(*moments, FitSettings("paper"), torch.device("cuda")) for _ in range(2))
    eager.apply_update = eager.optimizer.apply_update
    losses = []
    for trainer in (graphed, eager):
        initial = [trainer.update_parameters() for _ in range(150)]
        assert trainer.resample_batches()
        losses.append(torch.stack(initial + [trainer.update_parameters(0.4) for _ in range(20)]))
    assert len(graphed.apply_update.captures) == 2
    torch.testing.assert_close(losses[0], losses[1])
    torch.testing.assert_close(graphed.optimizer.parameters, eager.optimizer.parameters)


def test_initial_losses_match_cpu(moments):
    cpu, cuda = (fit_paper_model(*moments, FitSettings("paper", max_updates=20), name) for name in ("cpu", "cuda"))
    # Both devices get the same noise, so only rounding differs. Different noise changes a loss by about 1 %.
    np.testing.assert_allclose(cuda.loss, cpu.loss, rtol=1e-3)


def test_seed_determines_fit(moments):
    first, second = (fit_paper_model(*moments, FitSettings("paper"), "cuda") for _ in range(2))
    np.testing.assert_array_equal(first.model.rates, second.model.rates)


def test_fit_releases_gpu_memory(moments):
    allocated = []
    for _ in range(3):
        fit_paper_model(*moments, FitSettings("paper", max_updates=20), "cuda")
        allocated.append(torch.cuda.memory_allocated())
    assert allocated[-1] <= allocated[0]


@pytest.mark.parametrize("model", ["paper", "tree"])
def test_latent_time_matches_cpu(adata, model):
    times = []
    for device in ("cpu", "cuda"):
        result = adata.copy()
        sdeflow.tl.fit(result, model, device=device, progress=False)
        assert result.uns["sdeflow"]["device"] == device
        times.append(result.obs["latent_time"])
    assert np.abs(times[0] - times[1]).mean() < 0.01  # one step of the path


def test_auto_uses_gpu_for_large_fit():
    assert run_fit_script(["auto"])[0] == ["cuda"]


def test_auto_uses_cpu_when_gpu_memory_is_exhausted():
    fraction = 6e7 / torch.cuda.get_device_properties().total_memory  # 60 MB holds the cells but not the noise pool
    devices, log = run_fit_script(["auto"], setup=f"torch.cuda.set_per_process_memory_fraction({fraction})")
    assert devices == ["cpu"]
    assert "out of memory" in log


def test_auto_and_cuda_work_without_c_compiler(tmp_path):
    devices, log = run_fit_script(["auto", "cuda"], CC=str(tmp_path / "missing"), TRITON_CACHE_DIR=str(tmp_path))
    assert devices == ["cpu", "cuda"]
    assert "C compiler" in log
