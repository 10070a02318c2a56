"""Stochastic gradient descent on the MMD between one generated path and a batch of cells."""

import math

import numpy as np
import torch
from torch import Tensor

from sdeflow.chunks import Layer, take_rows
from sdeflow.config.settings import FitSettings
from sdeflow.model.paper.cuda_graph import GraphedFunction
from sdeflow.model.paper.mmd import Batch
from sdeflow.model.paper.model import DT, N_STEPS, compute_activation
from sdeflow.model.paper.objective import LEVEL, compute_loss_and_gradient, decode_parameters, initialize_parameters
from sdeflow.model.paths import integrate_path

LEARNING_RATES = [0.03, 0.03, 0.01, 0.03, 0.03, 0.01, 0.003, 0.003]  # one per row of the parameter matrix
FIRST_MOMENT_DECAY, SECOND_MOMENT_DECAY = 0.9, 0.99
MAX_OVERSHOOT = 2.0  # bound on the path, relative to the gene's maximum over cells
NOISE_POOL_PATHS = 8

TIME_BINS = 10
MIN_BIN_DENSITY = 1 / 3  # relative to uniform; uniformly sampled cells stay above it
MAX_SAMPLING_WEIGHT = 10


class Optimizer:
    """Adam with box constraints. torch.optim is not used, because importing it takes longer than a small fit."""

    def __init__(self, cells: Tensor) -> None:
        self.parameters, self.lower_bounds, self.upper_bounds = initialize_parameters(cells)
        self.path_bound = MAX_OVERSHOOT * cells.amax(0).clamp(min=1e-3)
        self.center = cells.mean(0).view(-1)
        self.learning_rates = torch.tensor(LEARNING_RATES, device=cells.device)[:, None]
        self.first_moment, self.second_moment = cells.new_zeros((2, *self.parameters.shape))

    def apply_update(self, step_scale: Tensor, noise: Tensor, *batch: Tensor) -> Tensor:
        """Update the parameters and return the loss before the update. Meets the conditions of `GraphedFunction`."""
        loss, gradient, path = compute_loss_and_gradient(self.parameters, noise, Batch(*batch), self.center)
        self.first_moment.lerp_(gradient, 1 - FIRST_MOMENT_DECAY)
        self.second_moment.lerp_(gradient.square_(), 1 - SECOND_MOMENT_DECAY)
        direction = self.first_moment / self.second_moment.sqrt().add_(1e-15)
        self.parameters.addcmul_(direction.mul_(step_scale), self.learning_rates, value=-1)
        # A path outside the data's range increases the kernel bandwidth, which lowers the loss without a better fit.
        self.parameters[LEVEL].sub_((path.amax(0) / self.path_bound).amax(0).clamp_(min=1).log_())
        self.parameters.clamp_(self.lower_bounds, self.upper_bounds)
        return loss


class Trainer:
    """Supplies the optimizer with batches and noise. A seed gives the same sequence of both on every device."""

    def __init__(self, unspliced: Layer, spliced: Layer, settings: FitSettings, device: torch.device) -> None:
        self.rng = np.random.default_rng(settings.seed)
        rows = self.rng.permutation(spliced.shape[0])[: settings.max_training_cells]
        cells = torch.from_numpy(np.stack([take_rows(unspliced, rows), take_rows(spliced, rows)], axis=1)).to(device)
        self.optimizer = Optimizer(cells)
        update = self.optimizer.apply_update
        self.apply_update = GraphedFunction(update) if device.type == "cuda" else update
        self.cells = cells.view(len(cells), -1).sub_(self.optimizer.center)
        # Batches are fixed, so their pairwise distances are computed once.
        batch_count = math.ceil(len(cells) / settings.batch_size)
        self.batches = [Batch.from_points(points) for points in self.cells.tensor_split(batch_count)]
        # Noise is a slice of one pool at a random offset: new samples would make a CPU update a third slower.
        self.noise_shape = (N_STEPS - 1, *cells.shape[1:])
        noise_pool = self.rng.standard_normal(NOISE_POOL_PATHS * math.prod(self.noise_shape), dtype=np.float32)
        self.noise_pool = torch.from_numpy(noise_pool).to(device)
        self.update_count = 0

    def update_parameters(self, learning_rate_scale: float = 1.0) -> Tensor:
        """Run one update on the next batch, and return the loss before it."""
        noise_size = math.prod(self.noise_shape)
        offset = self.rng.integers(len(self.noise_pool) - noise_size)
        noise = self.noise_pool[offset : offset + noise_size].view(self.noise_shape)
        batch = self.batches[self.update_count % len(self.batches)]
        self.update_count = count = self.update_count + 1
        bias_correction = math.sqrt(1 - SECOND_MOMENT_DECAY**count) / (1 - FIRST_MOMENT_DECAY**count)
        return self.apply_update(noise.new_full((), learning_rate_scale * bias_correction), noise, *batch)

    def resample_batches(self) -> bool:
        """Resample the batches uniformly in time if a bin is below `MIN_BIN_DENSITY`. Return whether they changed.

        A path is uniform in time, so it can match a non-uniform sample of cells only by distorting time.
        """
        alpha, switch_time, rates, sigma, start = decode_parameters(self.optimizer.parameters)
        transcription = compute_activation(switch_time) * alpha
        path = integrate_path(transcription, rates, sigma, start, start.new_zeros(self.noise_shape), DT)
        nearest_steps = torch.cdist(self.cells, path.view(N_STEPS, -1) - self.optimizer.center).argmin(1).cpu().numpy()
        bins, cell_count = nearest_steps * TIME_BINS // N_STEPS, len(self.cells)
        density = np.bincount(bins, minlength=TIME_BINS) * TIME_BINS / cell_count
        if density.min() >= MIN_BIN_DENSITY:
            return False
        # Systematic resampling, with weights inverse to the density.
        cumulative_weights = np.cumsum(1 / np.maximum(density[bins], 1 / MAX_SAMPLING_WEIGHT))
        quantiles = (np.arange(cell_count) + 0.5) * cumulative_weights[-1] / cell_count
        sample = self.rng.permutation(np.searchsorted(cumulative_weights, quantiles))
        self.batches = [Batch.from_points(self.cells[rows]) for rows in np.array_split(sample, len(self.batches))]
        return True
