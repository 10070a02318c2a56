"""The paper's objective: multi-kernel maximum mean discrepancy (Eq. 5), with distances by matrix product."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

N_KERNELS = 5
MAX_BANDWIDTH = 4.0  # relative to the mean squared distance; each further kernel halves it


class Batch(NamedTuple):
    """Points, (n, features), with their squared norms and pairwise squared distances."""

    points: Tensor
    norms: Tensor
    distances: Tensor

    @classmethod
    def from_points(cls, points: Tensor) -> Self:
        gram = points @ points.T
        norms = gram.diagonal().clone()
        return cls(points, norms, _compute_squared_distances(gram, norms, norms))


def compute_mmd(generated: Tensor, observed: Batch) -> tuple[Tensor, Tensor]:
    """Return √MMD² between `generated` (m, features) and `observed`, and its gradient with respect to `generated`.

        MMD² = mean k(g, g′) − 2 mean k(g, r) + mean k(r, r′),      k = Σ_q exp(−d² / w_q)

    The bandwidths w_q are ¼, ½, 1, 2 and 4 times the mean d² over all distinct pairs, and are not differentiated.
    Subtract a common center from both sets first: float32 distances by matrix product lose precision far from 0.

    >>> points = torch.tensor([[0.0], [1.0]])
    >>> round(float(compute_mmd(points, Batch.from_points(points))[0]), 3)
    0.0
    """
    m, n = len(generated), len(observed.points)
    _, norms, distances = Batch.from_points(generated)
    cross_distances = _compute_squared_distances(generated @ observed.points.T, norms, observed.norms)
    distance_sum = distances.sum() + 2 * cross_distances.sum() + observed.distances.sum()
    bandwidth = MAX_BANDWIDTH * distance_sum / ((m + n) * (m + n - 1))

    blocks = (distances, cross_distances, observed.distances)
    kernel = torch.cat([block.view(-1) for block in blocks]).div_(-bandwidth).exp_()
    kernel_sum, slope = kernel.clone(), kernel[: m * (m + n)].clone()
    for index in range(1, N_KERNELS):
        kernel_sum += kernel.square_()  # squaring halves the bandwidth
        slope.add_(kernel[: len(slope)], alpha=2**index)
    generated_mean, cross_mean, observed_mean = (block.mean() for block in kernel_sum.split([m * m, m * n, n * n]))
    loss = (generated_mean - 2 * cross_mean + observed_mean).clamp_(min=1e-12).sqrt_()

    # The gradient at g is Σ_x weight(g, x) (x − g), over generated and observed points x.
    scale = 2 / (bandwidth * loss * m)
    generated_weights = slope[: m * m].view(m, m) * (scale / m)
    observed_weights = slope[m * m :].view(m, n) * (-scale / n)
    generated_weights.diagonal().sub_(generated_weights.sum(1) + observed_weights.sum(1))
    return loss, (observed_weights @ observed.points).addmm_(generated_weights, generated)


def _compute_squared_distances(gram: Tensor, row_norms: Tensor, column_norms: Tensor) -> Tensor:
    return (row_norms[:, None] + column_norms).sub_(gram, alpha=2).clamp_(min=0)
