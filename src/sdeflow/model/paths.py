"""Integration of the SDE over whole paths, and its adjoint.

The CPU compiles the loops below with numba, and a GPU runs `triton_kernels`. On a GPU where Triton is unusable, the
loops below run uncompiled as torch operations, with `gene` a slice of all genes.

Shapes: `transcription` is (steps − 1, genes); `rates` (β, γ), `sigma` (σ₁, σ₂) and `start` (u, s) are (2, genes);
`noise` is standard normal, (steps − 1, 2, genes); a path is (steps, 2, genes).
"""

import math
from functools import cache
from typing import Any, Literal

import numba
import numpy as np
import torch
from numba.extending import overload
from numpy.typing import NDArray
from torch import Tensor

from sdeflow.model.sde import compute_step, compute_step_adjoint


def integrate_path(
    transcription: Tensor, rates: Tensor, sigma: Tensor, start: Tensor, noise: Tensor, dt: float
) -> Tensor:
    """Return one Euler–Maruyama path."""
    path = start.new_empty((len(noise) + 1, *start.shape))
    path[0] = start
    _dispatch_loop("forward", dt, path, transcription, rates, sigma * math.sqrt(dt), noise)
    return path


def backpropagate_path(path: Tensor, grad_path: Tensor, rates: Tensor, noise: Tensor, dt: float) -> tuple[Tensor, ...]:
    """Convert a gradient with respect to `path` into gradients with respect to (transcription, rates, sigma, start)."""
    grad_transcription = path.new_empty((len(noise), path.shape[2]))
    grad_rates, grad_scale, grad_state = path.new_zeros((3, *rates.shape))
    _dispatch_loop(
        "backward", dt, path, grad_path, rates, noise, grad_transcription, grad_rates, grad_scale, grad_state
    )
    return grad_transcription, grad_rates, grad_scale * math.sqrt(dt), grad_state + grad_path[0]


def sample_paths(
    transcription: NDArray, rates: NDArray, sigma: NDArray, start: NDArray, dt: float, n_paths: int, seed: int
) -> NDArray:
    """Return `n_paths` independent paths, (paths, steps, 2, genes)."""
    generator = torch.Generator().manual_seed(seed)
    inputs = [torch.tensor(np.ascontiguousarray(array, np.float32)) for array in (transcription, rates, sigma, start)]
    paths = np.empty((n_paths, len(transcription) + 1, *start.shape), np.float32)
    for path in paths:
        noise = torch.randn(path[1:].shape, generator=generator)
        path[:] = integrate_path(inputs[0], inputs[1], inputs[2], inputs[3], noise, dt).numpy()
    return paths


def select_backend(device: torch.device) -> Literal["numba", "triton", "torch"]:
    """Return the implementation of the loops for tensors on `device`."""
    if device.type == "cpu":
        return "numba"
    return "torch" if diagnose_triton() else "triton"


@cache
def diagnose_triton() -> str | None:
    """Compile and launch a kernel on the GPU. Return the reason for a failure, or None."""
    path = torch.zeros((2, 2, 1), device="cuda")
    try:
        from sdeflow.model.triton_kernels import launch_kernel

        launch_kernel("forward", 1.0, path, path[0, :1], path[0], path[0], path[:1])
    except Exception as error:  # the import, the C compiler, ptxas and the driver raise unrelated types
        return f"Triton, which requires a C compiler and Python's headers, failed with {error!r}"
    return None


def _dispatch_loop(name: Literal["forward", "backward"], dt: float, *tensors: Tensor) -> None:
    loop: Any = _run_forward if name == "forward" else _run_backward
    match select_backend(tensors[0].device):
        case "numba":
            arrays = [tensor.numpy() for tensor in tensors]
            loop(arrays[0].dtype.type(dt), *arrays)
        case "triton":
            from sdeflow.model.triton_kernels import launch_kernel

            launch_kernel(name, dt, *tensors)
        case "torch":
            loop.py_func(dt, *tensors)


def _iter_genes(path: Any) -> Any:
    return (slice(None),)


@overload(_iter_genes, inline="always")
def _overload_iter_genes(path: Any) -> Any:
    def iter_gene_indices(path: Any) -> Any:
        return range(path.shape[2])

    return iter_gene_indices


@numba.njit(cache=True, fastmath=True)
def _run_forward(dt: Any, path: Any, transcription: Any, rates: Any, noise_scale: Any, noise: Any) -> None:
    beta, gamma, scale_u, scale_s = rates[0], rates[1], noise_scale[0], noise_scale[1]
    for t in range(len(noise)):
        u, s, next_u, next_s = path[t, 0], path[t, 1], path[t + 1, 0], path[t + 1, 1]
        alpha, z_u, z_s = transcription[t], noise[t, 0], noise[t, 1]
        for gene in _iter_genes(path):
            next_u[gene], next_s[gene] = compute_step(
                u[gene], s[gene], alpha[gene], beta[gene], gamma[gene],
                scale_u[gene] * z_u[gene], scale_s[gene] * z_s[gene], dt,
            )  # fmt: skip


@numba.njit(cache=True, fastmath=True)
def _run_backward(
    dt: Any, path: Any, grad_path: Any, rates: Any, noise: Any,
    grad_transcription: Any, grad_rates: Any, grad_scale: Any, grad_state: Any,
) -> None:  # fmt: skip
    beta, gamma, grad_beta, grad_gamma = rates[0], rates[1], grad_rates[0], grad_rates[1]
    grad_u, grad_s = grad_state[0], grad_state[1]
    for t in range(len(noise) - 1, -1, -1):
        # LLVM vectorises only loops that access few arrays, so each step is split into three loops.
        for layer in range(2):
            adjoint, direct, next_state = grad_state[layer], grad_path[t + 1, layer], path[t + 1, layer]
            z, grad_layer_scale = noise[t, layer], grad_scale[layer]
            for gene in _iter_genes(path):
                adjoint[gene] = (adjoint[gene] + direct[gene]) * (next_state[gene] > 0)
                grad_layer_scale[gene] += adjoint[gene] * z[gene]
        u, s, grad_alpha = path[t, 0], path[t, 1], grad_transcription[t]
        for gene in _iter_genes(path):
            grad_u[gene], grad_s[gene], grad_alpha[gene], beta_term, gamma_term = compute_step_adjoint(
                u[gene], s[gene], beta[gene], gamma[gene], grad_u[gene], grad_s[gene], dt
            )
            grad_beta[gene] += beta_term
            grad_gamma[gene] += gamma_term
