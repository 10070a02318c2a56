# mypy: allow-untyped-defs
"""The loops of `paths` as Triton kernels, with one GPU thread per gene.

The kernels take the arguments of `paths._run_forward` and `paths._run_backward`, as contiguous tensors. Their only
type annotation is `tl.constexpr`, because Triton interprets annotations.
"""

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import triton
import triton.language as tl

from sdeflow.model import sde

if TYPE_CHECKING:
    from torch import Tensor

GENES_PER_PROGRAM = tl.constexpr(32)  # one warp
PIPELINE_STAGES = tl.constexpr(8)  # steps whose loads are issued ahead; memory latency dominates a step
COMPILE_OPTIONS = {"num_warps": 1, "enable_fp_fusion": True}


def _compile_equation(function: Any, **callees: Callable) -> Any:
    """Wrap a function of `sde` for Triton. `callees` replace the Python functions that it calls."""
    namespace = function.__globals__ | {"tl": tl, "Any": tl.tensor} | callees  # Triton evaluates the annotations
    return triton.jit(FunctionType(function.__code__, namespace))


def _compile_kernel(function: Any) -> Any:
    """Disable specialisation on `n_genes` and pointer alignment, so that one compilation serves every data set."""
    return triton.jit(function, do_not_specialize=range(function.__code__.co_argcount - 1))  # all but N_STEPS


compute_step = _compile_equation(sde.compute_step, compute_spliced_drift=_compile_equation(sde.compute_spliced_drift))
compute_step_adjoint = _compile_equation(sde.compute_step_adjoint)


@triton.jit
def load_pair(pointer, n_genes, mask):
    """Load both rows of a (2, genes) tensor."""
    return tl.load(pointer, mask), tl.load(pointer + n_genes, mask)


@triton.jit
def store_pair(pointer, first, second, n_genes, mask):
    """Store both rows of a (2, genes) tensor."""
    tl.store(pointer, first, mask)
    tl.store(pointer + n_genes, second, mask)


@_compile_kernel
def run_forward(dt_pointer, path, transcription, rates, noise_scale, noise, n_genes, N_STEPS: tl.constexpr):
    gene = tl.program_id(0) * GENES_PER_PROGRAM + tl.arange(0, GENES_PER_PROGRAM)
    mask, dt = gene < n_genes, tl.load(dt_pointer)
    beta, gamma = load_pair(rates + gene, n_genes, mask)
    scale_u, scale_s = load_pair(noise_scale + gene, n_genes, mask)
    u, s = load_pair(path + gene, n_genes, mask)
    for t in tl.range(N_STEPS, num_stages=PIPELINE_STAGES):
        offset = 2 * t * n_genes + gene
        alpha = tl.load(transcription + t * n_genes + gene, mask)
        z_u, z_s = load_pair(noise + offset, n_genes, mask)
        u, s = compute_step(u, s, alpha, beta, gamma, scale_u * z_u, scale_s * z_s, dt)
        store_pair(path + offset + 2 * n_genes, u, s, n_genes, mask)


@_compile_kernel
def run_backward(
    dt_pointer, path, grad_path, rates, noise, grad_transcription, grad_rates, grad_scale, grad_state,
    n_genes, N_STEPS: tl.constexpr,
):  # fmt: skip
    gene = tl.program_id(0) * GENES_PER_PROGRAM + tl.arange(0, GENES_PER_PROGRAM)
    mask, dt = gene < n_genes, tl.load(dt_pointer)
    beta, gamma = load_pair(rates + gene, n_genes, mask)
    grad_u, grad_s = load_pair(grad_state + gene, n_genes, mask)
    grad_beta, grad_gamma = load_pair(grad_rates + gene, n_genes, mask)
    grad_scale_u, grad_scale_s = load_pair(grad_scale + gene, n_genes, mask)
    u, s = load_pair(path + 2 * N_STEPS * n_genes + gene, n_genes, mask)
    for index in tl.range(N_STEPS, num_stages=PIPELINE_STAGES):
        t = N_STEPS - 1 - index
        offset = 2 * t * n_genes + gene
        direct_u, direct_s = load_pair(grad_path + offset + 2 * n_genes, n_genes, mask)
        grad_u, grad_s = tl.where(u > 0, grad_u + direct_u, 0), tl.where(s > 0, grad_s + direct_s, 0)
        z_u, z_s = load_pair(noise + offset, n_genes, mask)
        grad_scale_u += grad_u * z_u
        grad_scale_s += grad_s * z_s
        u, s = load_pair(path + offset, n_genes, mask)
        grad_u, grad_s, grad_alpha, beta_term, gamma_term = compute_step_adjoint(u, s, beta, gamma, grad_u, grad_s, dt)
        tl.store(grad_transcription + t * n_genes + gene, grad_alpha, mask)
        grad_beta += beta_term
        grad_gamma += gamma_term
    store_pair(grad_state + gene, grad_u, grad_s, n_genes, mask)
    store_pair(grad_rates + gene, grad_beta, grad_gamma, n_genes, mask)
    store_pair(grad_scale + gene, grad_scale_u, grad_scale_s, n_genes, mask)


def launch_kernel(name: str, dt: float, path: "Tensor", *tensors: "Tensor") -> None:
    """Launch the "forward" or "backward" kernel. Outputs must be contiguous; other tensors are copied if necessary."""
    kernel, n_genes = {"forward": run_forward, "backward": run_backward}[name], path.shape[2]
    # Triton would round a Python float to float32, so `dt` is passed as a tensor of the path's dtype.
    arguments = [tensor.contiguous() for tensor in (path.new_full((), dt), path, *tensors)]
    kernel[(triton.cdiv(n_genes, GENES_PER_PROGRAM.value),)](*arguments, n_genes, len(path) - 1, **COMPILE_OPTIONS)
