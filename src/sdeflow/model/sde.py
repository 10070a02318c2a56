"""The SDE's equations, written once for every device.

    dU = (α(t) − βU) dt + σ₁ dB₁        dS = (βU − γS) dt + σ₂ dB₂

The functions use only arithmetic operators, so numba and Triton can compile them and torch can evaluate them.
"""

from typing import Any

from numba.extending import register_jitable


@register_jitable
def compute_spliced_drift(u: Any, s: Any, beta: Any, gamma: Any) -> Any:
    """Return the RNA velocity, βu − γs."""
    return beta * u - gamma * s


@register_jitable
def compute_step(u: Any, s: Any, alpha: Any, beta: Any, gamma: Any, noise_u: Any, noise_s: Any, dt: Any) -> Any:
    """Return (u, s) after one Euler–Maruyama step (Eq. 4), clipped at 0. `noise_u` and `noise_s` are σ√Δt·z."""
    next_u = u + (alpha - beta * u) * dt + noise_u
    next_s = s + compute_spliced_drift(u, s, beta, gamma) * dt + noise_s
    # Multiplication is the one form of max(x, 0) that all three backends accept.
    return next_u * (next_u > 0), next_s * (next_s > 0)


@register_jitable
def compute_step_adjoint(u: Any, s: Any, beta: Any, gamma: Any, grad_u: Any, grad_s: Any, dt: Any) -> Any:
    """Backpropagate from the unclipped outputs of `compute_step` to its (u, s, alpha, beta, gamma)."""
    grad_splicing = (grad_s - grad_u) * dt
    return grad_u + beta * grad_splicing, grad_s - gamma * grad_s * dt, grad_u * dt, u * grad_splicing, -s * grad_s * dt
