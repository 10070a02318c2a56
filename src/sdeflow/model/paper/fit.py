"""Fitting the paper's model: the choice of device, the learning-rate schedule and the stopping rule."""

import logging
import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from sdeflow.chunks import Layer
from sdeflow.config.settings import Device, FitSettings
from sdeflow.errors import ConvergenceWarning
from sdeflow.model.devices import diagnose_cuda, is_gpu_visible, resolve_device, summarize_error
from sdeflow.model.paper.model import N_STEPS, PaperModel
from sdeflow.model.paper.objective import decode_parameters
from sdeflow.model.paper.trainer import Trainer
from sdeflow.model.paths import diagnose_triton

WINDOW_SIZE = 50  # updates between convergence checks
TOLERANCE = 0.01  # a window whose mean loss decreases by less than this fraction is a plateau
MAX_PLATEAUS = 4
LEARNING_RATE_DECAY = 0.4  # per plateau
RESAMPLING_UPDATE = 3 * WINDOW_SIZE

# Genes × points per update / √(CPU threads) above which a GPU is expected to be faster. This is an estimate;
# benchmarks/gpu_crossover.py measures the crossover.
MIN_GPU_WORKLOAD = 500_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PaperFit:
    model: PaperModel
    loss: NDArray  # one value per update
    converged: bool
    device: str
    cpu_reason: str | None = None  # why device="auto" did not use a visible GPU


def fit_paper_model(
    unspliced: Layer, spliced: Layer, settings: FitSettings, device: Device, progress: bool = False
) -> PaperFit:
    """Fit Eq. 1 and 3 to smoothed (cells, genes) abundances by minimising Eq. 5.

    `device="auto"` uses a GPU if that is expected to be faster, and falls back to the CPU if the GPU fails.
    """

    def train_on(name: Device) -> PaperFit:
        return _train_model(unspliced, spliced, settings, resolve_device(name), progress)

    if device == "auto" and not is_gpu_visible():
        return train_on("cpu")
    if device != "auto":
        if resolve_device(device).type == "cuda" and (reason := diagnose_triton()):
            logger.warning("device='cuda' uses slower, unfused kernels: %s. See docs/gpu.md.", reason)
        return train_on(device)
    try:
        reason = _explain_cpu_advantage(spliced.shape, settings) or diagnose_cuda() or diagnose_triton()
        if reason is None:
            return train_on("cuda")
    except Exception as error:  # torch and Triton share no base class; an error in the input recurs on the CPU
        reason = f"the GPU failed with {type(error).__name__}: {summarize_error(error)}"
    with suppress(RuntimeError):  # some CUDA errors make every later CUDA call fail
        torch.cuda.empty_cache()
    logger.warning("device='auto' uses the CPU: %s. See docs/gpu.md.", reason)
    return replace(train_on("cpu"), cpu_reason=reason)


def _explain_cpu_advantage(shape: tuple[int, int], settings: FitSettings) -> str | None:
    """Return why the CPU is expected to finish before the GPU, or None if it is not."""
    cell_count, gene_count = shape
    batch_size = min(settings.batch_size, settings.max_training_cells, cell_count)
    thread_count = torch.get_num_threads()
    if gene_count * (N_STEPS + batch_size) / math.sqrt(thread_count) < MIN_GPU_WORKLOAD:
        return f"for {gene_count} genes and {thread_count} CPU thread(s), CUDA initialisation costs more than it saves"
    return None


def _train_model(
    unspliced: Layer, spliced: Layer, settings: FitSettings, device: torch.device, progress: bool
) -> PaperFit:
    """Decay the learning rates at each plateau of the loss, until `MAX_PLATEAUS` or `settings.max_updates`."""
    trainer = Trainer(unspliced, spliced, settings, device)
    losses: list[float] = []
    previous_loss, plateau_count = math.inf, 0
    with tqdm(desc="Fitting the paper's model", unit=" updates", disable=not progress) as progress_bar:
        while plateau_count < MAX_PLATEAUS and len(losses) < settings.max_updates:
            update_count, scale = (
                min(WINDOW_SIZE, settings.max_updates - len(losses)),
                LEARNING_RATE_DECAY**plateau_count,
            )
            window = torch.stack([trainer.update_parameters(scale) for _ in range(update_count)])
            losses += window.tolist()
            mean_loss = float(window.mean())
            if mean_loss > previous_loss * (1 - TOLERANCE):
                plateau_count += 1
            previous_loss = mean_loss
            if settings.even_out and len(losses) == RESAMPLING_UPDATE and trainer.resample_batches():
                previous_loss, plateau_count = math.inf, 0
            progress_bar.set_postfix(loss=f"{mean_loss:.4f}", refresh=False)
            progress_bar.update(update_count)
    converged = plateau_count == MAX_PLATEAUS
    if not converged:
        message = f"The loss did not converge within max_updates={settings.max_updates}. Increase max_updates."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    model = PaperModel(*(tensor.cpu().numpy().copy() for tensor in decode_parameters(trainer.optimizer.parameters)))
    return PaperFit(model, np.array(losses, np.float32), converged, device.type)
