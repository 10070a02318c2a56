"""Device selection, against a mock of torch's CUDA interface."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

import sdeflow
from sdeflow.config.settings import FitSettings
from sdeflow.errors import SdeflowError
from sdeflow.model import devices
from sdeflow.model.paper import fit

SETTINGS = FitSettings("paper", max_updates=2)
OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update.")
NO_KERNEL = RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with...")
CUDA_FAULTS = [
    pytest.param("torch.cuda.init", Mock(side_effect=OLD_DRIVER), "driver.*12040", id="old driver"),
    pytest.param("torch.ones", Mock(side_effect=NO_KERNEL), "sm_75, sm_90.*V100.*sm_70", id="old architecture"),
    pytest.param("torch.backends.cuda.is_built", lambda: False, "built without CUDA", id="CPU build"),
]
pytestmark = pytest.mark.filterwarnings("ignore::sdeflow.errors.ConvergenceWarning")


def fit_random_data(device, gene_count=4000):
    unspliced, spliced = np.random.default_rng(0).random((2, 200, gene_count), np.float32)
    return fit.fit_paper_model(unspliced, spliced, SETTINGS, device)


@pytest.fixture
def trainer_devices(monkeypatch, tmp_path):
    """Mocks a working GPU. Returns the list of devices that trainers were created for; they all run on the CPU."""
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr("torch.cuda.init", lambda: None)
    monkeypatch.setattr("torch.ones", Mock())
    monkeypatch.setattr("torch.get_num_threads", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (7, 0))
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_75", "sm_90"])
    monkeypatch.setattr(fit, "diagnose_triton", lambda: None)
    requested, trainer_class = [], fit.Trainer

    def create_trainer(unspliced, spliced, settings, device):
        requested.append(device.type)
        return trainer_class(unspliced, spliced, settings, torch.device("cpu"))

    monkeypatch.setattr(fit, "Trainer", create_trainer)
    return requested


def test_auto_uses_gpu_for_large_fit(trainer_devices, caplog):
    assert fit_random_data("auto").cpu_reason is None
    assert trainer_devices == ["cuda"]
    assert not caplog.text


def test_auto_uses_cpu_for_small_fit_without_initializing_cuda(trainer_devices, monkeypatch):
    monkeypatch.setattr("torch.cuda.init", pytest.fail)
    assert "100 genes" in fit_random_data("auto", gene_count=100).cpu_reason
    assert trainer_devices == ["cpu"]


def test_auto_is_silent_without_visible_gpu(trainer_devices, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert fit_random_data("auto").cpu_reason is None
    assert trainer_devices == ["cpu"]
    assert not caplog.text


@pytest.mark.parametrize(("target", "replacement", "pattern"), CUDA_FAULTS)
def test_cuda_fault_is_error_for_cuda_and_fallback_for_auto(
    trainer_devices, monkeypatch, caplog, target, replacement, pattern
):
    monkeypatch.setattr(target, replacement)
    with pytest.raises(SdeflowError, match=pattern) as error:
        fit_random_data("cuda")
    reason = fit_random_data("auto").cpu_reason
    assert reason in str(error.value)
    assert reason in caplog.text
    assert trainer_devices == ["cpu"]


def test_triton_fault_selects_cpu_for_auto_and_warns_for_cuda(trainer_devices, monkeypatch, caplog):
    monkeypatch.setattr(fit, "diagnose_triton", lambda: "no C compiler")
    assert fit_random_data("auto").cpu_reason == "no C compiler"
    fit_random_data("cuda")
    assert trainer_devices == ["cpu", "cuda"]
    assert "unfused kernels: no C compiler" in caplog.text


def test_auto_restarts_on_cpu_after_out_of_memory(trainer_devices, monkeypatch):
    expected = fit_random_data("cpu")
    create_trainer = fit.Trainer

    def create_cpu_trainer(*arguments):
        if arguments[-1].type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.")
        return create_trainer(*arguments)

    monkeypatch.setattr(fit, "Trainer", create_cpu_trainer)
    actual = fit_random_data("auto")
    assert "out of memory" in actual.cpu_reason
    np.testing.assert_array_equal(actual.loss, expected.loss)


@pytest.mark.parametrize("model", ["paper", "tree"])
def test_cuda_raises_without_gpu(monkeypatch, model):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    adata = sdeflow.simulate.sde(100, 20)
    sdeflow.pp.preprocess(adata, normalize=False, embed=False)
    with pytest.raises(SdeflowError, match="device='cuda', but torch detects no GPU"):
        sdeflow.tl.fit(adata, model, device="cuda")
