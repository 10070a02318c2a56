"""The paper's model: one lineage, on which each gene is transcribed until its switch time (Eq. 1 and 3)."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sdeflow.model.paths import sample_paths
from sdeflow.model.storage import Stored, check_lineage

N_STEPS = 100
DT = 1 / N_STEPS
STEEPNESS = 100.0
MEAN_PATH_COUNT, PATHS_PER_CHUNK = 64, 8
TIMES = np.arange(N_STEPS) * DT


def compute_activation(switch_time: Tensor) -> Tensor:
    """Return α(t) / c = 1 / (1 + exp(b(t − a))) at the start of each step: (steps − 1, genes)."""
    times = torch.arange(N_STEPS - 1, dtype=switch_time.dtype, device=switch_time.device)[:, None] * DT
    # The clamp prevents subnormal floats, which are very slow on a CPU.
    return (switch_time - times).mul_(STEEPNESS).clamp_(min=-30).sigmoid_()


@dataclass(frozen=True)
class PaperModel(Stored):
    """Fitted parameters: `alpha` (c) and `switch_time` (a) are (genes,); the others are (2, genes)."""

    alpha: NDArray
    switch_time: NDArray
    rates: NDArray  # β, γ
    sigma: NDArray  # σ₁, σ₂
    start: NDArray  # u, s

    kind = "paper"
    n_lineages = 1

    def compute_mean_path(self, seed: int) -> NDArray:
        """Return the mean of sampled paths, (steps, 2, genes). Clipping at 0 biases it above the noise-free path."""
        seeds = seed + np.arange(MEAN_PATH_COUNT // PATHS_PER_CHUNK)
        return np.mean([self.sample(PATHS_PER_CHUNK, int(chunk_seed))[1].mean(0) for chunk_seed in seeds], axis=0)

    def sample(self, n_paths: int = 1, seed: int = 0, lineage: int = 0) -> tuple[NDArray, NDArray]:
        """Sample trajectories from the fitted SDE.

        Parameters
        ----------
        n_paths
            Number of independent trajectories.
        seed
            Seed of the Brownian noise.
        lineage
            Index of the lineage. This model has only lineage 0.

        Returns
        -------
        times
            Latent time of each step, (steps,).
        paths
            Unspliced and spliced abundances, (paths, steps, 2, genes).

        Examples
        --------
        >>> ones = np.ones((2, 3))
        >>> model = PaperModel(alpha=5 * ones[0], switch_time=ones[0] / 2, rates=4 * ones, sigma=ones, start=0 * ones)
        >>> model.sample(n_paths=4)[1].shape
        (4, 100, 2, 3)
        """
        check_lineage(lineage, self.n_lineages)
        transcription = compute_activation(torch.tensor(self.switch_time)).numpy() * self.alpha
        return TIMES, sample_paths(transcription, self.rates, self.sigma, self.start, DT, n_paths, seed)
