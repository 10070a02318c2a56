"""Compares the optimised implementation with direct implementations of the paper's equations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.sparse import csr_matrix

from sdeflow.model import paths
from sdeflow.model.cells import Cells
from sdeflow.model.paper.latent_time import compute_time_moments, compute_transport_plan
from sdeflow.model.paper.mmd import Batch, compute_mmd
from sdeflow.model.paper.objective import compute_loss_and_gradient
from sdeflow.model.paths import backpropagate_path, integrate_path, sample_paths


def compute_reference_mmd(generated, observed):
    points = torch.cat([generated, observed])
    squared = ((points[:, None] - points[None]) ** 2).sum(2)
    bandwidth = squared.detach().sum() / (len(points) ** 2 - len(points))
    kernel = sum(torch.exp(-squared / (bandwidth * factor)) for factor in (0.25, 0.5, 1, 2, 4))
    m = len(generated)
    return (kernel[:m, :m].mean() - 2 * kernel[:m, m:].mean() + kernel[m:, m:].mean()).sqrt()


def integrate_reference_path(parameters, noise):
    level, max_rate, ratio, sigma_u, sigma_s = parameters[:5].exp()
    beta, gamma = torch.where(ratio > 1, max_rate / ratio, max_rate), torch.where(ratio > 1, max_rate, max_rate * ratio)
    switch_time, u, s = parameters[5:]
    points = [torch.cat([u, s])]
    for step, (z_u, z_s) in enumerate(noise):
        alpha = level * beta / (1 + torch.exp(100 * (step * 0.01 - switch_time)))
        u, s = (
            u + (alpha - beta * u) * 0.01 + 0.1 * sigma_u * z_u,
            s + (beta * u - gamma * s) * 0.01 + 0.1 * sigma_s * z_s,
        )
        u, s = u.relu(), s.relu()
        points.append(torch.cat([u, s]))
    return torch.stack(points)


@given(st.integers(2, 12), st.integers(2, 12), st.integers(1, 6), st.integers(0, 1000))
def test_mmd_value_and_gradient_match_equation_5(m, n, n_features, seed):
    rng = np.random.default_rng(seed)
    generated = torch.tensor(rng.normal(1, 2, (m, n_features)), requires_grad=True)
    observed = torch.tensor(rng.normal(size=(n, n_features)))
    expected = compute_reference_mmd(generated, observed)
    expected.backward()
    value, gradient = compute_mmd(generated.detach(), Batch.from_points(observed))
    torch.testing.assert_close(value, expected.detach())
    torch.testing.assert_close(gradient, generated.grad)


# Rounding only. In float32, MMD² is a difference of nearly equal means, which costs about 4 of its 7 digits.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-3)])
def test_loss_and_gradient_match_float64_autograd(device, dtype, tolerance):
    rng = np.random.default_rng(0)
    low, high = np.array([[-1, 0.5, -1, -2, -2, 0.1, 0, 0], [1, 2.5, 1, 0.5, 0.5, 0.9, 0.3, 0.3]])[:, :, None]
    parameters = torch.tensor(rng.uniform(low, high, (8, 7)), requires_grad=True)
    noise, cells = torch.tensor(rng.normal(size=(99, 2, 7))), torch.tensor(rng.uniform(0, 2, (30, 14)))
    expected_path = integrate_reference_path(parameters, noise)
    assert (expected_path == 0).any(), "the clip at zero must be exercised"
    expected = compute_reference_mmd(expected_path, cells)
    expected.backward()

    inputs = [x.detach().to(device, dtype) for x in (parameters, noise, cells - cells.mean(0), cells.mean(0))]
    loss, gradient, path = compute_loss_and_gradient(inputs[0], inputs[1], Batch.from_points(inputs[2]), inputs[3])
    for actual, reference in ((loss, expected), (gradient, parameters.grad), (path.view(100, -1), expected_path)):
        assert (actual.cpu() - reference).abs().max() <= tolerance * reference.abs().max()


def test_path_and_adjoint_match_numba(device, monkeypatch):
    # 45 genes fill one Triton program and part of another. The transposed inputs are not contiguous.
    generator = torch.Generator().manual_seed(0)
    rates, sigma, start = torch.rand((45, 2, 3), generator=generator).permute(2, 1, 0)
    transcription, noise, grad_path = (
        torch.randn(shape, generator=generator) for shape in ((12, 45), (12, 2, 45), (13, 2, 45))
    )

    def run_forward_and_backward(device):
        inputs = [tensor.to(device) for tensor in (transcription, rates, sigma, start, noise)]
        path = integrate_path(*inputs, 0.05)
        return path, *backpropagate_path(path, grad_path.to(device), inputs[1], inputs[4], 0.05)

    actual = run_forward_and_backward(device)
    monkeypatch.setattr(paths, "select_backend", lambda device: "numba")
    expected = run_forward_and_backward("cpu")
    assert (expected[0] == 0).any(), "the clip at zero must be exercised"
    # The default float32 tolerance: backfinal_states differ only in fused multiply-adds.
    torch.testing.assert_close(actual, expected, check_device=False)


def test_path_moments_match_closed_form_without_clipping():
    alpha, beta, gamma, sigma, start, n_copies = 60.0, 3.0, 2.0, np.array([1.0, 0.5]), np.array([10.0, 12.0]), 4000
    tiled = [np.tile(np.reshape(x, (2, 1)), n_copies) for x in ((beta, gamma), sigma, start)]
    final_states = sample_paths(np.full((500, n_copies), alpha), *tiled, dt=1 / 500, n_paths=1, seed=0)[0, -1]

    drift = np.array([[-beta, 0], [beta, -gamma]])
    fixed_point, decay = np.array([alpha / beta, alpha / gamma]), expm(drift)
    stationary = solve_continuous_lyapunov(drift, -np.diag(sigma**2))
    # About 4 standard errors of 4,000 paths: 0.05 % for a mean and 2 to 3 % for a covariance.
    np.testing.assert_allclose(final_states.mean(1), fixed_point + decay @ (start - fixed_point), rtol=2e-3)
    np.testing.assert_allclose(np.cov(final_states), stationary - decay @ stationary @ decay.T, rtol=0.1)


def test_step_converges_at_first_order(device):
    def compute_error(n_steps):
        ones = torch.ones((n_steps, 2, 1), dtype=torch.float64, device=device)
        path = integrate_path(2 * ones[:, 0], 2 * ones[0], 0 * ones[0], 0 * ones[0], 0 * ones, 1 / n_steps)
        return abs(float(path[-1, 0, 0]) - (1 - np.exp(-2)))

    # The second-order term shifts the estimate by O(Δt) = 0.02.
    assert np.log2(compute_error(50) / compute_error(100)) == pytest.approx(1, abs=0.05)


def test_relaxed_transport_preserves_skewed_times_and_balanced_makes_them_uniform():
    rng = np.random.default_rng(0)
    path = (2 + np.sin(np.arange(100)[:, None, None] / 30 + rng.uniform(0, 6, (2, 20)))).astype(np.float32)
    steps = (100 * rng.beta(3, 1, 600)).astype(int)
    cells = Cells(*map(csr_matrix, (path[steps] + rng.normal(0, 0.1, (600, 2, 20))).transpose(1, 0, 2)))
    times = {
        method: compute_time_moments(compute_transport_plan(cells, path, method))[0]
        for method in ("relaxed", "nearest", "balanced")
    }
    # Within one step of 0.01, or two with entropic smoothing. The mean of uniform steps is 0.495.
    assert np.abs(times["nearest"] - steps / 100).mean() < 0.01
    assert np.abs(times["relaxed"] - steps / 100).mean() < 0.02
    assert times["balanced"].mean() == pytest.approx(0.495, abs=0.01)
